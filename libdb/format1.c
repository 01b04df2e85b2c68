#include "libdb/format1.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "libdb/format/redact.h"
#include "libdb/format/segment_data.h"
#include "libdb/format/stack_tree.h"
#include "libdb/segment_directory.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define BUSY_TIMEOUT_MS 5000
#define INFO_COLUMNS "id,session,start_ms,end_ms,step,samples,totals_length IS NULL,scope,host"

static int open_catalog_in_directory(const char *directory, bool allow_truncation,
				     struct database **result, struct error *err)
{
	autofree char *path = nullptr;
	if (asprintf(&path, "%s/" CATALOG_NAME, directory) < 0)
		return error_no_memory(err);
	cleanup(database_close_p) struct database *database = nullptr;
	int ret = database_open(path, BUSY_TIMEOUT_MS, &database, err);
	if (ret < 0)
		return ret;
	if (allow_truncation)
		database_allow_truncation(database);
	/* The first read rolls back a journal. */
	ret = database_execute_script(database, "PRAGMA user_version", err);
	if (ret == 0)
		*result = take_ptr(&database);
	return ret;
}

static int copy_file(int from_dir, int to_dir, const char *name)
{
	cleanup(buffer_free) struct buffer contents = {};
	int ret = file_read_path(from_dir, name, &contents, SIZE_MAX);
	return ret < 0 ? ret : file_replace_unsynced(to_dir, name, contents.data, contents.size);
}

/*
 * Roll back a temporary copy of the catalog, for a reader without write permission. The copy
 * remains open after it is unlinked.
 */
