/* Where an explanation gets its profiles from. */
#ifndef EXPLAIN_OPTIONS_H
#define EXPLAIN_OPTIONS_H
#include "libpp/query/load.h"

struct explain_options {
	/* The store and the symbol options. The measure, the needs and the buckets are ignored. */
	const struct load_options *load;
	/* Replaces load_profile(), and receives @context. May be NULL. */
	int (*load_profile)(const struct specs *specs, const struct load_options *options,
			    void *context, struct profile **profile, struct error *err);
	void *context;
	/* Non-NULL if @load_profile reads this fleet. Only CPU time is then examined. */
	const char *fleet_url;
};

#endif
