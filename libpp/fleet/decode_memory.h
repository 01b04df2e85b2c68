/*
 * Decodes the server's replies about memory. The server selects and sums the data. A memory loader
 * then subtracts releases and follows the processes, as it does for a store.
 */
#ifndef DECODE_MEMORY_H
#define DECODE_MEMORY_H
#include "libpp/fleet/decode.h"
#include "libpp/fleet/schema.h"
#include "libpp/query/memory_loader.h"

/* A process in one segment, with the profile task of its hits. */
struct decode_process {
	uint32_t tgid;
	uint32_t task; /* PROFILE_ALL if the task tags do not select it */
	int64_t start_ms;
	const char *executable, *script;
};

struct decode_usage {
	struct decode_process process;
	int64_t second;
	uint32_t sequence;
	struct memory_sizes sizes;
};

struct decode_oom_kill {
	struct decode_process process;
	struct profile_oom_kill kill;
};

/* The sums for one stack and acquisition time. Index 0 is for acquisitions, and 1 for releases. */
struct decode_bytes {
	struct decode_process process;
	uint64_t stack_id;
	bool is_truncated;
	int64_t acquired_second; /* 0 stands for any time that is in the range */
	int64_t last_second;
	uint64_t bytes[2], sample_counts[2];
};

/* The part of a segment that is in the time range. Its strings belong to the profile. */
struct decode_segment {
	uint64_t source, key;
	const char *host, *no_memory_reason;
	enum run_scope scope;
	int64_t source_start_ms; /* the start of the first listed segment of @source */
	int64_t since, until;	 /* the start of its first row, and the end of its last one */
	int64_t end_ms, tracking_since_ms, boot_ms;
	uint32_t resolution_seconds;
	uint8_t roles; /* a bit mask of the enum memory_role of its events */
	bool has_memory, has_usage;
	bool starts_recording; /* It does not continue the processes of the previous segment. */
	ARRAY(struct decode_usage) usage;
	ARRAY(struct decode_oom_kill) oom_kills;
	ARRAY(struct decode_bytes) bytes;
};

/* The memory data of one source of the profile. Zero-initialize before use. */
struct decoded_memory {
	ARRAY(struct decode_segment) segments; /* sorted by recording, and then by time */
	struct map
		numbers_by_key; /* hash of a source and a segment key -> index in @segments + 1 */
};

void decode_free_memory(struct decoded_memory *memory);

/* The other replies are decoded after this one, and their rows of other segments are ignored. */
#define DECODE_SEGMENT_COLUMNS                                                                     \
	"source, segment, min(host), max(no_memory_reason), max(scope), min(toUInt32(minute)), "   \
	"max(toUInt64(toUInt32(minute) + step)), max(end_ms), max(memory_since_ms), "              \
	"max(boot_ms), "                                                                           \
	"max(resolution), max(roles), max(has_memory), max(has_usage)"
int decode_memory_segments(struct reply_decoder *decode, const struct buffer *reply,
			   struct decoded_memory *memory, struct error *err);

/* Return whether every recording of @memory ends with malloc samples. False if there is none. */
bool decode_ends_with_malloc_samples(const struct decoded_memory *memory);

/*
 * Append to @sql the columns with which each row of the following replies starts. They are followed
 * by a UInt8 that is 1 if the task tags select the row.
 */
void decode_append_process_columns(const struct reply_decoder *decode, struct buffer *sql);

/* Each column is an array, with one element for each record. */
#define DECODE_USAGE_COLUMNS                                                                       \
	"groupArray(hits.time_ms), groupArray(toUInt64(hits.sequence)), "                          \
	"groupArray(hits.anon_bytes), "                                                            \
	"groupArray(hits.shared_bytes), groupArray(hits.swap_bytes)"
int decode_memory_usage(struct reply_decoder *decode, const struct buffer *reply,
			struct decoded_memory *memory, struct error *err);

#define DECODE_OOM_KILL_COLUMNS                                                                    \
	"hits.time_ms, hits.anon_bytes, hits.shared_bytes, hits.swap_bytes, hits.limit_cgroup, "   \
	"hits.bytes, hits.service"
int decode_oom_kills(struct reply_decoder *decode, const struct buffer *reply,
		     struct decoded_memory *memory, struct error *err);

/*
 * The columns are the stack id, `truncated`, the acquisition time as UInt32, the latest `time_ms`,
 * and the bytes and the sample count of the acquisitions and then of the releases.
 */
int decode_memory_bytes(struct reply_decoder *decode, const struct buffer *reply,
			struct decoded_memory *memory, struct error *err);

/*
 * Add the part of @memory that @spec selects to source @diff_index of the profile. That is only the
 * OOM kills, unless the measure is MEASURE_MEMORY. @stacks_reply has the DECODE_STACK_COLUMNS of
 * its stacks, whose frames must have been decoded. Returns 0 or -errno.
 */
int decode_add_memory(struct reply_decoder *decode, const struct decoded_memory *memory,
		      const struct buffer *stacks_reply, const struct spec *spec,
		      uint32_t diff_index, struct error *err);

/* Return the start of the whole segment, which may precede the time range. */
static inline int64_t decode_get_segment_start_ms(const struct decode_segment *segment)
{
	return segment->key >> SCHEMA_SEGMENT_ID_BITS;
}

#endif
