/*
 * sysprofd-symbols runs as two processes. The parser has no capabilities and cannot open files. The
 * supervisor opens files for the parser, enforces its timeout, and reports its crash as a one-line
 * error. The supervisor reads only the ELF magic of a file.
 */
#ifndef WORKER_CONFINE_H
#define WORKER_CONFINE_H

/* Special root directory name that refers to WORKER_EXTRA_FD. */
#define CONFINE_PROCESS_ROOT "<process>"

/*
 * Fork the parser and sandbox it. Returns only in the parser; the supervisor exits with the
 * parser's status.
 */
void confine_enter_sandbox(unsigned int timeout_seconds, bool has_process_root);

/*
 * Open @path under the directory @root ("" for none). Returns a descriptor, or -1 if @path is not a
 * regular ELF file.
 */
int confine_open_file(const char *root, const char *path);

/* Write the formatted message to stderr as one line, and exit with status 1. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void confine_exit_with_error(const char *format,
										...);

/*
 * Evaluate to @allocated, or exit with an error if it is NULL or false. The parser handles a single
 * request, so it has no state to save when out of memory.
 */
#define check_alloc(allocated)                                                                     \
	({                                                                                         \
		typeof(allocated) result_ = (allocated);                                           \
		if (!result_)                                                                      \
			confine_exit_with_error("out of memory while parsing the file");           \
		result_;                                                                           \
	})

#endif
