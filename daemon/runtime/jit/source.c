#include "daemon/runtime/jit/source.h"

#include <sys/stat.h>

#include "libutil/cleanup.h"
#include "libutil/file.h"
#include "libutil/units.h"

#define CHUNK_SIZE (128 << 10)
#define PENDING_MAX 65536
#define EXTENSIONS_MAX 4096 /* Per code range. */
#define PREVIOUS_EXTENSIONS_MAX (1 << 17)
/* A source may retain this many bytes regardless of the total memory usage. */
#define SOURCE_BYTES_MIN (1 << 20)
/*
 * The start of a larger backlog is skipped. Later records override earlier ones, so this loses
 * names but never produces wrong ones.
 */
#define BACKLOG_MAX (256 << 20)
/* The kernel sets a file's mtime to the time of the last timer tick. */
#define MTIME_LAG_NS (12 * NSEC_PER_MSEC)

struct jit_pending_event {
	struct jit_event event; /* event.time is the earliest possible time of the event. */
	int64_t latest_ns;
	uint64_t offset;
};

/* Bounds on the write time of scanned records that have no timestamp. */
struct write_interval {
	int64_t earliest, latest, now;
};

static size_t total_memory_usage;

static void update_memory_usage(struct jit_source *source)
{
	total_memory_usage -= source->memory_usage;
	source->memory_usage = code_map_get_memory_usage(&source->code) +
			       source->previous_extensions.capacity * sizeof(struct map_slot) +
			       source->pending_events.capacity * sizeof(struct jit_pending_event);
	total_memory_usage += source->memory_usage;
}

static void clear_code(struct jit_source *source)
{
	code_map_free(&source->code);
	map_free(&source->previous_extensions);
	array_free(&source->pending_events);
	source->next_pending = 0;
	source->generation++;
	update_memory_usage(source);
}

struct jit_source *jit_source_create(const struct jit_format *format, int fd,
				     int64_t process_start_ns)
{
	struct jit_source *source = calloc(1, sizeof(*source) + format->state_size);
	if (!source) {
		close(fd);
		return NULL;
	}
	source->format = format;
	source->file = (struct jit_file){ .fd = fd, .state = source + 1 };
	source->process_start_ns = process_start_ns;
	return source;
}

void jit_source_destroy(struct jit_source *source)
{
	if (!source)
		return;
	clear_code(source);
	close(source->file.fd);
	free(source);
}

static void insert_range(struct jit_source *source, const struct jit_pending_event *pending,
			 struct code_range range)
{
	const struct jit_event *event = &pending->event;
	const struct code_range *old =
		code_map_find_overlap(&source->code, event->address, event->size);
	/* Threads can write their records out of order. */
	if (old && event->time == pending->latest_ns && old->valid_from_ns > event->time)
		return;
	range.start = event->address;
	range.valid_from_ns = old ? pending->latest_ns : event->time;
	code_map_put(&source->code, &range);
}

static void add_extension(struct jit_source *source, struct code_range *range, uint64_t record)
{
	if (source->previous_extensions.count >= PREVIOUS_EXTENSIONS_MAX)
		map_free(&source->previous_extensions);
	if (range->extension_offset)
		map_put(&source->previous_extensions, record, range->extension_offset);
	range->extension_offset = record;
}

static void apply_event(struct jit_source *source, const struct jit_pending_event *pending)
{
	const struct jit_event *event = &pending->event;
	if (event->change == JIT_LOAD) {
		if (event->size <= UINT32_MAX)
			insert_range(source, pending,
				     (struct code_range){ .record_offset = event->record_offset,
							  .size = event->size });
		return;
	}

	uint64_t address = event->change == JIT_MOVE ? event->from : event->address;
	struct code_range *range = code_map_find_overlap(&source->code, address, 1);
	bool is_range_start = range && range->start == address;
	if (event->change == JIT_MOVE && is_range_start && range->size == event->size) {
		struct code_range moved = *range;
		code_map_remove(&source->code, address, 1);
		insert_range(source, pending, moved);
	} else if (event->change == JIT_MOVE) {
		code_map_remove(&source->code, event->address, event->size);
	} else if (event->change == JIT_EXTENSION && range) {
		add_extension(source, range, event->record_offset);
	} else if (event->change == JIT_UNLOAD && is_range_start &&
		   (!event->from || event->from == range->record_offset)) {
		code_map_remove(&source->code, address, 1);
	}
}

static int compare_pending_events(const void *left, const void *right)
{
	const struct jit_pending_event *a = left, *b = right;
	return COMPARE(a->event.time, b->event.time) ?: COMPARE(a->offset, b->offset);
}

