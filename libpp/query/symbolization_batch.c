#include "libpp/query/symbolization_batch.h"

#include "libdb/format/dynsym_identity.h"
#include "libpp/query/select.h"
#include "libutil/error.h"

/* Longer chains of inlined functions lose their innermost frames. */
#define INLINE_DEPTH_MAX 256
/* The limit on the sum of nodes, frames, rows and waits in a batch, which bounds memory usage. */
#define BATCH_SIZE_MAX (1 << 20)
#define DYNSYM_SIZE_MAX (4 << 20)

static void clear_batch(struct symbolization_batch *batch)
{
	array_for_each(image, &batch->images)
		map_free(&image->frame_indexes);
	array_free(&batch->images);
	map_free(&batch->images_by_identity);
	array_free(&batch->unique_frames);
	array_free(&batch->nodes);
	array_free(&batch->rows);
	array_free(&batch->chains);
	array_free(&batch->waits);
	pool_free(&batch->wait_keys);
	memory_rows_free(&batch->memory_rows);
}

void symbolization_batch_free(struct symbolization_batch *batch)
{
	clear_batch(batch);
	wait_loader_destroy(take_ptr(&batch->wait_loader));
	memory_loader_destroy(take_ptr(&batch->memory_loader));
}

long symbolization_batch_add_frame(struct symbolization_batch *batch, uint32_t image_index,
				   uint64_t frame)
{
	struct batch_image *image = &batch->images.items[image_index];
	frame = image->symtab ? frame : 0;
	uint64_t cached = map_get(&image->frame_indexes, frame);
	if (cached)
		return cached - 1;
	struct batch_frame unique_frame = { .frame = frame, .image = image_index };
	if (!array_push(&batch->unique_frames, unique_frame) ||
	    !map_put(&image->frame_indexes, frame, batch->unique_frames.count))
		return -ENOMEM;
	return batch->unique_frames.count - 1;
}

static int load_lines(struct symbolization_batch *batch, const struct batch_image *image,
		      struct error *err)
{
	bool needs_frame_lines = batch->needs & (NEED_LINES | NEED_INLINES);
	bool needs_function_lines = batch->needs & NEED_FUNCTION_LINES;
	if (!image->symtab || (!needs_frame_lines && !needs_function_lines))
		return 0;

	cleanup(array_free) ARRAY(uint64_t) offsets = {};
	map_for_each(slot, &image->frame_indexes) {
		struct symbol symbol;
		if ((slot->key & FRAME_INTERPRETER_INTERNAL) && !batch->options->native)
			continue;
		if (needs_frame_lines && !array_push(&offsets, frame_get_offset(slot->key)))
			return error_no_memory(err);
		if (needs_function_lines &&
		    symtab_find_symbol(image->symtab, frame_get_offset(slot->key), &symbol) == 0 &&
		    !array_push(&offsets, symbol.start))
			return error_no_memory(err);
	}
	return offsets.count ? symtab_load_lines(image->symtab, offsets.items, offsets.count, err)
			     : 0;
}

static const struct source_line *get_outermost_line(const struct source_line *line)
{
	while (line && line->inlined_into)
		line = line->inlined_into;
	return line;
}

/*
 * Each segment has its own dynamic symbol tables, so they are retained only for views that show
 * addresses or code.
 */
static bool should_retain_dynsym(const struct symbolization_batch *batch)
{
	return batch->needs & NEED_ADDRESSES;
}

static const struct profile_function *add_function(struct symbolization_batch *batch,
						   const struct batch_image *image,
						   const struct symbol *symbol)
{
	struct profile_function function = {
		.image = image->image,
		.name = symbol->name,
		.raw_name = symbol->raw_name,
		.has_symbol = symbol->has_name,
		.size = symbol->size,
		.symtab = should_retain_dynsym(batch) || !image_is_dynsym(image->image->info.kind)
				  ? image->symtab
				  : NULL,
		.start = symbol->start,
	};
	if (!image->symtab)
		return profile_add_function(batch->profile, &function);

	function.address = symtab_get_address(image->symtab, symbol->start);
	const struct dynsym_entry *entry = symtab_get_dynsym_entry(image->symtab, symbol->start);
	if (entry) {
		function.file = entry->file;
		function.line = entry->first_line;
		function.column = dynsym_get_column(entry);
		function.signature = dynsym_get_signature(entry);
	} else if (batch->needs & NEED_FUNCTION_LINES) {
		const struct source_line *line =
			get_outermost_line(symtab_get_line(image->symtab, symbol->start));
		function.file = line ? line->file : NULL;
		function.line = line ? line->line : 0;
	}
	return profile_add_function(batch->profile, &function);
}

/* Append a copy of @location, with @function and @line, to ->chains. Returns 0 or -ENOMEM. */
static int add_location(struct symbolization_batch *batch, struct profile_location *location,
			const struct profile_function *function, const struct source_line *line)
{
	if (!function)
		return -ENOMEM;
	location->function = function;
	if (line && (batch->needs & NEED_LINES)) {
		location->file = line->file;
		location->line = line->line;
	}
	const struct profile_location *added = profile_add_location(batch->profile, location);
	return added && array_push(&batch->chains, added->id) ? 0 : -ENOMEM;
}