static int open_rolled_back_copy(struct store *store, struct database **database, struct error *err)
{
	char template[PATH_MAX];
	snprintf(template, sizeof(template), "%s/sysprofd-XXXXXX",
		 secure_getenv("TMPDIR") ?: P_tmpdir);
	if (!mkdtemp(template))
		return error_sys(err, errno, "cannot create %s", template);
	autofree char *path = realpath(template, nullptr);
	autoclose int directory_fd = open(template, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int ret =
		path ? copy_file(store->directory_fd, directory_fd, CATALOG_JOURNAL_NAME) : -ENOMEM;
	if (ret == 0)
		ret = copy_file(store->directory_fd, directory_fd, CATALOG_NAME);
	if (ret < 0)
		error_sys(err, -ret, "cannot copy %s/" CATALOG_NAME " to %s", store->path,
			  template);
	else
		ret = open_catalog_in_directory(path, false, database, err);
	file_remove_directory(AT_FDCWD, template);
	return ret;
}

int format1_open_catalog(struct store *store, struct database **database, struct error *err)
{
	int ret = open_catalog_in_directory(store->path, store->mode != STORE_READ, database, err);
	return ret == -EROFS ? open_rolled_back_copy(store, database, err) : ret;
}

/* Read the columns INFO_COLUMNS. */
static void read_segment_info(struct store *store, struct query *query, struct segment_info *info)
{
	info->id = query_read_integer(query);
	info->session = pool_intern_string(&store->session_names, query_read_text(query));
	info->start_ms = query_read_integer(query);
	info->end_ms = query_read_integer(query);
	info->bucket_seconds = query_read_integer(query) ?: 1;
	info->sample_count = query_read_integer(query);
	info->needs_totals_attempt = query_read_integer(query);
	info->scope = query_read_integer(query);
	info->host = pool_intern_string(&store->session_names, query_read_text(query));
	if (!info->session || !info->host)
		query->result = error_no_memory(query->err);
}

int format1_read_catalog(struct store *store, struct database *database, struct catalog *catalog,
			 struct error *err)
{
	cleanup(query_end) struct query query =
		query_start(database, err, "SELECT " INFO_COLUMNS " FROM segments", "");
	while (query_next_row(&query)) {
		struct catalog_entry entry = {};
		read_segment_info(store, &query, &entry.info);
		if (!catalog_put_entry(catalog, &entry))
			return error_no_memory(err);
	}
	return query.result;
}

bool format1_read_settings(struct database *database, struct catalog *catalog)
{
	struct query query = query_start(database, nullptr, "SELECT name,value FROM settings", "");
	while (query_next_row(&query)) {
		const char *name = query_read_text(&query);
		catalog_put_setting(catalog, name, query_read_integer(&query));
	}
	bool is_intact = query_end(&query) == 0;
	query = query_start(database, nullptr, "SELECT seq FROM sqlite_sequence", "");
	while (query_next_row(&query)) {
		int64_t last_id = query_read_integer(&query);
		if (last_id < INT32_MAX)
			catalog->last_id = MAX(catalog->last_id, last_id);
	}
	query_end(&query);
	return is_intact;
}

struct segment_loader {
	struct segment *segment;
	struct query query;
	ARRAY(const char *) names;
};

static const char *read_string(struct segment_loader *loader)
{
	const char *copy =
		pool_intern_string(&loader->segment->strings, query_read_text(&loader->query));
	if (!copy)
		loader->query.result = error_no_memory(loader->query.err);
	return copy ?: "";
}

static uint64_t read_integer(struct segment_loader *loader)
{
	return query_read_integer(&loader->query);
}

static const char *read_name(struct segment_loader *loader)
{
	uint64_t index = read_integer(loader);
	return index < loader->names.count ? loader->names.items[index] : "";
}

/* Each of the following functions loads one row, and returns 0, -ENOMEM or -EBADMSG. */

static int load_segment_row(struct segment_loader *loader)
{
	struct segment *segment = loader->segment;
	read_segment_info(segment->store, &loader->query, &segment->info);
	uint64_t node_count = read_integer(loader);
	segment->node_count = node_count;
	segment->stacks_length = read_integer(loader);
	segment->shared_file.length = read_integer(loader);
	segment->totals.length = read_integer(loader);
	segment->run = (struct run_info){ .scope = segment->info.scope,
					  .host = segment->info.host,
					  .no_waits_reason = "",
					  .no_memory_reason = "",
					  .elf_machine = EM_X86_64 };
	segment->run.target = read_string(loader);
	segment->run.cpu_model = read_string(loader);
	segment->run.mhz = read_integer(loader);
	segment->run.cpu_count = read_integer(loader);
	segment->run.has_callgraph = read_integer(loader);
	bool is_valid = node_count - 1 < STACK_NODES_MAX && segment->run.scope <= SCOPE_CGROUP &&
			segment->info.start_ms <= segment->info.end_ms;
	return is_valid ? 0 : -EBADMSG;
}

static int load_event_row(struct segment_loader *loader)
{
	struct run_info *run = &loader->segment->run;
	if (read_integer(loader) != run->event_count || run->event_count == STORE_EVENTS_MAX)
		return -EBADMSG;
	struct event_info *event = &run->events[run->event_count++];
	event->name = read_string(loader);
	event->description = read_string(loader);
	event->period = read_integer(loader);
	event->unit_mask = read_integer(loader);
	event->period_ns = read_integer(loader);
	event->unit = event_get_unit(event->name);
	/*
	 * The rows have no checksums, but a clock event's period is stored twice and can be
	 * validated.
	 */
	bool is_clock = event->unit == UNIT_CPU_NANOSECONDS;
	return is_clock && event->period != event->period_ns ? -EBADMSG : 0;
}

static int load_image_row(struct segment_loader *loader)
{
	struct segment *segment = loader->segment;
	uint64_t index = read_integer(loader), kind = read_integer(loader);
	if (index != segment->images.count || index >= FRAME_IMAGES_MAX - 1 ||
	    kind >= IMAGE_KIND_COUNT)
		return -EBADMSG;
	struct segment_image image = { .info.kind = kind };
	image.info.path = read_string(loader);
	image.info.key = read_string(loader);
	image.info.build_id = read_string(loader);
	image.sample_count = read_integer(loader);
	image.samples_length = read_integer(loader);
	image.dynsym_length = read_integer(loader);
	if (segment->run.event_count == 1)
		image.value = image.sample_count * event_get_period(&segment->run.events[0]);
	return array_push(&segment->images, image) ? 0 : -ENOMEM;
}

static int load_name_row(struct segment_loader *loader)
{
	if (read_integer(loader) != loader->names.count)
		return -EBADMSG;
	const char *name = redact_url(read_string(loader), &loader->segment->strings);
	return name && array_push(&loader->names, name) ? 0 : -ENOMEM;
}

static int load_task_row(struct segment_loader *loader)
{
	struct segment *segment = loader->segment;
	uint64_t index = read_integer(loader);
	struct task_info task = {
		.service = "", .container = "", .script = "", .cmdline = "", .parent_comm = ""
	};
	task.tgid = read_integer(loader);
	task.tid = task.tgid + read_integer(loader);
	task.executable_image = read_integer(loader);
	task.uid = read_integer(loader);
	task.comm = read_name(loader);
	task.thread_name = read_name(loader);
	task.cgroup = read_name(loader);
	if (index != segment->tasks.count || task.executable_image >= segment->images.count)
		return -EBADMSG;
	return array_push(&segment->tasks, task) ? 0 : -ENOMEM;
}

static int load_loss_row(struct segment_loader *loader)
{
	struct segment_loss loss = { .second = read_integer(loader) };
	uint64_t kind = read_integer(loader);
	if (kind >= LOSS_KIND_COUNT)
		return -EBADMSG;
	loss.kind = kind;
	loss.count = read_integer(loader);
	return array_push(&loader->segment->losses, loss) ? 0 : -ENOMEM;
}

static int load_diagnostic_row(struct segment_loader *loader)
{
	const char *diagnostic = redact_url(read_string(loader), &loader->segment->strings);
	return diagnostic && array_push(&loader->segment->diagnostics, diagnostic) ? 0 : -ENOMEM;
}

static const struct {
	const char *sql;
	int (*load_row)(struct segment_loader *loader);
} tables[] = {
	{ "SELECT " INFO_COLUMNS ",nodes,stacks_length,common_length,totals_length,target,"
	  "cpu_model,mhz,cpus,callgraph FROM segments WHERE id=?",
	  load_segment_row },
	{ "SELECT number,name,description,period,unit_mask,nanoseconds FROM events "
	  "WHERE segment=? ORDER BY number",
	  load_event_row },
	{ "SELECT number,kind,path,key,build_id,samples,samples_length,dump_length FROM images "
	  "WHERE segment=? ORDER BY number",
	  load_image_row },
	{ "SELECT number,name FROM names WHERE segment=? ORDER BY number", load_name_row },
	{ "SELECT number,tgid,tid_less_tgid,application,uid,comm,thread,cgroup FROM tasks "
	  "WHERE segment=? ORDER BY number",
	  load_task_row },
	{ "SELECT second,kind,count FROM losses WHERE segment=? ORDER BY second", load_loss_row },
	{ "SELECT note FROM notes WHERE segment=?", load_diagnostic_row },
};

static int load_tables(struct segment *segment, struct database *database, struct error *err)
{
	struct segment_loader loader = { .segment = segment };
	const int64_t id = segment->info.id;
	int ret = 0;
	for (size_t i = 0; ret == 0 && i < ARRAY_SIZE(tables); i++) {
		loader.query = query_start(database, err, tables[i].sql, "l", id);
		while (ret == 0 && query_next_row(&loader.query))
			ret = tables[i].load_row(&loader);
		int query_result = query_end(&loader.query);
		if (query_result < 0)
			ret = query_result;
	}
	array_free(&loader.names);
	if (ret == 0 &&
	    (!segment->node_count || !segment->images.count || !segment->run.event_count))
		return -EBADMSG;
	return ret;
}

static int describe_damage(struct store *store, int64_t id, struct error *err)
{
	const struct catalog_entry *entry = catalog_find_entry(&store->catalog, id);
	if (!entry)
		return error_set(err, EBADMSG, CATALOG_NAME " has no segment %" PRId64, id);
	char description[SEGMENT_DESCRIPTION_SIZE];
	return error_set(err, EBADMSG,
			 "the rows of segment %" PRId64 " in " CATALOG_NAME " are damaged: %" PRIu64
			 " samples %s are lost",
			 id, entry->info.sample_count,
			 segment_format_description(&entry->info, description));
}

int format1_load_segment(struct store *store, struct database *database, int64_t id,
			 struct segment **result, struct error *err)
{
	int directory_fd = segment_directory_open(store, id, DIRECTORY_LIVE);
	if (directory_fd < 0 && directory_fd != -ENOENT && directory_fd != -ENOTDIR)
		return error_sys(err, -directory_fd, "cannot read %s/samples/%" PRId64, store->path,
				 id);
	cleanup(segment_close_p) struct segment *segment = segment_create(store, id, directory_fd);
	if (!segment)
		return error_no_memory(err);
	int ret = database_execute_script(database, "BEGIN", err);
	if (ret < 0)
		return ret;
	ret = load_tables(segment, database, err);
	(void)database_execute_script(database, "ROLLBACK", nullptr);
	if (ret == -EBADMSG)
		return describe_damage(store, id, err);
	if (ret < 0)
		return ret == -ENOMEM ? error_no_memory(err) : ret;
	segment->catalog_info = segment->info;
	*result = take_ptr(&segment);
	return 0;
}
