/* The build that a request refers to, with its verified binary and debug file. */
#ifndef WORKER_ELF_TARGET_H
#define WORKER_ELF_TARGET_H
#include "libpp/symbols/build.h"
#include "pp/worker/object.h"

struct elf_target {
	struct build build;
	struct object binary, debug;
	bool has_searched_binary, has_searched_debug;
	char build_id[ELF_BUILD_ID_SIZE];
};

/*
 * Return the binary of @target, or NULL if it is not found. Also fills in the metadata of ->build;
 * the regions and debug link of a kernel are not set.
 */
const struct object *elf_target_get_binary(struct elf_target *target);
/* Return the separate debug file of @target, or NULL if it is not found. */
const struct object *elf_target_get_debug_file(struct elf_target *target);

#endif
