#include "libpp/query/load_inputs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "libdb/control.h"
#include "libdb/store_path.h"
#include "libpp/model/times.h"
#include "libpp/query/query_context.h"
#include "libutil/error.h"
#include "libutil/units.h"

/* A time range that ended more than this many seconds ago needs no flush. */
#define UNFLUSHED_SECONDS_MAX 600
/* If a flush takes longer than this, the report uses the samples already stored. */
#define FLUSH_TIMEOUT_S 15

void load_inputs_free(struct load_inputs *inputs)
{
	array_for_each(input, &inputs->entries) {
		array_free(&input->segments.entries);
		if (input->source)
			continue;
		if (input->populator)
			populator_destroy(input->populator);
		store_close(input->store);
	}
	array_free(&inputs->entries);
	string_list_free(&inputs->names);
}

static bool store_name_copy(struct load_inputs *inputs, const char **name)
{
	if (*name && !string_list_add(&inputs->names, *name))
		return false;
	*name = *name ? inputs->names.entries.items[inputs->names.entries.count - 1] : NULL;
	return true;
}

/* Request a flush of @session. Also returns 0 if no daemon is running or access is denied. */
static int flush_daemon(const char *path, const char *session, const struct load_options *options,
			struct error *err)
{
	autoclose int dir_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct control_wait_options wait_options = { FLUSH_TIMEOUT_S, options->notify_wait,
						     options->symbols.context };
	int ret = control_execute_request(dir_fd, session, CONTROL_FLUSH, &wait_options, NULL, err);
	return ret == -ESRCH || ret == -EACCES ? 0 : ret;
}

static void warn_flush_failed(struct store *store, const char *session,
			      const struct populate_options *options, const struct error *cause)
{
	cleanup(array_free) struct session_list sessions = {};
	if (!options->warn || store_list_sessions(store, &sessions, NULL) < 0)
		return;
	char newest[3 * TIME_TEXT_SIZE] = "no sample is stored";
	array_for_each(info, &sessions.entries) {
		if (strcmp(info->name, session) != 0)
			continue;
		int64_t age_ms = units_get_time_ns(CLOCK_REALTIME) / NSEC_PER_MSEC - info->end_ms;
		char age[TIME_TEXT_SIZE], time[TIME_TEXT_SIZE];
		snprintf(newest, sizeof(newest), "the newest stored sample is %s old (%s)",
			 time_format_duration(MAX(age_ms, 0) / 1e3, age),
			 time_format_timestamp(info->end_ms / 1000, time));
	}
	char text[sizeof(newest) + sizeof(cause->message) + 64];
	snprintf(text, sizeof(text), "the flush failed, so %s: %s", newest, cause->message);
	options->warn(text, options->context);
}

/* Point @input at the source in the query context for its session. */
static int borrow_store(struct load_input *input, const struct load_options *options,
			const char *dir, struct error *err)
{
	struct query_source *source = NULL;
	int ret = query_context_get_source(options->query_context, dir, input->root,
					   input->session ?: STORE_CURRENT, &options->symbols,
					   &source, err);
	if (ret != 0)
		return ret;
	input->source = source;
	input->store = source->store;
	input->populator = source->populator;
	return 0;
}

static int open_input(struct load_inputs *inputs, const struct spec *spec,
		      const struct load_options *options, const char *dir, struct load_input input,
		      struct error *err)
{
	/* Flush before store_open(), because a flush makes the daemon recreate deleted files. */
	struct error flush_error;
	bool needs_flush = input.session && !input.root && !options->skips_flush &&
			   !options->query_context &&
			   spec->until > units_get_time_ns(CLOCK_REALTIME) / NSEC_PER_SEC -
						 UNFLUSHED_SECONDS_MAX;
	bool flush_failed =
		needs_flush && flush_daemon(dir, input.session, options, &flush_error) < 0;

	cleanup(store_close_p) struct store *owned_store = NULL;
	int ret = options->query_context ? borrow_store(&input, options, dir, err)
					 : store_open(dir, STORE_READ, &owned_store, err);
	if (ret == -ENOENT && input.root)
		return error_set(err, ENOENT, "%s is not an archive: it has no store in %s",
				 input.root, LOAD_ARCHIVE_STORE);
	if (ret == -ENOENT)
		return error_set(err, ENOENT,
				 "no samples in %s; record some with 'sysprofd --start' or "
				 "'sysprofd -- COMMAND', or name a store with --session-dir",
				 dir);
	if (ret < 0)
		return ret;
	struct store *store = owned_store ?: input.store;

