/*
 * Uprobe events in tracefs. Unlike an event of the uprobe PMU, such an event can have many probes,
 * and a forked process can inherit it. Its breakpoints exist only in the tasks for which it is
 * open, and the kernel removes them when it is closed.
 *
 * The definition of an event outlives the daemon, and keeps the probed file in use. A cleanup
 * process therefore waits for the daemon to exit, however it does, and deletes the definitions.
 */
#ifndef UPROBE_EVENTS_H
#define UPROBE_EVENTS_H
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct bpf_link;
struct bpf_program;
struct error;

struct uprobe_events {
	int tracefs_fd;
	char name_prefix[24]; /* of this daemon's events */
	int cleanup_socket;   /* the cleanup process runs when this is closed */
	pid_t cleanup_pid;    /* 0 if the other fields are invalid */
};

struct uprobe_event {
	uint32_t id; /* of the tracepoint */
	struct bpf_link *link;
};

/* Open tracefs and start the cleanup process. Returns 0 or -errno. */
[[nodiscard]] int uprobe_events_open(struct uprobe_events *events, struct error *err);

/* Delete the definitions, and release @events. Every event must have been destroyed and closed. */
void uprobe_events_close(struct uprobe_events *events);

/*
 * Define @event with probes at the @offset_count @offsets of the file @file_fd. They are inserted
 * in that order, and run @program with @cookie, which must be unique. Returns 0 or -errno.
 */
[[nodiscard]] int uprobe_events_create_event(const struct uprobe_events *events, int file_fd,
					     const uint32_t *offsets, size_t offset_count,
					     const struct bpf_program *program, uint64_t cookie,
					     struct uprobe_event *event);
void uprobe_event_destroy(struct uprobe_event *event);

/*
 * Probe the process of the thread @tid, and the later descendants of that thread, until the caller
 * closes the returned descriptor. Returns -errno on failure.
 */
int uprobe_event_open_for_thread(const struct uprobe_event *event, pid_t tid);

#endif
