/* An image: a file that processes have mapped as executable, or the vDSO. */
#ifndef IMAGE_H
#define IMAGE_H
#include <sys/stat.h>

#include "daemon/ipc/broker_protocol.h"
#include "daemon/target/scheduler.h"
#include "libdb/format/model.h"
#include "libsym/build_key.h"
#include "libutil/map.h"

struct cfi;

enum image_state {
	IMAGE_UNRESOLVED, /* not yet read, because no sample needed it */
	IMAGE_READY,	  /* an ELF file whose build key was computed */
	IMAGE_NOT_ELF,	  /* file-backed memory, such as a JIT's memfd */
	IMAGE_UNREADABLE, /* deleted or modified before it could be read */
};

struct image {
	enum image_kind kind; /* IMAGE_ELF or IMAGE_VDSO */
	enum image_state state;
	char *path;
	const char *base_name;
	struct file_id id;

	/* Valid in the state IMAGE_READY. */
	char key[BUILD_KEY_SIZE], build_id[ELF_BUILD_ID_SIZE];
	ARRAY(struct elf_extent) code_segments; /* executable PT_LOAD segments */
	struct cfi *cfi;			/* the unwinder's rule cache */
	void (*destroy_cfi)(struct cfi *cfi);
	/*
	 * One bit per index in the runtime table: the runtimes that were checked against this
	 * image, and those that matched.
	 */
	uint32_t checked_runtime_mask, matched_runtime_mask;

	/* The remaining fields are private to image.c and mapped_image.c. */
	uint64_t hash;
	unsigned int reference_count;
	int fd;
	struct elf_file elf;
	struct timespec ctime, mtime;
	off_t size;
	bool is_on_overlayfs;
	/* the file's ctime when the build key was computed */
	struct timespec build_ctime;
	uint64_t checked_cycle; /* poll cycle in which @fd was last verified */
	int64_t verified_ns, last_used_ns, released_ns;
	uint64_t open_failed_cycle;
	uint64_t first_frame; /* valid for @segment_generation */
	uint32_t segment_generation;
};

struct image_table {
	/* The caller sets these, and zeroes the rest. */
	const struct scheduler *scheduler;
	int symbols_dir_fd; /* the store's directory of symbol indexes */
	int supervisor_fd;  /* the channel for CHANNEL_INDEX requests */

	struct map images; /* hash -> struct image */
	unsigned int open_file_count;
};

/*
 * Convert the file offset @offset to a link-time address in *@address. Returns false if no
 * executable segment contains it.
 */
static inline bool image_offset_to_address(const struct image *image, uint64_t offset,
					   uint64_t *address)
{
	array_for_each(code, &image->code_segments) {
		if (offset - code->offset < code->size) {
			*address = offset - code->offset + code->address;
			return true;
		}
	}
	return false;
}

/*
 * Return the image for @path and @id, creating it if needed; NULL when out of memory. The caller
 * releases the reference with image_put().
 */
struct image *image_get(struct image_table *table, enum image_kind kind, const char *path,
			const struct file_id *id);
void image_put(struct image_table *table, struct image *image);

/* Like image_get(), but with an explicit key @hash, for another build of the same file. */
struct image *image_get_by_hash(struct image_table *table, enum image_kind kind, const char *path,
				const struct file_id *id, uint64_t hash);

/* Close the file of @image, if it is open. */
void image_close_file(struct image_table *table, struct image *image);

/* Close the files that were last used before @idle_since. Call it only between samples. */
void image_close_idle_files(struct image_table *table, int64_t idle_since);

/* Evict unreferenced images. Call it only between samples. */
void image_evict_unused(struct image_table *table);
void image_free_all(struct image_table *table);

#endif
