/* The recorder's initialization, including its sandbox. */
#ifndef RECORDER_STARTUP_H
#define RECORDER_STARTUP_H

struct error;
struct event_loop;

/*
 * Initialize @loop, which is zero except for ->setup. Maps the ring buffers, enters the sandbox,
 * starts the other threads, begins the first segment and sends CHANNEL_READY. Returns -errno on
 * failure.
 */
int startup_begin_recording(struct event_loop *loop, struct error *err);

#endif
