/* The broker's requests for `--event malloc` (ipc/broker_protocol.h). */
#ifndef MALLOC_REQUESTS_H
#define MALLOC_REQUESTS_H
#include "daemon/ipc/broker_protocol.h"

struct recording;

/*
 * Execute @request, which came with the descriptor @received_fd or -1, for @recording. Returns its
 * result or -errno. *@response_fd receives any descriptor of the response, which the caller closes.
 */
int malloc_requests_execute(const struct recording *recording, const struct broker_request *request,
			    int received_fd, int *response_fd);

#endif
