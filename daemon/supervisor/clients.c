#include "daemon/supervisor/clients.h"

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>

#include "libutil/cleanup.h"
#include "libutil/message.h"

void clients_init(struct clients *clients, int listen_fd)
{
	clients->listen_fd = listen_fd;
	clients_for_each(client, clients)
		client->fd = -1;
}

void clients_fill_pollfds(const struct clients *clients, struct pollfd *pollfds)
{
	for (size_t i = 0; i < CLIENTS_MAX; i++)
		pollfds[i] = (struct pollfd){ clients->entries[i].fd, POLLIN, 0 };
}

bool clients_have_state(const struct clients *clients, enum client_state state)
{
	for (size_t i = 0; i < CLIENTS_MAX; i++)
		if (clients->entries[i].fd >= 0 && clients->entries[i].state == state)
			return true;
	return false;
}

void clients_accept_connection(struct clients *clients)
{
	struct client new_client = { .fd = accept4(clients->listen_fd, NULL, NULL,
						   SOCK_CLOEXEC | SOCK_NONBLOCK) };
	if (new_client.fd < 0)
		return;
	struct client *slot = NULL;
	clients_for_each(client, clients)
		if (client->fd < 0 ? !slot || slot->fd >= 0
				   : !slot && client->state == CLIENT_CONNECTED)
			slot = client;
	if (!slot) {
		client_send_response(&new_client, -EBUSY,
				     "the daemon has too many pending control requests; try again");
		return;
	}
	close_fd(&slot->fd);
	*slot = new_client;
}

int client_read_request(struct client *client)
{
	char request;
	ssize_t received_size = message_receive(client->fd, &request, 1, NULL);
	if (received_size == -EAGAIN)
		return 0;
	if (received_size != 1 || client->state != CLIENT_CONNECTED) {
		close_fd(&client->fd);
		return 0;
	}
	struct ucred peer = { .uid = (uid_t)-1 };
	getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	if (request == CONTROL_STOP && peer.uid != 0 && peer.uid != geteuid()) {
		client_send_response(client, -EACCES,
				     "only root and the daemon's own user may stop the daemon");
		return 0;
	}
	return request;
}

void client_send_response(struct client *client, int result, const char *text)
{
	struct control_reply reply;
	reply.result = result;
	snprintf(reply.text, sizeof(reply.text), "%s", text);
	message_send(client->fd, &reply, offsetof(struct control_reply, text) + strlen(reply.text),
		     -1);
	close_fd(&client->fd);
}

void client_send_file(struct client *client, int fd)
{
	const int32_t result = 0;
	message_send(client->fd, &result, sizeof(result), fd);
	close_fd(&client->fd);
}
