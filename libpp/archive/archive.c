#include "libpp/archive/archive.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libpp/archive/archive_context.h"
#include "libpp/archive/memory.h"
#include "libpp/archive/waits.h"
#include "libpp/query/diagnose.h"
#include "libutil/file.h"
#include "libutil/safe_path.h"

/* Temporary name of the store until all other files have been synced. */
#define TEMPORARY_STORE LOAD_ARCHIVE_STORE ".unfinished"
#define WALK_FDS 16

static void archive_context_free(struct archive_context *archive)
{
	archived_builds_free(&archive->builds);
	map_free(&archive->memory.sampled_processes);
	map_free(&archive->memory.measured_processes);
	pool_free(&archive->listed_paths);
	string_list_free(&archive->all_states.values);
	array_free(&archive->all_states.numbers);
	store_close(archive->store);
	close_fd(&archive->root_fd);
	free(archive->path);
}

static bool is_directory_empty(int dir_fd)
{
	cleanup(closedir_p) DIR *listing = file_open_directory(dir_fd, ".");
	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return false;
	return listing;
}

/* Open the output directory and create its first entry, which excludes concurrent writers. */
static int reserve_directory(struct archive_context *archive, bool *created)
{
	const char *directory = archive->options->directory;
	*created = access(directory, F_OK) < 0;
	int ret = file_make_directories(directory, 0750);
	if (ret < 0)
		return error_sys(archive->err, -ret, "cannot create %s", directory);
	struct stat st;
	archive->root_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (archive->root_fd < 0 || fstat(archive->root_fd, &st) < 0 ||
	    !(archive->path = realpath(directory, NULL)))
		return error_sys(archive->err, errno, "cannot open %s", directory);
	if (!is_directory_empty(archive->root_fd))
		return error_set(archive->err, EEXIST,
				 "%s %s; remove it, or specify a new directory", directory,
				 !faccessat(archive->root_fd, TEMPORARY_STORE, F_OK, 0)
					 ? "holds an unfinished archive"
					 : "is not empty");
	if (st.st_uid != geteuid())
		return error_set(archive->err, EPERM,
				 "%s belongs to another user; specify a new directory", directory);
	if (mkdirat(archive->root_fd, "var", 0750) < 0)
		return error_sys(archive->err, errno, "cannot write in %s", directory);
	/* Remove write permission for other users, who could otherwise plant files or symlinks. */
	fchmod(archive->root_fd, st.st_mode & (S_ISGID | 0750));
	return 0;
}

static int create_store(struct archive_context *archive)
{
	const char *name;
	autoclose int parent_fd = safe_path_open_parent(archive->root_fd, TEMPORARY_STORE, &name);
	if (parent_fd < 0)
		return error_sys(archive->err, -parent_fd, "cannot write in %s", archive->path);
	cleanup(buffer_free) struct buffer path = {};
	buffer_printf(&path, "%s/" TEMPORARY_STORE, archive->path);
	return path.failed ? error_no_memory(archive->err)
			   : store_open(buffer_get_text(&path), STORE_CREATE, &archive->store,
					archive->err);
}

/* nftw() callback that syncs one file. syncfs() would stall other users of the file system. */
static int sync_entry(const char *path, const struct stat *, [[maybe_unused]] int type,
		      struct FTW *)
{
	autoclose int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? errno : 0;
}

static int publish_store(struct archive_context *archive)
{
	/* Remove the lock file, which the archive's group cannot read and therefore cannot copy. */
	unlinkat(store_get_directory_fd(archive->store), STORE_LOCK_NAME, 0);
	store_close(take_ptr(&archive->store));
	const char *name = "";
	autoclose int parent_fd =
		safe_path_open_parent(archive->root_fd, LOAD_ARCHIVE_STORE, &name);
	int error_number =
		parent_fd < 0 ? -parent_fd : nftw(archive->path, sync_entry, WALK_FDS, FTW_PHYS);
	if (error_number || renameat(archive->root_fd, TEMPORARY_STORE, parent_fd, name) < 0 ||
	    fsync(parent_fd) < 0)
		return error_sys(archive->err, error_number > 0 ? error_number : errno,
				 "cannot write %s", archive->path);
	return 0;
}

static int add_input(struct archive_context *archive, struct load_input *input)
{
	struct populate_options symbols = archive->load->symbols;
	symbols.root = input->root ?: symbols.root;
	input->populator = populator_create(&symbols);
	if (!input->populator)
		return error_no_memory(archive->err);
	archive_begin_memory_input(archive);
	array_for_each(info, &input->segments.entries) {
		cleanup(segment_close_p) struct segment *segment = NULL;
		int ret = segment_open(input->store, info->id, &segment, archive->err);
		/* Skip a corrupt segment; write_archive() reports it when it loads the profile. */
		if (ret == -EBADMSG)
			continue;
		if (ret < 0)
			return ret;
		ret = archive_add_segment(archive, input->populator, segment);
		if (ret < 0)
			return ret;
	}
	return 0;
}

