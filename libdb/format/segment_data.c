#include "libdb/format/segment_data.h"

#include <stdio.h>
#include <time.h>

#include "libdb/format/session_name.h"

struct segment *segment_create(struct store *store, int64_t id, int directory_fd)
{
	autoclose int owned_fd = directory_fd;
	struct segment *segment = calloc(1, sizeof(*segment));
	if (!segment)
		return nullptr;
	segment->store = store;
	segment->info.id = id;
	segment->directory_fd = take_fd(&owned_fd);
	return segment;
}

struct segment *segment_copy_metadata(const struct segment *source)
{
	cleanup(segment_close_p) struct segment *copy = malloc(sizeof(*copy));
	if (!copy)
		return nullptr;
	*copy = *source;
	copy->directory_fd = -1;
	copy->strings = (struct pool){};
	bool is_complete = array_unshare(&copy->images);
	is_complete &= array_unshare(&copy->tasks);
	is_complete &= array_unshare(&copy->losses);
	is_complete &= array_unshare(&copy->oom_kills);
	is_complete &= array_unshare(&copy->diagnostics);
	is_complete &= array_unshare(&copy->replaced_ids);
	return is_complete ? take_ptr(&copy) : nullptr;
}

void segment_close(struct segment *segment)
{
	if (!segment)
		return;
	if (segment->backend)
		segment->backend->release(segment);
	array_for_each(image, &segment->images)
		for (size_t i = 0; i < ARRAY_SIZE(image->blocks); i++)
			buffer_free(&image->blocks[i]);
	array_free(&segment->images);
	array_free(&segment->tasks);
	array_free(&segment->losses);
	array_free(&segment->oom_kills);
	array_free(&segment->diagnostics);
	array_free(&segment->replaced_ids);
	pool_free(&segment->strings);
	close_fd(&segment->directory_fd);
	free(segment->nodes);
	free(segment->lost_nodes);
	free(segment);
}

static void format_time(int64_t second, char *text, size_t size)
{
	struct tm fields = {};
	localtime_r(&(time_t){ second }, &fields);
	strftime(text, size, "%F %T", &fields);
}

const char *segment_format_description(const struct segment_info *info,
				       char text[static SEGMENT_DESCRIPTION_SIZE])
{
	char start[32], end[32];
	format_time(info->start_ms / 1000, start, sizeof(start));
	format_time(howmany(info->end_ms, 1000), end, sizeof(end));
	snprintf(text, SEGMENT_DESCRIPTION_SIZE, "in session %.*s from %s to %s",
		 STORE_SESSION_NAME_MAX, info->session, start, end);
	return text;
}
