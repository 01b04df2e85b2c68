#include "libpp/annotate/source_origin.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include "libpp/symbols/populate.h"
#include "libutil/file.h"

#define CONTAINER_ID_LENGTH 64
#define CGROUP_FILE_SIZE_MAX 65536

void source_origin_free_cache(struct origin_cache *cache)
{
	map_free(&cache->images_on_host);
	map_free(&cache->foreign_tasks);
}

bool source_origin_is_image_on_host(struct origin_cache *cache, const struct profile_image *image)
{
	uint64_t cached = map_get(&cache->images_on_host, image->id);
	if (!cached) {
		autoclose int fd = image->info.kind == IMAGE_ELF
					   ? file_open_regular(AT_FDCWD, image->info.path, 0)
					   : -1;
		cached = (fd >= 0 && populate_verify_file(fd, &image->info)) + 1;
		map_put(&cache->images_on_host, image->id, cached);
	}
	return cached - 1;
}

/*
 * Return the length of the prefix of @cgroup that identifies a container, or 0 if there is none.
 * Most container runtimes name a cgroup after the container's hexadecimal id.
 */
static size_t get_container_prefix_length(const char *cgroup)
{
	for (const char *position = cgroup; *position; position++)
		if (strspn(position, "0123456789abcdef") == CONTAINER_ID_LENGTH)
			return position - cgroup + CONTAINER_ID_LENGTH;
	static const char *const parents[] = { "/lxc/", "/lxc.payload.", "/machine.slice/" };
	for (size_t i = 0; i < ARRAY_SIZE(parents); i++) {
		size_t length = strlen(parents[i]);
		if (strncmp(cgroup, parents[i], length) == 0)
			return length + strcspn(cgroup + length, "/");
	}
	return 0;
}

/* Return true if @cgroup belongs to a container, and the caller does not run in that container. */
static bool is_foreign_cgroup(const char *cgroup)
{
	size_t length = get_container_prefix_length(cgroup);
	if (!length)
		return false;
	cleanup(buffer_free) struct buffer text = {};
	file_read_path(AT_FDCWD, "/proc/self/cgroup", &text, CGROUP_FILE_SIZE_MAX);
	const char *match = memmem(buffer_get_text(&text), text.size, cgroup, length);
	return !match || !strchr("/.\n", match[length]);
}

static bool is_foreign_host(const char *host)
{
	struct utsname local;
	return *host && uname(&local) == 0 && strcmp(host, local.nodename) != 0;
}

static bool is_foreign_task(struct origin_cache *cache, const struct profile_task *task)
{
	uint64_t cached = map_get(&cache->foreign_tasks, task->id);
	if (!cached) {
		cached = (is_foreign_host(task->host) || is_foreign_cgroup(task->cgroup)) + 1;
		map_put(&cache->foreign_tasks, task->id, cached);
	}
	return cached - 1;
}

enum source_origin source_origin_classify(struct origin_cache *cache,
					  const struct profile_task *task,
					  const struct profile_image *image)
{
	if (is_foreign_task(cache, task))
		return ORIGIN_FOREIGN;
	return image->info.kind == IMAGE_DYNSYM &&
			       source_origin_is_image_on_host(cache, task->application)
		       ? ORIGIN_HOST
		       : ORIGIN_UNKNOWN;
}
