/* The only module that calls SQLite. Internal to libdb. */
#ifndef DATABASE_H
#define DATABASE_H
#include <stdint.h>

#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"

struct database;
struct error;

/*
 * Functions that return int return 0 or -errno with @err filled in: -EBADMSG for a corrupt file,
 * and -EROFS if a crash left a journal that the caller has no permission to roll back.
 */

/* Open the existing file @path, for writing if its permissions allow that. */
[[nodiscard]] int database_open(const char *path, int busy_timeout_ms, struct database **database,
				struct error *err);
/* Open an in-memory database initialized with a copy of @contents, which may be empty. */
[[nodiscard]] int database_open_memory(const char *name, const struct buffer *contents,
				       struct database **database, struct error *err);
void database_close(struct database *database);
DEFINE_CLEANUP(struct database *, database_close)

/* Let queries read the remaining pages of a truncated file. Call it before the first query. */
void database_allow_truncation(struct database *database);

/* Append the database's file image to @contents. */
void database_serialize(struct database *database, struct buffer *contents);

/* Execute all SQL statements in @script. */
[[nodiscard]] int database_execute_script(struct database *database, const char *script,
					  struct error *err);

struct query {
	struct database *database;
	struct sqlite3_stmt *statement;
	int column;
	int result; /* 0, or the negative errno of the first failure */
	struct error *err;
};

/*
 * Start the statement @sql, which must be a literal. Each letter of @types binds one argument: `l`
 * an int64_t, `s` a string, `b` a pointer to a struct cursor over a blob.
 */
struct query query_start(struct database *database, struct error *err, const char *sql,
			 const char *types, ...);
/* Advance to the next row. Returns false at the end or after an error. */
bool query_next_row(struct query *query);
/*
 * These functions read the next column of the current row. Text and blobs are valid until the next
 * row, and are never NULL.
 */
int64_t query_read_integer(struct query *query);
const char *query_read_text(struct query *query);
struct cursor query_read_blob(struct query *query);
/* Reset the statement and return @query->result. Usable as a cleanup function. */
int query_end(struct query *query);

/* Execute a statement to completion. The arguments are those of query_start(). */
#define database_run_statement(database, err, ...)                                                 \
	({                                                                                         \
		struct query run_ = query_start(database, err, __VA_ARGS__);                       \
		while (query_next_row(&run_))                                                      \
			;                                                                          \
		query_end(&run_);                                                                  \
	})

#endif
