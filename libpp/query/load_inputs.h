/* Opening of the stores, sessions and segments that a specification selects. */
#ifndef LOAD_INPUTS_H
#define LOAD_INPUTS_H
#include "libpp/query/load_options.h"
#include "libpp/query/spec.h"

/* The path of the store, relative to the root of an archive. */
#define LOAD_ARCHIVE_STORE "var/lib/sysprofd"

struct query_source;

/* One session of one store that a specification names. */
struct load_input {
	struct store *store;
	const char *root;	      /* The directory of the enclosing archive, or NULL. */
	const char *session;	      /* NULL selects all sessions. */
	struct segment_list segments; /* The segments that overlap the time range. */
	struct populator *populator;  /* Created by load_profile(). */
	/* With a query context: the owner of @store and @populator. Otherwise NULL. */
	const struct query_source *source;
};

struct load_inputs {
	ARRAY(struct load_input) entries;
	struct string_list names;
};

/*
 * Open the stores and sessions that @spec names into the zero-initialized @inputs, which the caller
 * frees even on failure. Without a `session:` tag, the session is `current`, or every session if
 * @all_sessions is set. Running recorders are flushed first; a failed flush is reported through
 * @options->symbols.warn. Returns 0 or -errno.
 */
int load_inputs_open(const struct spec *spec, const struct load_options *options, bool all_sessions,
		     struct load_inputs *inputs, struct error *err);
void load_inputs_free(struct load_inputs *inputs);

#endif
