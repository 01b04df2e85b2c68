/*
 * Looks up unwind rules and call instructions by process address. Results are cached in the image.
 */
#ifndef LOOKUP_H
#define LOOKUP_H
#include "daemon/target/mapped_image.h"
#include "daemon/unwind/cfi.h"

/*
 * Compute the rule for @pc in the ELF image of @mapping, and return its slot in the rule cache.
 * Returns NULL on a failure, which may be transient.
 */
const struct map_slot *lookup_compute_rule(struct process *process, struct mapping *mapping,
					   uint64_t pc, bool is_exact);

static inline const struct map_slot *
lookup_get_rule(struct process *process, struct mapping *mapping, uint64_t pc, bool is_exact)
{
	const struct cfi *cfi = mapping->image->cfi;
	if (cfi && cfi->rules.count) {
		uint64_t key = cfi_make_key(pc - mapping->start + mapping->offset, is_exact);
		const struct map_slot *slot = map_find_slot(&cfi->rules, key);
		if (slot->value)
			return slot;
	}
	return lookup_compute_rule(process, mapping, pc, is_exact);
}

/* Return the rule in @slot, or NULL if @slot is NULL, has no rule or has a packed rule. */
static inline const struct rule *lookup_get_unpacked_rule(const struct map_slot *slot)
{
	return slot && !(slot->value & CFI_PACKED) && slot->value != CFI_NO_RULE ? slot->pointer
										 : NULL;
}

/*
 * Return the kind of call that pushed the return address @pc. A trampoline counts as CALL_INDIRECT.
 */
enum call_kind lookup_get_call_kind(struct process *process, uint8_t word_size, uint64_t pc);

/*
 * Return the rule at @pc in the ELF image of @mapping, if the call that ends at @return_address
 * calls the function that contains @pc. Otherwise return NULL.
 */
const struct rule *lookup_get_callee_rule(struct process *process, struct mapping *mapping,
					  uint64_t return_address, uint64_t pc);

/*
 * Infer @rule at @pc from the current contents of the JIT-compiled code in @mapping. Returns false
 * on failure.
 */
bool lookup_infer_anonymous_rule(struct process *process, struct mapping *mapping,
				 uint8_t word_size, uint64_t pc, bool is_exact, struct rule *rule);

/* Free the largest rule caches of the images in @table until they fit their memory limit. */
void lookup_enforce_cache_limit(struct image_table *table);

#endif
