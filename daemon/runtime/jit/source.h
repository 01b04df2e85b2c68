/*
 * Incremental reader of one JIT's file, which maps an address and a sample time to a code range.
 * The file is read ahead of the samples, so each record is queued until the samples reach its
 * timestamp. A record without a timestamp was written between two reads of the file; if it replaces
 * other code, the samples in that interval are attributed to neither function.
 *
 * All times are CLOCK_MONOTONIC. All sources share one memory limit, so none is thread-safe.
 */
#ifndef JIT_SOURCE_H
#define JIT_SOURCE_H
#include "daemon/runtime/jit/format.h"
#include "libutil/map.h"

#define JIT_SOURCES_BYTES_MAX (48 << 20)
#define JIT_FINGERPRINT_SIZE 64

struct jit_source {
	const struct jit_format *format;
	struct jit_file file;
	/* A file last modified before this time belongs to an earlier process. */
	int64_t process_start_ns;

	unsigned int generation;   /* Incremented when the code map is cleared. */
	bool has_backlog;	   /* Part of the file has not been scanned yet. */
	bool is_corrupt;	   /* The rest of the file cannot be scanned. */
	int64_t last_record_ns;	   /* Timestamp of the latest record. */
	int64_t earliest_write_ns; /* Lower bound on the time of the last modification. */
	struct code_map code;
	size_t memory_usage;

	/* The remaining fields are private to source.c. */
	int64_t last_full_scan_ns; /* When the file was last scanned to its end. */
	struct timespec mtime;
	bool is_unsynchronized;
	uint64_t fingerprint_end;
	uint8_t fingerprint[2 * JIT_FINGERPRINT_SIZE];
	ARRAY(struct jit_pending_event) pending_events;
	size_t next_pending;
	bool needs_sort;
	struct map previous_extensions;
};

/*
 * Create a source that reads @fd. Takes ownership of @fd, even if allocation fails and NULL is
 * returned. @process_start_ns may be 0.
 */
struct jit_source *jit_source_create(const struct jit_format *format, int fd,
				     int64_t process_start_ns);
void jit_source_destroy(struct jit_source *source);

/*
 * Scan up to about @max_bytes of the data written since the last call, and return the number of
 * bytes read. No subsequent sample may be much older than @time.
 */
size_t jit_source_read(struct jit_source *source, int64_t time, size_t max_bytes);

/*
 * Return the code range that contained @address at @time according to the file, or NULL if there is
 * none or the result is ambiguous. @time must precede the last jit_source_read(). The pointer is
 * valid until the next call.
 */
const struct code_range *jit_source_find_range(struct jit_source *source, uint64_t address,
					       int64_t time);

/*
 * Read the description of @range into @out, which must be zeroed. Returns false on failure. The
 * caller must free @out in either case.
 */
bool jit_source_read_description(const struct jit_source *source, const struct code_range *range,
				 struct jit_description *out);

#endif
