/* The runtime that symbolizes JIT code from the files that JITs write for profilers. */
#include <stdio.h>

#include "daemon/runtime/jit/code_history.h"
#include "daemon/runtime/jit/sampled_code.h"
#include "daemon/runtime/reader.h"
#include "daemon/runtime/runtime.h"
#include "libutil/cleanup.h"

#define FILES_MAX 8 /* Per process. */
/* Scan limits for one poll cycle: per file, in total, and per file once the total is reached. */
#define FILE_SCAN_BYTES_MAX (4 << 20)
#define CYCLE_SCAN_BYTES_MAX (8 << 20)
#define SCAN_BYTES_MIN 1
/* Sources and sampled code evict entries at lower limits, but each retains a minimum size. */
#define MEMORY_LIMIT (64 << 20)
/* Charged per file, so that MEMORY_LIMIT also bounds the descriptor count. */
#define OPEN_FILE_BYTES (32 << 10)

struct tracked_file {
	struct jit_source *source;
	struct sampled_code sampled;
	dev_t device;
	ino_t inode;
	bool is_inherited; /* Written by an ancestor; records after the fork do not apply. */
};

struct jit {
	ARRAY(struct tracked_file) files; /* Sorted by format preference, then newest first. */
	uint64_t poll_cycle; /* 1 + the poll cycle in which the files were last read. */
	/* A file's owner did not match; retried because the process's uid can change. */
	bool has_rejected_file;
	bool needs_reopen; /* The files were closed to free memory. */
	bool is_jvm;	   /* A JVM can write a snapshot at any time. */
	struct code_history history;
};

static int64_t get_fork_time(const struct process *process)
{
	return process->fork_ns ?: process->proc_start_ns;
}

static bool is_found_by_mapping(const struct jit_format *format)
{
	return format->prefix[0] != '/';
}

/*
 * Return the format of the file that @mapping maps, and store the pid from the file name in @pid.
 * Returns NULL if the name matches no format.
 */
static const struct jit_format *find_mapping_format(const struct mapping *mapping,
						    unsigned long *pid)
{
	if (!mapping->image)
		return NULL;
	const char *name = mapping->image->base_name;
	name += strncmp(name, "memfd:", 6) == 0 ? 6 : 0;
	for (const struct jit_format *const *row = jit_formats; *row; row++) {
		const struct jit_format *format = *row;
		size_t prefix_length = strlen(format->prefix),
		       suffix_length = strlen(format->suffix);
		if (!is_found_by_mapping(format) ||
		    strncmp(name, format->prefix, prefix_length) != 0)
			continue;
		char *end;
		*pid = strtoul(name + prefix_length, &end, 10);
		if (end > name + prefix_length &&
		    strncmp(end, format->suffix, suffix_length) == 0 &&
		    (!end[suffix_length] || strcmp(end + suffix_length, " (deleted)") == 0))
			return format;
	}
	return NULL;
}

static bool matches_mapping(struct process *, struct mapping *mapping)
{
	/* Code that is dual-mapped, once writable and once executable, is backed by a file. */
	static const char *const shared_memory_prefixes[] = { "/memfd:", "/dev/shm/", "/dev/zero",
							      "/SYSV" };
	if (!mapping->image || mapping->image->state == IMAGE_NOT_ELF)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(shared_memory_prefixes); i++)
		if (strncmp(mapping->image->path, shared_memory_prefixes[i],
			    strlen(shared_memory_prefixes[i])) == 0)
			return true;
	unsigned long pid;
	return find_mapping_format(mapping, &pid);
}

static void remove_file(struct jit *jit, struct tracked_file *file)
{
	sampled_code_free(&file->sampled);
	jit_source_destroy(file->source);
	memmove(file, file + 1, (jit->files.items + --jit->files.count - file) * sizeof(*file));
}

static size_t get_memory_usage(const void *state)
{
	const struct jit *jit = state;
	size_t bytes = code_history_get_memory_usage(&jit->history);
	array_for_each(file, &jit->files)
		bytes += OPEN_FILE_BYTES + file->source->memory_usage + file->sampled.memory_usage +
			 map_get_memory_usage(&file->sampled.ranges_by_start);
	return bytes;
}

static void clear_cache(void *state)
{
	struct jit *jit = state;
	while (jit->files.count)
		remove_file(jit, jit->files.items);
	array_free(&jit->files);
	code_history_free(&jit->history);
	*jit = (struct jit){ .needs_reopen = true };
}

