/* Answering the supervisor's request for a preview (see libdb/preview.h). */
#ifndef PREVIEW_SENDER_H
#define PREVIEW_SENDER_H

struct event_loop;

/*
 * Send CHANNEL_PREVIEWED with a copy of all uncommitted samples, up to the last poll cycle. This
 * does not access the store, and does not change the samples that are committed later.
 */
void preview_sender_send(struct event_loop *loop);

#endif
