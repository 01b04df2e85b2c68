#include "daemon/recorder/ring.h"

#include <sys/param.h>
#include <unistd.h>

#include "daemon/bpf/shared.h"

/* In a sample, the timestamp follows the header, identifier, IP, pid and tid. */
#define SAMPLE_TIME_OFFSET 32
#define TRAILER_SIZE 24
#define TRAILER_TIME_FROM_END 16
#define RECORD_SIZE_MAX 65536
#define PREFETCH_DISTANCE 2048

void ring_init(struct ring *ring, void *mapping, size_t size, uint32_t cpu,
	       const struct ring_sources *sources)
{
	*ring = (struct ring){ .control = mapping,
			       .data = (uint8_t *)mapping + getpagesize(),
			       .size = size,
			       .cpu = cpu,
			       .sources = sources };
	ring->head = ring->tail = ring->checkpoint = ring->control->data_tail;
}

void ring_update_head(struct ring *ring)
{
	ring->head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

static bool is_full_between(const struct ring *ring, uint64_t tail, uint64_t head)
{
	return head - tail > ring->size - MIN(RECORD_SIZE_MAX, ring->size / 2);
}

bool ring_is_full(const struct ring *ring)
{
	return is_full_between(ring, ring->tail, ring->head);
}

void ring_set_checkpoint(struct ring *ring)
{
	ring->checkpoint = ring->tail;
}

bool ring_is_full_since_checkpoint(const struct ring *ring)
{
	return is_full_between(ring, ring->checkpoint, ring->head);
}

void ring_release_record(struct ring *ring)
{
	__atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}

/* Records are 8-byte aligned, so no word wraps around the end of the ring buffer. */
static const void *get_word_pointer(const struct ring *ring, uint64_t position)
{
	return ring->data + (position & (ring->size - 1) & ~7UL);
}

static uint64_t get_record_source(const struct ring *ring, uint64_t position)
{
	return map_get(&ring->sources->by_id,
		       *(const uint64_t *)get_word_pointer(ring, position + 8));
}

void ring_scan_pending_exits(const struct ring *ring, struct map *pids)
{
	const struct perf_event_header *header;
	for (uint64_t position = ring->tail;
	     position < ring->head && (header = get_word_pointer(ring, position))->size;
	     position += header->size) {
		if (header->type != PERF_RECORD_EXIT)
			continue;
		uint32_t pid = *(const uint32_t *)get_word_pointer(ring, position + 8);
		if (pid == *(const uint32_t *)get_word_pointer(ring, position + 16))
			map_put(pids, pid, 1);
	}
}

/* Return the pid whose fork, exec or exit the record at @position reports, or 0. */
static uint32_t get_changed_pid(const struct ring *ring, uint64_t position)
{
	const struct perf_event_header *header = get_word_pointer(ring, position);
	uint32_t pid = *(const uint32_t *)get_word_pointer(ring, position + 8);
	if (header->type == PERF_RECORD_COMM)
		return header->misc & PERF_RECORD_MISC_COMM_EXEC ? pid : 0;
	if (header->type != PERF_RECORD_FORK && header->type != PERF_RECORD_EXIT)
		return 0;
	return pid == *(const uint32_t *)get_word_pointer(ring, position + 16) ? pid : 0;
}

bool ring_scan_task_changes(struct ring *ring, struct map *times)
{
	uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
	if (is_full_between(ring, ring->tail, head))
		return false;
	uint64_t *position = &ring->change_scan_position;
	for (*position = MAX(*position, ring->tail); *position < head;) {
		const struct perf_event_header *header = get_word_pointer(ring, *position);
		if (header->type == PERF_RECORD_LOST || header->size < sizeof(*header))
			return false;
		uint32_t pid = get_changed_pid(ring, *position);
		uint64_t end = *position + header->size;
		uint64_t time =
			pid ? *(const uint64_t *)get_word_pointer(ring, end - TRAILER_TIME_FROM_END)
			    : 0;
		if (time > map_get(times, pid) && !map_put(times, pid, time))
			return false;
		*position = end;
	}
	return true;
}

/*
 * Prefetch the next records, which another CPU wrote. The unwinder prefetches the remainder of a
 * long stack.
 */
static void prefetch_records(struct ring *ring)
{
	uint64_t position = MAX(ring->prefetch_position, ring->next_record);
	for (; position < MIN(ring->next_record + PREFETCH_DISTANCE, ring->head);
	     position += CACHE_LINE_SIZE)
		__builtin_prefetch(get_word_pointer(ring, position));
	ring->prefetch_position = position;
}

bool ring_peek_record(struct ring *ring)
{
	for (ring->next_record = ring->tail; ring->next_record < ring->head;) {
		const struct perf_event_header *header = get_word_pointer(ring, ring->next_record);
		if (header->size < sizeof(*header) + TRAILER_SIZE || header->size % 8 ||
		    header->size > ring->head - ring->next_record ||
		    ring->head - ring->tail > ring->size) {
			ring->tail = ring->head;
			break;
		}
		bool is_sample = header->type == PERF_RECORD_SAMPLE;
		if (!is_sample ||
		    get_record_source(ring, ring->next_record) != RING_SOURCE_STACK_CAPTURE) {
			uint64_t time_offset = is_sample ? SAMPLE_TIME_OFFSET
							 : header->size - TRAILER_TIME_FROM_END;
			ring->time = *(const int64_t *)get_word_pointer(ring, ring->next_record +
										      time_offset) &
				     INT64_MAX;
			return true;
		}
		ring->next_record += header->size;
		prefetch_records(ring);
	}
	/*
	 * Chunks stay in the ring buffer until their sample arrives, unless they leave no space for
	 * it.
	 */
	if (ring_is_full(ring))
		ring->tail = ring->head;
	ring_release_record(ring);
	return false;
}

uint32_t ring_get_peeked_type(const struct ring *ring)
{
	return ((const struct perf_event_header *)get_word_pointer(ring, ring->next_record))->type;
}

/* Return the body of the record at ring->tail, and advance the tail past the record. */
static struct cursor read_record_body(struct ring *ring, struct record *record)
{
	const struct perf_event_header *header = get_word_pointer(ring, ring->tail);
	size_t start = (ring->tail + sizeof(*header)) & (ring->size - 1);
	size_t size = header->size - sizeof(*header), contiguous_size = ring->size - start;
	ring->tail += header->size;
	if (size <= contiguous_size)
		return cursor_create(ring->data + start, size);
	memcpy(record->unwrapped, ring->data + start, contiguous_size);
	memcpy((char *)record->unwrapped + contiguous_size, ring->data, size - contiguous_size);
	return cursor_create(record->unwrapped, size);
}

static void read_capture_chunk(struct ring *ring, struct record *record)
{
	struct cursor body = read_record_body(ring, record);
	cursor_read_bytes(&body, TRAILER_SIZE + sizeof(uint32_t));
	struct copy_header header;
	const void *start = cursor_read_bytes(&body, sizeof(header));
	if (!start)
		return;
	memcpy(&header, start, sizeof(header));
	const void *data = cursor_read_bytes(&body, header.size);

	struct sample *sample = &record->sample;
	sample->uid = header.uid;
	sample_add_record(sample, &header, data);
}

static void parse_kernel_callchain(struct cursor *body, struct sample *sample)
{
	uint64_t depth = cursor_read_u64(body);
	const uint64_t *chain = cursor_read_bytes(body, MIN(depth, RECORD_SIZE_MAX) * 8);
	if (chain && depth > 1 && chain[0] == (uint64_t)PERF_CONTEXT_KERNEL) {
		sample->kernel_callchain = chain + 1;
		sample->kernel_depth = depth - 1;
	}
}

static void parse_user_state(struct cursor *body, uint64_t sample_type, struct sample *sample)
{
	uint64_t abi = cursor_read_u64(body);
	if (abi != PERF_SAMPLE_REGS_ABI_NONE) {
		regs_parse_sample(&sample->regs, body, sample->callee_saved_regs);
		/* io_uring worker threads belong to a process but have no user-space state. */
		if (sample->regs.value[REG_PC])
			sample->word_size = abi == PERF_SAMPLE_REGS_ABI_32 ? 4 : 8;
	}
	uint64_t size = sample_type & PERF_SAMPLE_STACK_USER ? cursor_read_u64(body) : 0;
	if (size) {
		const void *stack = cursor_read_bytes(body, size);
		uint64_t copied_size = cursor_read_u64(body);
		sample_add_memory_range(sample, sample->regs.value[REG_SP], stack,
					MIN(copied_size, size));
	}
}

static bool parse_sample(const struct ring *ring, struct record *record)
{
	struct cursor *body = &record->body;
	struct sample *sample = &record->sample;
	uint64_t source = map_get(&ring->sources->by_id, cursor_read_u64(body));
	uint32_t event = source_get_event(source);
	if (event >= STORE_EVENTS_MAX)
		return false;
	sample->event = event;
	sample->timer_index = source_get_kind(source) == SOURCE_SECOND_TIMER;
	sample->was_blocked = source_get_kind(source) == SOURCE_BLOCKED_SAMPLES;
	sample->cpu = ring->cpu;
	sample->ip = cursor_read_u64(body);
	record->pid = sample->pid = cursor_read_u32(body);
	record->tid = sample->tid = cursor_read_u32(body);
	cursor_read_u64(body);
	sample->time = record->time;
	uint16_t mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	sample->in_kernel = mode != PERF_RECORD_MISC_USER;
	sample->in_guest =
		mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
	sample->kernel_depth = sample->word_size = 0;

	uint64_t sample_type = ring->sources->sample_types[event];
	if (sample->was_blocked)
		sample_type |= PERF_SAMPLE_STACK_USER;
	if (sample_type & PERF_SAMPLE_CALLCHAIN)
		parse_kernel_callchain(body, sample);
	if (sample_type & PERF_SAMPLE_REGS_USER)
		parse_user_state(body, sample_type, sample);
	sample->cgroup_id = sample_type & PERF_SAMPLE_CGROUP ? cursor_read_u64(body) : 0;
	if (!sample->in_kernel && !sample->word_size) {
		sample->word_size = 8;
		sample->regs.valid_mask = 0;
		regs_set(&sample->regs, REG_PC, sample->ip);
	}
	return !body->failed;
}

void ring_read_record(struct ring *ring, struct record *record)
{
	record->sample.range_count = record->sample.probe_data_count = 0;
	record->sample.uid = UINT32_MAX;
	record->sample.callee_saved_regs = NULL;
	while (ring->tail < ring->next_record)
		read_capture_chunk(ring, record);

	const struct perf_event_header *header = get_word_pointer(ring, ring->tail);
	record->type = header->type;
	record->misc = header->misc;
	record->time = ring->time;
	record->body = read_record_body(ring, record);
	struct cursor trailer =
		cursor_create(record->body.data + record->body.size - TRAILER_SIZE, TRAILER_SIZE);
	record->pid = cursor_read_u32(&trailer);
	record->tid = cursor_read_u32(&trailer);
	if (record->type == PERF_RECORD_SAMPLE && !parse_sample(ring, record))
		record->type = 0;
}
