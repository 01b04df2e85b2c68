#include "pp/worker/call_sites.h"

#include <dwarf.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libutil/cleanup.h"
#include "libutil/map.h"
#include "pp/worker/control_flow.h"
#include "pp/worker/debug_attribute.h"
#include "pp/worker/sections.h"

/* Every request repeats the comparison, so these limit its run time. */
#define DIE_COUNT_MAX (1 << 20)
#define DIE_DEPTH_MAX 64

#define ADDRESS_AMBIGUOUS UINT64_MAX

struct call_comparison {
	const struct object *binary;
	uint64_t address_bias;
	struct map addresses; /* function address or ADDRESS_AMBIGUOUS, by name hash */
	struct map sizes;     /* function size, by address */
	/*
	 * The target of the calls to each function, by its address; that address if any call has
	 * it.
	 */
	struct map targets;
	size_t die_count;
};

static void comparison_free(struct call_comparison *comparison)
{
	map_free(&comparison->addresses);
	map_free(&comparison->sizes);
	map_free(&comparison->targets);
}

/* DWARF gives a clone such as `NAME.part.0` the name of its function, so the suffix is ignored. */
static uint64_t hash_base_name(const char *name)
{
	return XXH3_64bits(name, strcspn(name, ".@"));
}

static bool add_function(const char *name, const GElf_Sym *symbol, void *context)
{
	struct call_comparison *comparison = context;
	if (GELF_ST_TYPE(symbol->st_info) != STT_FUNC || !symbol->st_value || !symbol->st_size)
		return false;
	uint64_t hash = hash_base_name(name), address = symbol->st_value + comparison->address_bias;
	uint64_t previous_address = map_get(&comparison->addresses, hash);
	bool is_unique = !previous_address || previous_address == address;
	check_alloc(map_put(&comparison->addresses, hash, is_unique ? address : ADDRESS_AMBIGUOUS));
	check_alloc(map_put(&comparison->sizes, address, symbol->st_size));
	return false;
}

/* Return the name of the function that @call_site calls, or NULL if it is unknown. */
static const char *get_callee_name(Dwarf_Die *call_site, unsigned int origin_attribute)
{
	Dwarf_Attribute attribute;
	Dwarf_Die callee;
	if (!dwarf_formref_die(dwarf_attr(call_site, origin_attribute, &attribute), &callee))
		return NULL;
	bool has_linkage_name = dwarf_hasattr_integrate(&callee, DW_AT_linkage_name);
	return debug_get_string_attribute(&callee,
					  has_linkage_name ? DW_AT_linkage_name : DW_AT_name);
}

static void compare_call_site(struct call_comparison *comparison, Dwarf_Die *call_site,
			      unsigned int address_attribute, unsigned int origin_attribute)
{
	Dwarf_Attribute attribute;
	Dwarf_Addr return_address;
	const char *name = get_callee_name(call_site, origin_attribute);
	if (!name ||
	    dwarf_formaddr(dwarf_attr(call_site, address_attribute, &attribute), &return_address))
		return;
	uint64_t expected = map_get(&comparison->addresses, hash_base_name(name));
	uint64_t actual = control_flow_get_call_target(comparison->binary,
						       return_address + comparison->address_bias);
	if (!actual || !expected || expected == ADDRESS_AMBIGUOUS)
		return;
	if (actual == expected || !map_get(&comparison->targets, expected))
		check_alloc(map_put(&comparison->targets, expected, actual));
}

/*
 * Return true if the function at @address, whose calls reach @target, was exchanged with another. A
 * linker can also redirect calls, to a stub or a wrapper, so a different target is not sufficient.
 */
static bool is_exchanged(const struct call_comparison *comparison, uint64_t address,
			 uint64_t target)
{
	if (target == address)
		return false;
	uint64_t next_target = map_get(&comparison->targets, target);
	return (next_target && next_target != target) ||
	       map_get(&comparison->sizes, target) == map_get(&comparison->sizes, address);
}

static void compare_children(struct call_comparison *comparison, Dwarf_Die *parent,
			     unsigned int depth)
{
	Dwarf_Die die;
	if (depth > DIE_DEPTH_MAX || dwarf_child(parent, &die) != 0)
		return;
	do {
		switch (dwarf_tag(&die)) {
		case DW_TAG_call_site:
			compare_call_site(comparison, &die, DW_AT_call_return_pc,
					  DW_AT_call_origin);
			break;
		case DW_TAG_GNU_call_site:
			compare_call_site(comparison, &die, DW_AT_low_pc, DW_AT_abstract_origin);
			break;
		case DW_TAG_namespace:
		case DW_TAG_subprogram:
		case DW_TAG_inlined_subroutine:
		case DW_TAG_lexical_block:
			compare_children(comparison, &die, depth + 1);
			break;
		default:
			break;
		}
	} while (++comparison->die_count < DIE_COUNT_MAX && dwarf_siblingof(&die, &die) == 0);
}

bool call_sites_have_conflict(const struct object *binary, const struct object *debug)
{
	struct sections sections;
	Dwarf *dwarf = sections_try_read(debug, &sections) ? sections_open_dwarf(&sections) : NULL;
	if (!dwarf)
		return false;
	cleanup(comparison_free) struct call_comparison comparison = {
		binary, .address_bias = debug->address_bias
	};
	elf_file_visit_symbols(&debug->file, true, add_function, &comparison);
	Dwarf_Die unit_die;
	for (Dwarf_CU *unit = NULL;
	     comparison.die_count < DIE_COUNT_MAX &&
	     dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &unit_die, NULL) == 0;)
		compare_children(&comparison, &unit_die, 0);
	dwarf_end(dwarf);
	map_for_each(slot, &comparison.targets)
		if (is_exchanged(&comparison, slot->key, slot->value))
			return true;
	return false;
}
