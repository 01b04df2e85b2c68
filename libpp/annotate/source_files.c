#include "libpp/annotate/source_files.h"

#include <ctype.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/magic.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "libpp/annotate/definitions.h"
#include "libutil/error.h"
#include "libutil/escape.h"
#include "libutil/file.h"
#include "libutil/safe_path.h"
#include "libutil/units.h"

#define SOURCE_SIZE_MAX (64 << 20)
#define TOTAL_SOURCE_SIZE_MAX (1 << 30)
#define NOBODY_ID 65534
#define SOURCE_OPTIONS_HINT "specify its sources with --root or --search-dirs"
#define FILE_URL "file://"

/* Append @recorded_path to @path, decoding it if it is the file URL of a JavaScript module. */
static void decode_url(const char *recorded_path, struct buffer *path)
{
	bool is_url = strncmp(recorded_path, FILE_URL "/", strlen(FILE_URL "/")) == 0;
	for (const char *position = recorded_path + (is_url ? strlen(FILE_URL) : 0); *position;
	     position++) {
		if (is_url && strchr("?#", *position))
			break;
		if (is_url && *position == '%' && isxdigit((uint8_t)position[1]) &&
		    isxdigit((uint8_t)position[2])) {
			buffer_add_u8(path,
				      strtol((char[]){ position[1], position[2], 0 }, NULL, 16));
			position += 2;
		} else {
			buffer_add_u8(path, *position);
		}
	}
}

struct source_file *source_files_get_file(struct listing *listing, const char *recorded_path)
{
	cleanup(buffer_free) struct buffer decoded = {}, normalized = {};
	decode_url(recorded_path, &decoded);
	safe_path_normalize(buffer_get_text(&decoded), &normalized);
	const char *path = pool_intern_string(&listing->paths, buffer_get_text(&normalized));
	if (!path || decoded.failed || normalized.failed)
		return NULL;
	struct source_file *file = map_get_pointer(&listing->files, (uintptr_t)path);
	if (file)
		return file;
	recorded_path = pool_intern_string(&listing->paths, buffer_get_text(&decoded));
	file = recorded_path ? calloc(1, sizeof(*file)) : NULL;
	if (!file || !map_put_pointer(&listing->files, (uintptr_t)path, file)) {
		free(file);
		return NULL;
	}
	file->path = path;
	file->recorded = recorded_path;
	return file;
}

static int open_source_in_directory(const char *directory, const char *path)
{
	autoclose int dir_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return dir_fd < 0 ? -errno : file_open_regular(dir_fd, path, 0);
}

/* Return @path without the first of @bases that is a prefix of it. */
static const char *strip_base_directory(const struct string_list *bases, const char *path)
{
	array_for_each(base, &bases->entries) {
		cleanup(buffer_free) struct buffer normalized = {};
		safe_path_normalize(*base, &normalized);
		if (strncmp(path, buffer_get_text(&normalized), normalized.size) == 0 &&
		    path[normalized.size] == '/')
			return path + normalized.size;
	}
	return path;
}

static int open_recorded_path(const struct source_file *file)
{
	/* Retry with the normalized path: `build/../x.c` fails if `build` has been deleted. */
	int fd = file_open_regular(AT_FDCWD, file->recorded, 0);
	return fd == -ENOENT ? file_open_regular(AT_FDCWD, file->path, 0) : fd;
}

/*
 * Open @file with the permissions of @uid. Otherwise a program could declare /etc/shadow as its
 * source file and leak it into a listing that root generates.
 */
static int open_recorded_path_as_user(const struct source_file *file, uid_t uid)
{
	if (geteuid() != 0 || uid == 0)
		return open_recorded_path(file);
	/*
	 * Check a relative path as root first: the user may lack access to the working directory,
	 * which would hide ENOENT.
	 */
	autoclose int root_fd = *file->recorded == '/' ? -1 : open_recorded_path(file);
	if (root_fd == -ENOENT)
		return -ENOENT;
	int group_count = getgroups(0, NULL);
	autofree gid_t *groups = calloc(MAX(group_count, 0) + 1, sizeof(*groups));
	if (!groups || (group_count = getgroups(group_count, groups)) < 0)
		return -errno;
	uid = uid == UINT32_MAX ? NOBODY_ID : uid;
	const struct passwd *user = getpwuid(uid);
	if ((user ? initgroups(user->pw_name, user->pw_gid) : setgroups(0, NULL)) < 0)
		return -EACCES;
	setfsgid(user ? user->pw_gid : NOBODY_ID);
	setfsuid(uid);
	autoclose int fd = (uid_t)setfsuid(-1) == uid ? open_recorded_path(file) : -EACCES;
	setfsuid(0);
	setfsgid(getegid());
	return setgroups(group_count, groups) < 0 ? -errno : take_fd(&fd);
}

