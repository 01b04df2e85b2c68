/*
 * Conversion of symbolized memory rows into the samples of a profile, for every loader. It nets the
 * rows, applies `symbol:`, the image tags and --exclude-dependent, finds the credited frames, and
 * computes the source's ->memory. The caller applies the other tags.
 *
 * A loader passes usage and OOM kills to ->history, adds stacks to ->stacks, and adds to ->rows
 * each acquisition, and each release whose acquisition satisfies memory_history_is_loaded(). It
 * calls memory_history_assign_row() for each row first.
 */
#ifndef MEMORY_LOADER_H
#define MEMORY_LOADER_H
#include "libpp/model/memory_history.h"
#include "libpp/model/memory_netting.h"
#include "libpp/query/stack_loader.h"

struct memory_loader {
	struct stack_loader stacks;
	struct memory_history history;
	struct memory_rows rows;
	uint32_t diff_index;
};

/*
 * Create a loader for source @diff_index of @profile, whose ->measure must be MEASURE_MEMORY. The
 * arguments must outlive the loader. Returns NULL when out of memory.
 */
struct memory_loader *memory_loader_create(struct profile *profile, const struct spec *spec,
					   uint32_t diff_index, const struct load_options *options);
void memory_loader_destroy(struct memory_loader *loader);
DEFINE_CLEANUP(struct memory_loader *, memory_loader_destroy)

/*
 * Record whether a segment @has_event for the profile's metric. @no_memory_reason is that of its
 * run. Returns 0 or -ENOMEM.
 */
int memory_loader_note_event(struct memory_loader *loader, bool has_event,
			     const char *no_memory_reason);

struct memory_events {
	const struct profile_event *primary;   /* of the profile's metric */
	const struct profile_event *allocated; /* the additional one of NEED_ALLOCATIONS, or NULL */
};

/* Find or add the @events of the loader's rows in the profile. Returns 0 or -ENOMEM. */
int memory_loader_add_events(struct memory_loader *loader, struct memory_events *events);

/* Add the samples, the usage and the totals to the profile. Returns 0 or -ENOMEM. */
int memory_loader_finish(struct memory_loader *loader);

#endif
