/*
 * The state that a long-running reader keeps between loads: open stores, segments and symbol
 * tables. To use it, set ->query_context in the options of load_profile(). Such a load does not
 * flush the daemon. It sees the samples up to the last query_context_extend(), including those that
 * the daemon had not committed.
 *
 * Only query_context_set_cancelled() is thread-safe. All loads of a context must have the same
 * ->symbols options.
 */
#ifndef QUERY_CONTEXT_H
#define QUERY_CONTEXT_H
#include "libdb/segment_cache.h"
#include "libpp/symbols/populate.h"
#include "libutil/error.h"

struct query_context;

/* One session of one store. The context owns all fields. */
struct query_source {
	char *directory, *root, *session; /* @root is NULL unless the store is in an archive. */
	struct store *store;
	struct segment_cache *segments;
	struct populator *populator;
	bool has_daemon; /* A daemon was recording the session at the last update. */
	/* Why the daemon's uncommitted samples are missing; the code is 0 if they are not. */
	struct error preview_error;
};

/* Returns NULL when out of memory. */
struct query_context *query_context_create(void);
void query_context_destroy(struct query_context *context);
DEFINE_CLEANUP(struct query_context *, query_context_destroy)

/*
 * Make later loads see the samples up to now. Each source is updated on its next use, which reads
 * only its new commits. All profiles of @context must have been destroyed.
 */
void query_context_extend(struct query_context *context);

/* While @is_cancelled is set, the running load and all later ones fail with -ECANCELED. */
void query_context_set_cancelled(struct query_context *context, bool is_cancelled);

/* Return -ECANCELED if @context is cancelled, and 0 if it is not or if it is NULL. */
[[nodiscard]] int query_context_check_cancelled(const struct query_context *context,
						struct error *err);

/*
 * Set *@source to the updated source for @session of the store in @directory, adding it if
 * necessary. Returns 0, or -errno as store_open() does.
 */
[[nodiscard]] int query_context_get_source(struct query_context *context, const char *directory,
					   const char *root, const char *session,
					   const struct populate_options *symbols,
					   struct query_source **source, struct error *err);

#endif