static void detach_process(void *state)
{
	clear_cache(state);
	free(state);
}

/*
 * Any user can create a file or a hard link in /tmp. Root is accepted as the owner because the
 * process may have dropped its privileges.
 */
static bool has_trusted_owner(struct process *process, const struct jit_format *format,
			      const struct stat *st)
{
	if (st->st_nlink <= 1 && (st->st_uid == process->uid || st->st_uid == 0))
		return true;
	if (process->uid != UINT32_MAX && process->identity_read_ns == reader_get_time_ns(process))
		reader_add_diagnostic(
			process,
			"the %s of %s was not read: it has another owner or more than one hard "
			"link (expected the process's uid or root, and st_nlink 1)",
			format->name, process->comm);
	return false;
}

/* Takes ownership of @owned_fd. Does nothing if it is negative. */
static void track_file(struct jit *jit, struct process *process, const struct jit_format *format,
		       int owned_fd, bool is_inherited)
{
	autoclose int fd = owned_fd;
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return;
	array_for_each(file, &jit->files)
		if (file->device == st.st_dev && file->inode == st.st_ino)
			return;
	if (!has_trusted_owner(process, format, &st)) {
		jit->has_rejected_file |= is_found_by_mapping(format);
		return;
	}

	size_t index = 0;
	for (const struct jit_format *const *row = jit_formats; *row != format; row++)
		while (index < jit->files.count && jit->files.items[index].source->format == *row)
			index++;
	bool is_replacement = !is_found_by_mapping(format) && index < jit->files.count &&
			      jit->files.items[index].source->format == format;
	if (is_replacement || (jit->files.count == FILES_MAX && index < FILES_MAX))
		remove_file(jit, &jit->files.items[is_replacement ? index : FILES_MAX - 1]);

	int64_t process_start_ns = 0;
	if (!is_inherited)
		process_start_ns = process->exec_ns ?: get_fork_time(process);
	struct jit_source *source = jit_source_create(format, take_fd(&fd), process_start_ns);
	if (!source || !array_add(&jit->files)) {
		jit_source_destroy(source);
		return;
	}
	struct tracked_file *file = &jit->files.items[index];
	memmove(file + 1, file, (jit->files.count - 1 - index) * sizeof(*file));
	*file = (struct tracked_file){ .source = source,
				       .device = st.st_dev,
				       .inode = st.st_ino,
				       .is_inherited = is_inherited };
	jit->poll_cycle = 0;
}

static void add_mapping(void *state, struct process *process, struct mapping *mapping)
{
	struct jit *jit = state;
	jit->is_jvm |= mapping->image && strstr(mapping->image->base_name, "libjvm.so");
	unsigned long pid;
	const struct jit_format *format = find_mapping_format(mapping, &pid);
	if (!format)
		return;
	process_update_identity(process);
	bool is_inherited = mapping->time < process->fork_ns ||
			    (process->namespace_pid && pid != process->namespace_pid);
	track_file(jit, process, format, process_open_mapped_file(process, mapping), is_inherited);
}

static void track_mapped_files(struct jit *jit, struct process *process)
{
	jit->has_rejected_file = jit->needs_reopen = false;
	array_for_each(mapping, &process->mappings)
		add_mapping(jit, process, mapping);
}

static int attach_process(struct process *process, struct mapping *, void **state,
			  struct error *err)
{
	*state = calloc(1, sizeof(struct jit));
	if (!*state)
		return error_no_memory(err);
	track_mapped_files(*state, process);
	return 0;
}

/* A file with a fixed path can be created or replaced at any time. */
static void track_file_by_path(struct jit *jit, struct process *process,
			       const struct jit_format *format)
{
	struct stat st;
	array_for_each(file, &jit->files)
		if (file->source->format == format && fstat(file->source->file.fd, &st) == 0 &&
		    st.st_nlink)
			return;
	if (!process->namespace_pid)
		return;
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s%u%s", format->prefix, process->namespace_pid,
		 format->suffix);
	track_file(jit, process, format, process_open_file(process, path), false);
}

