/*
 * Synchronizes the fleet tables with a store. doc/fleet.md explains why each sample is counted
 * exactly once.
 */
#ifndef PUSH_H
#define PUSH_H
#include "libpp/fleet/upload.h"

struct push_options {
	const char *session;	   /* NULL for `current` and its automatic renames */
	const char *host;	   /* NULL to use each segment's recorded host name */
	struct string_list labels; /* `key=value` strings, sorted */
	struct populate_options symbols;
};

/* Validate @label, which has the form KEY=VALUE, and add it to @options. Returns 0 or -errno. */
int push_add_label(struct push_options *options, const char *label, struct error *err);

int push_store(struct client *client, struct store *store, const struct push_options *options,
	       struct upload_stats *stats, struct error *err);

#endif