/* Append the locations of @frame to ->chains: the containing function, then the inlined ones. */
static int add_inline_chain(struct symbolization_batch *batch, const struct batch_image *image,
			    uint64_t frame, const struct symbol *symbol,
			    const struct source_line *line)
{
	uint64_t offset = frame_get_offset(frame);
	struct profile_location location = {
		.image = image->image,
		.flags = (symbol->is_inlined ? LOCATION_INLINED : 0) |
			 (frame & BATCH_FRAME_TAIL_CALL ? LOCATION_TAIL_CALL : 0),
	};
	if (batch->needs & NEED_ADDRESSES) {
		location.address = symtab_get_address(image->symtab, offset);
		location.symtab = image->symtab;
		location.offset = offset;
	}

	const struct source_line *inlined_lines[INLINE_DEPTH_MAX];
	size_t depth = 0;
	for (; (batch->needs & NEED_INLINES) && line && line->inlined_into;
	     line = line->inlined_into)
		inlined_lines[depth++ % INLINE_DEPTH_MAX] = line;
	int ret = add_location(batch, &location, add_function(batch, image, symbol), line);

	location.flags |= LOCATION_INLINED;
	for (size_t i = 1; i <= MIN(depth, INLINE_DEPTH_MAX) && !ret; i++) {
		line = inlined_lines[(depth - i) % INLINE_DEPTH_MAX];
		if (!line->name || !*line->name)
			continue;
		struct profile_function function = {
			.image = image->image,
			.name = line->name,
			.raw_name = line->raw_name,
			.file = line->file,
			.has_symbol = true,
			.is_inlined = true,
		};
		ret = add_location(batch, &location,
				   profile_add_function(batch->profile, &function), line);
	}
	return ret;
}

/*
 * Symbolize @unique_frame. @simple_chains caches the chains that consist of one function only: it
 * maps the function's start offset to the chain's index plus 1.
 */
static int resolve_frame(struct symbolization_batch *batch, const struct batch_image *image,
			 struct batch_frame *unique_frame, struct map *simple_chains)
{
	uint64_t offset = frame_get_offset(unique_frame->frame);
	struct symbol symbol = { .name = image->image->info.path };
	const struct source_line *line = NULL;
	if (image->symtab && symtab_find_symbol(image->symtab, offset, &symbol) < 0)
		return -ENOMEM;
	if (image->symtab && (batch->needs & (NEED_LINES | NEED_INLINES)) &&
	    !(unique_frame->frame & BATCH_FRAME_NO_LINE))
		line = symtab_get_line(image->symtab, offset);
	if (batch->needs & NEED_CALL_SITES)
		line = get_outermost_line(line);
	unique_frame->is_hidden =
		((unique_frame->frame & FRAME_INTERPRETER_INTERNAL) && !batch->options->native) ||
		(symbol.is_inlined && batch->options->no_inline);

	bool is_simple = !(batch->needs & (NEED_ADDRESSES | NEED_LINES)) &&
			 !(line && line->inlined_into) && !symbol.is_inlined &&
			 !(unique_frame->frame & BATCH_FRAME_TAIL_CALL);
	uint64_t cached = is_simple ? map_get(simple_chains, symbol.start) : 0;
	if (cached) {
		unique_frame->chain_start = cached - 1;
		unique_frame->chain_length = 1;
		return 0;
	}
	unique_frame->chain_start = batch->chains.count;
	int ret = add_inline_chain(batch, image, unique_frame->frame, &symbol, line);
	unique_frame->chain_length = batch->chains.count - unique_frame->chain_start;
	return is_simple && !map_put(simple_chains, symbol.start, unique_frame->chain_start + 1)
		       ? -ENOMEM
		       : ret;
}

static void update_last_line(struct symbolization_batch *batch, const struct batch_image *image,
			     const struct batch_frame *unique_frame)
{
	const struct dynsym_entry *entry =
		symtab_get_dynsym_entry(image->symtab, frame_get_offset(unique_frame->frame));
	if (!entry || (entry->flags & DYNSYM_MACHINE_CODE))
		return;
	struct profile *profile = batch->profile;
	uint32_t location = batch->chains.items[unique_frame->chain_start];
	struct profile_function *function =
		profile->functions.items[profile->locations.items[location]->function->id];
	function->last_line = MAX(function->last_line, dynsym_get_position(unique_frame->frame));
}

static int compare_frames(const void *left, const void *right)
{
	const struct batch_frame *const *a = left, *const *b = right;
	return COMPARE((*a)->frame, (*b)->frame);
}

