/*
 * A client for ClickHouse's HTTP interface. Query text contains only numbers and fixed SQL. Names
 * from profiles are sent separately, as rows in the RowBinary format (wire.h).
 */
#ifndef CLIENT_H
#define CLIENT_H
#include "libutil/buffer.h"
#include "libutil/cleanup.h"

struct client;
struct error;

/*
 * Create a client for @url, which has the form `http[s]://HOST[:PORT][/PATH][?database=NAME]`.
 * Loads libcurl and reads credentials from the environment, but sends no request. Returns 0 or
 * -errno.
 */
int client_open(const char *url, struct client **client, struct error *err);
void client_close(struct client *client);
DEFINE_CLEANUP(struct client *, client_close)

/* Return the database name, which consists of letters, digits and `_`. */
const char *client_get_database(const struct client *client);

/* An external table with the single column `value`, for use on the right side of IN. */
struct client_set {
	const char *name, *type;
	struct buffer rows;
};

static inline void client_set_free(struct client_set *set)
{
	buffer_free(&set->rows);
}

/*
 * Run the query @sql with the external tables @sets, and replace @reply with the complete RowBinary
 * result. Fails if any shard is unavailable. Returns -ENOENT if a table does not exist.
 */
int client_select(struct client *client, const char *sql, const struct client_set *sets,
		  size_t set_count, struct buffer *reply, struct error *err);

/*
 * Insert the gzip-compressed RowBinary rows @gzipped into @table, which may include a column list.
 * Returns after the shards have stored them.
 */
int client_insert(struct client *client, const char *table, const struct buffer *gzipped,
		  struct error *err);

/* Run the statement @sql, which needs no current database and returns no rows. */
int client_execute(struct client *client, const char *sql, struct error *err);

#endif
