#include "libdb/quarantine.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define QUARANTINE_NAME "damaged"
#define NAME_SIZE 48

static int create_directory(int parent_fd, const char *name)
{
	if (mkdirat(parent_fd, name, 0750) < 0 && errno != EEXIST)
		return -errno;
	int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/*
 * Create a subdirectory of damaged/ and write its name to @name. Returns its descriptor or -errno.
 */
static int create_timestamped_directory(struct store *store, char name[static NAME_SIZE])
{
	autoclose int parent_fd = create_directory(store->directory_fd, QUARANTINE_NAME);
	if (parent_fd < 0)
		return parent_fd;
	struct tm now = {};
	localtime_r(&(time_t){ time(nullptr) }, &now);
	size_t length = strftime(name, NAME_SIZE, "%Y%m%d-%H%M%S", &now);
	for (unsigned int suffix = 2; mkdirat(parent_fd, name, 0750) < 0; suffix++) {
		if (errno != EEXIST)
			return -errno;
		snprintf(name + length, NAME_SIZE - length, ".%u", suffix);
	}
	return create_directory(parent_fd, name);
}

static int copy_catalog(struct store *store, int destination_fd)
{
	autoclose int fd = openat(store->directory_fd, CATALOG_NAME,
				  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return errno == ENOENT ? 0 : -errno;
	cleanup(buffer_free) struct buffer contents = {};
	int ret = file_read_to_end(fd, &contents, SIZE_MAX);
	return ret < 0 ? ret
		       : file_replace(destination_fd, CATALOG_NAME, contents.data, contents.size);
}

static int move_unused_symbols(struct store *store, int destination_fd)
{
	cleanup(map_free) struct map key_hashes = {};
	if (!catalog_collect_key_hashes(&store->catalog, &key_hashes))
		return -ENOMEM;
	autoclose int symbols_fd = create_directory(destination_fd, "symbols");
	if (symbols_fd < 0)
		return symbols_fd;
	cleanup(closedir_p) DIR *listing = file_open_directory(store->symbols_fd, ".");
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		const char *name = entry->d_name;
		if (*name == '.' || map_get(&key_hashes, catalog_hash_key(name)))
			continue;
		if (renameat(store->symbols_fd, name, symbols_fd, name) < 0)
			return -errno;
	}
	return 0;
}

static int move_directories(struct store *store, const struct segment_ids *segments,
			    int destination_fd)
{
	autoclose int samples_fd = create_directory(destination_fd, "samples");
	if (samples_fd < 0)
		return samples_fd;
	array_for_each(id, &segments->ids) {
		char name[BLOCK_PATH_SIZE];
		segment_directory_get_name(name, *id, DIRECTORY_LIVE);
		if (renameat(store->samples_fd, name, samples_fd, name) < 0)
			return -errno;
	}
	return fsync(samples_fd) < 0 || fsync(destination_fd) < 0 ? -errno : 0;
}

int quarantine_move_segments(struct store *store, const struct segment_ids *segments,
			     enum quarantine_contents contents, struct error *err)
{
	size_t count = segments->ids.count;
	if (!count)
		return 0;
	char name[NAME_SIZE] = ".";
	autoclose int destination_fd = create_timestamped_directory(store, name);
	int ret = MIN(destination_fd, 0);
	if (ret == 0 && contents == QUARANTINE_FORMAT1)
		ret = copy_catalog(store, destination_fd);
	if (ret == 0 && contents == QUARANTINE_FORMAT1)
		ret = move_unused_symbols(store, destination_fd);
	if (ret == 0)
		ret = move_directories(store, segments, destination_fd);
	if (ret < 0) {
		/*
		 * Each attempt creates new directories, so remove the empty ones of this attempt.
		 */
		char path[sizeof(QUARANTINE_NAME) + NAME_SIZE];
		snprintf(path, sizeof(path), QUARANTINE_NAME "/%s", name);
		unlinkat(destination_fd, "samples", AT_REMOVEDIR);
		unlinkat(store->directory_fd, path, AT_REMOVEDIR);
		return store_describe_write_error(store, QUARANTINE_NAME, -ret, err);
	}
	store_add_message(store, "moved %zu segment%s to " QUARANTINE_NAME "/%s, because %s", count,
			  count == 1 ? "" : "s", name,
			  contents == QUARANTINE_FORMAT1
				  ? "the format 1 catalog has no readable description of them"
				  : "they have no readable manifest");
	return 0;
}
