#include "libdb/database.h"

#include <sqlite3.h>
#include <stdarg.h>

#include "libutil/error.h"
#include "libutil/map.h"

struct database {
	sqlite3 *connection;
	struct map statements; /* prepared statements, keyed by SQL string address */
	char name[];	       /* for error messages */
};

static int get_error_code(struct database *database)
{
	if (sqlite3_extended_errcode(database->connection) == SQLITE_READONLY_ROLLBACK)
		return EROFS;
	switch (sqlite3_errcode(database->connection)) {
	case SQLITE_FULL:
		return ENOSPC;
	case SQLITE_NOMEM:
		return ENOMEM;
	case SQLITE_BUSY:
		return EBUSY;
	case SQLITE_ERROR: /* all statements are literals, so the schema must be invalid */
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
		return EBADMSG;
	default:
		return EIO;
	}
}

static int describe_error(struct database *database, struct error *err)
{
	return error_set(err, get_error_code(database), "%s: %s", database->name,
			 sqlite3_errmsg(database->connection));
}

static int open_connection(const char *name, int flags, struct database **result, struct error *err)
{
	cleanup(database_close_p) struct database *database =
		calloc(1, sizeof(*database) + strlen(name) + 1);
	if (!database)
		return error_no_memory(err);
	memcpy(database->name, name, strlen(name) + 1);
	if (sqlite3_open_v2(flags & SQLITE_OPEN_MEMORY ? ":memory:" : name, &database->connection,
			    flags | SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr))
		return describe_error(database, err);
	sqlite3_db_config(database->connection, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
	sqlite3_db_config(database->connection, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
	sqlite3_db_config(database->connection, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
	*result = take_ptr(&database);
	return 0;
}

int database_open(const char *path, int busy_timeout_ms, struct database **database,
		  struct error *err)
{
	int ret = open_connection(path, SQLITE_OPEN_NOFOLLOW, database, err);
	if (ret == 0)
		sqlite3_busy_timeout((*database)->connection, busy_timeout_ms);
	return ret;
}

int database_open_memory(const char *name, const struct buffer *contents, struct database **result,
			 struct error *err)
{
	cleanup(database_close_p) struct database *database = nullptr;
	int ret = open_connection(name, SQLITE_OPEN_MEMORY, &database, err);
	if (ret < 0)
		return ret;
	if (contents->size) {
		uint8_t *copy = sqlite3_malloc64(contents->size);
		if (!copy)
			return error_no_memory(err);
		memcpy(copy, contents->data, contents->size);
		if (sqlite3_deserialize(database->connection, "main", copy, contents->size,
					contents->size, SQLITE_DESERIALIZE_FREEONCLOSE))
			return describe_error(database, err);
	}
	*result = take_ptr(&database);
	return 0;
}

void database_close(struct database *database)
{
	if (!database)
		return;
	map_for_each(slot, &database->statements)
		sqlite3_finalize(slot->pointer);
	map_free(&database->statements);
	sqlite3_close(database->connection);
	free(database);
}

void database_allow_truncation(struct database *database)
{
	/* lockBtree() in SQLite's btree.c accepts a short file only in this mode. */
	sqlite3_db_config(database->connection, SQLITE_DBCONFIG_DEFENSIVE, 0, nullptr);
	sqlite3_db_config(database->connection, SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1, nullptr);
}

void database_serialize(struct database *database, struct buffer *contents)
{
	sqlite3_int64 size = 0;
	uint8_t *data = sqlite3_serialize(database->connection, "main", &size, 0);
	if (data)
		buffer_add(contents, data, size);
	contents->failed |= !data;
	sqlite3_free(data);
}

int database_execute_script(struct database *database, const char *script, struct error *err)
{
	if (sqlite3_exec(database->connection, script, nullptr, nullptr, nullptr))
		return describe_error(database, err);
	return 0;
}

static int prepare_statement(struct database *database, const char *sql, sqlite3_stmt **statement,
			     struct error *err)
{
	*statement = map_get_pointer(&database->statements, (uintptr_t)sql);
	if (*statement)
		return 0;
	if (sqlite3_prepare_v2(database->connection, sql, -1, statement, nullptr))
		return describe_error(database, err);
	if (map_put_pointer(&database->statements, (uintptr_t)sql, *statement))
		return 0;
	sqlite3_finalize(take_ptr(statement));
	return error_no_memory(err);
}

struct query query_start(struct database *database, struct error *err, const char *sql,
			 const char *types, ...)
{
	struct query query = { .database = database, .err = err };
	query.result = prepare_statement(database, sql, &query.statement, err);

	va_list arguments;
	va_start(arguments, types);
	for (int parameter_index = 1; query.result == 0 && *types; types++, parameter_index++) {
		int failed;
		if (*types == 's') {
			const char *text = va_arg(arguments, const char *);
			failed = sqlite3_bind_text(query.statement, parameter_index, text, -1,
						   SQLITE_STATIC);
		} else if (*types == 'b') {
			const struct cursor *blob = va_arg(arguments, const struct cursor *);
			failed = sqlite3_bind_blob64(query.statement, parameter_index, blob->data,
						     blob->size, SQLITE_STATIC);
		} else {
			int64_t value = va_arg(arguments, int64_t);
			failed = sqlite3_bind_int64(query.statement, parameter_index, value);
		}
		if (failed)
			query.result = describe_error(database, err);
	}
	va_end(arguments);
	return query;
}

bool query_next_row(struct query *query)
{
	if (query->result < 0)
		return false;
	query->column = 0;
	int status = sqlite3_step(query->statement);
	if (status != SQLITE_ROW && status != SQLITE_DONE)
		query->result = describe_error(query->database, query->err);
	return status == SQLITE_ROW;
}

int64_t query_read_integer(struct query *query)
{
	return sqlite3_column_int64(query->statement, query->column++);
}

const char *query_read_text(struct query *query)
{
	return (const char *)sqlite3_column_text(query->statement, query->column++) ?: "";
}

struct cursor query_read_blob(struct query *query)
{
	const void *data = sqlite3_column_blob(query->statement, query->column);
	size_t size = sqlite3_column_bytes(query->statement, query->column++);
	return cursor_create(data, data ? size : 0);
}

int query_end(struct query *query)
{
	sqlite3_reset(take_ptr(&query->statement));
	return query->result;
}
