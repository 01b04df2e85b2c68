/* Copies symbol indexes, cached source lines, binaries and debug files into an archive. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "libpp/annotate/code.h"
#include "libpp/archive/archive_context.h"
#include "libpp/symbols/cache.h"
#include "libpp/symbols/protocol.h"
#include "libsym/build_key.h"
#include "libutil/file.h"
#include "libutil/safe_path.h"

#define COPY_CHUNK_SIZE (16 << 20)

void archived_builds_free(struct archived_builds *builds)
{
	array_for_each(build, &builds->entries)
		map_free(&build->offsets);
	array_free(&builds->entries);
	map_free(&builds->indexes);
}

bool archived_builds_add_offset(struct archived_builds *builds, struct symtab *symtab,
				uint64_t offset, enum frame_use use)
{
	if (!map_get(&builds->indexes, (uintptr_t)symtab) &&
	    (!array_push(&builds->entries, (struct archived_build){ .symtab = symtab }) ||
	     !map_put(&builds->indexes, (uintptr_t)symtab, builds->entries.count)))
		return false;
	size_t index = map_get(&builds->indexes, (uintptr_t)symtab) - 1;
	struct map *offsets = &builds->entries.items[index].offsets;
	return map_put(offsets, offset, map_get(offsets, offset) | use);
}

bool archived_builds_add_function(struct archived_builds *builds,
				  const struct profile_function *function)
{
	if (!function->has_symbol || function->is_inlined ||
	    !archive_needs_build(&function->image->info))
		return true;
	return archived_builds_add_offset(builds, function->symtab, function->start, USE_LEAF);
}

/* Load the source lines of the frames of @build and of the start of each frame's function. */
static int load_frame_lines(const struct archived_build *build)
{
	cleanup(array_free) ARRAY(uint64_t) offsets = {};
	map_for_each(slot, &build->offsets) {
		struct symbol symbol;
		if (symtab_find_symbol(build->symtab, slot->key, &symbol) < 0 ||
		    !array_push(&offsets, slot->key) || !array_push(&offsets, symbol.start))
			return -ENOMEM;
	}
	return symtab_load_lines(build->symtab, offsets.items, offsets.count, NULL);
}

/* Load the source lines that sysannotate shows in the disassembly of sampled functions. */
static int load_disassembly_lines(const struct archived_build *build)
{
	cleanup(array_free) ARRAY(struct code_range) ranges = {};
	cleanup(array_free) ARRAY(struct code_range *) range_pointers = {};
	cleanup(map_free) struct map seen = {};
	map_for_each(slot, &build->offsets) {
		if (!(slot->value & USE_LEAF) || !symtab_get_line(build->symtab, slot->key))
			continue;
		struct code_range range = code_find_range(build->symtab, slot->key);
		if (!map_get(&seen, range.offset) &&
		    (!map_put(&seen, range.offset, 1) || !array_push(&ranges, range)))
			return -ENOMEM;
	}
	array_for_each(range, &ranges)
		if (!array_push(&range_pointers, range))
			return -ENOMEM;
	if (!range_pointers.count)
		return 0;
	int ret = code_disassemble(range_pointers.items, range_pointers.count, "");
	if (ret < 0)
		return ret;
	return code_load_lines(range_pointers.items, range_pointers.count);
}

static bool is_full_index(int fd)
{
	cleanup(symbol_index_close_p) struct symbol_index *index = NULL;
	return symbol_index_map(fd, &index, NULL) == 0 && symbol_index_is_complete(index);
}

/*
 * Copy the cache file with @suffix from the store and the user's cache. With @concatenate, the
 * files are sequences of response batches and are joined. Otherwise the first file is used, unless
 * a later one is a full index.
 */
static int add_cache_file(struct archive_context *archive, const struct symtab *symtab,
			  const char *suffix, bool concatenate)
{
	char name[NAME_MAX];
	snprintf(name, sizeof(name), "%s%s", symtab->build.info.key, suffix);
	int dir_fd = archive->store ? store_get_symbols_fd(archive->store) : -1, ret = 0;
	cleanup(buffer_free) struct buffer bytes = {};
	bool changed = false;
	if (dir_fd >= 0)
		file_read_path(dir_fd, name, &bytes, WORKER_MESSAGE_MAX);
	for (int location = 0; location < CACHE_LOCATION_COUNT && !ret; location++) {
		autoclose int fd = cache_open_file(symtab, location, suffix);
		if (fd == -ENOENT || (fd >= 0 && !concatenate && bytes.size && !is_full_index(fd)))
			continue;
		char link[64];
		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		autofree char *path = fd < 0 ? NULL : realpath(link, NULL);
		bytes.size = concatenate ? bytes.size : 0;
		ret = MIN(fd, 0);
		if (!ret && dir_fd >= 0)
			ret = file_read_to_end(fd, &bytes, WORKER_MESSAGE_MAX);
		if (!ret && path)
			ret = archive_list_file(archive, "%s", path);
		changed = dir_fd >= 0;
	}
	if (!ret && changed)
		ret = file_replace(dir_fd, name, bytes.data, bytes.size);
	return ret < 0 ? error_sys(archive->err, -ret, "cannot copy the symbols of %.300s",
				   symtab->build.info.path)
		       : 0;
}

