/* Writes annotated assembly, optionally interleaved with source lines. */
#include <inttypes.h>

#include "libdb/format/dynsym.h"
#include "libpp/annotate/code.h"
#include "libpp/annotate/source_files.h"
#include "libpp/formats/cells.h"
#include "libutil/error.h"
#include "libutil/escape.h"

/* The raw-bytes column is padded to this number of bytes. */
#define RAW_BYTES_WIDTH 7

struct sampled_position {
	const struct location_samples *samples;
	/* Offset in the code range; the line number for interpreted code. */
	uint64_t offset;
	uint32_t block_index;
};

/* A code range that has samples. */
struct block {
	struct code_range range;
	const struct profile_location *location; /* any sampled location in the range */
	struct event_counts counts;
	const struct event_counts *function_counts;
	const struct sampled_position *positions; /* sorted by offset */
	size_t position_count;
};

struct assembly_view {
	struct listing *listing;
	ARRAY(struct block) blocks;
	ARRAY(struct sampled_position) positions;
	struct pool block_keys;	    /* maps a block's key to its index */
	struct map function_counts; /* struct event_counts, by function id */
	/* The most recently written source line. */
	const struct source_file *file;
	struct source_line line;
};

static void view_free(struct assembly_view *view)
{
	array_free(&view->blocks);
	array_free(&view->positions);
	pool_free(&view->block_keys);
	map_free_pointers(&view->function_counts);
}

/*
 * Return the index of the block for @range, or -ENOMEM. Each segment has a separate copy of a
 * dynamic symbol, so such symbols are compared by content.
 */
static long get_block_index(struct assembly_view *view, const struct profile_location *location,
			    const struct code_range *range)
{
	const struct dynsym_entry *entry =
		range->symtab ? symtab_get_dynsym_entry(range->symtab, range->offset) : NULL;
	cleanup(buffer_free) struct buffer key = {};
	buffer_add_u32(&key, location->image->id);
	if (entry)
		dynsym_encode_entry(entry, &key);
	else
		buffer_add_u64(&key, range->symtab ? range->offset : location->function->id);
	return key.failed ? -ENOMEM : pool_intern(&view->block_keys, key.data, key.size);
}

static struct event_counts *get_function_counts(struct assembly_view *view,
						const struct profile_function *function)
{
	struct event_counts *counts = map_get_pointer(&view->function_counts, function->id);
	if (counts)
		return counts;
	counts = calloc(1, sizeof(*counts));
	if (counts && map_put_pointer(&view->function_counts, function->id, counts))
		return counts;
	free(counts);
	return NULL;
}

static bool add_location_samples(struct assembly_view *view, const struct location_samples *samples)
{
	const struct profile_location *location = samples->location;
	/* A frame such as `[still waiting]` has no symbol table. */
	struct code_range range = location->symtab
					  ? code_find_range(location->symtab, location->offset)
					  : (struct code_range){};
	range.has_unknown_start = range.size == 1 && samples->may_be_call;
	struct event_counts *total = get_function_counts(view, location->function);
	long block_index = get_block_index(view, location, &range);
	if (!total || block_index < 0 ||
	    ((size_t)block_index == view->blocks.count &&
	     !array_push(&view->blocks,
			 (struct block){ range, location, .function_counts = total })))
		return false;
	event_counts_add(total, &samples->counts);
	event_counts_add(&view->blocks.items[block_index].counts, &samples->counts);
	return array_push(
		&view->positions,
		(struct sampled_position){ samples, location->offset - range.offset, block_index });
}

static int compare_positions(const void *left, const void *right)
{
	const struct sampled_position *a = left, *b = right;
	return COMPARE(a->block_index, b->block_index) ?: COMPARE(a->offset, b->offset);
}

static int compare_images(const void *left, const void *right)
{
	const struct block *a = left, *b = right;
	return COMPARE(a->location->image->id, b->location->image->id);
}

/*
 * Sort functions by descending sample count, and keep the ranges, builds and compilations of each
 * function adjacent.
 */
