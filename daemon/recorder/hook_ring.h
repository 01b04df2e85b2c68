/*
 * Reads the BPF ring buffer of the hooks without copying. The records of concurrent
 * captures are interleaved in it, and each capture ends with its event.
 */
#ifndef HOOK_RING_H
#define HOOK_RING_H
#include "daemon/bpf/hook_shared.h"
#include "daemon/recorder/ringbuf.h"
#include "daemon/target/sample.h"
#include "libutil/array.h"

struct hook_ring {
	struct ringbuf buffer;
	unsigned long position; /* of the next record to parse */
	/* The positions of the records whose event has not been read, in ascending order. */
	ARRAY(unsigned long) pending_records;
};

/* Map the ring buffer @fd of @size bytes, for the life of the process. Returns 0 or -errno. */
int hook_ring_map(struct hook_ring *ring, int fd, size_t size);

/*
 * Return the header of the next event, or NULL if there is none yet. Its kind is COPY_HOOK_EVENT,
 * COPY_MEMORY_EVENT or COPY_OOM_EVENT, and the complete event follows it.
 */
const struct copy_header *hook_ring_peek_event(struct hook_ring *ring);

/* Each kind of event begins with its time. */
static inline int64_t hook_ring_get_event_time(const struct copy_header *header)
{
	return *(const int64_t *)(header + 1);
}

/*
 * Consume the event that hook_ring_peek_event() returned, and add the other records of its capture
 * to @sample, which is NULL unless it is a COPY_HOOK_EVENT. All of them are valid until
 * hook_ring_release_records().
 */
void hook_ring_consume_event(struct hook_ring *ring, struct sample *sample);
void hook_ring_release_records(struct hook_ring *ring);

/* Return the size of the event at the start of the @size bytes at @data, or 0 if it is invalid. */
size_t hook_event_get_size(const void *data, size_t size);

#endif
