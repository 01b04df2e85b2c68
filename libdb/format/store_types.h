/* The types that store.h shares with the modules that implement it. */
#ifndef STORE_TYPES_H
#define STORE_TYPES_H
#include "libdb/format/model.h"
#include "libutil/array.h"
#include "libutil/cleanup.h"

struct error;
struct store;

/* The file that writers lock. Only its owner can open it. */
#define STORE_LOCK_NAME "catalog.lock"

enum store_mode {
	STORE_READ,   /* takes no lock, and changes nothing */
	STORE_WRITE,  /* migrates format 1, and rebuilds a damaged catalog */
	STORE_CREATE, /* like STORE_WRITE, but creates a missing store */
};

struct segment_info {
	int64_t id;
	const char *session;	   /* valid until the store is closed */
	int64_t start_ms, end_ms;  /* Unix time */
	uint32_t bucket_seconds;   /* the resolution of row times; 1 before a roll-up */
	uint64_t sample_count;	   /* period count of on-CPU events, as shown by reports */
	bool needs_totals_attempt; /* totals_write() has not processed the segment */
	/* The remaining fields are copies of those in struct run_info. */
	enum run_scope scope;
	const char *host; /* valid until the store is closed */
	uint64_t boot_id;
	int64_t boot_ms;
};

struct segment_list {
	ARRAY(struct segment_info) entries;
};

struct segment_ids {
	ARRAY(int64_t) ids;
};

#endif