/* Copy a file, preserving holes and the mtime, which sysannotate compares with the sources. */
static int copy_contents(const struct archive_context *archive, int source_fd, int destination_fd)
{
	struct stat st;
	if (fstat(source_fd, &st) < 0)
		return -errno;
	for (off_t offset = 0;
	     (offset = lseek(source_fd, offset, SEEK_DATA)) >= 0 && offset < st.st_size;) {
		off_t end = MIN(lseek(source_fd, offset, SEEK_HOLE), st.st_size);
		if (archive_check_interrupt(archive) < 0)
			return -EINTR;
		if (end <= offset)
			break;
		ssize_t copied_size = lseek(destination_fd, offset, SEEK_SET) < 0
					      ? -1
					      : sendfile(destination_fd, source_fd, &offset,
							 MIN(end - offset, COPY_CHUNK_SIZE));
		if (copied_size < 0)
			return -errno;
		if (copied_size == 0)
			break;
	}
	if (ftruncate(destination_fd, st.st_size) < 0)
		return -errno;
	futimens(destination_fd, (struct timespec[]){ st.st_mtim, st.st_mtim });
	return 0;
}

static int create_file_in_archive(int root_fd, const char *path)
{
	const char *name;
	autoclose int dir = safe_path_open_parent(root_fd, path, &name);
	if (dir < 0)
		return dir;
	int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
	return fd < 0 ? -errno : fd;
}

/* Return true if the untrusted @path is absolute, normalized and not reserved by the archive. */
static bool is_archivable_path(const char *path)
{
	static const char *const reserved[] = { "/" LOAD_ARCHIVE_STORE, "/usr/lib/debug" };
	cleanup(buffer_free) struct buffer normalized = {};
	safe_path_normalize(path, &normalized);
	for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
		if (strncmp(path, reserved[i], MIN(strlen(path), strlen(reserved[i]))) == 0)
			return false;
	return path[0] == '/' && strcmp(path, buffer_get_text(&normalized)) == 0;
}

/* Append the file's path in OProfile's archive layout to @destination, if it has such a path. */
static void format_default_path(const struct build *build, enum build_file_kind kind,
				struct buffer *destination)
{
	const char *path = build->info.path, *link = build->metadata.debuglink;
	if (build->info.kind != IMAGE_ELF || !is_archivable_path(path))
		return;
	if (kind == BUILD_FILE_BINARY)
		buffer_printf(destination, "%s", path);
	else if (*link && !strchr(link, '/'))
		buffer_printf(destination, "%.*s/.debug/%s", (int)(strrchr(path, '/') - path), path,
			      link);
}

/* Copy the file @source, and set @destination to its path in the archive. */
static int add_file(struct archive_context *archive, const struct build *build,
		    enum build_file_kind kind, const char *source, struct buffer *destination)
{
	autoclose int source_fd = file_open_regular(AT_FDCWD, source, 0);
	if (source_fd < 0)
		return 0;
	format_default_path(build, kind, destination);
	bool fits = destination->size && strlen(archive->path) + destination->size < PATH_MAX;
	autoclose int destination_fd =
		fits ? create_file_in_archive(archive->root_fd, buffer_get_text(destination)) : -1;
	if (destination_fd < 0) {
		destination->size = 0;
		buffer_printf(destination, BUILD_FALLBACK_DIR "/%s%s", build->info.key,
			      kind == BUILD_FILE_DEBUG ? BUILD_FALLBACK_DEBUG_SUFFIX : "");
		destination_fd =
			create_file_in_archive(archive->root_fd, buffer_get_text(destination));
	}
	/* The same build has already been archived under another path. */
	if (destination_fd == -EEXIST) {
		destination->size = 0;
		return 0;
	}
	int ret = destination_fd < 0 ? destination_fd
				     : copy_contents(archive, source_fd, destination_fd);
	if (ret < 0 && ret != -EINTR)
		return error_sys(archive->err, -ret, "cannot copy %.200s to %s", source,
				 archive->path);
	return ret;
}

