#include "daemon/target/image.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libutil/file.h"

#define IMAGES_MAX 4096
#define UNUSED_IMAGE_TIMEOUT_NS (900 * NSEC_PER_SEC)

static struct image *create_image(enum image_kind kind, const char *path, const struct file_id *id,
				  uint64_t hash)
{
	struct image *image = malloc(sizeof(*image));
	char *path_copy = strdup(path);
	if (!image || !path_copy) {
		free(image);
		free(path_copy);
		return NULL;
	}
	*image = (struct image){
		.kind = kind, .path = path_copy, .id = *id, .hash = hash, .fd = -1
	};
	image->base_name = basename(path_copy);
	return image;
}

void image_close_file(struct image_table *table, struct image *image)
{
	elf_file_close(&image->elf);
	table->open_file_count -= image->fd >= 0;
	close_fd(&image->fd);
}

static void destroy_image(struct image_table *table, struct image *image)
{
	image_close_file(table, image);
	if (image->cfi)
		image->destroy_cfi(image->cfi);
	array_free(&image->code_segments);
	free(image->path);
	free(image);
}

struct image *image_get_by_hash(struct image_table *table, enum image_kind kind, const char *path,
				const struct file_id *id, uint64_t hash)
{
	struct image *image = map_get_pointer(&table->images, hash);
	if (!image && (image = create_image(kind, path, id, hash)) &&
	    !map_put_pointer(&table->images, hash, image)) {
		destroy_image(table, image);
		return NULL;
	}
	if (image)
		image->reference_count++;
	return image;
}

struct image *image_get(struct image_table *table, enum image_kind kind, const char *path,
			const struct file_id *id)
{
	uint64_t hash =
		XXH3_64bits_withSeed(path, strlen(path), map_mix_hash(id->device, id->inode));
	return image_get_by_hash(table, kind, path, id, hash);
}

void image_put(struct image_table *table, struct image *image)
{
	if (image && --image->reference_count == 0)
		image->released_ns = table->scheduler->now_ns;
}

void image_close_idle_files(struct image_table *table, int64_t idle_since)
{
	if (!table->open_file_count)
		return;
	map_for_each(slot, &table->images) {
		struct image *image = slot->pointer;
		elf_file_close(&image->elf);
		if (image->last_used_ns < idle_since)
			image_close_file(table, image);
	}
}

void image_evict_unused(struct image_table *table)
{
	cleanup(array_free) ARRAY(struct image *) unused = {};
	int64_t timeout_ns = table->images.count > IMAGES_MAX ? 0 : UNUSED_IMAGE_TIMEOUT_NS;
	map_for_each(slot, &table->images) {
		struct image *image = slot->pointer;
		if (!image->reference_count &&
		    table->scheduler->now_ns - image->released_ns >= timeout_ns &&
		    !array_push(&unused, image))
			break;
	}
	array_for_each(image, &unused) {
		map_remove(&table->images, (*image)->hash);
		destroy_image(table, *image);
	}
}

void image_free_all(struct image_table *table)
{
	map_for_each(slot, &table->images)
		destroy_image(table, slot->pointer);
	map_free(&table->images);
}
