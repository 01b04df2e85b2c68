#include "pp/worker/debug_info.h"

#include <dwarf.h>
#include <stdio.h>

static void report_missing_file(struct debug_info *info, const char *name)
{
	info->response->lifetime = RESPONSE_UNCACHEABLE;
	snprintf(info->response->warning, sizeof(info->response->warning),
		 "inlined functions are not shown: %.300s is missing or belongs to another build",
		 name);
}

/* Open @name. A relative @name is resolved against the first @length bytes of @directory. */
static bool open_relative_file(struct object *object, const char *root, const char *directory,
			       size_t length, const char *name)
{
	cleanup(buffer_free) struct buffer path = {};
	if (name[0] != '/')
		buffer_printf(&path, "%.*s/", (int)length, directory);
	buffer_printf(&path, "%s", name);
	return object_open(object, confine_open_file(root, buffer_get_text(&path)), root,
			   buffer_get_text(&path));
}

static bool open_sibling_file(struct object *object, const struct object *other, const char *name)
{
	const char *slash = strrchr(other->path, '/');
	return open_relative_file(object, other->root, slash ? other->path : ".",
				  slash ? slash - other->path : 1, name);
}

/*
 * Attach the supplementary file, to which dwz moves DWARF data shared by several files.
 * .gnu_debugaltlink contains its path and build id.
 */
static void attach_supplement(struct debug_info *info)
{
	struct cursor link = object_get_section(info->object, ".gnu_debugaltlink");
	if (!link.size)
		return;
	const char *name = cursor_read_string(&link);
	char id[ELF_BUILD_ID_SIZE];
	elf_format_build_id(link.data + link.offset, cursor_get_remaining(&link), id);

	/* Search the debug file paths for that build id first, and then the path in the link. */
	struct elf_target supplement_target = { .build = info->target->build,
						.has_searched_binary = true };
	supplement_target.build.info = (struct image_info){ IMAGE_ELF, name, "", id };
	supplement_target.build.metadata = (struct index_metadata){ .debuglink = "" };
	supplement_target.build.downloaded_path = "";
	const struct object *found = elf_target_get_debug_file(&supplement_target);
	struct object linked;
	char linked_id[ELF_BUILD_ID_SIZE];
	if (!found && (open_sibling_file(&linked, info->object, name) ||
		       open_sibling_file(&linked, info->object, basename(name)))) {
		elf_file_get_build_id(&linked.file, linked_id);
		found = strcmp(linked_id, id) == 0 ? &linked : NULL;
	}
	struct sections sections = found ? sections_read(found, false) : (struct sections){};
	/* libdw rejects a file that has only string sections, so add a dummy section. */
	if (found && !sections.entries[DEBUG_INFO].size)
		sections.entries[DEBUG_LINE] = cursor_create("", 1);
	Dwarf *supplement = found ? sections_open_dwarf(&sections) : NULL;
	if (supplement)
		dwarf_setalt(info->dwarf, supplement);
	else
		report_missing_file(info, name);
}

bool debug_info_open(struct debug_info *info, struct elf_target *target,
		     struct response_builder *response)
{
	const struct object *object = elf_target_get_binary(target);
	if (!object || !object_has_dwarf(object))
		object = elf_target_get_debug_file(target);
	if (!object || !object_has_dwarf(object))
		return false;
	*info = (struct debug_info){ .address_bias = object->address_bias,
				     .target = target,
				     .object = object,
				     .response = response,
				     .sections = sections_read(object, false) };
	info->dwarf = sections_open_dwarf(&info->sections);
	if (!info->dwarf)
		confine_exit_with_error("the debug information in %s is damaged: %s", object->path,
					dwarf_errmsg(-1));
	response->lifetime = RESPONSE_FINAL;
	attach_supplement(info);
	return true;
}

/* Return the enum debug_section for the DW_SECT_* value @kind, or -1 if it is not used. */
static int get_package_section(uint32_t kind, uint32_t version)
{
	switch (kind) {
	case DW_SECT_INFO:
		return DEBUG_INFO;
	case DW_SECT_ABBREV:
		return DEBUG_ABBREV;
	case DW_SECT_STR_OFFSETS:
		return DEBUG_STR_OFFSETS;
	case DW_SECT_RNGLISTS:
		return version >= 5 ? DEBUG_RNGLISTS : -1;
	default:
		return -1;
	}
}

