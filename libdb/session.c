/* Listing, rotating and deleting sessions. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "libdb/amendment.h"
#include "libdb/recovery.h"
#include "libdb/removal.h"
#include "libdb/store.h"
#include "libdb/store_private.h"
#include "libutil/error.h"

int store_list_sessions(struct store *store, struct session_list *list, struct error *err)
{
	cleanup(array_free) struct segment_list segments = {};
	cleanup(map_free) struct map index_by_name = {}; /* index in @list plus 1 */
	int ret = store_list_segments(store, nullptr, INT64_MIN, INT64_MAX, &segments, err);
	array_for_each(segment, &segments.entries) {
		uint64_t key = (uintptr_t)segment->session;
		const struct session_info first = { .name = segment->session,
						    .start_ms = segment->start_ms,
						    .end_ms = segment->end_ms };
		if (!map_get(&index_by_name, key) &&
		    (!array_push(&list->entries, first) ||
		     !map_put(&index_by_name, key, list->entries.count)))
			return error_no_memory(err);
		struct session_info *session =
			&list->entries.items[map_get(&index_by_name, key) - 1];
		session->end_ms = MAX(session->end_ms, segment->end_ms);
		session->segment_count++;
		session->sample_count += segment->sample_count;
	}
	return ret;
}

/* Return the earliest segment of @session, or NULL if it has none. */
static const struct segment_info *find_first_segment(const struct store *store, const char *session)
{
	const struct segment_info *first = nullptr;
	array_for_each(entry, &store->catalog.entries)
		if (strcmp(entry->info.session, session) == 0 &&
		    (!first || entry->info.start_ms < first->start_ms))
			first = &entry->info;
	return first;
}

/*
 * Return the timestamped name for the session `previous`, whose earliest segment is @first, or NULL
 * when out of memory.
 */
static const char *make_timestamped_name(struct store *store, const struct segment_info *first)
{
	struct tm start = {};
	localtime_r(&(time_t){ first->start_ms / 1000 }, &start);
	char name[STORE_SESSION_NAME_MAX + 1];
	size_t length = strftime(name, sizeof(name), STORE_TIMESTAMPED_SESSION_FORMAT, &start);
	/*
	 * Runs that started in the same second are distinguished by the id of their first segment.
	 */
	if (find_first_segment(store, name))
		snprintf(name + length, sizeof(name) - length, ".%" PRId64, first->id);
	return pool_intern_string(&store->session_names, name);
}

/* One catalog write renames all segments atomically. The manifests are updated afterwards. */
int store_rotate_sessions(struct store *store, struct error *err)
{
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	int ret = recovery_run(store, err);
	if (ret < 0 || !find_first_segment(store, STORE_CURRENT))
		return ret;
	const struct segment_info *first = find_first_segment(store, STORE_PREVIOUS);
	const char *previous = pool_intern_string(&store->session_names, STORE_PREVIOUS);
	const char *timestamped_name = first ? make_timestamped_name(store, first) : previous;
	if (!previous || !timestamped_name)
		return error_no_memory(err);
	array_for_each(entry, &store->catalog.entries) {
		if (entry->info.session == previous)
			entry->info.session = timestamped_name;
		else if (strcmp(entry->info.session, STORE_CURRENT) == 0)
			entry->info.session = previous;
	}
	ret = catalog_write(store, err);
	array_for_each(entry, &store->catalog.entries)
		if (ret == 0 &&
		    (entry->info.session == previous || entry->info.session == timestamped_name))
			ret = amendment_persist_session(store, entry, err);
	return ret < 0 ? ret : catalog_write(store, err);
}

int store_delete_session(struct store *store, const char *session, struct error *err)
{
	cleanup(array_free) struct segment_list list = {};
	int ret = store_list_segments(store, session, INT64_MIN, INT64_MAX, &list, err);
	if (ret < 0)
		return ret;
	if (!list.entries.count)
		return error_set(err, ENOENT, "there is no session '%s' in %s", session,
				 store->path);
	ret = removal_delete_segments(store, &list, err);
	if (ret < 0)
		return ret;
	return removal_delete_unreferenced_symbols(store, &(uint64_t){}, err);
}
