/* Reads method names, class names and line numbers from a CRuby process. */
#ifndef RUBY_NAMES_H
#define RUBY_NAMES_H
#include "daemon/runtime/ruby/build.h"
#include "daemon/target/sample.h"

#define RUBY_NAME_SIZE 1024
#define RUBY_PATH_SIZE 4096

struct ruby_names {
	struct process *process;
	struct ruby_build build;
	/*
	 * If not NULL, the sample that the frames belong to, which may be from a forked child of
	 * @process. Frames are then verified by digest instead of by fingerprint.
	 */
	const struct sample *sample;
};

struct ruby_function {
	char name[RUBY_NAME_SIZE];
	char path[RUBY_PATH_SIZE]; /* "" for a C method */
	uint32_t first_line;
	uint64_t c_function;
};

/*
 * Find the symbol table, store its address in ->build.config, and verify the layout by reading
 * names that every Ruby has. The VM must have started. The other functions may be called only after
 * this one has returned true.
 */
bool ruby_names_verify_layout(struct ruby_names *names);

/* Compute the digest of the current memory at the addresses in @frame; 0 if it is unreadable. */
uint64_t ruby_names_compute_digest(const struct ruby_names *names, const struct ruby_frame *frame);

/* Fill @function for @frame. Returns false if the code has changed since the sample. */
bool ruby_names_read_function(const struct ruby_names *names, const struct ruby_frame *frame,
			      struct ruby_function *function);

/* Return the line number of @frame, or 0 if it has none or has changed since the sample. */
uint32_t ruby_names_read_line(const struct ruby_names *names, const struct ruby_frame *frame);

#endif