/* Restrict the @sections of a DWARF package to the unit @id. Returns false if it is not found. */
static bool select_package_unit(struct sections *sections, uint64_t id)
{
	struct cursor index = sections->entries[DEBUG_CU_INDEX];
	uint32_t version = cursor_read_u32(&index);
	uint64_t columns = cursor_read_u32(&index), units = cursor_read_u32(&index);
	uint64_t slots = cursor_read_u32(&index), row = 0;
	struct cursor ids = cursor_read_slice(&index, slots * 8),
		      rows = cursor_read_slice(&index, slots * 4);
	while (cursor_get_remaining(&ids) && !row) {
		bool is_match = cursor_read_u64(&ids) == id;
		row = cursor_read_u32(&rows) * is_match;
	}
	if (!row || row > units || columns > 16)
		return false;
	struct cursor kinds = cursor_read_slice(&index, columns * 4);
	struct cursor offsets = cursor_get_suffix(index, (row - 1) * columns * 4);
	struct cursor sizes = cursor_get_suffix(offsets, units * columns * 4);
	while (cursor_get_remaining(&kinds)) {
		uint32_t kind = cursor_read_u32(&kinds);
		struct elf_extent part = { .offset = cursor_read_u32(&offsets) };
		part.size = cursor_read_u32(&sizes);
		int section = get_package_section(kind, version);
		if (section >= 0)
			sections->entries[section] =
				object_get_extent(sections->entries[section], &part);
	}
	return !sizes.failed;
}

/*
 * Open the split unit @id. Its addresses, and before DWARF 5 its ranges, are in the skeleton's
 * file.
 */
static bool open_split_unit(struct debug_info *info, struct sections sections,
			    struct debug_unit *unit, uint64_t id)
{
	const struct cursor *skeleton_sections = info->sections.entries;
	sections.entries[DEBUG_ADDR] = cursor_get_suffix(
		skeleton_sections[DEBUG_ADDR],
		debug_get_number_attribute(&unit->skeleton_die, DW_AT_addr_base)
			?: debug_get_number_attribute(&unit->skeleton_die, DW_AT_GNU_addr_base));
	sections.entries[DEBUG_RANGES] = cursor_get_suffix(
		skeleton_sections[DEBUG_RANGES],
		debug_get_number_attribute(&unit->skeleton_die, DW_AT_GNU_ranges_base));
	Dwarf *dwarf = sections_open_dwarf(&sections);
	Dwarf_CU *cu = NULL;
	for (Dwarf_Die cu_die; dwarf_get_units(dwarf, cu, &cu, NULL, NULL, &cu_die, NULL) == 0;) {
		uint64_t found;
		if (dwarf_cu_info(cu, NULL, NULL, NULL, NULL, &found, NULL, NULL) == 0 &&
		    found == id) {
			unit->full_die = cu_die;
			dwarf_lowpc(&unit->skeleton_die, &unit->split_base);
			return true;
		}
	}
	return false;
}

static bool open_split_file(struct debug_info *info, struct object *file, struct debug_unit *unit,
			    uint64_t id)
{
	struct sections sections = sections_read(file, true);
	object_close(file);
	return open_split_unit(info, sections, unit, id);
}

static void find_package(struct debug_info *info)
{
	info->has_searched_package = true;
	cleanup(buffer_free) struct buffer name = {};
	buffer_printf(&name, "%s.dwp", basename(info->target->build.info.path));
	const struct object *binary = elf_target_get_binary(info->target);
	struct object package;
	if (open_sibling_file(&package, info->object, buffer_get_text(&name)) ||
	    (binary && open_sibling_file(&package, binary, buffer_get_text(&name))))
		info->package = sections_read(&package, true);
}

void debug_unit_load(struct debug_info *info, struct debug_unit *unit)
{
	unit->full_die = unit->skeleton_die;
	unit->split_base = 0;
	uint8_t type;
	uint64_t id;
	if (dwarf_cu_info(unit->skeleton_die.cu, NULL, &type, NULL, NULL, &id, NULL, NULL) < 0 ||
	    type != DW_UT_skeleton)
		return;
	if (!info->has_searched_package)
		find_package(info);
	struct sections packaged = info->package;
	if (select_package_unit(&packaged, id) && open_split_unit(info, packaged, unit, id))
		return;

	const char *name = debug_get_string_attribute(&unit->skeleton_die, DW_AT_dwo_name);
	if (!name)
		name = debug_get_string_attribute(&unit->skeleton_die, DW_AT_GNU_dwo_name)
			       ?: "a .dwo file";
	const char *directory =
		debug_get_string_attribute(&unit->skeleton_die, DW_AT_comp_dir) ?: ".";
	struct object file;
	if (open_relative_file(&file, info->object->root, directory, strlen(directory), name) &&
	    open_split_file(info, &file, unit, id))
		return;
	if (!open_sibling_file(&file, info->object, basename(name)) ||
	    !open_split_file(info, &file, unit, id))
		report_missing_file(info, name);
}

bool debug_unit_read_range(const struct debug_unit *unit, Dwarf_Die *entry,
			   struct debug_range *state)
{
	state->next = dwarf_ranges(entry, state->next, &state->base, &state->start, &state->end);
	/* libdw has no access to the skeleton, so add its base address to a split unit's ranges. */
	if (state->next > 0 && unit->split_base && !state->base &&
	    dwarf_hasattr(entry, DW_AT_ranges)) {
		state->start += unit->split_base;
		state->end += unit->split_base;
	}
	return state->next > 0;
}
