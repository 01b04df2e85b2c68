/* Access to live processes, through the supervisor's broker. */
#ifndef BROKER_CLIENT_H
#define BROKER_CLIENT_H
#include "daemon/target/access.h"

struct broker_client {
	struct target_access access;
	int socket;
};

/* Initialize @client to use the borrowed @socket. With -1, every request fails with -EPIPE. */
struct target_access *broker_client_init(struct broker_client *client, int socket);

/* Execute @request with a copy of @fd, and the @size bytes at @data in place of its path. */
int broker_client_send_file(struct broker_client *client, struct broker_request *request,
			    const void *data, size_t size, int fd);

#endif
