#include "daemon/target/broker_client.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include "libutil/message.h"

static int exchange_messages(int socket, struct broker_request *request, const void *data,
			     size_t size, int request_fd, int *response_fd)
{
	if (size >= sizeof(request->path))
		return -ENAMETOOLONG;
	memcpy(request->path, data, size);
	size += offsetof(struct broker_request, path);
	int32_t result;
	if (message_send(socket, request, size, request_fd) < 0 ||
	    message_receive(socket, &result, sizeof(result), response_fd) != sizeof(result))
		return -EPIPE;
	return result >= 0 && response_fd && *response_fd < 0 ? -EMFILE : result;
}

static int send_request(struct target_access *access, struct broker_request *request,
			const char *path, int *fd)
{
	return exchange_messages(((struct broker_client *)access)->socket, request, path,
				 strlen(path), -1, fd);
}

int broker_client_send_file(struct broker_client *client, struct broker_request *request,
			    const void *data, size_t size, int fd)
{
	return exchange_messages(client->socket, request, data, size, fd, NULL);
}

static ssize_t read_memory(struct target_access *, int memory_fd, void *data, size_t size,
			   uint64_t address)
{
	return pread(memory_fd, data, size, address);
}

struct target_access *broker_client_init(struct broker_client *client, int socket)
{
	*client = (struct broker_client){ { send_request, read_memory }, socket };
	return &client->access;
}
