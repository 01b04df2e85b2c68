/* Opens a build's DWARF data, from the binary, a debug file, a dwz file or split units. */
#ifndef WORKER_DEBUG_INFO_H
#define WORKER_DEBUG_INFO_H
#include "pp/worker/debug_attribute.h"
#include "pp/worker/request_handlers.h"
#include "pp/worker/sections.h"

struct debug_info {
	Dwarf *dwarf;
	uint64_t address_bias; /* Added to a DWARF address to get the address in the binary. */
	struct sections sections;
	/* The remaining fields are private. */
	struct elf_target *target;
	const struct object *object;
	struct response_builder *response;
	struct sections package;
	bool has_searched_package;
};

/*
 * Open the DWARF data of @target. Returns false if there is none. Sets the lifetime of @response.
 * This and later calls set its warning if an auxiliary file is missing.
 */
bool debug_info_open(struct debug_info *info, struct elf_target *target,
		     struct response_builder *response);

/* A compilation unit. With split DWARF, its DIEs and its line table are in different files. */
struct debug_unit {
	Dwarf_Die skeleton_die; /* has the ranges, line table and compilation directory */
	Dwarf_Die full_die;	/* has the child DIEs; equals @skeleton_die unless split */
	uint64_t split_base;
};

/* Fill in @unit from its ->skeleton_die, opening the split unit if there is one. */
void debug_unit_load(struct debug_info *info, struct debug_unit *unit);

/* Iterator state for debug_unit_read_range(). */
struct debug_range {
	uint64_t start, end;
	ptrdiff_t next;
	Dwarf_Addr base;
};
/*
 * Read the next address range of @entry, a DIE of @unit, into the initially zeroed *@state. Returns
 * false after the last range.
 */
bool debug_unit_read_range(const struct debug_unit *unit, Dwarf_Die *entry,
			   struct debug_range *state);

#endif
