#include "libpp/fleet/schema.h"

#include "libpp/fleet/wire.h"

/* ClickHouse added table TTL partway through the 19.x releases. */
#define TTL_MIN_MAJOR_VERSION 20
/* The format of a column that a push does not write, so that it has its default value. */
#define NOT_PUSHED UINT32_MAX

struct column {
	const char *name, *type;
	uint32_t format; /* the first format in which a push writes the column */
};

static const struct column frame_columns[] = {
	{ "id", "UInt64", 1 },
	{ "image", "String", 1 },
	{ "kind", "UInt8", 1 },
	{ "build", "String", 1 },
	{ "name", "String", 1 },
	{ "raw_name", "String", 1 },
	{ "file", "String", 1 },
	{ "flags", "UInt8", 1 },
	{ "discriminator", "UInt32", 2 },
	{ "signature", "UInt32", 2 },
	{ "start_column", "UInt32", 2 },
	{},
};

static const struct column stack_columns[] = {
	{ "id", "UInt64", 1 },
	{ "frames", "Array(UInt64)", 1 },
	{},
};

/* The key, the time range and the sender of a row of samples. */
static const struct column row_columns[] = {
	{ "source", "UInt64", 1 },
	{ "minute", "DateTime", 1 },
	{ "segment", "UInt64", 1 },
	{ "event_number", "UInt8", 1 },
	{ "day", "Date", 1 },
	{ "version", "UInt64", 1 },
	{ "is_last", "UInt8", 1 },
	{ "step", "UInt32", 1 },
	{ "start_ms", "UInt64", 1 },
	{ "end_ms", "UInt64", 1 },
	{ "host", "String", 1 },
	{ "labels", "Array(String)", 1 },
	{ "scope", "UInt8", 1 },
	{ "attributes", "UInt32", 2 },
	{ "shard_offset", "UInt32", NOT_PUSHED },
	{},
};

static const struct column cpu_columns[] = {
	{ "event", "String", 1 },
	{ "description", "String", 1 },
	{ "period", "UInt64", 1 },
	{ "unit_mask", "UInt64", 1 },
	{ "nanoseconds", "UInt64", 1 },
	{ "cpu_ms", "UInt64", 1 },
	{ "busy_ns", "UInt64", 1 },
	{ "lost", "UInt64", 1 },
	{ "throttled", "UInt64", 1 },
	{ "dropped", "UInt64", 1 },
	{ "samples", "UInt64", 1 },
	{ "unsent", "UInt64", 2 },
	{},
};

static const struct column wait_columns[] = {
	{ "has_waits", "UInt8", 2 },
	{ "no_waits_reason", "String", 2 },
	{ "digest", "UInt64", 2 },
	{ "samples", "UInt64", 2 },
	{},
};

static const struct column memory_columns[] = {
	{ "has_memory", "UInt8", 2 },
	{ "has_usage", "UInt8", 2 },
	{ "roles", "UInt8", 2 },
	{ "no_memory_reason", "String", 2 },
	{ "memory_since_ms", "UInt64", 2 },
	{ "boot_ms", "UInt64", 2 },
	{ "resolution", "UInt32", 2 },
	{ "digest", "UInt64", 2 },
	{ "samples", "UInt64", 2 },
	{ "oom_kills", "UInt32", 2 },
	{},
};

/* The first columns of the nested table `hits`. */
static const struct column task_columns[] = {
	{ "hits.application", "Array(String)", 1 }, { "hits.application_kind", "Array(UInt8)", 1 },
	{ "hits.comm", "Array(String)", 1 },	    { "hits.cgroup", "Array(String)", 1 },
	{ "hits.uid", "Array(UInt32)", 1 },	    { "hits.user", "Array(String)", 2 },
	{ "hits.service", "Array(String)", 2 },	    { "hits.container", "Array(String)", 2 },
	{ "hits.script", "Array(String)", 2 },	    {},
};

static const struct column cpu_hit_columns[] = {
	{ "hits.image", "Array(String)", 1 }, { "hits.leaf", "Array(UInt64)", 1 },
	{ "hits.stack", "Array(UInt64)", 1 }, { "hits.truncated", "Array(UInt8)", 1 },
	{ "hits.count", "Array(UInt64)", 1 }, {},
};

static const struct column wait_hit_columns[] = {
	{ "hits.stack", "Array(UInt64)", 2 },	     { "hits.truncated", "Array(UInt8)", 2 },
	{ "hits.kind", "Array(UInt8)", 2 },	     { "hits.object", "Array(UInt8)", 2 },
	{ "hits.waker_kind", "Array(UInt8)", 2 },    { "hits.waker_comm", "Array(String)", 2 },
	{ "hits.waker_stack", "Array(UInt64)", 2 },  { "hits.waker_truncated", "Array(UInt8)", 2 },
	{ "hits.count", "Array(UInt32)", 2 },	     { "hits.continued", "Array(UInt32)", 2 },
	{ "hits.microseconds", "Array(UInt64)", 2 }, {},
};