	/* If an archive has exactly one session, it is the default regardless of its name. */
	cleanup(array_free) struct session_list sessions = {};
	if (input.root && input.session && !spec_has_tag(spec, TAG_SESSION) &&
	    store_list_sessions(store, &sessions, NULL) == 0 && sessions.entries.count == 1 &&
	    !string_list_contains(&spec->tags[TAG_SESSION_EXCLUDE].values,
				  sessions.entries.items[0].name))
		input.session = sessions.entries.items[0].name;
	if (input.source && (ret = borrow_store(&input, options, dir, err)) < 0)
		return ret;

	/* Ignore a duplicate of a session that is already open. */
	array_for_each(existing, &inputs->entries)
		if (strcmp(store_get_path(existing->store), store_get_path(store)) == 0 &&
		    strcmp(existing->session ?: "", input.session ?: "") == 0)
			return 0;

	if (flush_failed)
		warn_flush_failed(store, input.session, &options->symbols, &flush_error);

	if (!store_name_copy(inputs, &input.root) || !store_name_copy(inputs, &input.session) ||
	    !array_push(&inputs->entries, input))
		return error_no_memory(err);
	struct load_input *added = &inputs->entries.items[inputs->entries.count - 1];
	if (added->source)
		return segment_cache_list_segments(added->source->segments, spec->since,
						   spec->until, &added->segments)
			       ? 0
			       : error_no_memory(err);
	added->store = take_ptr(&owned_store);
	return store_list_segments(added->store, added->session, spec->since, spec->until,
				   &added->segments, err);
}

static int open_sessions(struct load_inputs *inputs, const struct spec *spec,
			 const struct load_options *options, const char *dir, const char *root,
			 const char *default_session, struct error *err)
{
	const struct string_list *excluded = &spec->tags[TAG_SESSION_EXCLUDE].values;
	struct load_input input = { .root = root, .session = default_session };
	if (!spec_has_tag(spec, TAG_SESSION) &&
	    !(default_session && string_list_contains(excluded, default_session)))
		return open_input(inputs, spec, options, dir, input, err);

	array_for_each(name, &spec->tags[TAG_SESSION].values.entries) {
		if (string_list_contains(excluded, *name))
			continue;
		bool is_store = **name == '/' || **name == '.';
		input.session = is_store ? default_session : *name;
		int ret = is_store ? 0 : store_validate_session_name(*name, err);
		if (ret < 0)
			return ret;
		ret = open_input(inputs, spec, options, is_store ? *name : dir, input, err);
		if (ret < 0)
			return ret;
	}
	if (!inputs->entries.count)
		return error_set(err, EINVAL,
				 "session-exclude: excludes every selected session; select others "
				 "with session:");
	return 0;
}

int load_inputs_open(const struct spec *spec, const struct load_options *options, bool all_sessions,
		     struct load_inputs *inputs, struct error *err)
{
	if (spec_has_tag(spec, TAG_LABEL))
		return error_set(err, EINVAL,
				 "label: applies only to a fleet; use sysreport --fleet URL");
	int ret = spec_check_local_users(spec, err);
	if (ret < 0)
		return ret;
	const char *default_session = all_sessions ? NULL : STORE_CURRENT;
	array_for_each(archive, &spec->tags[TAG_ARCHIVE].values.entries) {
		char dir[PATH_MAX + sizeof(LOAD_ARCHIVE_STORE)];
		snprintf(dir, sizeof(dir), "%s/%s", *archive, LOAD_ARCHIVE_STORE);
		ret = open_sessions(inputs, spec, options, dir, *archive, default_session, err);
		if (ret < 0)
			return ret;
	}
	if (spec_has_tag(spec, TAG_ARCHIVE))
		return 0;

	const char *session_dir = options->session_dir;
	autofree char *default_dir = session_dir ? NULL : store_path_get_report_default();
	if (!session_dir && !default_dir)
		return error_set(err, ENOENT,
				 "HOME is not set; specify the store with --session-dir");
	return open_sessions(inputs, spec, options, session_dir ?: default_dir, NULL,
			     default_session, err);
}
