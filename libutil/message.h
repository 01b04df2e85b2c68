/* Sending and receiving messages with an attached descriptor over a SOCK_SEQPACKET socket. */
#ifndef MESSAGE_H
#define MESSAGE_H
#include <stddef.h>
#include <sys/types.h>

/* Send @data and, unless it is negative, a copy of @fd. Returns 0 or -errno; raises no SIGPIPE. */
int message_send(int socket, const void *data, size_t size, int fd);

/*
 * Receive one message into @data. Returns its size, 0 if the peer has disconnected, or -errno. *@fd
 * receives the attached descriptor, which the caller closes, or -1. If @fd is NULL, any attached
 * descriptor is discarded.
 */
ssize_t message_receive(int socket, void *data, size_t size, int *fd);

#endif
