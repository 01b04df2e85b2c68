#include "libpp/fleet/encode_stacks.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libpp/fleet/schema.h"
#include "libpp/fleet/wire.h"
#include "libpp/symbols/symtab.h"

static const struct profile_location *get_location(const struct encode_stacks *stacks,
						   uint32_t label)
{
	return stacks->profile->locations.items[stacks->has_hidden_frames ? label / 2 : label];
}

/*
 * Append the columns of `frames` after the id. A named function omits the build key, so that it
 * matches across builds. An offset is valid for only one build.
 */
static void encode_frame_columns(const struct encode_stacks *stacks, uint32_t label,
				 struct buffer *out)
{
	const struct profile_location *location = get_location(stacks, label);
	const struct profile_function *function = location->function;
	const struct image_info *image = &location->image->info;
	wire_add_string(out, image->path);
	buffer_add_u8(out, image->kind);
	wire_add_string(out, function->has_symbol ? "" : image->key);
	wire_add_string(out, function->name);
	wire_add_string(out, function->raw_name);
	/* Waits and --my-code do not credit a function that was inlined from a system header. */
	bool has_file =
		image_is_dynsym(image->kind) || (stacks->format >= 2 && function->is_inlined);
	wire_add_string(out, has_file ? function->file : "");
	buffer_add_u8(out, (function->has_symbol ? SCHEMA_NAMED : 0) |
				   (stacks->has_hidden_frames && label % 2 ? SCHEMA_INTERNAL : 0) |
				   (location->flags & LOCATION_INLINED ? SCHEMA_INLINED : 0) |
				   (function->is_inlined ? SCHEMA_NO_CODE : 0) |
				   (location->flags & LOCATION_TAIL_CALL ? SCHEMA_TAIL_CALL : 0));
}

/*
 * Return the number that distinguishes @function from others with the same image, name and file, or
 * -ENOMEM.
 */
static long get_discriminator(const struct profile_function *function)
{
	if (!function->has_symbol || function->is_inlined)
		return 0;
	if (image_is_dynsym(function->image->info.kind))
		return (uint32_t)(function->line + 1);
	return function->symtab ? symtab_get_name_ordinal(function->symtab, function->start) : 0;
}

void encode_frame(const struct encode_stacks *stacks, uint32_t label, struct buffer *out)
{
	uint32_t format = stacks->format;
	size_t start = out->size;
	buffer_add_u64(out, 0);
	encode_frame_columns(stacks, label, out);
	const struct profile_function *function = get_location(stacks, label)->function;
	long discriminator = format >= 2 ? get_discriminator(function) : 0;
	out->failed |= discriminator < 0;
	if (out->failed)
		return;
	/* A function has a signature or a column. With the seed 0, the id is that of format 1. */
	uint64_t identity = format >= 2 ? function->signature ^ function->column : 0;
	uint64_t id = htole64(XXH3_64bits_withSeed(out->data + start + 8, out->size - start - 8,
						   identity << 32 | discriminator));
	memcpy(out->data + start, &id, sizeof(id));
	if (format < 2)
		return;
	buffer_add_u32(out, discriminator);
	buffer_add_u32(out, function->signature);
	buffer_add_u32(out, function->column);
}

bool encode_compute_ids(struct encode_stacks *stacks)
{
	size_t label_count = stacks->profile->locations.count << stacks->has_hidden_frames;
	stacks->frame_ids = calloc(label_count + 1, sizeof(*stacks->frame_ids));
	stacks->stack_ids = calloc(stacks->tree->nodes.count, sizeof(*stacks->stack_ids));
	if (!stacks->frame_ids || !stacks->stack_ids)
		return false;

	cleanup(buffer_free) struct buffer row = {};
	for (size_t node = 1; node < stacks->tree->nodes.count; node++) {
		const struct tree_node *tree_node = &stacks->tree->nodes.items[node];
		uint64_t *frame_id = &stacks->frame_ids[tree_node->label];
		if (!*frame_id) {
			row.size = 0;
			encode_frame(stacks, tree_node->label, &row);
			struct cursor cursor = cursor_create(row.data, row.size);
			*frame_id = cursor_read_u64(&cursor);
		}
		uint64_t pair[] = { htole64(stacks->stack_ids[tree_node->parent]),
				    htole64(*frame_id) };
		stacks->stack_ids[node] = XXH3_64bits(pair, sizeof(pair));
	}
	return !row.failed;
}

void encode_stacks_free(struct encode_stacks *stacks)
{
	free(stacks->frame_ids);
	free(stacks->stack_ids);
}

void encode_stack(uint64_t id, const uint64_t *frames, size_t depth, struct buffer *out)
{
	buffer_add_u64(out, id);
	buffer_add_uleb(out, depth);
	uint8_t *destination = buffer_reserve(out, depth * sizeof(*frames));
	if (!destination)
		return;
	for (size_t i = 0; i < depth; i++) {
		uint64_t frame = htole64(frames[depth - 1 - i]);
		memcpy(destination + i * sizeof(frame), &frame, sizeof(frame));
	}
	out->size += depth * sizeof(*frames);
}
