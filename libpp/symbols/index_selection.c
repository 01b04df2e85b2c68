/* Selects a build's symbol index: the saved index, unless a better source is now available. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libpp/symbols/cache.h"
#include "libpp/symbols/spawn.h"
#include "libsym/kallsyms.h"
#include "libsym/kernel_index.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* Caches the reason that indexing gave no better index, to avoid parsing the files again. */
static const struct cache_entry_type failure_entry_type = { ".tried", CACHE_STORE };

/* Join @root and @path in @full_path and fill in @st. Returns true for a regular file. */
static bool stat_file_in_root(const char *root, const char *path,
			      char full_path[static 2 * PATH_MAX], struct stat *st)
{
	snprintf(full_path, 2 * (size_t)PATH_MAX, "%s%s", root, path);
	return stat(full_path, st) == 0 && S_ISREG(st->st_mode);
}

static bool hash_file_status(const char *root, const char *path, void *context)
{
	char full_path[2 * PATH_MAX];
	struct stat st;
	uint64_t *stat_hash = context;
	if (stat_file_in_root(root, path, full_path, &st))
		*stat_hash =
			map_mix_hash(map_mix_hash(XXH3_64bits_withSeed(full_path, strlen(full_path),
								       *stat_hash),
						  st.st_ino) +
					     st.st_size,
				     map_mix_hash(st.st_ctim.tv_sec, st.st_ctim.tv_nsec)) |
			1;
	return false;
}

static uint64_t hash_search_paths(const struct build *build, enum build_file_kind kind)
{
	uint64_t stat_hash = 0;
	build_visit_search_paths(build, kind, hash_file_status, &stat_hash);
	return stat_hash;
}

static void fetch_debug_file(struct symtab *symtab)
{
	const char *urls = secure_getenv("DEBUGINFOD_URLS");
	if (symtab->was_fetch_attempted || !urls || !urls[strspn(urls, " ")] ||
	    !*symtab->build.info.build_id)
		return;
	symtab->was_fetch_attempted = true;
	struct error err;
	cleanup(buffer_free) struct buffer path = {};
	autoclose int fd = spawn_worker("fetch", symtab->build.info.build_id, &path, -1, -1, &err);
	if (fd < 0)
		symtab_warn(symtab, "%s", err.message);
	else if (file_read_to_end(fd, &path, PATH_MAX) == 0)
		symtab->build.downloaded_path =
			pool_intern_string(&symtab->populator->strings, buffer_get_text(&path))
				?: "";
}

static int get_borrowed_binary_fd(const struct symtab *symtab)
{
	return symtab->build.info.kind == IMAGE_ELF ? symtab->borrowed_fd : -1;
}

struct build_files symtab_stat_build_files(struct symtab *symtab, bool fetch)
{
	const struct build *build = &symtab->build;
	uint64_t debug_hash = hash_search_paths(build, BUILD_FILE_DEBUG);
	if (!debug_hash && fetch) {
		fetch_debug_file(symtab);
		hash_file_status("", build->downloaded_path, &debug_hash);
	}
	uint64_t binary_hash = build->info.kind == IMAGE_ELF
				       ? hash_search_paths(build, BUILD_FILE_BINARY)
				       : debug_hash;
	bool has_binary_fd = build->info.kind == IMAGE_VDSO || get_borrowed_binary_fd(symtab) >= 0;
	return (struct build_files){ map_mix_hash(binary_hash, debug_hash),
				     binary_hash || has_binary_fd, debug_hash };
}

static bool matches_path(const char *root, const char *path, void *context)
{
	const char *full_path = context;
	return strncmp(full_path, root, strlen(root)) == 0 &&
	       strcmp(full_path + strlen(root), path) == 0;
}

const char *symtab_validate_cached_path(struct symtab *symtab, enum build_file_kind kind,
					const char *path)
{
	return build_visit_search_paths(&symtab->build, kind, matches_path, (void *)path)
		       ? pool_intern_string(&symtab->populator->strings, path)
		       : "";
}

static bool use_cached_file_version(struct symtab *symtab, const struct stat *st)
{
	uint64_t file_version = key_cache_get_file_version(st);
	if (!cache_has_file_version(symtab, file_version))
		return false;
	symtab->build.file_version = file_version;
	return true;
}

static bool check_file_version(const char *root, const char *path, void *symtab)
{
	char full_path[2 * PATH_MAX];
	struct stat st;
	return stat_file_in_root(root, path, full_path, &st) &&
	       use_cached_file_version(symtab, &st);
}

