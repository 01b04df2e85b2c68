/* The mapping of a BPF ring buffer. These functions need no privilege. */
#ifndef RINGBUF_H
#define RINGBUF_H
#include <stddef.h>
#include <stdint.h>

struct ringbuf {
	unsigned long *consumer_position;
	const unsigned long *producer_position;
	const uint8_t *data; /* mapped twice in a row, so that no record wraps around */
	size_t size;	     /* a power of two, or 0 if @data is not mapped */
};

/*
 * Map the ring buffer @fd of @size bytes, for the life of the process. If @size is 0, only the
 * positions are mapped. Returns 0 or -errno.
 */
int ringbuf_map(struct ringbuf *ringbuf, int fd, size_t size);

/* Consume all records of @ringbuf without reading them, and return whether there were any. */
bool ringbuf_discard_records(const struct ringbuf *ringbuf);

#endif
