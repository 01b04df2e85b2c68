/* Connections to the daemon's control socket that have not received a response yet. */
#ifndef CLIENTS_H
#define CLIENTS_H
#include <poll.h>
#include <stdint.h>

#include "libdb/control.h"
#include "libutil/array.h"

#define CLIENTS_MAX 64

enum client_state {
	CLIENT_CONNECTED,  /* has not sent a request yet */
	CLIENT_FLUSHING,   /* waits for the flush whose serial number is @awaited_serial */
	CLIENT_INDEXING,   /* waits for the index jobs up to @awaited_serial */
	CLIENT_PREVIEWING, /* waits for a preview from the recorder */
	CLIENT_STOPPING,   /* waits for the daemon to exit */
};

struct client {
	int fd; /* -1 in an unused slot */
	enum client_state state;
	uint64_t awaited_serial;
};

struct clients {
	int listen_fd;
	struct client entries[CLIENTS_MAX];
};

#define clients_for_each(client, clients)                                                          \
	for (struct client *client = (clients)->entries;                                           \
	     client < (clients)->entries + CLIENTS_MAX; client++)

/* Initialize @clients with no connections. Takes ownership of @listen_fd. */
void clients_init(struct clients *clients, int listen_fd);

/* Fill CLIENTS_MAX entries of @pollfds, one for each client slot. */
void clients_fill_pollfds(const struct clients *clients, struct pollfd *pollfds);

/* Return whether any connected client is in @state. */
bool clients_have_state(const struct clients *clients, enum client_state state);

/* Accept a connection. If all slots are used, it replaces a client that has sent no request. */
void clients_accept_connection(struct clients *clients);

/*
 * Read and return the request of @client. Returns 0 if there is none, if the client has
 * disconnected, or if the request was denied.
 */
int client_read_request(struct client *client);

/* Send @result and @text to @client, and close the connection. */
void client_send_response(struct client *client, int result, const char *text);

/* Send a successful response with a copy of @fd to @client, and close the connection. */
void client_send_file(struct client *client, int fd);

#endif
