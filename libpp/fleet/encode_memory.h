/* Encodes the memory data of one segment as rows of `memory`. */
#ifndef ENCODE_MEMORY_H
#define ENCODE_MEMORY_H
#include "libpp/fleet/encode.h"

/* One element of `hits`. The fields that its kind does not have are 0. */
struct memory_hit {
	int64_t minute; /* of its row */
	uint8_t kind;	/* enum memory_role or enum schema_memory_kind */
	uint32_t task;	/* an id in the profile */
	int64_t time_ms;
	uint32_t sequence; /* the index of a usage record in its segment */
	struct memory_sizes sizes;
	const char *limit_cgroup;
	uint32_t stack; /* a node of the encoded stacks */
	bool is_truncated;
	int64_t acquired_second;
	uint64_t bytes; /* for an OOM kill, the limit */
	uint64_t sample_count;
};

struct memory_hit_list {
	ARRAY(struct memory_hit) entries;
};

/* Sort @hits by minute, and merge the byte rows of a minute that differ only in their times. */
void encode_merge_memory_hits(struct memory_hit_list *hits);

struct encode_memory_row {
	struct encode_row_header header;
	const struct encode_stacks *stacks;
	const struct memory_hit *hits;
	size_t hit_count;
	/* The remaining fields describe the segment. */
	bool has_memory, has_usage;
	uint8_t roles; /* a bit mask of the enum memory_role of its events */
	const char *no_memory_reason;
};

/*
 * Set *@digest to a hash of the content of @row, without its version and labels. It does not depend
 * on the order of the hits. Returns false when out of memory.
 */
bool encode_compute_memory_digest(const struct encode_memory_row *row, uint64_t *digest);

void encode_memory_row(const struct encode_memory_row *row, uint64_t digest, struct buffer *out);

#endif