static int compare_by_sample_count(const void *left, const void *right)
{
	const struct block *a = left, *b = right;
	const struct profile_function *x = a->location->function, *y = b->location->function;
	if (x != y)
		return event_counts_compare(a->function_counts, b->function_counts) ?:
		       strcmp(x->name, y->name) ?: COMPARE(x->id, y->id);
	return COMPARE(a->range.is_cold, b->range.is_cold) ?:
	       event_counts_compare(&a->counts, &b->counts) ?: COMPARE(a->range.address, b->range.address);
}

static int collect_blocks(struct assembly_view *view)
{
	struct listing *listing = view->listing;
	array_for_each(samples, &listing->locations)
		if (!add_location_samples(view, samples))
			return error_no_memory(listing->err);
	array_sort(&view->positions, compare_positions);
	array_for_each(position, &view->positions)
		if (!view->blocks.items[position->block_index].position_count++)
			view->blocks.items[position->block_index].positions = position;

	size_t retained_count = 0;
	array_for_each(block, &view->blocks)
		if (listing_reaches_threshold(listing, block->function_counts, &listing->total))
			view->blocks.items[retained_count++] = *block;
	view->blocks.count = retained_count;
	return retained_count ? 0
			      : error_set(listing->err, ENODATA,
					  "no function reaches the threshold of %g%%",
					  listing->options->report->threshold);
}

/* Disassemble all blocks, with one worker request per image. */
static int disassemble_blocks(struct assembly_view *view)
{
	const struct annotate_options *options = view->listing->options;
	cleanup(array_free) ARRAY(struct code_range *) ranges = {};
	array_sort(&view->blocks, compare_images);
	array_for_each(block, &view->blocks) {
		if (!block->range.symtab)
			continue;
		if (!array_push(&ranges, &block->range))
			return error_no_memory(view->listing->err);
		if (block + 1 < view->blocks.items + view->blocks.count &&
		    compare_images(block, block + 1) == 0)
			continue;
		if (code_disassemble(ranges.items, ranges.count, options->syntax) < 0 ||
		    (options->show_source && code_load_lines(ranges.items, ranges.count) < 0))
			return error_no_memory(view->listing->err);
		ranges.count = 0;
	}
	return 0;
}

/* Write the source line of the code at @offset, unless it is the last line written. */
static int write_source(struct assembly_view *view, const struct location_samples *samples,
			const struct symtab *symtab, uint64_t offset)
{
	struct listing *listing = view->listing;
	const struct source_line *line =
		listing->options->show_source ? listing_find_line(listing, symtab, offset) : NULL;
	if (!line || !line->line ||
	    (view->file && line->line == view->line.line && !strcmp(line->file, view->line.file)))
		return 0;
	struct source_file *file = source_files_get_file(listing, line->file);
	if (!file || source_files_read_file(listing, file, samples) < 0)
		return error_no_memory(listing->err);

	bool has_text = line->line <= file->line_offsets.count;
	if (file != view->file || !has_text) {
		listing_write_margin(listing, NULL);
		escape_text(&listing->out, file->path);
		buffer_printf(&listing->out, ":%u\n", line->line);
	}
	if (has_text) {
		listing_write_margin(listing, NULL);
		source_files_format_line(file, line->line, &listing->out);
		buffer_add_u8(&listing->out, '\n');
	}
	view->file = file;
	view->line = *line;
	return 0;
}

/* Sum the counts of the positions from *@next with an offset below @limit; advance *@next. */
static struct event_counts sum_counts_before(const struct block *block,
					     const struct sampled_position **next, uint64_t limit)
{
	struct event_counts counts = {};
	for (; *next < block->positions + block->position_count && (*next)->offset < limit;
	     (*next)++)
		event_counts_add(&counts, &(*next)->samples->counts);
	return counts;
}

