/*
 * Runs the recorder's sample processing on ring buffers that a test fills. There is no broker, so
 * no file can be opened.
 */
#ifndef REPLAY_H
#define REPLAY_H
#include "daemon/ipc/status.h"
#include "daemon/recorder/drain.h"
#include "tests/unit/mock_target.h"

#define REPLAY_CPU_COUNT 2
#define REPLAY_RING_SIZE 8192
#define REPLAY_SAMPLER_ID 11
#define REPLAY_STACK_CAPTURE_ID 12
#define REPLAY_KERNEL 0xffffffff81000000
/* Offsets of kernel regions from REPLAY_KERNEL. */
#define REPLAY_ENTRY 0x100
#define REPLAY_SOFTIRQ 0x200
#define REPLAY_DO_EXIT 0x300

struct replay {
	struct mock_target target;
	struct drain drain;
	struct kernel_info kernel_info;
	struct kernel kernel;
	struct shared_status status;
	struct ring_sources sources;
	struct run_info run;
};

struct replay *replay_create(void);
void replay_destroy(struct replay *replay);
DEFINE_CLEANUP(struct replay *, replay_destroy)

/* Enable time accounting for @target_pid and its descendants, with a timer period of 1 ms. */
void replay_use_task_timers(struct replay *replay, uint32_t target_pid);

/* Write @size bytes of @data to the ring buffer of @cpu. */
void replay_write_ring(struct replay *replay, uint32_t cpu, const void *data, size_t size);

/* These functions append one record to @out. @fields is the body of a non-sample record. */
void replay_append_record(struct buffer *out, uint32_t type, uint16_t misc, int64_t time,
			  const void *fields, size_t size);
void replay_append_task_event(struct buffer *out, uint32_t type, int64_t time, uint32_t pid,
			      uint32_t parent);
void replay_append_exec(struct buffer *out, int64_t time, uint32_t pid, const char *comm);
void replay_append_mmap(struct buffer *out, int64_t time, uint32_t pid, uint64_t start,
			uint64_t size, const char *path);
void replay_append_switch(struct buffer *out, int64_t time, uint32_t pid, uint32_t tid, bool is_in);
void replay_append_thread_exit(struct buffer *out, int64_t time, uint32_t pid, uint32_t tid);
void replay_append_stack_chunk(struct buffer *out, uint64_t address, uint32_t uid);
/*
 * @callchain is a zero-terminated array of kernel offsets. If @ip is 0, the sample has no user
 * stack.
 */
void replay_append_sample(struct buffer *out, int64_t time, uint32_t pid, uint64_t ip,
			  const uint64_t *callchain);

/* Return whether a diagnostic of @replay contains @text. */
bool replay_has_diagnostic(const struct replay *replay, const char *text);

/* Replace the contents of the file @fd with @size bytes of @data, rewind it, and return @fd. */
int replay_set_file_contents(int fd, const void *data, size_t size);

/* Run one poll cycle that drains the rings up to @time, and return the number of samples. */
size_t replay_run_poll_cycle(struct replay *replay, int64_t time);

#endif
