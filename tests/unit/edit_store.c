/*
 * Rewrites the manifests of a store, to create recordings that are hard to produce directly.
 *
 *   edit_store STORE host NAME			sets the host name of all segments
 *   edit_store STORE boot NUMBER		sets the boot id of all segments
 *   edit_store STORE shift SECONDS		shifts the timestamps of all segments
 *   edit_store STORE scope NUMBER		sets the scope of the session `current`
 *   edit_store STORE path PATTERN PATH		sets the path of images that match PATTERN
 *   edit_store STORE build-id PATTERN ID	sets the build ID of images that match PATTERN
 *   edit_store STORE repeat ID START...	duplicates the segment ID at each START time
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libdb/manifest_file.h"
#include "libdb/segment.h"
#include "libdb/segment_directory.h"
#include "libdb/segment_private.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

static void shift_segment(struct segment *segment, int64_t seconds)
{
	segment->info.start_ms += seconds * 1000;
	segment->info.end_ms += seconds * 1000;
	array_for_each(loss, &segment->losses)
		loss->second += seconds;
}

/* Replace the manifests in the directory of segment @id with a snapshot of @source. */
static int write_manifests(const struct segment *source, int64_t id)
{
	cleanup(segment_close_p) struct segment *segment = segment_create(
		source->store, id, segment_directory_open(source->store, id, DIRECTORY_LIVE));
	if (!segment)
		return -ENOMEM;
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++)
		unlinkat(segment->directory_fd, manifest_file_names[i], 0);
	return manifest_file_write_snapshot(segment, source);
}

static int link_files(const struct segment *source, int64_t id)
{
	char name[BLOCK_PATH_SIZE];
	mkdirat(source->store->samples_fd, segment_directory_get_name(name, id, DIRECTORY_LIVE),
		0750);
	autoclose int directory = segment_directory_open(source->store, id, DIRECTORY_LIVE);
	cleanup(closedir_p) DIR *listing = file_open_directory(source->directory_fd, ".");
	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (*entry->d_name != '.' &&
		    linkat(source->directory_fd, entry->d_name, directory, entry->d_name, 0) < 0)
			return -errno;
	return 0;
}

static int repeat_segment(struct segment *source, char **start_times)
{
	int ret = 0;
	for (; *start_times && ret == 0; start_times++) {
		int64_t id = ++source->store->catalog.last_id;
		shift_segment(source,
			      strtoll(*start_times, nullptr, 10) - source->info.start_ms / 1000);
		ret = link_files(source, id);
		if (ret == 0)
			ret = write_manifests(source, id);
	}
	return ret;
}

static int edit_segment(struct segment *segment, const char *command, char **arguments)
{
	int64_t number = strtoll(arguments[0], nullptr, 10);
	if (strcmp(command, "repeat") == 0)
		return segment->info.id == number ? repeat_segment(segment, arguments + 1) : 0;
	if (strcmp(command, "host") == 0)
		segment->run.host = arguments[0];
	if (strcmp(command, "scope") == 0 && strcmp(segment->info.session, STORE_CURRENT) == 0)
		segment->info.scope = segment->run.scope = number;
	if (strcmp(command, "boot") == 0)
		segment->info.boot_id = segment->run.boot_id = number;
	if (strcmp(command, "shift") == 0)
		shift_segment(segment, number);
	array_for_each(image, &segment->images) {
		if (!arguments[1] || fnmatch(arguments[0], image->info.path, 0) != 0)
			continue;
		if (strcmp(command, "path") == 0)
			image->info.path = arguments[1];
		else
			image->info.build_id = arguments[1];
	}
	return write_manifests(segment, segment->info.id);
}

int main(int argc, char **argv)
{
	struct error err = { .message = "see the top of tests/unit/edit_store.c for the usage" };
	cleanup(store_close_p) struct store *store = nullptr;
	int ret = argc < 4 ? -EINVAL : store_open(argv[1], STORE_WRITE, &store, &err);
	for (size_t i = 0; ret == 0 && i < store->catalog.entries.count; i++) {
		cleanup(segment_close_p) struct segment *segment = nullptr;
		ret = segment_open(store, store->catalog.entries.items[i].info.id, &segment, &err);
		if (ret == 0)
			ret = edit_segment(segment, argv[2], argv + 3);
	}
	if (ret == 0) {
		unlinkat(store_get_directory_fd(store), CATALOG_NAME, 0);
		ret = store_repair(store, &err);
	}
	if (ret < 0)
		fprintf(stderr, "%s (%s)\n", err.message, strerror(-ret));
	return ret < 0;
}
