#include "libutil/message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union fd_control_buffer {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

int message_send(int socket, const void *data, size_t size, int fd)
{
	struct iovec body = { (void *)data, size };
	struct msghdr message = { .msg_iov = &body, .msg_iovlen = 1 };
	union fd_control_buffer control;
	if (fd >= 0) {
		memset(&control, 0, sizeof(control));
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.space + CMSG_LEN(0), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

ssize_t message_receive(int socket, void *data, size_t size, int *fd)
{
	struct iovec body = { data, size };
	struct msghdr message = { .msg_iov = &body, .msg_iovlen = 1 };
	union fd_control_buffer control;
	if (fd) {
		*fd = -1;
		message.msg_control = &control;
		/* Exclude the padding, in which the kernel could store a second descriptor. */
		message.msg_controllen = CMSG_LEN(sizeof(*fd));
	}
	ssize_t received_size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
	if (received_size < 0)
		return -errno;
	if (fd && message.msg_controllen >= CMSG_LEN(sizeof(*fd)) &&
	    control.header.cmsg_type == SCM_RIGHTS)
		memcpy(fd, control.space + CMSG_LEN(0), sizeof(*fd));
	return received_size;
}