static const struct column memory_hit_columns[] = {
	{ "hits.tgid", "Array(UInt32)", 2 },
	{ "hits.start_ms", "Array(UInt64)", 2 },
	{ "hits.kind", "Array(UInt8)", 2 },
	{ "hits.time_ms", "Array(UInt64)", 2 },
	{ "hits.sequence", "Array(UInt32)", 2 },
	{ "hits.anon_bytes", "Array(UInt64)", 2 },
	{ "hits.shared_bytes", "Array(UInt64)", 2 },
	{ "hits.swap_bytes", "Array(UInt64)", 2 },
	{ "hits.limit_cgroup", "Array(String)", 2 },
	{ "hits.stack", "Array(UInt64)", 2 },
	{ "hits.truncated", "Array(UInt8)", 2 },
	{ "hits.acquired", "Array(UInt32)", 2 },
	{ "hits.bytes", "Array(UInt64)", 2 },
	{ "hits.count", "Array(UInt64)", 2 },
	{},
};

static const struct table {
	const char *name;
	bool has_samples;		       /* otherwise, the key is `id` */
	const struct column *column_groups[5]; /* NULL-terminated */
} tables[SCHEMA_TABLE_COUNT] = {
	[SCHEMA_FRAMES] = { "frames", false, { frame_columns } },
	[SCHEMA_STACKS] = { "stacks", false, { stack_columns } },
	[SCHEMA_MINUTES] = { "minutes",
			     true,
			     { row_columns, cpu_columns, task_columns, cpu_hit_columns } },
	[SCHEMA_WAITS] = { "waits",
			   true,
			   { row_columns, wait_columns, task_columns, wait_hit_columns } },
	[SCHEMA_MEMORY] = { "memory",
			    true,
			    { row_columns, memory_columns, task_columns, memory_hit_columns } },
};

#define for_each_column(column, table)                                                             \
	for (const struct column *const *group = (table)->column_groups; *group; group++)          \
		for (const struct column *column = *group; (column)->name; (column)++)

const char *schema_get_table_name(enum schema_table table)
{
	return tables[table].name;
}

void schema_append_insert_target(enum schema_table table, uint32_t format, struct buffer *sql)
{
	const char *separator = " (";
	buffer_printf(sql, "%s", tables[table].name);
	for_each_column(column, &tables[table]) {
		if (column->format > format)
			continue;
		buffer_printf(sql, "%s`%s`", separator, column->name);
		separator = ",";
	}
	buffer_add_u8(sql, ')');
}

struct schema_builder {
	struct client *client;
	const char *database, *cluster;
	uint32_t retention_days;
	struct error *err;
};

/* Execute the statement in @sql, and empty @sql. */
static int execute_statement(const struct schema_builder *builder, struct buffer *sql)
{
	int ret = client_execute(builder->client, buffer_get_text(sql), builder->err);
	sql->size = 0;
	return ret;
}

/* Add the columns of @table that the table with @suffix lacks. Returns their count, or -errno. */
static int add_missing_columns(const struct schema_builder *builder, const struct table *table,
			       const char *suffix)
{
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	buffer_printf(&sql,
		      "SELECT name FROM system.columns WHERE database = '%s' AND table = '%s%s'",
		      builder->database, table->name, suffix);
	int ret = client_select(builder->client, buffer_get_text(&sql), NULL, 0, &reply,
				builder->err);
	if (ret < 0)
		return ret;
	cleanup(pool_free) struct pool names = {};
	struct cursor cursor = cursor_create(reply.data, reply.size);
	while (cursor_get_remaining(&cursor))
		wire_read_string(&cursor, &names);
	ret = wire_check_reply(&cursor, builder->err);
	if (ret < 0)
		return ret;

	long existing_count = names.entries.count;
	int added_count = 0;
	sql.size = 0;
	buffer_printf(&sql, "ALTER TABLE `%s`.%s%s", builder->database, table->name, suffix);
	for_each_column(column, table) {
		long index = pool_intern(&names, column->name, strlen(column->name));
		if (index < 0)
			return error_no_memory(builder->err);
		if (index >= existing_count)
			buffer_printf(&sql, "%s ADD COLUMN `%s` %s", added_count++ ? "," : "",
				      column->name, column->type);
	}
	ret = added_count ? execute_statement(builder, &sql) : 0;
	return ret < 0 ? ret : added_count;
}