static void write_instruction(struct listing *listing, const struct code_range *range,
			      uint64_t position, const struct instruction *instruction)
{
	struct buffer *out = &listing->out;
	cells_add_hex(out, range->address + position, 8, ' ');
	buffer_add(out, ":\t", 2);
	if (listing->options->show_raw_bytes) {
		for (unsigned int i = 0; i < instruction->length; i++) {
			cells_add_hex(out, instruction->bytes[i], 2, '0');
			buffer_add_u8(out, ' ');
		}
		cells_add_spaces(out,
				 3 * (RAW_BYTES_WIDTH - MIN(instruction->length, RAW_BYTES_WIDTH)));
		buffer_add_u8(out, '\t');
	}
	escape_text(out, instruction->text);
	if (instruction->target)
		code_format_address(range, instruction->target, out);
	cells_end_line(out);
}

static void write_title(struct listing *listing, const struct block *block)
{
	const char *name = block->location->function->name;
	listing_write_margin(listing, NULL);
	buffer_printf(&listing->out, "%016" PRIx64 " <",
		      block->range.size ? block->range.address : 0);
	escape_text(&listing->out, name);
	buffer_printf(&listing->out, "%s>:", block->range.is_cold ? ".cold" : "");
	listing_begin_function_total(listing, name);
	listing_write_counts(listing, &block->counts, &listing->total);
	buffer_printf(&listing->out, " */\n");
}

static int write_block(struct assembly_view *view, const struct block *block)
{
	struct listing *listing = view->listing;
	const struct code_range *range = &block->range;
	const struct sampled_position *next_position = block->positions;
	write_title(listing, block);
	view->file = NULL;

	int ret = 0;
	struct cursor remaining = range->instructions;
	struct instruction instruction;
	for (uint64_t offset = 0; !ret && code_read_instruction(&remaining, &instruction);
	     offset += instruction.length) {
		ret = write_source(view, block->positions->samples, range->symtab,
				   range->offset + offset);
		struct event_counts counts =
			sum_counts_before(block, &next_position, offset + instruction.length);
		listing_write_margin(listing, &counts);
		write_instruction(listing, range, offset, &instruction);
	}

	/* Write a placeholder row for each sampled position without disassembly. */
	while (!ret && next_position < block->positions + block->position_count) {
		uint64_t offset = next_position->offset;
		const struct profile_location *location = next_position->samples->location;
		ret = write_source(view, next_position->samples, location->symtab,
				   location->offset);
		struct event_counts counts = sum_counts_before(block, &next_position, offset + 1);
		listing_write_margin(listing, &counts);
		if (!range->symtab)
			buffer_printf(&listing->out, "\t<no code>\n");
		else if (range->size)
			buffer_printf(&listing->out, "%8" PRIx64 ":\t<no code>\n",
				      range->address + offset);
		else
			buffer_printf(&listing->out, "\t<line %" PRIu64 ">\n", offset);
	}
	return ret;
}

int listing_write_assembly(struct listing *listing, FILE *file)
{
	cleanup(view_free) struct assembly_view view = { .listing = listing };
	int ret = collect_blocks(&view);
	if (ret < 0)
		return ret;
	ret = disassemble_blocks(&view);
	if (ret < 0)
		return ret;
	array_sort(&view.blocks, compare_by_sample_count);

	listing_write_header(listing);
	const struct profile_image *image = NULL;
	array_for_each(block, &view.blocks) {
		listing_write_margin(listing, NULL);
		buffer_add_u8(&listing->out, '\n');
		if (block->location->image != image) {
			image = block->location->image;
			listing_write_margin(listing, NULL);
			buffer_printf(&listing->out, "Disassembly of ");
			escape_text(&listing->out, image->info.path);
			if (*image->info.build_id)
				buffer_printf(&listing->out, ", build id ");
			escape_text(&listing->out, image->info.build_id);
			buffer_printf(&listing->out, ":\n");
		}
		ret = write_block(&view, block);
		if (ret < 0)
			return ret;
		ret = report_flush_buffer(&listing->out, file, false, listing->err);
		if (ret < 0)
			return ret;
	}
	return report_flush_buffer(&listing->out, file, true, listing->err);
}
