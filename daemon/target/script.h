/*
 * Finds what an interpreter runs in its command line. Any other argument may be a secret, so the
 * result is absent whenever the command line can be read in two ways.
 */
#ifndef SCRIPT_H
#define SCRIPT_H
#include <limits.h>

#include "libutil/buffer.h"

#define SCRIPT_NAME_SIZE (NAME_MAX + 1)

struct command_line {
	const char *executable; /* the path of the running file */
	const char *arguments;	/* NUL-terminated strings, as in /proc/PID/cmdline */
	size_t size;
	/* Append the Java @argfile @path to @contents. Returns false on failure. May be NULL. */
	bool (*read_file)(void *context, const char *path, struct buffer *contents);
	void *context;
};

enum script_result {
	SCRIPT_FOUND,
	SCRIPT_ABSENT,
	SCRIPT_OVERWRITTEN, /* the interpreter has replaced its arguments with a title */
};

/* Return whether the executable with the base name @name can run scripts. */
bool script_is_interpreter(const char *name);

/*
 * Copy the base name of the script or jar in @command_line, or the name of its module or main
 * class, to @script, which is unchanged unless the result is SCRIPT_FOUND.
 */
enum script_result script_find(const struct command_line *command_line,
			       char script[static SCRIPT_NAME_SIZE]);

/* Copy the base name of @path to @script. Returns false if it is not plausible for a script. */
bool script_copy_file_name(const char *path, char script[static SCRIPT_NAME_SIZE]);

#endif