static void append_create_table(const struct schema_builder *builder, const struct table *table,
				const char *suffix, struct buffer *sql)
{
	const char *separator = " (";
	buffer_printf(sql, "CREATE TABLE IF NOT EXISTS `%s`.%s%s", builder->database, table->name,
		      suffix);
	for_each_column(column, table) {
		buffer_printf(sql, "%s`%s` %s", separator, column->name, column->type);
		separator = ", ";
	}
	buffer_printf(sql, ") ENGINE = ");
}

static int create_local_table(const struct schema_builder *builder, const struct table *table)
{
	const char *suffix = builder->cluster ? "_local" : "";
	cleanup(buffer_free) struct buffer sql = {};
	append_create_table(builder, table, suffix, &sql);
	if (table->has_samples)
		buffer_printf(&sql, "ReplacingMergeTree(version) PARTITION BY toYYYYMM(day) "
				    "ORDER BY (source, minute, segment, event_number)");
	else
		buffer_printf(&sql, "ReplacingMergeTree() ORDER BY id");
	if (table->has_samples && builder->retention_days)
		buffer_printf(&sql, " TTL day + INTERVAL %u DAY", builder->retention_days + 1);
	/* Use a small index granularity, because rows are large and are looked up by key. */
	buffer_printf(&sql, " SETTINGS index_granularity = 64");
	int ret = execute_statement(builder, &sql);
	if (ret < 0)
		return ret;
	return MIN(add_missing_columns(builder, table, suffix), 0);
}

/* A Distributed table holds no data, so one of format 1 is replaced to change its sharding key. */
static int create_distributed_table(const struct schema_builder *builder, const struct table *table,
				    bool should_replace)
{
	cleanup(buffer_free) struct buffer sql = {};
	if (should_replace && table == &tables[SCHEMA_MINUTES]) {
		buffer_printf(&sql, "DROP TABLE IF EXISTS `%s`.%s", builder->database, table->name);
		int ret = execute_statement(builder, &sql);
		if (ret < 0)
			return ret;
	}
	append_create_table(builder, table, "", &sql);
	buffer_printf(&sql, "Distributed('%s', '%s', '%s_local', %s)", builder->cluster,
		      builder->database, table->name,
		      table->has_samples ? "source + shard_offset" : "id");
	int ret = execute_statement(builder, &sql);
	if (ret < 0)
		return ret;
	return MIN(add_missing_columns(builder, table, ""), 0);
}

static int check_cluster(struct client *client, const char *cluster, struct error *err)
{
	if (!wire_is_safe_identifier(cluster, "_-."))
		return error_set(err, EINVAL,
				 "--cluster: the name may contain only letters, digits and _-. "
				 "(got '%.80s')",
				 cluster);
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	buffer_printf(&sql,
		      "SELECT replica_num FROM system.clusters WHERE cluster = '%s' "
		      "ORDER BY replica_num DESC LIMIT 1",
		      cluster);
	int ret = client_select(client, buffer_get_text(&sql), NULL, 0, &reply, err);
	struct cursor cursor = cursor_create(reply.data, reply.size);
	uint32_t replica_count = cursor_read_u32(&cursor);
	if (ret < 0 || replica_count == 1)
		return ret;
	if (!replica_count)
		return error_set(err, ENOENT, "the server's remote_servers have no cluster '%s'",
				 cluster);
	/*
	 * A push that is killed between writing two replicas would leave them permanently
	 * inconsistent.
	 */
	return error_set(err, ENOTSUP,
			 "cluster '%s' has replicas; specify a cluster with one server per shard",
			 cluster);
}

struct server_state {
	bool supports_ttl;
	bool has_old_sharding_key; /* `minutes` is a Distributed table of format 1 */
};

/* Read @state, and verify that the existing tables match the requested cluster. */
static int inspect_server(const struct schema_builder *builder, struct server_state *state)
{
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	buffer_printf(&sql,
		      "SELECT toUInt32(splitByChar('.', version())[1]), "
		      "countIf(name = 'frames' AND (engine = 'Distributed') != %d), "
		      "countIf(name = 'frames' AND engine = 'Distributed' AND "
		      "position(engine_full, 'Distributed(\\'%s\\'') = 0), "
		      "countIf(name = 'minutes' AND position(engine_full, 'shard_offset') = 0) "
		      "FROM system.tables WHERE database = '%s'",
		      builder->cluster != NULL, builder->cluster ?: "", builder->database);
	int ret = client_select(builder->client, buffer_get_text(&sql), NULL, 0, &reply,
				builder->err);
	if (ret < 0)
		return ret;
	struct cursor cursor = cursor_create(reply.data, reply.size);
	state->supports_ttl = cursor_read_u32(&cursor) >= TTL_MIN_MAJOR_VERSION;
	if (cursor_read_u64(&cursor))
		return error_set(builder->err, EEXIST, "the database %s was created %s --cluster",
				 builder->database, builder->cluster ? "without" : "with");
	if (cursor_read_u64(&cursor))
		return error_set(builder->err, EEXIST,
				 "the database %s was created for a cluster other than '%s'",
				 builder->database, builder->cluster);
	state->has_old_sharding_key = cursor_read_u64(&cursor);
	return wire_check_reply(&cursor, builder->err);
}

