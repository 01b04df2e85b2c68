/*
 * Decides whether a recorded source path refers to this host's file system. The path of a program
 * that ran in a container or on another host can name an unrelated file here.
 */
#ifndef ANNOTATE_SOURCE_ORIGIN_H
#define ANNOTATE_SOURCE_ORIGIN_H
#include "libpp/model/profile.h"

/* The file system to which the source paths of some code refer. */
enum source_origin {
	ORIGIN_HOST,
	ORIGIN_UNKNOWN, /* The task has no attribute that identifies its file system. */
	ORIGIN_FOREIGN, /* a container's or another host's */
};

/* Boolean results plus 1, by image id and by task id. Zero-initialize it before use. */
struct origin_cache {
	struct map images_on_host, foreign_tasks;
};

void source_origin_free_cache(struct origin_cache *cache);

/* Return true if this host has the build of @image at its recorded path. */
bool source_origin_is_image_on_host(struct origin_cache *cache, const struct profile_image *image);

/* Return the file system in which @task ran the code of @image. */
enum source_origin source_origin_classify(struct origin_cache *cache,
					  const struct profile_task *task,
					  const struct profile_image *image);

#endif