static int open_source(const struct listing *listing, struct source_file *file, uid_t uid)
{
	const struct annotate_options *options = listing->options;
	const char *relative_path = strip_base_directory(&options->base_dirs, file->path);
	int fd = -ENOENT;
	array_for_each(directory, &options->search_dirs.entries)
		if ((fd = open_source_in_directory(*directory, relative_path)) >= 0)
			return fd;
	if (options->symbols->root)
		fd = open_source_in_directory(options->symbols->root, file->path);
	if (fd >= 0)
		return fd;
	file->is_from_host = *file->path == '/';
	return open_recorded_path_as_user(file, uid);
}

static int64_t get_mtime_ns(const struct stat *st)
{
	int64_t seconds = MIN(MAX(st->st_mtim.tv_sec, 0), INT64_MAX / NSEC_PER_SEC - 1);
	return seconds * NSEC_PER_SEC + st->st_mtim.tv_nsec;
}

/* Read the text of @file from @fd, which may be -errno. Returns an error message or NULL. */
static const char *read_text(struct listing *listing, struct source_file *file, int fd)
{
	struct stat st;
	struct statfs filesystem;
	if (fd == -EINVAL)
		return "not a regular file";
	if (fd == -ENOENT)
		return "file not found; specify its directory with --search-dirs";
	if (fd == -EACCES && geteuid() == 0)
		return "the profiled user has no read permission; allow the directory with "
		       "--search-dirs";
	if (fd < 0 || fstat(fd, &st) < 0 || fstatfs(fd, &filesystem) < 0)
		return strerror(fd < 0 ? -fd : errno);
	/*
	 * Reading a kernel pseudo-file can block or have side effects. Outside sysfs, such files
	 * have size 0.
	 */
	if (!st.st_size || filesystem.f_type == SYSFS_MAGIC ||
	    filesystem.f_type == PROC_SUPER_MAGIC)
		return "the file is empty or a kernel pseudo-file";
	if (st.st_size > SOURCE_SIZE_MAX)
		return "the file is larger than 64 MB";
	if (listing->text_size + st.st_size > TOTAL_SOURCE_SIZE_MAX)
		return "the total size of the source files exceeds 1 GB";
	int ret = file_read_to_end(fd, &file->text, SOURCE_SIZE_MAX);
	if (ret < 0)
		return strerror(-ret);
	if (strlen(buffer_get_text(&file->text)) != file->text.size)
		return "not a text file";
	listing->text_size += file->text.size;
	file->mtime_ns = get_mtime_ns(&st);
	return NULL;
}

/* Replace each LF or CRLF with a NUL and record the line offsets. False if out of memory. */
static bool split_lines(struct source_file *file)
{
	char *text = (char *)file->text.data;
	for (size_t start = 0, end; start < file->text.size; start = end + 1) {
		end = start + strcspn(text + start, "\n");
		text[end] = 0;
		if (end > start && text[end - 1] == '\r')
			text[end - 1] = 0;
		if (!array_push(&file->line_offsets, start))
			return false;
	}
	return true;
}

/* Return the modification time of @symtab's binary, or 0 if the binary is not found. */
static int64_t get_binary_mtime_ns(struct listing *listing, struct symtab *symtab)
{
	uint64_t cached = map_get(&listing->binary_mtimes, (uintptr_t)symtab);
	struct symtab_files files;
	struct stat st;
	if (!cached) {
		bool found =
			symtab_get_files(symtab, &files, NULL) == 0 && stat(files.binary, &st) == 0;
		cached = (found ? get_mtime_ns(&st) : 0) + 1;
		map_put(&listing->binary_mtimes, (uintptr_t)symtab, cached);
	}
	return cached - 1;
}

