#include "libsym/key_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "libutil/file.h"
#include "libutil/map.h"
#include "libutil/units.h"

#define SUFFIX_FORMAT ".f%016" PRIx64
#define FILE_SIZE_MIN (4 << 20)
/* A second write within the same timer tick does not change ctime. */
#define FILE_AGE_MIN_NS (50 * NSEC_PER_MSEC)

static uint64_t timespec_to_nanoseconds(struct timespec time)
{
	return (uint64_t)time.tv_sec * NSEC_PER_SEC + time.tv_nsec;
}

uint64_t key_cache_get_file_version(const struct stat *st)
{
	/* Reproducible file system images give all files the same whole-second timestamp. */
	if (st->st_size < FILE_SIZE_MIN || !st->st_ctim.tv_nsec ||
	    timespec_to_nanoseconds(st->st_ctim) >
		    (uint64_t)units_get_time_ns(CLOCK_REALTIME) - FILE_AGE_MIN_NS)
		return 0;
	/*
	 * st_dev is excluded, because overlayfs assigns a different one to each container of an
	 * image.
	 */
	uint64_t times = map_mix_hash(timespec_to_nanoseconds(st->st_ctim),
				      timespec_to_nanoseconds(st->st_mtim));
	return map_mix_hash(map_mix_hash(map_mix_hash(st->st_ino, st->st_size), st->st_uid),
			    times) |
	       1;
}

static bool format_entry_name(char name[static NAME_MAX], uint64_t file_version, const char *key)
{
	snprintf(name, NAME_MAX, "%s" SUFFIX_FORMAT, key, file_version);
	return file_version && build_key_is_valid(key);
}

bool key_cache_find_key(int directory_fd, uint64_t file_version, char key[static BUILD_KEY_SIZE])
{
	char suffix[NAME_MAX];
	format_entry_name(suffix, file_version, "");
	cleanup(closedir_p) DIR *listing =
		file_version ? file_open_directory(directory_fd, ".") : NULL;
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		size_t length = strcspn(entry->d_name, ".");
		if (length >= BUILD_KEY_SIZE || strcmp(entry->d_name + length, suffix) != 0)
			continue;
		memcpy(key, entry->d_name, length);
		key[length] = '\0';
		return build_key_is_valid(key);
	}
	return false;
}

bool key_cache_contains(int directory_fd, uint64_t file_version, const char *key)
{
	char name[NAME_MAX];
	struct stat st;
	return format_entry_name(name, file_version, key) &&
	       fstatat(directory_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
}

void key_cache_add_key(int directory_fd, uint64_t file_version, const char *key)
{
	char name[NAME_MAX];
	if (!format_entry_name(name, file_version, key))
		return;
	int fd = openat(directory_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
	close_fd(&fd);
}

int key_cache_compute_key(int directory_fd, int fd, const char *build_id,
			  char key[static BUILD_KEY_SIZE])
{
	struct stat st;
	if (fstat(fd, &st) < 0)
		return -errno;
	/* A write during the hash gives the file another version, so the entry is never used. */
	uint64_t file_version = key_cache_get_file_version(&st);
	if (key_cache_find_key(directory_fd, file_version, key))
		return 0;
	int ret = build_key_compute(fd, build_id, key);
	if (ret == 0)
		key_cache_add_key(directory_fd, file_version, key);
	return ret;
}
