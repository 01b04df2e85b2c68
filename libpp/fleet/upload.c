#include "libpp/fleet/upload.h"

#include <inttypes.h>
#include <libdeflate.h>
#include <stdio.h>

#include "libpp/fleet/wire.h"

#define INSERT_BATCH_SIZE (16 << 20)
/* Cached symbol tables and ids are dropped after this many segments, to bound memory usage. */
#define CACHE_RESET_SEGMENTS 64

static void clear_caches(struct upload *upload)
{
	if (upload->populator)
		populator_destroy(take_ptr(&upload->populator));
	map_free(&upload->frames);
	map_free(&upload->stacks);
}

void upload_free(struct upload *upload)
{
	clear_caches(upload);
	buffer_free(&upload->rows);
	map_free(&upload->sent_segments);
	pool_free(&upload->user_names);
	map_free(&upload->user_names_by_uid);
}

DEFINE_CLEANUP(struct libdeflate_compressor *, libdeflate_free_compressor)

int upload_insert_rows(struct upload *upload, const char *target, const struct buffer *rows,
		       struct error *err)
{
	if (rows->failed || !*target)
		return error_no_memory(err);
	if (!rows->size)
		return 0;
	cleanup(libdeflate_free_compressor_p) struct libdeflate_compressor *compressor =
		libdeflate_alloc_compressor(1);
	cleanup(buffer_free) struct buffer compressed = {};
	size_t bound = libdeflate_gzip_compress_bound(compressor, rows->size);
	if (!compressor || !buffer_reserve(&compressed, bound))
		return error_no_memory(err);
	compressed.size = libdeflate_gzip_compress(compressor, rows->data, rows->size,
						   compressed.data, bound);
	upload->stats.byte_count += compressed.size;
	return client_insert(upload->client, target, &compressed, err);
}

/* If @rows has at least @min_size bytes, insert it into @table and clear it. */
static int insert_rows(struct upload *upload, enum schema_table table, struct buffer *rows,
		       size_t min_size, struct error *err)
{
	if (rows->size < min_size && !rows->failed)
		return 0;
	cleanup(buffer_free) struct buffer target = {};
	schema_append_insert_target(table, upload->schema.format, &target);
	int ret = upload_insert_rows(upload, buffer_get_text(&target), rows, err);
	rows->size = 0;
	return ret;
}

int upload_flush(struct upload *upload, enum schema_table table, struct error *err)
{
	return insert_rows(upload, table, &upload->rows, 1, err);
}

int upload_flush_if_full(struct upload *upload, enum schema_table table, struct error *err)
{
	return insert_rows(upload, table, &upload->rows, INSERT_BATCH_SIZE, err);
}

int upload_write_tombstones(struct upload *upload, enum schema_table table, uint64_t source,
			    const struct client_set *ids, struct error *err)
{
	const char *name = schema_get_table_name(table);
	cleanup(buffer_free) struct buffer sql = {}, rows = {}, target = {};
	buffer_printf(&sql,
		      "SELECT DISTINCT " SCHEMA_KEY_COLUMNS ", " SCHEMA_TOMBSTONE_VERSION
		      " FROM %s WHERE source = %" PRIu64 " AND segment IN ids",
		      name, source);
	int ret = client_select(upload->client, buffer_get_text(&sql), ids, 1, &rows, err);
	if (ret < 0)
		return ret;
	buffer_printf(&target, "%s (" SCHEMA_KEY_COLUMNS ", version)", name);
	return upload_insert_rows(upload, buffer_get_text(&target), &rows, err);
}

/* Move the ids that @table contains from the set @missing to the set @existing. */
static int remove_existing_ids(struct upload *upload, const char *table, struct map *missing,
			       struct map *existing, struct error *err)
{
	if (!missing->count)
		return 0;
	struct client_set ids = { "ids", "UInt64", {} };
	map_for_each(slot, missing)
		buffer_add_u64(&ids.rows, slot->key);
	upload->stats.byte_count += ids.rows.size;
	char sql[64];
	snprintf(sql, sizeof(sql), "SELECT id FROM %s WHERE id IN ids", table);
	cleanup(buffer_free) struct buffer reply = {};
	int ret = client_select(upload->client, sql, &ids, 1, &reply, err);
	buffer_free(&ids.rows);

	struct cursor cursor = cursor_create(reply.data, reply.size);
	while (ret == 0 && cursor_get_remaining(&cursor)) {
		uint64_t id = cursor_read_u64(&cursor);
		map_remove(missing, id);
		ret = map_put(existing, id, 1) ? 0 : error_no_memory(err);
	}
	if (ret < 0)
		return ret;
	return wire_check_reply(&cursor, err);
}

/* The role of a node of a tree in the stacks that the server lacks. */
enum node_flag {
	NODE_LEAF = 1,
	NODE_CALLER = 2,
};

