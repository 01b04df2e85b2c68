#include "libdb/maintenance/retention_plan.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libdb/control.h"
#include "libdb/format/block.h"
#include "libdb/maintenance/deletion_log.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/units.h"

/* The last segment of a session is open while that session has a recorder. */
static int mark_open_segments(struct retention_plan *plan)
{
	const struct retention *retention = plan->retention;
	cleanup(map_free) struct map seen_sessions = {};
	for (size_t i = plan->segments.entries.count; i--;) {
		struct aged_segment *segment = &plan->segments.entries.items[i];
		const char *session = segment->info.session;
		segment->is_open = segment->info.id == retention->open_segment_id;
		if (segment->info.boot_id != plan->now.boot_id ||
		    segment->info.bucket_seconds > 1 || map_get(&seen_sessions, (uintptr_t)session))
			continue;
		if (!map_put(&seen_sessions, (uintptr_t)session, 1))
			return error_no_memory(plan->err);
		if (!retention->locked_session || strcmp(session, retention->locked_session) != 0)
			segment->is_open |=
				control_is_locked(store_get_directory_fd(plan->store), session);
	}
	return 0;
}

int retention_plan_load(struct retention_plan *plan)
{
	const char *command_session = plan->retention->command_session;
	int ret = store_clock_list_segments(plan->store, &plan->now, &plan->segments, plan->err);
	if (ret < 0)
		return ret;
	array_for_each(segment, &plan->segments.entries)
		if (command_session && segment->info.scope == SCOPE_COMMAND &&
		    store_session_is_automatic(segment->info.session) &&
		    strcmp(segment->info.session, command_session) != 0)
			plan->protected_session = segment->info.session;
	return mark_open_segments(plan);
}

void retention_plan_free(struct retention_plan *plan)
{
	array_free(&plan->segments.entries);
}

uint64_t retention_get_excess_size(const struct retention *retention, unsigned int percent)
{
	uint64_t limit =
		retention_get_size_at_percent(retention, percent) + retention->unreferenced_size;
	return retention->total_size > limit ? retention->total_size - limit : 0;
}

uint64_t retention_hash_key(const char *key)
{
	return XXH3_64bits(key, strlen(key));
}

bool retention_can_delete_segment(const struct aged_segment *segment)
{
	return !segment->is_open && store_session_is_automatic(segment->info.session);
}

bool retention_is_expired(const struct retention_plan *plan, const struct aged_segment *segment)
{
	if (segment->info.session == plan->protected_session &&
	    segment->info.scope == SCOPE_COMMAND)
		return false;
	return segment->age_ms > plan->retention->limits.retain_ms &&
	       retention_can_delete_segment(segment);
}

uint64_t retention_get_file_size(int directory_fd, const char *name)
{
	struct stat st;
	return fstatat(directory_fd, name, &st, 0) < 0 ? 0 : MAX(st.st_size, st.st_blocks * 512);
}

uint64_t retention_get_segment_size(struct store *store, int64_t id)
{
	char name[BLOCK_PATH_SIZE];
	block_format_directory_path(name, id);
	return retention_get_file_size(store->samples_fd, name) +
	       file_get_tree_size(store->samples_fd, name);
}

void retention_log_message(const struct retention_plan *plan, const char *format, ...)
{
	char text[DELETION_LINE_SIZE];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	deletion_log_append(store_get_directory_fd(plan->store), text);
	if (plan->retention->log)
		plan->retention->log(plan->retention->log_context, text);
}

const char *retention_format_space_reason(const struct retention *retention,
					  char text[static RETENTION_REASON_SIZE])
{
	char size[16], limit[16];
	snprintf(text, RETENTION_REASON_SIZE, "the store had %s, and --max-size is %s",
		 units_format_size(retention->total_size, size),
		 units_format_size(retention->limits.max_size, limit));
	return text;
}

const char *retention_get_owner(struct pool *pool, const struct task_info *task)
{
	char owner[256];
	if (task->uid != 0 && task->uid != UINT32_MAX)
		snprintf(owner, sizeof(owner), "user %u", task->uid);
	else
		snprintf(owner, sizeof(owner), "cgroup %s", *task->cgroup ? task->cgroup : "/");
	return pool_intern_string(pool, owner);
}
