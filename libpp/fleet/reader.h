/* The state of loading one profile from a fleet. */
#ifndef FLEET_READER_H
#define FLEET_READER_H
#include "libpp/fleet/decode_waits.h"
#include "libpp/fleet/read_memory.h"
#include "libpp/query/select.h"
#include "libutil/error.h"

struct fleet_reader {
	struct client *client;
	const struct specs *specs;
	struct reply_decoder decode;
	struct filter filters[2];
	struct decode_wait_list waits[2];
	struct decoded_memory memory[2];
	/*
	 * For each source, why a tag matches nothing in the last table read; or an empty message.
	 */
	struct error no_match_errors[2];
	struct error *err;
	uint32_t max_bucket_seconds; /* the widest time bucket among the rows */
	uint64_t unsent_count;
};

/* Run @sql with the external tables of the filter of source @diff_index. */
static inline int reader_select_rows(struct fleet_reader *reader, uint32_t diff_index,
				     struct buffer *sql, struct buffer *reply)
{
	const struct filter *filter = &reader->filters[diff_index];
	return client_select(reader->client, buffer_get_text(sql), filter->sets, filter->set_count,
			     reply, reader->err);
}

static inline struct memory_query reader_get_memory_query(struct fleet_reader *reader,
							  uint32_t diff_index)
{
	return (struct memory_query){ reader->client,
				      &reader->decode,
				      &reader->specs->entries[diff_index],
				      &reader->filters[diff_index],
				      &reader->memory[diff_index],
				      reader->err };
}

static inline bool reader_selects_waits(const struct fleet_reader *reader, uint32_t diff_index)
{
	return measure_has_waits(reader->decode.profile->measure) && reader->decode.format >= 2 &&
	       select_accepts_waits(&reader->specs->entries[diff_index]);
}

/*
 * Build the host condition of source @diff_index, and read its time range, its totals and the
 * reasons for missing data. @url names the fleet in the report. Returns 0 or -errno.
 */
int reader_read_header(struct fleet_reader *reader, uint32_t diff_index, const char *url);

#endif
