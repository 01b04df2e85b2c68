#include "daemon/ipc/channel.h"

#include <stddef.h>
#include <stdio.h>

#include "libutil/message.h"

int channel_send_message(int channel_fd, struct channel_message *message, const char *text, int fd)
{
	snprintf(message->text, sizeof(message->text), "%s", text ?: "");
	return message_send(channel_fd, message,
			    offsetof(struct channel_message, text) + strlen(message->text), fd);
}

ssize_t channel_receive_message(int channel_fd, struct channel_message *message, int *fd)
{
	memset(message, 0, sizeof(*message));
	ssize_t received_size = message_receive(channel_fd, message, sizeof(*message) - 1, fd);
	message->build_key[sizeof(message->build_key) - 1] = 0;
	return received_size;
}
