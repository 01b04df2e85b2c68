/* Loading the program of the allocation probes (bpf/malloc.bpf.c), and access to its maps. */
#ifndef MALLOC_PROGRAM_H
#define MALLOC_PROGRAM_H
#include <stdint.h>

#include "daemon/bpf/malloc_shared.h"

struct bpf_object;
struct hooks;

/*
 * Load the program, which writes to the ring of @hooks, and set *@object. The caller closes it.
 * Returns 0 or -errno.
 */
[[nodiscard]] int malloc_program_load(const struct hooks *hooks, struct bpf_object **object);

/* Set the sampling period. With a @period_bytes of 0, no block is sampled. Returns 0 or -errno. */
int malloc_program_set_period(const struct bpf_object *object, uint64_t period_bytes);

/* Add @site for the uprobe event with the cookie @event_index. Returns 0 or -errno. */
[[nodiscard]] int malloc_program_add_site(const struct bpf_object *object, uint32_t event_index,
					  const struct malloc_site *site);

/* Send the frees that were lost in a full ring again, while the ring has space. */
void malloc_program_resend_lost_frees(const struct bpf_object *object);

/* Delete the sampled blocks of the processes that no longer exist. */
void malloc_program_delete_stale_blocks(const struct bpf_object *object);

#endif
