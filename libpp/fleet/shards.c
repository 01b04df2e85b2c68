#include "libpp/fleet/shards.h"

#include <inttypes.h>

#include "libpp/fleet/wire.h"

/* The size of SCHEMA_KEY_COLUMNS in RowBinary. */
#define KEY_SIZE 23
/* Identifies one version of a row within a source. */
#define ROW_HASH(version) "cityHash64(toUInt32(minute), segment, event_number, " version ")"

struct duplicate_remover {
	struct upload *upload;
	const char *table;
	uint64_t source;
	const struct client_set *segment_keys;
	struct error *err;
	/* For each duplicate: its key, its highest version and the ROW_HASH() of that version. */
	struct buffer duplicates;
	/* For each shard but the source's own, the `shard_offset` that routes a row to it. */
	ARRAY(uint32_t) shard_offsets;
};

static void free_remover(struct duplicate_remover *remover)
{
	buffer_free(&remover->duplicates);
	array_free(&remover->shard_offsets);
}

static int find_duplicates(struct duplicate_remover *remover)
{
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql,
		      "SELECT " SCHEMA_KEY_COLUMNS ", max(version) AS latest, %s FROM %s FINAL "
		      "WHERE source = %" PRIu64 " AND segment IN ids GROUP BY " SCHEMA_KEY_COLUMNS
		      " HAVING countIf(" SCHEMA_ROW_HAS_DATA
		      ") > (latest != " SCHEMA_TOMBSTONE_VERSION ")",
		      ROW_HASH("latest"), remover->table, remover->source);
	return client_select(remover->upload->client, buffer_get_text(&sql), remover->segment_keys,
			     1, &remover->duplicates, remover->err);
}

/*
 * ClickHouse divides the sharding key by the sum of the shards' weights, and assigns each shard a
 * range of remainders as long as its weight.
 */
static int read_shard_offsets(struct duplicate_remover *remover)
{
	cleanup(buffer_free) struct buffer reply = {};
	int ret =
		client_select(remover->upload->client,
			      "SELECT shard_weight FROM system.clusters WHERE replica_num = 1 AND "
			      "cluster IN (SELECT cluster_name FROM about) ORDER BY shard_num",
			      NULL, 0, &reply, remover->err);
	if (ret < 0)
		return ret;
	uint64_t total_weight = 0;
	struct cursor cursor = cursor_create(reply.data, reply.size);
	while (cursor_get_remaining(&cursor))
		total_weight += cursor_read_u32(&cursor);
	if (!total_weight)
		cursor_set_failed(&cursor);
	if (cursor.failed)
		return wire_check_reply(&cursor, remover->err);

	uint64_t own_remainder = remover->source % total_weight;
	cursor = cursor_create(reply.data, reply.size);
	for (uint64_t start = 0, end; cursor_get_remaining(&cursor); start = end) {
		end = start + cursor_read_u32(&cursor);
		if (start == end || (start <= own_remainder && own_remainder < end))
			continue;
		if (!array_push(&remover->shard_offsets,
				(start + total_weight - own_remainder) % total_weight))
			return error_no_memory(remover->err);
	}
	return 0;
}

/* Copy the rows in @row_hashes to the source's own shard. */
static int copy_latest_rows(struct duplicate_remover *remover, const struct client_set *row_hashes)
{
	const struct client_set sets[] = { *remover->segment_keys, *row_hashes };
	cleanup(buffer_free) struct buffer sql = {}, rows = {};
	buffer_printf(&sql,
		      "SELECT * FROM %s FINAL WHERE source = %" PRIu64 " AND segment IN ids AND %s "
		      "IN row_hashes AND " SCHEMA_ROW_HAS_DATA,
		      remover->table, remover->source, ROW_HASH("version"));
	int ret = client_select(remover->upload->client, buffer_get_text(&sql), sets,
				ARRAY_SIZE(sets), &rows, remover->err);
	if (ret < 0)
		return ret;
	return upload_insert_rows(remover->upload, remover->table, &rows, remover->err);
}

static void add_empty_row(const struct cursor *key, uint64_t version, uint32_t shard_offset,
			  struct buffer *out)
{
	buffer_add(out, key->data, key->size);
	buffer_add_u64(out, version);
	buffer_add_u32(out, shard_offset);
}

/*
 * Put the latest row of each key on the source's own shard, and then an empty row on every other
 * shard. Among rows with equal versions, ReplacingMergeTree keeps the one that was inserted last.
 */
static int supersede_duplicates(struct duplicate_remover *remover)
{
	cleanup(client_set_free) struct client_set row_hashes = { "row_hashes", "UInt64", {} };
	cleanup(buffer_free) struct buffer empty_rows = {}, target = {};
	struct cursor cursor = cursor_create(remover->duplicates.data, remover->duplicates.size);
	while (cursor_get_remaining(&cursor)) {
		struct cursor key = cursor_read_slice(&cursor, KEY_SIZE);
		uint64_t version = cursor_read_u64(&cursor);
		buffer_add_u64(&row_hashes.rows, cursor_read_u64(&cursor));
		array_for_each(offset, &remover->shard_offsets)
			add_empty_row(&key, version, *offset, &empty_rows);
		if (version == UINT64_MAX)
			add_empty_row(&key, version, 0, &empty_rows);
	}
	int ret = wire_check_reply(&cursor, remover->err);
	if (ret == 0)
		ret = copy_latest_rows(remover, &row_hashes);
	if (ret < 0)
		return ret;
	buffer_printf(&target, "%s (" SCHEMA_KEY_COLUMNS ", version, shard_offset)",
		      remover->table);
	return upload_insert_rows(remover->upload, buffer_get_text(&target), &empty_rows,
				  remover->err);
}

int shards_remove_duplicates(struct upload *upload, enum schema_table table, uint64_t source,
			     const struct client_set *segment_keys, struct error *err)
{
	if (!segment_keys->rows.size)
		return 0;
	cleanup(free_remover) struct duplicate_remover remover = {
		upload, schema_get_table_name(table), source, segment_keys, .err = err
	};
	int ret = find_duplicates(&remover);
	if (ret < 0 || !remover.duplicates.size)
		return ret;
	if (upload->schema.format < 2)
		return error_set(err, ENOTSUP,
				 "the cluster's shards have changed, so some minutes are on two "
				 "shards; run 'syspush --upgrade', and the next push removes the "
				 "duplicates");
	ret = read_shard_offsets(&remover);
	if (ret == 0)
		ret = supersede_duplicates(&remover);
	if (ret == 0)
		ret = find_duplicates(&remover);
	if (ret < 0 || !remover.duplicates.size)
		return ret;
	return error_set(err, ENOTSUP,
			 "some minutes are on two shards, and one of them accepts no rows; give "
			 "every shard a nonzero weight, and the next push removes the duplicates");
}