static void apply_events_until(struct jit_source *source, int64_t time)
{
	size_t first_index = source->next_pending;
	while (source->next_pending < source->pending_events.count &&
	       source->pending_events.items[source->next_pending].event.time <= time)
		apply_event(source, &source->pending_events.items[source->next_pending++]);
	if (source->next_pending == first_index)
		return;
	update_memory_usage(source);
	while (total_memory_usage > JIT_SOURCES_BYTES_MAX &&
	       code_map_get_memory_usage(&source->code) > SOURCE_BYTES_MIN) {
		code_map_evict(&source->code);
		update_memory_usage(source);
	}
}

static void remove_applied_events(struct jit_source *source)
{
	if (!source->next_pending)
		return;
	source->pending_events.count -= source->next_pending;
	memmove(source->pending_events.items, source->pending_events.items + source->next_pending,
		source->pending_events.count * sizeof(*source->pending_events.items));
	source->next_pending = 0;
}

static bool enqueue_event(struct jit_source *source, struct jit_event event,
			  const struct write_interval *interval)
{
	/* Ignore timestamps from a different clock or time namespace. */
	bool has_timestamp = event.time > 0 && event.time <= interval->now &&
			     event.time >= source->process_start_ns - NSEC_PER_SEC;
	if (has_timestamp)
		source->last_record_ns = MAX(source->last_record_ns, event.time);
	if (event.change == JIT_NO_CHANGE)
		return true;
	if (!has_timestamp)
		event.time = MAX(interval->earliest, source->last_record_ns);
	size_t count = source->pending_events.count;
	source->needs_sort |=
		count && source->pending_events.items[count - 1].event.time > event.time;
	return array_push(&source->pending_events,
			  (struct jit_pending_event){ event,
						      has_timestamp ? event.time : interval->latest,
						      source->file.offset });
}

/*
 * Scan the records that start in the next @size bytes. Returns false if a record is incomplete or
 * corrupt.
 */
static bool scan_chunk(struct jit_source *source, size_t size,
		       const struct write_interval *interval)
{
	static uint8_t chunk[CHUNK_SIZE];
	struct jit_file *file = &source->file;
	uint64_t start = file->offset, end = start + size;
	/* If the file was truncated concurrently, the next read detects that. */
	if (file_read_at(file->fd, chunk, size, start) < 0)
		return true;
	while (file->offset < end &&
	       (end == file->size || end - file->offset >= JIT_RECORD_PREFIX_MAX)) {
		struct jit_event event = { .record_offset = file->offset };
		struct cursor input =
			cursor_create(chunk + (file->offset - start), end - file->offset);
		int64_t record_size =
			source->format->scan_record(file, input, source->is_unsynchronized, &event);
		source->is_unsynchronized = false;
		source->is_corrupt =
			record_size < 0 || (record_size && !enqueue_event(source, event, interval));
		if (!record_size || source->is_corrupt)
			return false;
		file->offset += record_size;
	}
	return true;
}

/* Read the first bytes of the file and the last bytes before @end into @fingerprint. */
static void read_fingerprint(int fd, uint64_t end,
			     uint8_t fingerprint[static 2 * JIT_FINGERPRINT_SIZE])
{
	size_t size = MIN(end, JIT_FINGERPRINT_SIZE);
	memset(fingerprint, 0, 2 * JIT_FINGERPRINT_SIZE);
	file_read_at(fd, fingerprint, size, 0);
	file_read_at(fd, fingerprint + JIT_FINGERPRINT_SIZE, size, end - size);
}

static bool was_rewritten(const struct jit_source *source, uint64_t size)
{
	if (size < source->fingerprint_end)
		return true;
	uint8_t fingerprint[sizeof(source->fingerprint)];
	read_fingerprint(source->file.fd, source->fingerprint_end, fingerprint);
	/*
	 * A rewritten snapshot without timestamps may have the same size and differ only in the
	 * middle.
	 */
	return memcmp(fingerprint, source->fingerprint, sizeof(fingerprint)) != 0 ||
	       (size && size == source->fingerprint_end && !source->last_record_ns);
}

static void reset_source(struct jit_source *source)
{
	clear_code(source);
	memset(source->file.state, 0, source->format->state_size);
	source->file.offset = 0;
	source->file.is_unbuffered = source->file.is_snapshot = source->is_corrupt =
		source->is_unsynchronized = false;
	source->last_record_ns = 0;
}

/*
 * Return how far the mtime can lag behind the last write. Some file systems have one-second
 * resolution.
 */