/* Find a file whose key is cached, so that the worker does not have to hash the file. */
static void find_file_version(struct symtab *symtab)
{
	struct stat st;
	if (symtab->build.info.kind != IMAGE_ELF || symtab->build.file_version)
		return;
	if (symtab->borrowed_fd < 0)
		build_visit_search_paths(&symtab->build, BUILD_FILE_BINARY, check_file_version,
					 symtab);
	else if (fstat(symtab->borrowed_fd, &st) == 0)
		use_cached_file_version(symtab, &st);
}

/* Return a new descriptor for the current index, or a negative value if there is none. */
static int open_index(const struct symtab *symtab)
{
	if (symtab->index_fd >= 0)
		return fcntl(symtab->index_fd, F_DUPFD_CLOEXEC, 0);
	/* Prefer the user's cache: it only contains an index that is better than the store's. */
	int fd = -1;
	for (int location = CACHE_LOCATION_COUNT; symtab->index && location-- && fd < 0;)
		fd = cache_open_file(symtab, location, SYMBOL_INDEX_SUFFIX);
	return fd;
}

int symtab_send_request(struct symtab *symtab, const char *type, const void *request, size_t size,
			struct error *err)
{
	find_file_version(symtab);
	autoclose int index_fd = open_index(symtab);
	cleanup(buffer_free) struct buffer input = {};
	build_encode(&symtab->build, &input);
	buffer_add(&input, request, size);
	autoclose int vdso_fd = symtab->build.info.kind == IMAGE_VDSO
					? cache_open_file(symtab, CACHE_STORE, ".elf")
					: -1;
	return spawn_worker("ask", type, &input,
			    vdso_fd >= 0 ? vdso_fd : get_borrowed_binary_fd(symtab), index_fd, err);
}

static bool is_full_index(const struct symbol_index *index)
{
	return index && symbol_index_is_complete(index);
}

static bool has_flag(const struct symbol_index *index, enum index_flag flag)
{
	return index && (symbol_index_get_metadata(index)->flags & flag);
}

/* Return true if @index has a superset of the names in @old, or if @old is NULL. */
static bool is_better_index(const struct symbol_index *index, const struct symbol_index *old)
{
	if (!old || is_full_index(index))
		return true;
	return has_flag(old, INDEX_TRIMMED) && !has_flag(old, INDEX_FULL) &&
	       !has_flag(index, INDEX_TRIMMED | INDEX_DAMAGED);
}

/*
 * Replace the current index with the one in @fd if that is better. Takes ownership of @fd. Returns
 * 1 if it was replaced, 0 if not, or -ENOMEM.
 */
static int use_index_if_better(struct symtab *symtab, int fd)
{
	autoclose int owned_fd = fd;
	cleanup(symbol_index_close_p) struct symbol_index *index = NULL;
	if (fd < 0 || symbol_index_map(fd, &index, NULL) < 0 ||
	    !is_better_index(index, symtab->index))
		return 0;
	symbol_index_close(symtab->index);
	symtab->index = take_ptr(&index);
	close_fd(&symtab->index_fd);
	symtab->index_fd = take_fd(&owned_fd);
	return build_set_index(&symtab->build, symtab->index) ? 1 : -ENOMEM;
}

static int load_cached_index(struct symtab *symtab, const char *suffix)
{
	for (int location = 0; location < CACHE_LOCATION_COUNT && !is_full_index(symtab->index);
	     location++)
		if (use_index_if_better(symtab, cache_open_file(symtab, location, suffix)) < 0)
			return -ENOMEM;
	return 0;
}

/*
 * Index the build's files in a worker and cache the result. An indexing failure is described in
 * @index_error. Returns 0 or -ENOMEM.
 */
static int build_index(struct symtab *symtab, uint64_t stat_hash, const char *suffix,
		       struct error *index_error)
{
	cleanup(buffer_free) struct buffer bytes = {};
	bool was_trimmed = has_flag(symtab->index, INDEX_TRIMMED);
	if (cache_find_entry(symtab, &failure_entry_type, stat_hash, &bytes) &&
	    (symtab->index || bytes.size)) {
		error_format_message(index_error, EBADMSG, 0, "%s", buffer_get_text(&bytes));
		return 0;
	}
	int fd = symtab_send_request(symtab, "symbols", "", 0, index_error);
	if (fd < 0 && fd != -EBADMSG)
		return fd == -ENOMEM ? fd : 0;
	int used = use_index_if_better(symtab, fd);
	/* If retention trimmed the store's index, the store has no space for the full one. */
	if (used > 0 && file_read_to_end(symtab->index_fd, &bytes, WORKER_MESSAGE_MAX) == 0)
		cache_save_file(symtab, was_trimmed ? CACHE_USER : CACHE_STORE, suffix, bytes.data,
				bytes.size);
	if (used >= 0 && !is_full_index(symtab->index))
		cache_save_entry(symtab, &failure_entry_type, stat_hash, index_error->message,
				 strlen(index_error->message));
	return MIN(used, 0);
}