static int create_about_view(const struct schema_builder *builder, const char *name)
{
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql,
		      "CREATE VIEW IF NOT EXISTS `%s`.%s AS SELECT toUInt32(%d) AS schema_format, "
		      "toUInt32(%u) AS keep_days, '%s' AS cluster_name",
		      builder->database, name, SCHEMA_FORMAT, builder->retention_days,
		      builder->cluster ?: "");
	return execute_statement(builder, &sql);
}

/* Replace the view `about` by renaming, so that an interruption cannot lose its `keep_days`. */
static int replace_about_view(const struct schema_builder *builder)
{
	int ret = create_about_view(builder, "about_new");
	if (ret < 0)
		return ret;
	const char *database = builder->database;
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql,
		      "RENAME TABLE `%s`.about TO `%s`.about_old, `%s`.about_new TO `%s`.about",
		      database, database, database, database);
	ret = execute_statement(builder, &sql);
	if (ret < 0)
		return ret;
	buffer_printf(&sql, "DROP TABLE `%s`.about_old", database);
	return execute_statement(builder, &sql);
}

static int create_tables(const struct schema_builder *builder, const struct server_state *state)
{
	for (const struct table *table = tables; table < tables + SCHEMA_TABLE_COUNT; table++) {
		int ret = create_local_table(builder, table);
		if (ret == 0 && builder->cluster)
			ret = create_distributed_table(builder, table, state->has_old_sharding_key);
		if (ret < 0)
			return ret;
	}
	return create_about_view(builder, "about");
}

int schema_create(struct client *client, const struct schema_options *options,
		  struct schema *schema, struct error *err)
{
	struct schema_builder builder = { client, client_get_database(client), options->cluster,
					  .err = err };
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql, "CREATE DATABASE IF NOT EXISTS `%s`", builder.database);
	struct server_state state = {};
	int ret = execute_statement(&builder, &sql);
	if (ret == 0 && options->cluster)
		ret = check_cluster(client, options->cluster, err);
	if (ret == 0)
		ret = inspect_server(&builder, &state);
	if (ret == 0)
		ret = schema_probe(client, schema, err);
	if (ret < 0)
		return ret;

	if (schema->format)
		builder.retention_days = schema->retention_days;
	else if (state.supports_ttl)
		builder.retention_days = options->retention_days;
	if (schema->format && schema->format < SCHEMA_FORMAT) {
		if (!options->should_upgrade)
			return 0;
		/*
		 * Version 0.1 inserts rows without naming their columns. Change the format number
		 * first, so that it stops pushing before the columns change.
		 */
		ret = replace_about_view(&builder);
	}
	if (ret == 0)
		ret = create_tables(&builder, &state);
	if (ret < 0)
		return ret;
	return schema_read(client, schema, err);
}

int schema_probe(struct client *client, struct schema *schema, struct error *err)
{
	int ret = schema_read(client, schema, err);
	if (ret != -ENOENT)
		return ret;
	*schema = (struct schema){};
	return 0;
}

int schema_read(struct client *client, struct schema *schema, struct error *err)
{
	cleanup(buffer_free) struct buffer reply = {};
	int ret = client_select(client, "SELECT schema_format, keep_days FROM about", NULL, 0,
				&reply, err);
	if (ret < 0)
		return ret;
	struct cursor cursor = cursor_create(reply.data, reply.size);
	uint32_t format = cursor_read_u32(&cursor), retention_days = cursor_read_u32(&cursor);
	if (cursor_get_remaining(&cursor))
		cursor_set_failed(&cursor);
	ret = wire_check_reply(&cursor, err);
	if (ret < 0)
		return ret;
	if (!format || format > SCHEMA_FORMAT)
		return error_set(err, ENOTSUP,
				 "the database %s has schema version %u, but this program supports "
				 "versions 1 to %d",
				 client_get_database(client), format, SCHEMA_FORMAT);
	*schema = (struct schema){ format, retention_days };
	return 0;
}
