/* The state of an archive during its creation. */
#ifndef ARCHIVE_CONTEXT_H
#define ARCHIVE_CONTEXT_H
#include "libpp/archive/options.h"
#include "libpp/query/load.h"
#include "libutil/error.h"

enum frame_use {
	USE_CALLER = 1,
	USE_LEAF = 2,
};

/* A build that has frames in the archived stacks. */
struct archived_build {
	struct symtab *symtab;
	struct map offsets; /* enum frame_use flags, by frame offset */
};

struct archived_builds {
	ARRAY(struct archived_build) entries;
	struct map indexes; /* index in @entries plus 1, by symbol table */
};

void archived_builds_free(struct archived_builds *builds);

/* Record the @use of the frame at @offset in @symtab. Returns false if out of memory. */
bool archived_builds_add_offset(struct archived_builds *builds, struct symtab *symtab,
				uint64_t offset, enum frame_use use);

/*
 * Record that sysannotate disassembles @function, the credited function of a wait or of memory.
 * Returns false if out of memory.
 */
bool archived_builds_add_function(struct archived_builds *builds,
				  const struct profile_function *function);

/* Return whether @image has a build to archive. Dynamic symbols are copied with the samples. */
static inline bool archive_needs_build(const struct image_info *image)
{
	return !image_is_dynsym(image->kind) && *image->key;
}

struct archived_memory {
	/* Bit masks of enum memory_role: the selected roles, and those of the archived rows. */
	unsigned int roles, sampled_roles;
	bool has_usage; /* The usage of some process is selected for its own sake. */
	/* The remaining fields describe the current session. */
	int64_t input_start_ms; /* the start of its first segment in the time range */
	/* The sets of the processes that have archived rows, and archived usage records. */
	struct map sampled_processes, measured_processes;
};

struct archive_context {
	const struct spec *spec;
	const struct load_options *load;
	const struct archive_options *options;
	struct error *err;

	/* The output; NULL, -1 and NULL in a dry run that only lists the files. */
	char *path;
	int root_fd;
	struct store *store;

	/* A shallow copy of @spec that selects the waits. Its `state:` tag may be @all_states. */
	struct specs wait_specs;
	struct spec_list all_states;

	uint64_t sample_count;
	bool has_waits;				 /* Some waits are selected. */
	double loss_remainders[LOSS_KIND_COUNT]; /* rounding remainders of scaled losses */
	struct archived_memory memory;
	struct archived_builds builds;
	struct pool listed_paths;
};

static inline int archive_check_interrupt(const struct archive_context *archive)
{
	const volatile int *interrupted = archive->options->interrupted;
	return interrupted && *interrupted
		       ? error_set(archive->err, EINTR, "archive creation was interrupted")
		       : 0;
}

/* Pass the formatted path to the on_file callback, once per path. Returns 0 or -ENOMEM. */
__attribute__((format(printf, 2, 3))) int archive_list_file(struct archive_context *archive,
							    const char *format, ...);

/*
 * Copy the selected rows, waits and memory data of @segment, and add their builds to ->builds.
 * Returns 0 or -errno.
 */
int archive_add_segment(struct archive_context *archive, struct populator *populator,
			struct segment *segment);

/* Copy the symbols, source lines, binaries and debug files of ->builds. Returns 0 or -errno. */
int archive_add_builds(struct archive_context *archive);

#endif