/* Flag the callers of the leaves in @node_flags, and send the frames of all flagged nodes. */
static int send_frames(struct upload *upload, const struct encode_stacks *stacks,
		       uint8_t *node_flags, struct error *err)
{
	const struct tree_node *nodes = stacks->tree->nodes.items;
	cleanup(map_free) struct map missing = {};
	for (uint32_t node = stacks->tree->nodes.count - 1; node; node--) {
		if (!node_flags[node])
			continue;
		uint64_t id = stacks->frame_ids[nodes[node].label];
		if (!map_get(&upload->frames, id) && !map_put(&missing, id, node))
			return error_no_memory(err);
		node_flags[nodes[node].parent] |= NODE_CALLER;
	}
	int ret = remove_existing_ids(upload, "frames", &missing, &upload->frames, err);
	cleanup(buffer_free) struct buffer rows = {};
	map_for_each(slot, &missing) {
		encode_frame(stacks, nodes[slot->value].label, &rows);
		rows.failed |= !map_put(&upload->frames, slot->key, 1);
	}
	if (ret < 0)
		return ret;
	return insert_rows(upload, SCHEMA_FRAMES, &rows, 1, err);
}

/* In tree order, consecutive stacks share most frames, which makes compression fast. */
static int send_stacks(struct upload *upload, const struct encode_stacks *stacks,
		       const uint8_t *node_flags, struct error *err)
{
	cleanup(buffer_free) struct buffer rows = {};
	cleanup(array_free) ARRAY(uint64_t) path = {};
	int ret = 0;
	for (struct tree_walk walk = {}; !ret && tree_walk_next(stacks->tree, &walk);) {
		walk.is_leaving |= !node_flags[walk.node];
		if (walk.is_leaving)
			continue;
		path.count = walk.depth - 1;
		if (!array_push(&path,
				stacks->frame_ids[stacks->tree->nodes.items[walk.node].label]))
			return error_no_memory(err);
		if (!(node_flags[walk.node] & NODE_LEAF))
			continue;
		encode_stack(stacks->stack_ids[walk.node], path.items, path.count, &rows);
		rows.failed |= !map_put(&upload->stacks, stacks->stack_ids[walk.node], 1);
		ret = insert_rows(upload, SCHEMA_STACKS, &rows, INSERT_BATCH_SIZE, err);
	}
	if (ret < 0)
		return ret;
	return insert_rows(upload, SCHEMA_STACKS, &rows, 1, err);
}

int upload_send_stacks(struct upload *upload, const struct encode_stacks *stacks,
		       const bool *is_leaf, struct error *err)
{
	cleanup(map_free) struct map missing = {};
	for (size_t node = 1; node < stacks->tree->nodes.count; node++) {
		uint64_t id = stacks->stack_ids[node];
		if (is_leaf[node] && !map_get(&upload->stacks, id) && !map_put(&missing, id, node))
			return error_no_memory(err);
	}
	int ret = remove_existing_ids(upload, "stacks", &missing, &upload->stacks, err);
	if (ret < 0 || !missing.count)
		return ret;
	upload->stats.stack_count += missing.count;
	autofree uint8_t *node_flags = calloc(stacks->tree->nodes.count, sizeof(*node_flags));
	if (!node_flags)
		return error_no_memory(err);
	map_for_each(slot, &missing)
		node_flags[slot->value] = NODE_LEAF;
	ret = send_frames(upload, stacks, node_flags, err);
	if (ret < 0)
		return ret;
	return send_stacks(upload, stacks, node_flags, err);
}

struct profile *upload_create_profile(struct upload *upload, const struct segment *segment)
{
	if (upload->read_segment_count++ % CACHE_RESET_SEGMENTS == 0) {
		clear_caches(upload);
		upload->populator = populator_create(upload->symbols);
	}
	struct profile *profile = upload->populator ? profile_create(1) : NULL;
	if (profile)
		profile->bucket_seconds = encode_get_step(&segment->info);
	return profile;
}

bool upload_count_segment(struct upload *upload, const struct segment *segment)
{
	if (!map_put(&upload->sent_segments, encode_segment_key(&segment->info), 1))
		return false;
	upload->stats.segment_count = upload->sent_segments.count;
	upload->stats.damaged_count += segment->damaged_block_count > 0;
	return true;
}

bool upload_resolve_user_names(struct upload *upload, struct profile *profile)
{
	array_for_each(item, &profile->tasks) {
		struct profile_task *task = *item;
		const char *name = map_get_pointer(&upload->user_names_by_uid, task->uid);
		if (!name)
			name = pool_intern_string(&upload->user_names,
						  profile_get_user_name(task) ?: "");
		if (!name || !map_put_pointer(&upload->user_names_by_uid, task->uid, name))
			return false;
		task->user = name;
	}
	return true;
}
