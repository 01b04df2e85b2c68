/* Encodes the samples of one segment as rows of `minutes`, and the columns that other tables share.
 */
#ifndef ENCODE_H
#define ENCODE_H
#include "libdb/segment.h"
#include "libpp/fleet/encode_stacks.h"
#include "libpp/fleet/schema.h"
#include "libutil/cursor.h"
#include "libutil/string_list.h"

/*
 * The key includes the start time, because a store that is restored from a backup reuses segment
 * ids.
 */
static inline uint64_t encode_segment_key(const struct segment_info *info)
{
	return (uint64_t)info->start_ms << SCHEMA_SEGMENT_ID_BITS |
	       (info->id & ((1 << SCHEMA_SEGMENT_ID_BITS) - 1));
}

static inline int64_t encode_get_key_start_ms(uint64_t key)
{
	return key >> SCHEMA_SEGMENT_ID_BITS;
}

/* Return a version number that increases with every commit to the segment. */
static inline uint64_t encode_get_version(const struct segment_info *info)
{
	return info->end_ms + info->sample_count;
}

/*
 * Return the version for the segment's rows. It is one lower for a damaged segment, so that a push
 * after the files are restored replaces the rows.
 */
static inline uint64_t encode_get_row_version(const struct segment *segment)
{
	return encode_get_version(&segment->info) - (segment->damaged_block_count > 0);
}

/* Return true if the segment's times fit the columns and yield a bounded number of rows. */
bool encode_has_valid_times(const struct segment_info *info);

/* An additional kind in a segment's losses, for the column `unsent`. */
#define ENCODE_LOSS_UNSENT LOSS_KIND_COUNT

struct encode_sender {
	uint32_t format; /* of the schema */
	uint64_t source;
	/* The segments were recorded on this machine, so its user names apply to them. */
	bool has_user_names;
	const char *host;
	const struct string_list *labels;
};

/* Return the length in seconds of the rows of @info. */
uint32_t encode_get_step(const struct segment_info *info);

/* Return the start of the row of @info that contains @second. */
int64_t encode_get_minute(const struct segment_info *info, int64_t second);
int64_t encode_get_last_minute(const struct segment_info *info);

/* The columns with which each row of samples starts. */
struct encode_row_header {
	const struct segment *segment;
	const struct encode_sender *sender;
	int64_t minute;
	uint8_t event_number;
	bool is_last; /* last row of the segment */
	/* Unless empty, the encoded `host` and `labels` to use instead of the sender's. */
	struct cursor host_and_labels;
};

/* Return the end of the recorded time of the row with @header. */
int64_t encode_get_row_end_ms(const struct encode_row_header *header);

/* Append @header to @out. Returns the recorded time of the row, in ms. */
uint64_t encode_row_header(const struct encode_row_header *header, struct buffer *out);

/* Append one array column of `hits`. @value is evaluated for each `i` below @count. */
#define ENCODE_HIT_COLUMN(out, count, add, value)                                                  \
	do {                                                                                       \
		buffer_add_uleb(out, count);                                                       \
		for (size_t i = 0; i < (count); i++)                                               \
			add(out, value);                                                           \
	} while (0)

/* Append the columns of `hits` that describe the @count @tasks, in the schema @format. */
void encode_task_columns(const struct profile_task *const *tasks, size_t count, uint32_t format,
			 struct buffer *out);

/*
 * Return the value to use as the time of @row in the profile for encode_minutes(). It combines
 * @minute with the base-2 logarithm of the row's subsampling weight.
 */
long encode_row_key(const struct segment *segment, const struct sample_row *row, int64_t minute);

/*
 * Append to @out the rows of `minutes` from @since on, in time order. Modifies the samples of
 * @profile.
 */
void encode_minutes(struct profile *profile, const struct encode_stacks *stacks,
		    const struct segment *segment, const struct encode_sender *sender,
		    int64_t since, struct buffer *out);

#endif
