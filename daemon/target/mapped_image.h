/* Resolves a mapping to the build that was mapped, and converts its addresses to frames. */
#ifndef MAPPED_IMAGE_H
#define MAPPED_IMAGE_H
#include "daemon/target/process.h"

/*
 * Verify that @mapping->image is the build that was mapped, and replace it otherwise. See
 * mapping_get_image().
 */
void image_resolve(struct process *process, struct mapping *mapping);

/*
 * Return the descriptor (or -errno) and the parsed ELF headers (or NULL) of @mapping, for which
 * mapping_get_image() must have succeeded. Both are borrowed until the current sample has been
 * processed. Idle files are closed so that their file systems can be unmounted, and reopening can
 * fail, possibly only temporarily.
 */
int image_get_fd(struct process *process, struct mapping *mapping);
const struct elf_file *image_get_elf(struct process *process, struct mapping *mapping);

/*
 * Assign the image of @mapping an id in the current segment, and request its symbol index if the
 * store lacks it.
 */
void image_add_to_segment(struct process *process, struct mapping *mapping);

/*
 * Request that the supervisor save the symbol index of @mapping's image, which must be IMAGE_READY.
 */
void image_request_index(struct process *process, struct mapping *mapping);

/* Return the image of @mapping if it is in the state IMAGE_READY, and NULL otherwise. */
static inline struct image *mapping_get_image(struct process *process, struct mapping *mapping)
{
	if (!mapping->is_resolved)
		image_resolve(process, mapping);
	return mapping->image && mapping->image->state == IMAGE_READY ? mapping->image : NULL;
}

/*
 * Return true if @mapping may contain JIT-compiled code: it is anonymous, or maps a non-ELF file.
 */
static inline bool mapping_is_anonymous(struct process *process, struct mapping *mapping)
{
	return !mapping_get_image(process, mapping) &&
	       (!mapping->image || mapping->image->state == IMAGE_NOT_ELF);
}

/*
 * Set *@bias to the runtime address minus the link-time address. Returns false if @mapping maps no
 * code segment of an ELF image.
 */
bool mapping_get_load_bias(struct process *process, struct mapping *mapping, uint64_t *bias);

/* Return the native frame for @address, without consulting any runtime. @mapping may be NULL. */
uint64_t mapping_get_frame(struct process *process, struct mapping *mapping, uint64_t address);

/*
 * Open the file that @mapping maps, even if it was deleted. Returns a descriptor that the caller
 * closes, or -errno.
 */
int process_open_mapped_file(struct process *process, const struct mapping *mapping);

#endif
