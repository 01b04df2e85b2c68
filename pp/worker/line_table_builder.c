/*
 * Handles the "linetable" request (libpp/symbols/line_table.h). The source position changes only at
 * range boundaries, so the ranges of a compilation unit are collected first and then applied to the
 * boundary addresses only.
 */
#include <dwarf.h>

#include "libpp/symbols/line_table.h"
#include "pp/worker/source_lines.h"

/* Above these sizes, building a table is slower than individual requests. */
#define INFO_SIZE_MAX (1U << 30)
#define TABLE_SIZE_MAX (256U << 20)

struct range_event {
	struct line_span span;
	query_visitor *visit;
	const void *context;
};

/*
 * An address range that ends at the start of the next one. It is assigned to the first compilation
 * unit that contains it.
 */
struct cu_range {
	uint64_t start;
	size_t unit_number;	   /* 1-based; 0 if no unit contains the range */
	size_t first_row, end_row; /* indexes in ->rows */
	size_t previous;	   /* 1-based index of the unit's previous range, or 0 */
};

struct unit {
	Dwarf_Die cu_die;
	size_t last_range; /* 1-based index of the unit's last range, or 0 */
};

struct line_table_builder {
	struct line_lookup lookup;
	ARRAY(struct unit) units;
	ARRAY(struct cu_range) cu_ranges;
	ARRAY(struct table_line) rows;
	struct buffer calls;

	/* State of the current compilation unit. */
	ARRAY(struct range_event) events;
	ARRAY(uint64_t) boundaries;
	Dwarf_Files *files;
	struct map paths; /* string offset of the path plus 1, by file index */
};

static void add_boundary(struct line_table_builder *builder, uint64_t address)
{
	if (!builder->boundaries.count ||
	    builder->boundaries.items[builder->boundaries.count - 1] != address)
		check_alloc(array_push(&builder->boundaries, address));
}

static void defer_range(struct line_lookup *lookup, uint64_t start, uint64_t end,
			query_visitor *visit, const void *context)
{
	struct line_table_builder *builder = (struct line_table_builder *)lookup;
	struct range_event event = { { .start = start, .end = end }, visit, context };
	if (visit == lookup_assign_line)
		event.span = *(const struct line_span *)context;
	check_alloc(array_push(&builder->events, event));
	add_boundary(builder, start);
	add_boundary(builder, end);
}

/* Add each range boundary as a query address, then apply the ranges in order. */
static void apply_ranges(struct line_table_builder *builder)
{
	struct line_lookup *lookup = &builder->lookup;
	array_sort(&builder->boundaries, compare_u64);
	lookup->queries.count = 0;
	array_for_each(boundary, &builder->boundaries)
		if (boundary == builder->boundaries.items || *boundary != boundary[-1])
			check_alloc(array_push(&lookup->queries,
					       (struct address_query){ .address = *boundary }));
	array_for_each(event, &builder->events)
		lookup_visit_range(lookup, event->span.start, event->span.end, event->visit,
				   event->visit == lookup_assign_line ? &event->span
								      : event->context);
	builder->boundaries.count = builder->events.count = 0;
}

static void assign_unit(struct line_lookup *, struct address_query *query, const void *unit_number)
{
	query->key = query->key ?: (uintptr_t)unit_number;
}

static void build_cu_ranges(struct line_table_builder *builder)
{
	struct line_lookup *lookup = &builder->lookup;
	Dwarf_CU *cu = NULL;
	for (Dwarf_Die cu_die;
	     dwarf_get_units(lookup->info.dwarf, cu, &cu, NULL, NULL, &cu_die, NULL) == 0;) {
		lookup->unit = (struct debug_unit){ .skeleton_die = cu_die };
		if (cu_die.addr && lookup_visit_entry(lookup, &cu_die, assign_unit,
						      (void *)(builder->units.count + 1)))
			check_alloc(array_push(&builder->units, (struct unit){ .cu_die = cu_die }));
	}
	apply_ranges(builder);
	array_for_each(query, &lookup->queries) {
		struct unit *unit = query->key ? &builder->units.items[query->key - 1] : NULL;
		check_alloc(
			array_push(&builder->cu_ranges,
				   (struct cu_range){ query->address, query->key,
						      .previous = unit ? unit->last_range : 0 }));
		if (unit)
			unit->last_range = builder->cu_ranges.count;
	}
}

static uint32_t get_path_offset(struct line_table_builder *builder, uint64_t file)
{
	uint64_t cached = map_get(&builder->paths, file);
	if (!cached) {
		cached = lookup_intern_path(&builder->lookup,
					    dwarf_filesrc(builder->files, file, NULL, NULL));
		check_alloc(map_put(&builder->paths, file, ++cached));
	}
	return cached - 1;
}

static void write_position(struct buffer *out, struct table_position position)
{
	buffer_add_u32(out, position.file);
	buffer_add_u32(out, position.line);
	buffer_add_u32(out, position.call);
}

