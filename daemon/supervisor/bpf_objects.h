/* Steps that loading the embedded BPF objects has in common. */
#ifndef BPF_OBJECTS_H
#define BPF_OBJECTS_H
#include <bpf/libbpf.h>

#include "daemon/ipc/program_symbols.h"
#include "libutil/cleanup.h"

DEFINE_CLEANUP(struct bpf_object *, bpf_object__close)

struct embedded_object {
	const char *name;
	const void *bytes;
	size_t size;
};

/* Returns NULL and sets errno on failure. */
struct bpf_object *bpf_objects_open(const struct embedded_object *embedded);

/*
 * Make @object use the maps of the loaded @source that have the NULL-terminated @names. Returns 0
 * or -errno.
 */
int bpf_objects_share_maps(struct bpf_object *object, const struct bpf_object *source,
			   const char *const *names);

/*
 * Store the program of the loaded @object at @slot of the array @programs_fd. Returns 0 or -errno.
 */
int bpf_objects_store_program(const struct bpf_object *object, int programs_fd, uint32_t slot);

/* Load @object, a runtime's, with @programs_fd for its own tail calls, and store its program. */
int bpf_objects_load_runtime(struct bpf_object *object, int programs_fd, uint32_t slot);

/* Append to @symbols the functions of the loaded @object whose addresses the kernel reveals. */
void bpf_objects_list_symbols(const struct bpf_object *object, struct program_symbols *symbols);

#endif
