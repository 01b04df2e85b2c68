/* A push is stateless: it queries which segments the server has, and sends the difference. */
#include "libpp/fleet/push.h"

#include <sys/utsname.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libdb/control.h"
#include "libdb/identity.h"
#include "libpp/fleet/remote.h"
#include "libpp/fleet/shards.h"
#include "libpp/fleet/upload_memory.h"
#include "libpp/fleet/upload_samples.h"
#include "libpp/fleet/upload_waits.h"
#include "libpp/fleet/wire.h"
#include "libutil/units.h"

struct push_context {
	const struct push_options *options;
	struct store *store;
	struct upload upload;
	struct error *err;
	uint64_t identity;
	struct segment_list segments; /* those to send */
	struct map segment_keys;      /* the set of keys, including those of expired segments */
	/* Describes a rollup that cannot be sent, because its parts are ambiguous; or is "". */
	char ambiguous_rollup[SEGMENT_DESCRIPTION_SIZE];
};

/* The state for sending the segments of one source into one table. */
struct source_push {
	struct push_context *push;
	enum schema_table table;
	struct encode_sender sender;
	struct segment_list segments;
	struct remote_list remotes;
	struct coverage machine_coverage;
	/* The segments of which this push or an earlier one has superseded rows. */
	struct client_set resent_keys;
};

static void free_push_context(struct push_context *push)
{
	upload_free(&push->upload);
	array_free(&push->segments.entries);
	map_free(&push->segment_keys);
}

static void free_source_push(struct source_push *source)
{
	array_free(&source->segments.entries);
	remote_list_free(&source->remotes);
	coverage_free(&source->machine_coverage);
	client_set_free(&source->resent_keys);
}