static int load_file_index(struct symtab *symtab)
{
	int ret = load_cached_index(symtab, SYMBOL_INDEX_SUFFIX);
	if (ret < 0 || is_full_index(symtab->index))
		return ret;
	struct error index_error = {};
	struct build_files files = symtab_stat_build_files(symtab, true);
	bool lacks_symbols = !symtab->index || has_flag(symtab->index, INDEX_TRIMMED);
	if ((lacks_symbols && files.has_binary) || (symtab->index && files.has_debug))
		ret = build_index(symtab, files.stat_hash, SYMBOL_INDEX_SUFFIX, &index_error);
	if (!symtab->index)
		symtab_warn(symtab, "no symbols: %s",
			    index_error.message[0]
				    ? index_error.message
				    : "no index was saved, and the file no longer exists");
	else if (symtab->build.metadata.flags & INDEX_DAMAGED)
		symtab_warn(symtab, "the symbol table is damaged");
	else if (index_error.message[0])
		symtab_warn(symtab, "cannot use the debug file: %s", index_error.message);
	return ret;
}

/* A System.map has no build id, so it is used only if @info is the running kernel. */
static bool is_running_kernel(const struct image_info *info)
{
	cleanup(buffer_free) struct buffer boot = {}, notes = {}, hex = {};
	file_read_path(AT_FDCWD, "/proc/sys/kernel/random/boot_id", &boot, 64);
	const char *id = buffer_get_text(&boot), *key = info->key + (info->key[0] == 'k');
	for (; *key && *id && (*id == *key || *id == '-'); id++)
		key += *id == *key;
	if (!*key && *id == '\n')
		return true;
	file_read_path(AT_FDCWD, "/sys/kernel/notes", &notes, 65536);
	for (size_t i = 0; i < notes.size; i++)
		buffer_printf(&hex, "%02x", notes.data[i]);
	return strlen(info->build_id) >= 32 && strstr(buffer_get_text(&hex), info->build_id);
}

static int load_system_map(struct symtab *symtab, const char *directory)
{
	const struct build *build = &symtab->build;
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s%s/System.map-%s", build->root, directory,
		 build->kernel_release);
	autoclose int map = file_open_regular(AT_FDCWD, path, 0);
	cleanup(buffer_free) struct buffer text = {}, index = {};
	if (map < 0 || file_read_to_end(map, &text, KALLSYMS_SIZE_MAX) < 0 ||
	    kernel_index_encode(text.data, text.size, &index, NULL) < 0)
		return 0;
	return use_index_if_better(symtab, file_create_memfd("index", index.data, index.size));
}

static int load_kernel_index(struct symtab *symtab)
{
	const struct image_info *info = &symtab->build.info;
	struct error index_error = {};
	int ret = *info->build_id ? load_cached_index(symtab, VMLINUX_SUFFIX) : 0;
	if (ret == 0 && !symtab->index) {
		/*
		 * Do not download a vmlinux, which is hundreds of megabytes, only for symbol names.
		 */
		struct build_files files = symtab_stat_build_files(symtab, false);
		if (files.has_binary)
			ret = build_index(symtab, files.stat_hash, VMLINUX_SUFFIX, &index_error);
		if (!symtab->index && strcmp(info->path, "/proc/kallsyms") != 0)
			symtab_warn(symtab, "not used: %s",
				    index_error.message[0] ? index_error.message
							   : "the file no longer exists");
	}
	if (ret == 0 && !symtab->index)
		ret = use_index_if_better(
			symtab, cache_open_file(symtab, CACHE_STORE, SYMBOL_INDEX_SUFFIX));
	if (ret == 0 && !symtab->index)
		ret = use_index_if_better(symtab, fcntl(symtab->borrowed_fd, F_DUPFD_CLOEXEC, 0));
	if (ret == 0 && !symtab->index && is_running_kernel(info)) {
		ret = load_system_map(symtab, "/boot");
		if (ret == 0)
			ret = load_system_map(symtab, "/usr/lib/debug/boot");
	}
	if (!symtab->index)
		symtab_warn(symtab,
			    "no symbols: no index was saved for the sampled boot, and there is no "
			    "matching vmlinux or System.map");
	return MIN(ret, 0);
}

int symtab_load_index(struct symtab *symtab)
{
	int ret = symtab->build.info.kind == IMAGE_KERNEL ? load_kernel_index(symtab)
							  : load_file_index(symtab);
	close_fd(&symtab->index_fd);
	return ret;
}
