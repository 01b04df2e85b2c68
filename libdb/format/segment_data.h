/* The in-memory representation of a segment. segment.h opens segments and reads their data. */
#ifndef SEGMENT_DATA_H
#define SEGMENT_DATA_H
#include "libdb/format/memory.h"
#include "libdb/format/store_types.h"
#include "libutil/buffer.h"
#include "libutil/pool.h"

#define MANIFEST_COPY_COUNT 2
#define SEGMENT_DESCRIPTION_SIZE 160

struct segment_image {
	struct image_info info;
	uint64_t sample_count; /* samples whose leaf frame is in this image */
	uint64_t value;	       /* sum of their row values; 0 in format 1 with several events */
	/* committed sizes of the image's dedicated files */
	uint64_t samples_length, dynsym_length;
	/* the image's blocks from the shared files, indexed by block kind */
	struct buffer blocks[3];
};

/* A file that contains blocks of many images. They are distributed to the images on first use. */
struct shared_block_file {
	uint64_t length;
	bool is_read;
	uint32_t damaged_block_count;
	int64_t start_second, end_second; /* time range covered by the totals */
};

struct segment_loss {
	int64_t second;
	enum loss_kind kind;
	uint64_t count;
};

struct segment;
struct segment_file;

/* The operations of a segment whose data is in a cache; see cached_segment.h. */
struct segment_backend {
	/* Append the file of the enum file_kind @kind and @image to @file->contents. */
	int (*read_file)(struct segment_file *file, unsigned int kind, uint32_t image,
			 struct error *err);
	/* Set ->nodes, unless the stacks are damaged. */
	int (*read_stacks)(struct segment *segment, struct error *err);
	/* Free the backend, and reset the fields of @segment that belong to the cache. */
	void (*release)(struct segment *segment);
};

struct segment {
	struct store *store;
	struct segment_info info;
	struct run_info run;
	ARRAY(struct segment_image) images;
	ARRAY(struct task_info) tasks;
	ARRAY(struct segment_loss) losses;
	ARRAY(struct oom_kill) oom_kills;
	ARRAY(const char *) diagnostics; /* single lines for report headers */

	uint32_t node_count;	  /* including the root node */
	struct stack_node *nodes; /* NULL until segment_read_stacks() */
	bool *lost_nodes;	  /* indexed by node; NULL if no node was lost */
	uint64_t stacks_length;
	uint64_t waits_length;	/* 0 if the segment has no waits */
	uint64_t memory_length; /* 0 if the segment has no usage records and no byte rows */
	struct shared_block_file shared_file, totals;

	/* The number of damaged or missing blocks that reads have encountered so far. */
	uint32_t damaged_block_count;

	/* The remaining fields are internal to libdb. */
	int directory_fd;
	struct segment_backend *backend; /* NULL if the files are read directly */
	struct pool strings;		 /* the manifest's string table, in stored order */
	size_t string_count;		 /* number of @strings already committed */
	uint64_t commit_count, manifest_size;
	/* For each manifest copy, the number of commits before its first damaged block. */
	uint64_t intact_commit_counts[MANIFEST_COPY_COUNT];
	ARRAY(int64_t) replaced_ids; /* ids of the segments merged into this one */
	/* The catalog's entry at the time when the segment was listed. */
	struct segment_info catalog_info;
	uint64_t catalog_commit_count;
	/* session in the manifest; differs from @info during a rotation */
	const char *manifest_session;
};

/*
 * Allocate an empty segment that takes ownership of @directory_fd, which may be negative. Returns
 * NULL when out of memory. Internal to libdb.
 */
struct segment *segment_create(struct store *store, int64_t id, int directory_fd);

/*
 * Copy the metadata of @source, from which no file has been read. The copy has no directory, and
 * borrows the strings of @source. Returns NULL when out of memory. Internal to libdb.
 */
struct segment *segment_copy_metadata(const struct segment *source);

void segment_close(struct segment *segment);
DEFINE_CLEANUP(struct segment *, segment_close)

/* Write "in session NAME from START to END" to @text, and return it. */
const char *segment_format_description(const struct segment_info *info,
				       char text[static SEGMENT_DESCRIPTION_SIZE]);

#endif
