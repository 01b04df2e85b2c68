#include "libpp/symbols/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libsym/build_key.h"
#include "libutil/file.h"

#define USER_CACHE_SIZE_MAX (512 << 20)
#define ENTRY_SIZE_MAX (4 * PATH_MAX)

static bool is_owned_by_caller(int dir_fd)
{
	struct stat st;
	return fstat(dir_fd, &st) == 0 && st.st_uid == geteuid();
}

static int open_user_dir(bool create)
{
	const char *base = secure_getenv("XDG_CACHE_HOME"), *subdirectory = "";
	if (!base || base[0] != '/') {
		base = secure_getenv("HOME");
		subdirectory = "/.cache";
	}
	/* Under sudo, $HOME can belong to another user, whose cache root must not trust. */
	char path[PATH_MAX];
	struct stat st;
	if (!base || base[0] != '/' || (stat(base, &st) == 0 && st.st_uid != geteuid()))
		return -ENOENT;
	snprintf(path, sizeof(path), "%s%s/sysprofd", base, subdirectory);
	if (create)
		file_make_directories(path, 0700);
	autoclose int dir_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return dir_fd >= 0 && is_owned_by_caller(dir_fd) ? take_fd(&dir_fd) : -ENOENT;
}

static bool format_file_name(const struct symtab *symtab, const char *suffix,
			     char name[static NAME_MAX])
{
	snprintf(name, NAME_MAX, "%s%s", symtab->build.info.key, suffix);
	return build_key_is_valid(symtab->build.info.key);
}

int cache_open_file(const struct symtab *symtab, enum cache_location location, const char *suffix)
{
	char name[NAME_MAX];
	autoclose int user_dir_fd = location == CACHE_USER ? open_user_dir(false) : -1;
	int dir_fd = location == CACHE_USER ? user_dir_fd : symtab->symbols_dir_fd;
	if (dir_fd < 0 || !format_file_name(symtab, suffix, name))
		return -ENOENT;
	int fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	return fd < 0 ? -errno : fd;
}

bool cache_has_file_version(const struct symtab *symtab, uint64_t file_version)
{
	const char *key = symtab->build.info.key;
	if (key_cache_contains(symtab->symbols_dir_fd, file_version, key))
		return true;
	autoclose int dir_fd = file_version ? open_user_dir(false) : -1;
	return dir_fd >= 0 && key_cache_contains(dir_fd, file_version, key);
}

bool cache_find_key(uint64_t file_version, char key[static BUILD_KEY_SIZE])
{
	autoclose int dir_fd = file_version ? open_user_dir(false) : -1;
	return dir_fd >= 0 && key_cache_find_key(dir_fd, file_version, key);
}

void cache_add_key(uint64_t file_version, const char *key)
{
	autoclose int dir_fd = file_version ? open_user_dir(true) : -1;
	if (dir_fd >= 0)
		key_cache_add_key(dir_fd, file_version, key);
}

struct cached_file {
	time_t last_use_time;
	off_t size;
	char name[NAME_MAX + 1];
};

static int compare_newest_first(const void *left, const void *right)
{
	const struct cached_file *a = left, *b = right;
	return COMPARE(b->last_use_time, a->last_use_time);
}

/* Delete the least recently used files in @dir_fd until USER_CACHE_SIZE_MAX is met. */
static void evict_old_files(int dir_fd)
{
	cleanup(closedir_p) DIR *listing = fdopendir(fcntl(dir_fd, F_DUPFD_CLOEXEC, 0));
	cleanup(array_free) ARRAY(struct cached_file) files = {};
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		struct stat st;
		struct cached_file *file;
		if (fstatat(dir_fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(st.st_mode) || !(file = array_add(&files)))
			continue;
		file->last_use_time = MAX(st.st_atime, st.st_mtime);
		file->size = st.st_blocks * 512;
		snprintf(file->name, sizeof(file->name), "%s", entry->d_name);
	}
	array_sort(&files, compare_newest_first);
	off_t total = 0;
	array_for_each(file, &files) {
		total += file->size;
		if (total > USER_CACHE_SIZE_MAX)
			unlinkat(dir_fd, file->name, 0);
	}
}

void cache_save_file(const struct symtab *symtab, enum cache_location first_location,
		     const char *suffix, const void *data, size_t size)
{
	bool is_index = !strcmp(suffix, SYMBOL_INDEX_SUFFIX) || !strcmp(suffix, VMLINUX_SUFFIX);
	auto replace = is_index ? file_replace : file_replace_unsynced;
	char name[NAME_MAX];
	if (!format_file_name(symtab, suffix, name) ||
	    (first_location == CACHE_STORE && is_owned_by_caller(symtab->symbols_dir_fd) &&
	     replace(symtab->symbols_dir_fd, name, data, size) == 0))
		return;
	autoclose int dir_fd = open_user_dir(true);
	if (dir_fd >= 0 && replace(dir_fd, name, data, size) == 0)
		evict_old_files(dir_fd);
}

/* The file contains @value followed by a u64 checksum that is seeded with @stat_hash. */
void cache_save_entry(const struct symtab *symtab, const struct cache_entry_type *type,
		      uint64_t stat_hash, const void *value, size_t size)
{
	cleanup(buffer_free) struct buffer file = {};
	buffer_add(&file, value, size);
	buffer_add_u64(&file, XXH3_64bits_withSeed(value, size, stat_hash));
	if (!file.failed)
		cache_save_file(symtab, type->first_location, type->suffix, file.data, file.size);
}

bool cache_find_entry(const struct symtab *symtab, const struct cache_entry_type *type,
		      uint64_t stat_hash, struct buffer *value)
{
	for (int location = type->first_location; location < CACHE_LOCATION_COUNT;
	     location++, value->size = 0) {
		autoclose int fd = cache_open_file(symtab, location, type->suffix);
		if (fd < 0 || file_read_to_end(fd, value, ENTRY_SIZE_MAX) < 0 ||
		    value->size < sizeof(uint64_t))
			continue;
		value->size -= sizeof(uint64_t);
		struct cursor trailer = cursor_create(value->data + value->size, sizeof(uint64_t));
		if (cursor_read_u64(&trailer) ==
		    XXH3_64bits_withSeed(value->data, value->size, stat_hash))
			return true;
	}
	return false;
}