static int64_t get_mtime_lag(const struct stat *st)
{
	return st->st_mtim.tv_nsec ? MTIME_LAG_NS : NSEC_PER_SEC;
}

/* Return an upper bound on the CLOCK_MONOTONIC time of the file's last write. */
static int64_t get_latest_write_time(const struct stat *st, int64_t now)
{
	int64_t realtime_ns = units_get_time_ns(CLOCK_REALTIME);
	if (st->st_mtime > realtime_ns / NSEC_PER_SEC || st->st_mtime < 0)
		return now;
	int64_t modified = st->st_mtime * NSEC_PER_SEC + st->st_mtim.tv_nsec;
	return MIN(now, modified + get_mtime_lag(st) - (realtime_ns - now));
}

/*
 * Update @source for a new, modified or stale file, and return the interval in which the unscanned
 * records were written.
 */
static struct write_interval handle_file_change(struct jit_source *source, const struct stat *st)
{
	struct jit_file *file = &source->file;
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC), written = get_latest_write_time(st, now);
	struct write_interval interval = { source->last_full_scan_ns,
					   MAX(written, source->last_full_scan_ns + 1), now };
	uint64_t size = MIN((uint64_t)st->st_size, CODE_RECORD_OFFSET_MAX);
	bool changed = size != file->size ||
		       memcmp(&st->st_mtim, &source->mtime, sizeof(st->st_mtim)) != 0;
	if (changed && was_rewritten(source, size)) {
		reset_source(source);
		source->last_full_scan_ns = interval.earliest = interval.latest - 1;
	}
	file->size = size;
	source->mtime = st->st_mtim;
	if (changed)
		source->earliest_write_ns = written - get_mtime_lag(st);

	if (!file->offset && size && source->process_start_ns &&
	    written < source->process_start_ns) {
		/* The process may append to the file of an earlier process with the same pid. */
		file->offset = size;
		source->is_corrupt = !source->format->can_resynchronize;
	} else if (source->format->can_resynchronize && size > file->offset + BACKLOG_MAX) {
		clear_code(source);
		file->offset = size - BACKLOG_MAX / 2;
		source->is_unsynchronized = true;
	}
	return interval;
}

size_t jit_source_read(struct jit_source *source, int64_t time, size_t max_bytes)
{
	struct jit_file *file = &source->file;
	int64_t start_ns = units_get_time_ns(CLOCK_MONOTONIC);
	struct stat st;
	if (fstat(file->fd, &st) < 0) {
		source->has_backlog = true;
		return 0;
	}
	unsigned int generation = source->generation;
	struct write_interval interval = handle_file_change(source, &st);

	size_t scanned_bytes = 0;
	bool has_more = !source->is_corrupt && file->offset < file->size;
	apply_events_until(source, time);
	remove_applied_events(source);
	while (has_more && scanned_bytes < max_bytes &&
	       source->pending_events.count < PENDING_MAX) {
		size_t size = MIN(CHUNK_SIZE, file->size - file->offset);
		has_more = scan_chunk(source, size, &interval) && file->offset < file->size;
		scanned_bytes += size;
		if (source->needs_sort)
			array_sort(&source->pending_events, compare_pending_events);
		source->needs_sort = false;
		apply_events_until(source, time);
		remove_applied_events(source);
	}
	source->has_backlog = has_more;
	if (!has_more)
		source->last_full_scan_ns = MAX(source->last_full_scan_ns, start_ns);
	if (!has_more && !source->pending_events.count)
		array_free(&source->pending_events);
	update_memory_usage(source);

	uint64_t end = MIN(file->offset, file->size);
	if (end != source->fingerprint_end || generation != source->generation) {
		source->fingerprint_end = end;
		read_fingerprint(file->fd, end, source->fingerprint);
	}
	return scanned_bytes;
}

const struct code_range *jit_source_find_range(struct jit_source *source, uint64_t address,
					       int64_t time)
{
	apply_events_until(source, time);
	if (source->has_backlog && source->last_record_ns <= time)
		return NULL;
	const struct code_range *range = code_map_lookup(&source->code, address);
	return range && range->valid_from_ns <= time ? range : NULL;
}

bool jit_source_read_description(const struct jit_source *source, const struct code_range *range,
				 struct jit_description *out)
{
	if (!source->format->read_description(&source->file, range, out))
		return false;
	uint64_t extension_offset = range->extension_offset;
	for (int i = 0; extension_offset && i < EXTENSIONS_MAX; i++) {
		source->format->read_extension(&source->file, range, extension_offset, out);
		extension_offset = map_get(&source->previous_extensions, extension_offset);
	}
	return true;
}
