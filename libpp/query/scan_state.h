/* The state of a scan, which scan.c shares with the modules that read a segment. */
#ifndef SCAN_STATE_H
#define SCAN_STATE_H
#include "libdb/format/wait_run.h"
#include "libpp/query/symbolization_batch.h"

struct scan {
	struct profile *profile;
	const struct spec *spec;
	const struct load_options *options;
	uint32_t diff_index;
	/* Set by scan_segment() if the profile's measure includes waits. */
	struct profile_event *measure_event;
	struct symbolization_batch batch;
	struct map remainders;	/* Maps a class id to its rounding remainder, plus 1. */
	bool has_partial_scope; /* At least one run was not system-wide. */
	/*
	 * Optional callback for each stored row that may be selected. It returns -errno, or an id
	 * that replaces the time of the row's sample, so that the profile's samples identify the
	 * selected rows.
	 */
	long (*assign_row_id)(const struct sample_row *row, void *context);
	/* The same for waits. It is called for every stored run in the time range. */
	long (*assign_wait_id)(const struct wait_run *run, void *context);
	void *context;
};

#endif