static int compare_labels(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

int push_add_label(struct push_options *options, const char *label, struct error *err)
{
	autofree char *key = strndup(label, strcspn(label, "="));
	if (!key)
		return error_no_memory(err);
	size_t length = strlen(key);
	if (!label[length] || !wire_is_safe_identifier(key, "_-./") || strchr(label, ','))
		return error_set(err, EINVAL,
				 "--label expects KEY=VALUE without commas, where KEY consists of "
				 "letters, digits and _-./, not '%.80s'",
				 label);
	array_for_each(existing, &options->labels.entries)
		if (strncmp(*existing, label, length + 1) == 0)
			return error_set(err, EINVAL, "--label: the key '%.80s' is specified twice",
					 key);
	/*
	 * Trim surrounding whitespace, such as a trailing CR from a file, as the specification
	 * parser does.
	 */
	if (!string_list_split(&options->labels, label, false))
		return error_no_memory(err);
	array_sort(&options->labels.entries, compare_labels);
	return 0;
}

/* Return whether @info recorded the data of the table. An unreadable segment is assumed to. */
static bool has_measure(const struct source_push *source, const struct segment_info *info)
{
	if (source->table == SCHEMA_MINUTES)
		return true;
	const struct remote_segment *remote = remote_find_segment(&source->remotes, info);
	if (remote)
		return remote->has_measure;
	cleanup(segment_close_p) struct segment *segment = NULL;
	return segment_open(source->push->store, info->id, &segment, NULL) < 0 ||
	       (source->table == SCHEMA_WAITS ? segment->run.has_waits : segment->run.has_memory);
}

/*
 * Collect the time that the local and the remote whole-machine segments cover. A named session is
 * sent completely, so nothing covers it. Returns false when out of memory.
 */
static bool compute_machine_coverage(struct source_push *source)
{
	struct coverage *coverage = &source->machine_coverage;
	bool has_command = false;
	array_for_each(info, &source->segments.entries)
		has_command |= info->scope == SCOPE_COMMAND;
	if (source->push->options->session || !has_command)
		return true;
	array_for_each(info, &source->segments.entries)
		if (info->scope == SCOPE_MACHINE && has_measure(source, info) &&
		    !coverage_add_interval(coverage, info->start_ms, info->end_ms))
			return false;
	array_for_each(remote, &source->remotes.segments)
		if (remote->scope == SCOPE_MACHINE && remote->has_measure &&
		    !coverage_add_interval(coverage, remote->start_ms, remote->end_ms))
			return false;
	return true;
}

/* Return the time in which the samples of @segment are duplicates of other segments' samples. */
static const struct coverage *get_omitted_time(const struct source_push *source,
					       const struct segment_info *segment)
{
	static const struct coverage empty_coverage;
	return segment->scope == SCOPE_COMMAND ? &source->machine_coverage : &empty_coverage;
}

/*
 * Retention merged into @rollup segments that the server may have completely or partially. Partial
 * ones are replaced by tombstones. Returns 0 if @rollup can be sent, 1 if it must not, or -errno.
 */
static int reconcile_rollup(struct source_push *source, const struct segment_info *rollup)
{
	struct push_context *push = source->push;
	cleanup(client_set_free) struct client_set parts = { "ids", "UInt64", {} };
	enum remote_parts state = remote_match_rollup(
		&source->remotes, rollup, get_omitted_time(source, rollup), &parts.rows);
	if (state == REMOTE_PARTS_AMBIGUOUS)
		segment_format_description(rollup, push->ambiguous_rollup);
	if (state != REMOTE_PARTS_INCOMPLETE)
		return state != REMOTE_PARTS_NONE;
	buffer_add(&source->resent_keys.rows, parts.rows.data, parts.rows.size);
	return upload_write_tombstones(&push->upload, source->table, source->sender.source, &parts,
				       push->err);
}

/* An unreadable segment must not prevent the other segments from being sent. */
static int skip_damaged_segment(struct push_context *push)
{
	push->upload.stats.damaged_count++;
	return 0;
}

static int push_segment(struct source_push *source, const struct segment_info *info)
{
	struct push_context *push = source->push;
	const struct coverage *omitted = get_omitted_time(source, info);
	if (coverage_get_extent(omitted, info->start_ms, info->end_ms) == COVERAGE_COMPLETE)
		return 0;
	const struct remote_segment *remote = remote_find_segment(&source->remotes, info);
	int ret = reconcile_rollup(source, info);
	if (ret || (remote && remote->resume.version >= encode_get_version(info)))
		return MIN(ret, 0);

	if (remote)
		buffer_add_u64(&source->resent_keys.rows, remote->key);
	cleanup(segment_close_p) struct segment *segment = NULL;
	ret = segment_open(push->store, info->id, &segment, push->err);
	if (ret == 0 && (!segment->run.event_count || !encode_has_valid_times(&segment->info)))
		ret = -EBADMSG;
	const struct upload_request request = { segment, &source->sender,
						remote ? &remote->resume : NULL, omitted };
	if (ret == 0 && source->table == SCHEMA_WAITS)
		ret = upload_waits(&push->upload, &request, push->err);
	else if (ret == 0 && source->table == SCHEMA_MEMORY)
		ret = upload_memory(&push->upload, &request, push->err);
	else if (ret == 0)
		ret = upload_samples(&push->upload, &request, push->err);
	else if (ret == -EBADMSG)
		return skip_damaged_segment(push);
	/* The next push sends the segment that has replaced this one. */
	return ret == -ESTALE ? 0 : ret;
}

static int push_segments(struct source_push *source)
{
	struct push_context *push = source->push;
	int ret = remote_read_list(push->upload.client, source->table, source->sender.source,
				   &push->segment_keys, &source->remotes, push->err);
	if (ret < 0)
		return ret;
	array_for_each(remote, &source->remotes.segments)
		if (remote->has_duplicates)
			buffer_add_u64(&source->resent_keys.rows, remote->key);
	if (!compute_machine_coverage(source))
		return error_no_memory(push->err);
	array_for_each(info, &source->segments.entries) {
		ret = push_segment(source, info);
		if (ret < 0)
			return ret;
	}
	ret = upload_flush(&push->upload, source->table, push->err);
	if (ret < 0)
		return ret;
	return shards_remove_duplicates(&push->upload, source->table, source->sender.source,
					&source->resent_keys, push->err);
}

/*
 * Machines that are cloned from one disk share the store's identity, and possibly the host name,
 * but not the boot id. Segments of store format 1 have no boot id, and keep the source that version
 * 0.1 gave them.
 */
static uint64_t get_source_id(const struct push_context *push, const struct segment_info *segment)
{
	const char *session = push->options->session ?: "";
	uint64_t seed = XXH3_64bits_withSeed(session, strlen(session), push->identity);
	return XXH3_64bits_withSeed(segment->host, strlen(segment->host), seed ^ segment->boot_id);
}

static bool is_local_host(const char *host)
{
	struct utsname local;
	return uname(&local) == 0 && strcmp(local.nodename, host) == 0;
}

/* Send the segments that have the same source as @first into @table. */
static int push_source(struct push_context *push, const struct segment_info *first,
		       enum schema_table table)
{
	cleanup(free_source_push) struct source_push source = {
		.push = push,
		.table = table,
		.sender = { .format = push->upload.schema.format,
			    .source = get_source_id(push, first),
			    .has_user_names = is_local_host(first->host),
			    .host = push->options->host ?: first->host,
			    .labels = &push->options->labels },
		.resent_keys = { "ids", "UInt64", {} },
	};
	array_for_each(info, &push->segments.entries)
		if (get_source_id(push, info) == source.sender.source &&
		    !array_push(&source.segments.entries, *info))
			return error_no_memory(push->err);
	return push_segments(&source);
}

static int push_sources(struct push_context *push)
{
	cleanup(map_free) struct map pushed_sources = {};
	array_for_each(info, &push->segments.entries) {
		if (map_get(&pushed_sources, get_source_id(push, info)))
			continue;
		if (!map_put(&pushed_sources, get_source_id(push, info), 1))
			return error_no_memory(push->err);
		int ret = push_source(push, info, SCHEMA_MINUTES);
		if (ret == 0 && push->upload.schema.format >= 2)
			ret = push_source(push, info, SCHEMA_WAITS);
		if (ret == 0 && push->upload.schema.format >= 2)
			ret = push_source(push, info, SCHEMA_MEMORY);
		if (ret < 0)
			return ret;
	}
	if (!*push->ambiguous_rollup)
		return 0;
	return error_set(push->err, EEXIST,
			 "the rolled-up samples %s were not sent, because the server has "
			 "overlapping segments of that time; either the clock was set back, or "
			 "copies of a running machine have the same host name",
			 push->ambiguous_rollup);
}

/*
 * Select the segments of the requested sessions, except those that the server would expire
 * immediately.
 */
static int select_segments(struct push_context *push)
{
	uint32_t retention_days = push->upload.schema.retention_days;
	const char *session = push->options->session;
	int64_t oldest = units_get_time_ns(CLOCK_REALTIME) / NSEC_PER_SEC -
			 (int64_t)retention_days * SCHEMA_DAY_SECONDS;
	int ret = store_list_segments(push->store, session, INT64_MIN, INT64_MAX, &push->segments,
				      push->err);
	if (ret == 0 && session && !push->segments.entries.count)
		return error_set(push->err, ENOENT, "%s has no session '%s'",
				 store_get_path(push->store), session);
	size_t selected_count = 0;
	array_for_each(info, &push->segments.entries) {
		if (!session && !store_session_is_automatic(info->session))
			continue;
		if (!map_put(&push->segment_keys, encode_segment_key(info), 1))
			return error_no_memory(push->err);
		if (!retention_days || info->start_ms / 1000 >= oldest)
			push->segments.entries.items[selected_count++] = *info;
	}
	push->segments.entries.count = selected_count;
	return ret;
}

int push_store(struct client *client, struct store *store, const struct push_options *options,
	       struct upload_stats *stats, struct error *err)
{
	if (options->session && store_session_is_automatic(options->session))
		return error_set(err, EINVAL,
				 "--session: '%s' will be renamed automatically and is sent by "
				 "default; omit --session",
				 options->session);
	cleanup(free_push_context) struct push_context push = {
		.options = options,
		.store = store,
		.upload = { .client = client, .symbols = &options->symbols },
		.err = err,
	};
	autoclose int lock_fd = identity_read_and_lock(store, &push.identity, err);
	if (lock_fd < 0)
		return lock_fd;
	int ret = schema_read(client, &push.upload.schema, err);
	/*
	 * Symbol names cannot change once they are sent, so have a running recorder flush its
	 * pending symbol indexes first.
	 */
	struct control_wait_options wait_options = { CONTROL_DEFAULT_TIMEOUT_S,
						     options->symbols.warn,
						     options->symbols.context };
	if (ret == 0)
		control_execute_request(store_get_directory_fd(store),
					options->session ?: STORE_CURRENT, CONTROL_FLUSH,
					&wait_options, NULL, NULL);
	if (ret == 0)
		ret = select_segments(&push);
	if (ret == 0)
		ret = push_sources(&push);
	*stats = push.upload.stats;
	return ret;
}