static void read_file(struct tracked_file *file, struct process *process, int64_t time)
{
	static uint64_t poll_cycle;
	static size_t scanned_bytes;
	if (poll_cycle != reader_get_poll_cycle(process))
		scanned_bytes = 0;
	poll_cycle = reader_get_poll_cycle(process);

	struct jit_source *source = file->source;
	if (file->is_inherited && source->last_record_ns > time)
		return;
	scanned_bytes += jit_source_read(source, time,
					 scanned_bytes < CYCLE_SCAN_BYTES_MAX ? FILE_SCAN_BYTES_MAX
									      : SCAN_BYTES_MIN);
	if (source->has_backlog)
		reader_request_fast_poll(process);
	if (source->is_corrupt)
		runtime_add_diagnostic(process,
				       "the %s of %s is damaged: some of its code has no names",
				       source->format->name, process->comm);
	else if (source->code.evicted_count)
		runtime_add_diagnostic(process,
				       "the %s of %s is too large: some of its code has no names "
				       "(the memory limit for all JIT symbol files is %d MB)",
				       source->format->name, process->comm,
				       JIT_SOURCES_BYTES_MAX >> 20);
}

/* Return the time up to which the records of @file apply to the process of @walk. */
static int64_t get_lookup_time(const struct tracked_file *file, const struct walk *walk)
{
	return file->is_inherited ? get_fork_time(walk->process) : walk->sample->time;
}

/* Called for the first sample of a poll cycle that needs the files. */
static void refresh_files(struct jit *jit, struct walk *walk)
{
	struct process *process = walk->process;
	process_update_identity(process);
	if (jit->needs_reopen ||
	    (jit->has_rejected_file && process->identity_read_ns == reader_get_time_ns(process)))
		track_mapped_files(jit, process);
	for (const struct jit_format *const *row = jit_formats; *row; row++)
		if (!is_found_by_mapping(*row))
			track_file_by_path(jit, process, *row);
	array_for_each(file, &jit->files)
		read_file(file, process, get_lookup_time(file, walk));
	jit->poll_cycle = reader_get_poll_cycle(process) + 1;
}

/* Return whether @range of the snapshot @source was valid at the time of the sample. */
static bool is_snapshot_current(struct jit *jit, const struct jit_source *source,
				const struct code_range *range, struct walk *walk)
{
	if (code_history_is_unchanged(&jit->history, walk->process, range, walk_get_pc(walk),
				      MIN(source->earliest_write_ns, walk->sample->time)))
		return true;
	runtime_add_diagnostic(
		walk->process,
		"the %s of %s is a snapshot: code that was not sampled before it was written, "
		"or has changed since, has no names",
		source->format->name, walk->process->comm);
	return false;
}

static enum trust_level get_trust_level(const struct tracked_file *file, int64_t time)
{
	/* is_snapshot_current() has compared the code. */
	if (file->source->file.is_snapshot)
		return TRUST_FULLY;
	if (file->is_inherited ||
	    (file->source->is_corrupt && file->source->last_record_ns <= time))
		return TRUST_IF_UNCHANGED;
	return file->source->file.is_unbuffered || file->source->last_record_ns > time
		       ? TRUST_FULLY
		       : TRUST_UNLESS_CHANGED;
}

static enum step unwind_frame(void *state, struct walk *walk)
{
	struct jit *jit = state;
	struct process *process = walk->process;
	if (walk->mapping && !mapping_is_anonymous(process, walk->mapping))
		return STEP_UNHANDLED;

	if (jit->poll_cycle != reader_get_poll_cycle(process) + 1)
		refresh_files(jit, walk);

	/* Use the newest record of the most preferred format that covers the address. */
	struct tracked_file *best = NULL;
	const struct code_range *range = NULL;
	array_for_each(file, &jit->files) {
		if (best && best->source->format != file->source->format)
			break;
		const struct code_range *found = jit_source_find_range(
			file->source, walk_get_pc(walk), get_lookup_time(file, walk));
		if (found && (!range || found->valid_from_ns > range->valid_from_ns)) {
			best = file;
			range = found;
		}
	}
	if (!best && jit->is_jvm)
		code_history_observe(&jit->history, process, walk_get_pc(walk));
	if (!best || (best->source->file.is_snapshot &&
		      !is_snapshot_current(jit, best->source, range, walk)))
		return STEP_UNHANDLED;
	return sampled_code_unwind_frame(&best->sampled, best->source, range,
					 get_trust_level(best, walk->sample->time), walk);
}

const struct runtime jit_runtime = {
	.matches_mapping = matches_mapping,
	.attach = attach_process,
	.detach = detach_process,
	.add_mapping = add_mapping,
	.get_memory_usage = get_memory_usage,
	.clear_cache = clear_cache,
	.memory_limit = MEMORY_LIMIT,
	.unwind_frame = unwind_frame,
};
