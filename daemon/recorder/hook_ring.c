#include "daemon/recorder/hook_ring.h"

#include <linux/bpf.h>
#include <sys/param.h>

#include "libdb/format/wait_kinds.h"

int hook_ring_map(struct hook_ring *ring, int fd, size_t size)
{
	int ret = ringbuf_map(&ring->buffer, fd, size);
	if (ret == 0)
		ring->position = *ring->buffer.consumer_position;
	return ret;
}

size_t hook_event_get_size(const void *data, size_t size)
{
	const struct hook_event *event = data;
	if (size < HOOK_EVENT_FIXED_SIZE || event->kernel_depth > HOOK_KERNEL_DEPTH_MAX ||
	    event->kind >= WAIT_KIND_COUNT || event->object >= WAIT_OBJECT_COUNT)
		return 0;
	size_t event_size = HOOK_EVENT_FIXED_SIZE + event->kernel_depth * sizeof(uint64_t);
	return event_size <= size ? event_size : 0;
}

/* Return the kernel's header word of the record at @position: its length and its flags. */
static uint32_t get_length_word(const struct hook_ring *ring, unsigned long position)
{
	return __atomic_load_n(
		(const uint32_t *)(ring->buffer.data + (position & (ring->buffer.size - 1))),
		__ATOMIC_ACQUIRE);
}

static const struct copy_header *get_header(const struct hook_ring *ring, unsigned long position)
{
	return (const void *)(ring->buffer.data + (position & (ring->buffer.size - 1)) +
			      BPF_RINGBUF_HDR_SZ);
}

static void skip_record(struct hook_ring *ring)
{
	uint32_t length = get_length_word(ring, ring->position) & ~BPF_RINGBUF_DISCARD_BIT;
	ring->position += BPF_RINGBUF_HDR_SZ + roundup((unsigned long)length, 8);
}

static bool is_record_valid(const struct hook_ring *ring, uint32_t length)
{
	const struct copy_header *header = get_header(ring, ring->position);
	if (length < sizeof(*header) || length > ring->buffer.size - BPF_RINGBUF_HDR_SZ ||
	    header->size > length - sizeof(*header))
		return false;
	switch (header->kind) {
	case COPY_HOOK_EVENT:
		return hook_event_get_size(header + 1, header->size);
	case COPY_MEMORY_EVENT:
		return header->size >= sizeof(struct memory_event);
	case COPY_OOM_EVENT:
		return header->size >= sizeof(struct oom_event);
	default:
		return true;
	}
}

static bool is_event(const struct copy_header *header)
{
	return header->kind == COPY_HOOK_EVENT || header->kind == COPY_MEMORY_EVENT ||
	       header->kind == COPY_OOM_EVENT;
}

const struct copy_header *hook_ring_peek_event(struct hook_ring *ring)
{
	while (ring->position < __atomic_load_n(ring->buffer.producer_position, __ATOMIC_ACQUIRE)) {
		uint32_t length = get_length_word(ring, ring->position);
		if (length & BPF_RINGBUF_BUSY_BIT)
			break;
		const struct copy_header *header = get_header(ring, ring->position);
		bool is_valid = is_record_valid(ring, length);
		if (is_valid && is_event(header))
			return header;
		if (is_valid && !array_push(&ring->pending_records, ring->position))
			break;
		skip_record(ring);
	}
	return NULL;
}

void hook_ring_consume_event(struct hook_ring *ring, struct sample *sample)
{
	uint32_t capture_id = get_header(ring, ring->position)->capture_id;
	size_t remaining_count = 0;
	/*
	 * Other records of the same CPU, and very old ones, belong to a capture whose event is
	 * lost.
	 */
	array_for_each(position, &ring->pending_records) {
		const struct copy_header *header = get_header(ring, *position);
		if (sample && header->capture_id == capture_id)
			sample_add_record(sample, header, header + 1);
		else if ((!sample || (header->capture_id - capture_id) % HOOK_CPUS_MAX) &&
			 ring->position - *position < ring->buffer.size / 2)
			ring->pending_records.items[remaining_count++] = *position;
	}
	ring->pending_records.count = remaining_count;
	skip_record(ring);
}

void hook_ring_release_records(struct hook_ring *ring)
{
	__atomic_store_n(ring->buffer.consumer_position,
			 ring->pending_records.count ? ring->pending_records.items[0]
						     : ring->position,
			 __ATOMIC_RELEASE);
}
