/* A listing of a store's directory symbols/. */
#ifndef SYMBOL_FILES_H
#define SYMBOL_FILES_H
#include <time.h>

#include "libutil/pool.h"

struct symbol_file {
	const char *name, *key; /* interned: equal keys have the same address */
	uint64_t size;		/* disk usage in bytes */
	struct timespec mtime;	/* time of the last write or symbol_index_touch() */
	bool is_index;		/* KEY.sym */
	bool is_cache;		/* written by a report, such as KEY.lines */
	bool is_temporary;	/* being written, or left by a crash */
};

struct symbol_files {
	ARRAY(struct symbol_file) entries; /* sorted by mtime, oldest first */
	struct pool strings;
};

/* List the directory @symbols_fd into the zero-initialized @files. Returns 0 or -ENOMEM. */
int symbol_files_list(int symbols_fd, struct symbol_files *files);
void symbol_files_free(struct symbol_files *files);

#endif