static bool is_newer_than_recording(const struct listing *listing, const struct source_file *file)
{
	const struct profile_source *source =
		&listing->profile->sources[listing->profile->source_count - 1];
	return source->spans.count &&
	       file->mtime_ns / NSEC_PER_MSEC > source->spans.items[0].start_ms;
}

static void warn_if_modified(struct listing *listing, struct source_file *file,
			     const struct location_samples *samples)
{
	int64_t binary_mtime_ns = get_binary_mtime_ns(listing, samples->location->symtab);
	if (binary_mtime_ns && file->mtime_ns > binary_mtime_ns)
		listing_warn(listing, "%.400s is newer than %.400s, so its lines may not match",
			     file->path, samples->location->image->info.path);
	else if (!binary_mtime_ns && is_newer_than_recording(listing, file))
		listing_warn(listing,
			     "%.400s changed after the recording began, so its lines may not match",
			     file->path);
	else
		return;
	file->has_warned = true;
}

static void compare_definitions(struct listing *listing, struct source_file *file)
{
	cleanup(map_free) struct map seen_functions = {};
	array_for_each(samples, &listing->locations) {
		const struct profile_function *function = samples->location->function;
		if (!function->line || !samples->is_current ||
		    map_get(&seen_functions, function->id))
			continue;
		map_put(&seen_functions, function->id, 1);
		if (source_files_get_file(listing, function->file) == file)
			definitions_compare_function(file, function);
	}
	file->has_compared_definitions = true;
}

/*
 * Check that @file, which was read at its recorded path, is the source of @samples. Returns NULL if
 * it is, and otherwise the reason.
 */
static const char *check_file_origin(struct listing *listing, struct source_file *file,
				     const struct location_samples *samples)
{
	/* The source paths of compiled code belong to its build, wherever it runs. */
	const struct profile_image *image = samples->location->image;
	if (image->info.kind == IMAGE_ELF ? source_origin_is_image_on_host(&listing->origins, image)
					  : image->info.kind != IMAGE_DYNSYM)
		return NULL;
	if (samples->origin == ORIGIN_FOREIGN)
		return "the program ran in a container or on another host; " SOURCE_OPTIONS_HINT;
	if (!file->has_compared_definitions)
		compare_definitions(listing, file);
	/* A program can rename a function at run time, so a minority of mismatches is accepted. */
	if (file->is_interpreted && file->definition_balance < 0)
		return "the file does not define the sampled functions at their recorded "
		       "lines; " SOURCE_OPTIONS_HINT;
	if (samples->origin == ORIGIN_UNKNOWN &&
	    (file->definition_balance <= 0 || is_newer_than_recording(listing, file)))
		return "the sampled binary is not on this host, so the file may be another "
		       "program's; " SOURCE_OPTIONS_HINT;
	return NULL;
}

/* Make the text of @file unavailable because of @error_message. */
static void discard_text(struct source_file *file, const char *error_message)
{
	file->error_message = error_message;
	buffer_free(&file->text);
	array_free(&file->line_offsets);
}

static int load_file(struct listing *listing, struct source_file *file, uid_t uid)
{
	file->is_read = true;
	autoclose int fd = open_source(listing, file, uid);
	const char *error_message = read_text(listing, file, fd);
	if (file->text.failed || (!error_message && !split_lines(file)))
		return error_no_memory(listing->err);
	if (error_message)
		discard_text(file, error_message);
	return 0;
}

int source_files_read_file(struct listing *listing, struct source_file *file,
			   const struct location_samples *samples)
{
	int ret = file->is_read ? 0 : load_file(listing, file, samples->uid);
	if (ret < 0 || file->error_message)
		return ret;
	const char *error_message =
		file->is_from_host ? check_file_origin(listing, file, samples) : NULL;
	if (error_message)
		discard_text(file, error_message);
	else if (!file->has_warned)
		warn_if_modified(listing, file, samples);
	return 0;
}

void source_files_format_line(const struct source_file *file, uint32_t line_number,
			      struct buffer *out)
{
	autofree char *line = strdup(source_file_get_line(file, line_number));
	out->failed |= !line;
	/* Form feeds are page separators, so drop them instead of escaping them. */
	for (char *position = line; position;) {
		size_t length = strcspn(position, "\t\f");
		char separator = position[length];
		position[length] = 0;
		escape_text(out, position);
		if (separator == '\t')
			buffer_add_u8(out, '\t');
		position = separator ? position + length + 1 : NULL;
	}
}