static bool resolve_image_frames(struct symbolization_batch *batch, const struct batch_image *image)
{
	cleanup(array_free) ARRAY(struct batch_frame *) frames = {};
	map_for_each(slot, &image->frame_indexes)
		if (!array_push(&frames, &batch->unique_frames.items[slot->value - 1]))
			return false;
	/* A later version of a dynamic symbol has a higher offset, and so gets a higher id. */
	bool is_dynsym = image->symtab && image_is_dynsym(image->image->info.kind);
	if (is_dynsym)
		array_sort(&frames, compare_frames);

	cleanup(map_free) struct map simple_chains = {};
	array_for_each(frame, &frames) {
		if (resolve_frame(batch, image, *frame, &simple_chains) < 0)
			return false;
		if (is_dynsym)
			update_last_line(batch, image, *frame);
	}
	return true;
}

static int resolve_frames(struct symbolization_batch *batch, struct error *err)
{
	array_for_each(image, &batch->images) {
		int ret = load_lines(batch, image, err);
		if (ret < 0)
			return ret;
		if (!resolve_image_frames(batch, image))
			return error_no_memory(err);
	}
	return 0;
}

/* The result of adding a node of the batch to the profile. */
struct resolved_node {
	uint32_t node;	  /* The node in the profile's stacks. */
	bool is_selected; /* The stack from the root to this node satisfies `symbol:`. */
};

/*
 * Return an allocated array, indexed by location id, of whether `symbol:` matches the location's
 * function; or NULL when out of memory.
 */
static bool *match_locations(const struct symbolization_batch *batch)
{
	const struct profile *profile = batch->profile;
	bool *matches = calloc(profile->locations.count + 1, sizeof(*matches));
	for (size_t id = 0;
	     matches && spec_has_tag(batch->spec, TAG_SYMBOL) && id < profile->locations.count;
	     id++) {
		const struct profile_function *function = profile->locations.items[id]->function;
		matches[id] =
			select_matches_symbol(batch->spec, function->name, function->raw_name);
	}
	return matches;
}

/* Advance @current through a child node for each location of @unique_frame. */
static bool append_frame_locations(struct symbolization_batch *batch, const bool *matches,
				   struct resolved_node *current,
				   const struct batch_frame *unique_frame)
{
	for (uint32_t i = 0; i < unique_frame->chain_length; i++) {
		uint32_t location = batch->chains.items[unique_frame->chain_start + i];
		long node =
			tree_find_or_add_child(&batch->profile->stacks, current->node, location);
		if (node < 0)
			return false;
		current->node = node;
		current->is_selected |= matches[location];
	}
	return true;
}

static bool add_stacks(struct symbolization_batch *batch)
{
	autofree bool *matches = match_locations(batch);
	autofree struct resolved_node *resolved = calloc(batch->nodes.count + 1, sizeof(*resolved));
	if (!matches || !resolved)
		return false;

	resolved[0].is_selected = !spec_has_tag(batch->spec, TAG_SYMBOL);
	for (size_t i = 0; i < batch->nodes.count; i++) {
		const struct batch_node *node = &batch->nodes.items[i];
		const struct batch_frame *unique_frame =
			&batch->unique_frames.items[node->frame_index];
		resolved[i + 1] = resolved[node->parent];
		if (!unique_frame->is_hidden &&
		    !append_frame_locations(batch, matches, &resolved[i + 1], unique_frame))
			return false;
	}

	array_for_each(row, &batch->rows) {
		const struct batch_frame *leaf = &batch->unique_frames.items[row->leaf];
		struct resolved_node current = resolved[row->sample.node];
		/* A sample needs at least one frame, so a leaf without callers is never hidden. */
		if ((!leaf->is_hidden || !current.node) &&
		    !append_frame_locations(batch, matches, &current, leaf))
			return false;
		row->sample.node = current.node;
		if (current.is_selected &&
		    profile_add_sample(batch->profile, &row->sample, row->squared_weights) < 0)
			return false;
	}
	return true;
}

int symbolization_batch_resolve(struct symbolization_batch *batch, struct error *err)
{
	/* A restored frame, such as pthread_join in a stripped libc, can decide a wait's state. */
	bool needs_tail_calls = batch->needs & NEED_STACKS || batch->waits.count ||
				batch->memory_rows.entries.count;
	int ret = needs_tail_calls ? symbolization_batch_add_tail_calls(batch, err) : 0;
	if (ret == 0)
		ret = resolve_frames(batch, err);
	if (ret == 0 && batch->rows.count && !add_stacks(batch))
		ret = error_no_memory(err);
	if (ret == 0 && batch->waits.count)
		ret = symbolization_batch_resolve_waits(batch, err);
	if (ret == 0 && batch->memory_rows.entries.count)
		ret = symbolization_batch_resolve_memory(batch, err);
	clear_batch(batch);
	if (!should_retain_dynsym(batch))
		populator_free_dynsyms(batch->populator);
	return ret;
}

bool symbolization_batch_is_full(const struct symbolization_batch *batch)
{
	return batch->nodes.count + batch->unique_frames.count + batch->rows.count +
			       batch->waits.count + batch->memory_rows.entries.count >=
		       BATCH_SIZE_MAX ||
	       (!should_retain_dynsym(batch) &&
		populator_get_dynsym_size(batch->populator) >= DYNSYM_SIZE_MAX);
}