/*
 * Load the call graph of @measure, which fills the tail-call and source-line caches. Warn of the
 * damage that is not yet in @warnings. If nothing is selected, the error suggests the closest
 * match.
 */
static int load_call_graph(struct archive_context *archive, const struct specs *specs,
			   enum profile_measure measure, struct pool *warnings)
{
	struct load_options load = *archive->load;
	load.measure = measure;
	load.allows_empty |= measure == MEASURE_MEMORY;
	load.needs = archive->store ? NEED_STACKS | NEED_LINES | NEED_FUNCTION_LINES : 0;
	load.symbols.warn = NULL;
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	int ret = load_profile(specs, &load, &profile, archive->err);
	if (ret < 0 || !archive->load->symbols.warn)
		return ret;
	array_for_each(text, &profile->sources[0].damage_messages) {
		size_t warning_count = warnings->entries.count;
		if (!pool_intern_string(warnings, *text))
			return error_no_memory(archive->err);
		if (warnings->entries.count > warning_count)
			archive->load->symbols.warn(*text, load.symbols.context);
	}
	return 0;
}

/* Call load_call_graph() for @metric. */
static int load_memory_call_graph(struct archive_context *archive, enum memory_metric metric,
				  struct pool *warnings)
{
	struct specs specs = { .entries = { *archive->spec }, .count = 1 };
	cleanup(string_list_free) struct string_list names = {};
	if (!string_list_add(&names, memory_metric_get_name(metric)))
		return error_no_memory(archive->err);
	specs.entries[0].tags[TAG_EVENT] = (struct spec_list){ .values = names };
	return load_call_graph(archive, &specs, MEASURE_MEMORY, warnings);
}

static int write_archive(struct archive_context *archive, const struct specs *specs,
			 struct load_inputs *inputs, struct archive_size *size)
{
	archive_select_memory_roles(archive);
	int ret = archive_init_wait_specs(archive, specs);
	array_for_each(input, &inputs->entries)
		if (ret == 0)
			ret = add_input(archive, input);
	if (ret < 0)
		return ret;
	*size = (struct archive_size){ archive->sample_count, archive->builds.entries.count };

	cleanup(pool_free) struct pool warnings = {};
	bool has_memory = archive->memory.sampled_roles || archive->memory.has_usage;
	bool is_empty = !archive->sample_count && !archive->has_waits && !has_memory;
	if (archive->sample_count || is_empty)
		ret = load_call_graph(archive, specs, MEASURE_CPU, &warnings);
	/* This measure loads the stacks of both the waits and their wakers. */
	if (ret == 0 && archive->has_waits)
		ret = load_call_graph(archive, &archive->wait_specs, MEASURE_WAKERS, &warnings);
	if (ret == 0 && has_memory)
		ret = load_memory_call_graph(archive, METRIC_RESIDENT, &warnings);
	if (ret == 0 && archive->memory.sampled_roles & 1U << MEMORY_ROLE_ALLOCATED)
		ret = load_memory_call_graph(archive, METRIC_ALLOCATED, &warnings);
	if (ret < 0)
		return ret;
	if (is_empty)
		return error_set(archive->err, ENODATA,
				 "no samples are selected by the profile specification, so the "
				 "archive would be empty");
	return archive_add_builds(archive);
}

static int write_and_publish_archive(struct archive_context *archive, const struct specs *specs,
				     struct load_inputs *inputs, struct archive_size *size)
{
	int ret = create_store(archive);
	if (ret < 0)
		return ret;
	ret = write_archive(archive, specs, inputs, size);
	if (ret < 0)
		return ret;
	ret = archive_check_interrupt(archive);
	if (ret < 0)
		return ret;
	return publish_store(archive);
}

static int create_archive_once(const struct specs *specs, const struct load_options *load,
			       const struct archive_options *options, struct archive_size *size,
			       struct error *err)
{
	cleanup(load_inputs_free) struct load_inputs inputs = {};
	cleanup(archive_context_free) struct archive_context archive = { &specs->entries[0], load,
									 options, err,
									 .root_fd = -1 };
	int ret = load_inputs_open(archive.spec, load, false, &inputs, err);
	if (ret < 0)
		return ret;
	ret = diagnose_missing_sessions(&inputs, err);
	if (ret < 0)
		return ret;
	if (!options->directory)
		return write_archive(&archive, specs, &inputs, size);

	bool created;
	ret = reserve_directory(&archive, &created);
	if (ret == 0 && archive.path) {
		ret = write_and_publish_archive(&archive, specs, &inputs, size);
		store_close(take_ptr(&archive.store));
		if (ret < 0)
			file_remove_tree_contents(archive.path);
	}
	if (ret < 0 && created)
		rmdir(options->directory);
	return ret;
}

int archive_create(const struct specs *specs, const struct load_options *load,
		   const struct archive_options *options, struct archive_size *size,
		   struct error *err)
{
	int ret = -ESTALE;
	for (int attempt = 0; ret == -ESTALE && attempt < LOAD_ATTEMPT_COUNT_MAX; attempt++)
		ret = create_archive_once(specs, load, options, size, err);
	return ret;
}
