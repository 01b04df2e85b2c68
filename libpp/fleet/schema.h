/*
 * The fleet tables, which doc/fleet.md describes. encode.c writes their columns in the order of
 * schema.c.
 *
 * From format 2 on, every statement names the columns that it uses. A later release can therefore
 * add columns and tables without a new format number.
 */
#ifndef SCHEMA_H
#define SCHEMA_H
#include "libpp/fleet/client.h"

/* The format of a new database. Every earlier format can also be read and written. */
#define SCHEMA_FORMAT 2
#define SCHEMA_MINUTE_SECONDS 60
#define SCHEMA_DAY_SECONDS 86400
/* The column `segment` has the start time in ms, followed by this many bits of the id. */
#define SCHEMA_SEGMENT_ID_BITS 20

/* The columns that identify a row of samples and its partition. */
#define SCHEMA_KEY_COLUMNS "source, minute, segment, event_number, day"
/*
 * An empty row has only a key and a version, and supersedes the shard's row with that key. This
 * condition selects all other rows.
 */
#define SCHEMA_ROW_HAS_DATA "step != 0"
/*
 * The version of a tombstone: an empty row that supersedes a row whose samples were sent again in
 * another segment.
 */
#define SCHEMA_TOMBSTONE_VERSION "18446744073709551615"

/* The name of the user id 0, also in rows without user names. */
#define SCHEMA_ROOT_USER "root"

/* Follows the sum of the column `unsent` in messages. */
#define SCHEMA_UNSENT_TEXT                                                                         \
	"samples of commands were not pushed: they are rolled up, and a whole-machine recording "  \
	"has an unknown part of them"

enum schema_table {
	SCHEMA_FRAMES,
	SCHEMA_STACKS,
	SCHEMA_MINUTES,
	SCHEMA_WAITS,  /* since format 2 */
	SCHEMA_MEMORY, /* since format 2 */
	SCHEMA_TABLE_COUNT
};

/* These values are stored in frames.flags and must not change. */
enum schema_frame_flag {
	SCHEMA_NAMED = 1,
	SCHEMA_INLINED = 2,
	SCHEMA_NO_CODE = 4, /* an inlined copy of a native function */
	SCHEMA_TAIL_CALL = 8,
	SCHEMA_INTERNAL = 16, /* an interpreter's own code; not in the stacks of CPU samples */
};

/* The values of memory.hits.kind other than those of enum memory_role. They must not change. */
enum schema_memory_kind {
	SCHEMA_MEMORY_USAGE = 16,
	SCHEMA_MEMORY_OOM_KILL = 17,
};

/* The optional columns that a push has filled. These values are stored in `attributes`. */
enum schema_attribute {
	SCHEMA_USER_NAMES = 1,
};

/* The properties of a database. */
struct schema {
	uint32_t format;
	uint32_t retention_days; /* the age at which samples expire, or 0 for never */
};

struct schema_options {
	const char *cluster; /* NULL for a single server */
	/* For a new database on a server that supports TTL; 0 for no expiry. */
	uint32_t retention_days;
	bool should_upgrade;
};

/*
 * Create the missing tables and columns on the server of @client, and set *@schema to the result. A
 * database of an earlier format is not changed unless @options->should_upgrade is set. A call that
 * was interrupted can be repeated. Returns 0 or -errno.
 */
int schema_create(struct client *client, const struct schema_options *options,
		  struct schema *schema, struct error *err);

/* Like schema_read(), but sets @schema->format to 0 if the database does not exist. */
int schema_probe(struct client *client, struct schema *schema, struct error *err);

/* Read @schema from the server. Returns 0, -ENOTSUP for an unknown format, or another -errno. */
int schema_read(struct client *client, struct schema *schema, struct error *err);

const char *schema_get_table_name(enum schema_table table);

/* Append to @sql the name of @table, and the list of columns that a push writes in @format. */
void schema_append_insert_target(enum schema_table table, uint32_t format, struct buffer *sql);

#endif