/* Return the position of @file and @line within @call. Adds @call to the table if it is new. */
static struct table_position make_position(struct line_table_builder *builder, uint32_t file,
					   uint32_t line, const struct inlined_call *call)
{
	if (!call || call->table_index)
		return (struct table_position){ file, line, call ? call->table_index : 0 };
	Dwarf_Die entry = call->entry;
	uint32_t call_file =
		dwarf_hasattr(&entry, DW_AT_call_file)
			? get_path_offset(builder,
					  debug_get_number_attribute(&entry, DW_AT_call_file))
			: 0;
	struct table_position call_site =
		make_position(builder, call_file,
			      debug_get_number_attribute(&entry, DW_AT_call_line), call->parent);
	const char *name = lookup_get_call_name(call);
	if (!name || !*name)
		return call_site;
	buffer_add_u32(&builder->calls, response_intern_string(builder->lookup.response, name));
	buffer_add_u32(&builder->calls, lookup_intern_demangled_name(&builder->lookup, name));
	write_position(&builder->calls, call_site);
	((struct inlined_call *)call)->table_index =
		builder->calls.size / sizeof(struct table_call);
	return (struct table_position){ file, line, call->table_index };
}

/* Convert the DWARF @address to a frame offset. The end address of a segment is accepted. */
static bool get_frame_offset(const struct line_lookup *lookup, uint64_t address, uint64_t *offset)
{
	address += lookup->info.address_bias;
	return build_address_to_offset(lookup->build, address, offset) ||
	       (build_address_to_offset(lookup->build, address - 1, offset) && ++*offset);
}

static int compare_address_to_range(const void *key, const void *item)
{
	const struct cu_range *range = item;
	uint64_t address = *(const uint64_t *)key;
	return address < range->start ? -1 : address >= range[1].start;
}

static void read_unit(struct line_table_builder *builder, size_t unit_number)
{
	struct line_lookup *lookup = &builder->lookup;
	lookup->unit =
		(struct debug_unit){ .skeleton_die = builder->units.items[unit_number - 1].cu_die };
	debug_unit_load(&lookup->info, &lookup->unit);
	builder->files = NULL;
	dwarf_getsrcfiles(&lookup->unit.skeleton_die, &builder->files, NULL);
	map_free(&builder->paths);
	lookup_read_unit(lookup);
	const struct cu_range *ranges = builder->cu_ranges.items;
	for (size_t i = builder->units.items[unit_number - 1].last_range; i;
	     i = ranges[i - 1].previous)
		add_boundary(builder, ranges[i - 1].start);
	apply_ranges(builder);

	struct cu_range *range = NULL;
	array_for_each(query, &lookup->queries) {
		if (!range || compare_address_to_range(&query->address, range))
			range = bsearch(&query->address, builder->cu_ranges.items,
					builder->cu_ranges.count - 1, sizeof(*range),
					compare_address_to_range);
		uint64_t offset;
		if (!range || range->unit_number != unit_number ||
		    !get_frame_offset(lookup, query->address, &offset))
			continue;
		struct table_line row = {
			offset,
			make_position(builder,
				      query->has_line ? get_path_offset(builder, query->file) : 0,
				      query->line, query->call)
		};
		if (!range->end_row)
			range->first_row = builder->rows.count;
		check_alloc(array_push(&builder->rows, row));
		range->end_row = builder->rows.count;
	}
}

/*
 * Write the rows to @out. Returns false if their offsets are not ascending, which happens if the
 * file order of the segments differs from their address order.
 */
static bool write_rows(const struct line_table_builder *builder, struct buffer *out)
{
	struct table_line last = {};
	array_for_each(range, &builder->cu_ranges) {
		uint64_t offset;
		if (!get_frame_offset(&builder->lookup, range->start, &offset))
			continue;
		const struct table_line empty_row = { .offset = offset };
		const struct table_line *row =
			range->end_row ? builder->rows.items + range->first_row : &empty_row;
		size_t remaining = range->end_row ? range->end_row - range->first_row : 1;
		for (; remaining--; last = *row++) {
			if (row->offset < last.offset)
				return false;
			if (memcmp(&row->position, &last.position, sizeof(last.position)) == 0)
				continue;
			buffer_add_u32(out, row->offset);
			write_position(out, row->position);
		}
	}
	return true;
}

void handle_line_table_request(struct elf_target *target, [[maybe_unused]] const uint64_t *keys,
			       [[maybe_unused]] size_t key_count, struct response_builder *response)
{
	struct line_table_builder builder = {};
	bool is_supported = lookup_open(&builder.lookup, target, response) &&
			    builder.lookup.info.sections.entries[DEBUG_INFO].size <= INFO_SIZE_MAX;
	array_for_each(region, &target->build.regions)
		is_supported &= region->offset + region->size <= UINT32_MAX;
	builder.lookup.defer_range = defer_range;
	if (is_supported)
		build_cu_ranges(&builder);
	for (size_t unit_number = 1; is_supported && unit_number <= builder.units.count;
	     unit_number++) {
		read_unit(&builder, unit_number);
		is_supported =
			builder.calls.size + builder.rows.count * sizeof(struct table_line) <=
			TABLE_SIZE_MAX;
	}
	check_alloc(!builder.calls.failed);
	buffer_add_u32(&response->record, builder.calls.size / sizeof(struct table_call));
	buffer_add(&response->record, builder.calls.data, builder.calls.size);
	if (!is_supported || !write_rows(&builder, &response->record))
		response->record.size = 0;
	response_finish_record(response, 0);
}