/*
 * Delete the copies that do not match the build when read back from the archive. The owner of a
 * source path can replace the file between verification and copying, for example with a symlink to
 * a confidential file.
 */
static int verify_copies(struct archive_context *archive, struct symtab *symtab,
			 struct buffer destinations[2])
{
	struct populate_options options = { .root = archive->path };
	cleanup(populator_destroy_p) struct populator *reader = populator_create(&options);
	struct symtab *archived;
	struct symtab_files files = { "", "" };
	if (!reader || populate_for_build(reader, store_get_symbols_fd(archive->store),
					  &symtab->build.info, &archived, NULL) < 0)
		return error_no_memory(archive->err);
	symtab_get_files(archived, &files, NULL);
	const char *found[] = { [BUILD_FILE_BINARY] = files.binary,
				[BUILD_FILE_DEBUG] = files.debug };
	size_t length = strlen(archive->path);
	for (int kind = BUILD_FILE_BINARY; kind <= BUILD_FILE_DEBUG; kind++) {
		bool is_in_archive = strncmp(found[kind], archive->path, length) == 0;
		if (!destinations[kind].size ||
		    (is_in_archive &&
		     strcmp(found[kind] + length, buffer_get_text(&destinations[kind])) == 0))
			continue;
		if (unlinkat(archive->root_fd, buffer_get_text(&destinations[kind]) + 1, 0) < 0)
			return error_sys(archive->err, errno, "cannot write %s", archive->path);
		if (!is_in_archive)
			symtab_warn(symtab, "not archived: the file changed while it was copied");
	}
	return 0;
}

static int add_files(struct archive_context *archive, struct symtab *symtab,
		     struct symtab_files files)
{
	const struct build *build = &symtab->build;
	const char *sources[] = { [BUILD_FILE_BINARY] = files.binary,
				  [BUILD_FILE_DEBUG] = files.debug };
	struct buffer destinations[2] = {};
	int ret = 0;
	for (int kind = BUILD_FILE_BINARY; kind <= BUILD_FILE_DEBUG && !ret; kind++) {
		if (!*sources[kind])
			continue;
		ret = archive_list_file(archive, "%s", sources[kind]);
		if (!ret && archive->store)
			ret = add_file(archive, build, kind, sources[kind], &destinations[kind]);
	}
	if (!ret && (destinations[BUILD_FILE_BINARY].size || destinations[BUILD_FILE_DEBUG].size))
		ret = verify_copies(archive, symtab, destinations);
	buffer_free(&destinations[BUILD_FILE_BINARY]);
	buffer_free(&destinations[BUILD_FILE_DEBUG]);
	return ret;
}

static int add_build(struct archive_context *archive, const struct archived_build *build)
{
	struct symtab *symtab = build->symtab;
	if (!build_key_is_valid(symtab->build.info.key))
		return 0;
	struct symtab_files files = { "", "" };
	struct error lookup_error;
	int ret = symtab_get_files(symtab, &files, &lookup_error);
	if (ret == -ENOMEM)
		return error_no_memory(archive->err);
	if (ret < 0)
		symtab_warn(symtab, "only its symbols are archived: %s", lookup_error.message);
	else if (!*files.binary && symtab->build.info.kind == IMAGE_ELF)
		symtab_warn(symtab, "only its symbols are archived: the sampled build was not "
				    "found; specify its directory with --image-path");

	/* Cache the source lines now, so that the archive needs no .dwo or dwz files. */
	if (archive->store &&
	    (load_frame_lines(build) < 0 || (*files.binary && load_disassembly_lines(build) < 0)))
		return error_no_memory(archive->err);
	static const struct {
		const char *suffix;
		bool concatenate;
	} cache_files[] = {
		{ SYMBOL_INDEX_SUFFIX, false },
		{ VMLINUX_SUFFIX, false },
		{ ".elf", false },
		{ ".lines", true },
		{ ".jumps", true },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cache_files); i++) {
		ret = add_cache_file(archive, symtab, cache_files[i].suffix,
				     cache_files[i].concatenate);
		if (ret < 0)
			return ret;
	}
	return add_files(archive, symtab, files);
}

int archive_add_builds(struct archive_context *archive)
{
	array_for_each(build, &archive->builds.entries) {
		int ret = archive_check_interrupt(archive);
		if (ret < 0)
			return ret;
		ret = add_build(archive, build);
		if (ret < 0)
			return ret;
	}
	return 0;
}
