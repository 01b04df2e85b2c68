#include "libdb/segment_directory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libdb/store_private.h"
#include "libutil/file.h"

#define ID_DIGITS_MAX 18

static const char *const suffixes[] = {
	[DIRECTORY_LIVE] = "",
	[DIRECTORY_STAGED] = ".tmp",
	[DIRECTORY_DELETED] = ".deleted",
};

const char *segment_directory_get_name(char name[static BLOCK_PATH_SIZE], int64_t id,
				       enum directory_state state)
{
	snprintf(name, BLOCK_PATH_SIZE, "%" PRId64 "%s", id, suffixes[state]);
	return name;
}

static bool parse_name(const char *name, struct segment_directory *directory)
{
	size_t digit_count = strspn(name, "0123456789");
	if (!digit_count || digit_count > ID_DIGITS_MAX || *name == '0')
		return false;
	for (size_t state = 0; state < ARRAY_SIZE(suffixes); state++) {
		if (strcmp(name + digit_count, suffixes[state]) == 0) {
			*directory =
				(struct segment_directory){ strtoll(name, nullptr, 10), state };
			return true;
		}
	}
	return false;
}

static int compare_directories(const void *left, const void *right)
{
	const struct segment_directory *a = left, *b = right;
	return COMPARE(a->id, b->id) ?: COMPARE(a->state, b->state);
}

int segment_directory_list(struct store *store, struct segment_directories *directories)
{
	if (store->samples_fd < 0)
		return 0;
	cleanup(closedir_p) DIR *listing = file_open_directory(store->samples_fd, ".");
	if (!listing)
		return -errno;
	for (struct dirent *entry; (entry = readdir(listing));) {
		struct segment_directory directory;
		if (parse_name(entry->d_name, &directory) &&
		    !array_push(&directories->entries, directory))
			return -ENOMEM;
	}
	array_sort(&directories->entries, compare_directories);
	return 0;
}

int segment_directory_open(struct store *store, int64_t id, enum directory_state state)
{
	if (store->samples_fd < 0)
		return -ENOENT;
	char name[BLOCK_PATH_SIZE];
	int fd = openat(store->samples_fd, segment_directory_get_name(name, id, state),
			O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int segment_directory_rename(struct store *store, int64_t id, enum directory_state from,
			     enum directory_state to)
{
	char old_name[BLOCK_PATH_SIZE], new_name[BLOCK_PATH_SIZE];
	if (renameat(store->samples_fd, segment_directory_get_name(old_name, id, from),
		     store->samples_fd, segment_directory_get_name(new_name, id, to)) < 0)
		return -errno;
	return 0;
}

int segment_directory_remove(struct store *store, int64_t id, enum directory_state state)
{
	char name[BLOCK_PATH_SIZE];
	return file_remove_directory(store->samples_fd,
				     segment_directory_get_name(name, id, state));
}

bool segment_directory_exists(struct store *store, int64_t id)
{
	char path[BLOCK_PATH_SIZE];
	snprintf(path, sizeof(path), "samples/%" PRId64, id);
	struct stat status;
	return fstatat(store->directory_fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0 ||
	       errno != ENOENT;
}
