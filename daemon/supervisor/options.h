/* The daemon's command line and configuration file. */
#ifndef OPTIONS_H
#define OPTIONS_H
#include <sys/types.h>

#include "libdb/maintenance/retention.h"
#include "libutil/pool.h"

#define DEFAULT_FREQUENCY 99
#define COMMAND_FREQUENCY 999

struct error;

enum mode {
	MODE_NONE,
	MODE_START,
	MODE_FOREGROUND,
	MODE_COMMAND,
	MODE_FLUSH,
	MODE_STOP,
	MODE_STATUS,
	MODE_LIST_EVENTS,
	MODE_CHECK,
	MODE_REPAIR,
	MODE_RESET,
	MODE_VERSION,
};

struct options {
	enum mode mode;
	const char *session_dir, *session;
	/* False if the store path is the default, or comes from the system configuration file. */
	bool session_dir_is_explicit;
	uint32_t frequency;
	int64_t duration_ms; /* 0 means unlimited */
	ARRAY(const char *) events;
	struct retention_limits limits; /* 0 for each limit that was not specified */
	pid_t pid;
	const char *cgroup, *vmlinux;
	bool no_vmlinux, no_callgraph, no_bpf, no_off_cpu, no_memory, record_cmdline, append, json;
	uint32_t disabled_runtimes;  /* a bit mask, by index in RUNTIME_LIST */
	ARRAY(const char *) command; /* NULL-terminated */
	struct pool strings;
};

/*
 * Parse @argv into the zeroed @options and apply the defaults. Returns 0 or -errno. --help prints
 * the usage and exits.
 */
int options_parse(struct options *options, int argc, const char **argv, struct error *err);

/*
 * Apply the @size bytes of configuration @text to @options. Error messages use @name as the file
 * name. Returns 0 or -errno.
 */
int options_parse_config(struct options *options, const char *name, const void *text, size_t size,
			 struct error *err);

/* Return the store path that @options select, which the caller frees, or NULL on failure. */
char *options_get_store_dir(const struct options *options, struct error *err);

void options_free(struct options *options);

/*
 * Return whether @options describe a continuous recording: no command, the default event, and at
 * most the default frequency.
 */
static inline bool options_is_service(const struct options *options)
{
	return options->mode != MODE_COMMAND && options->frequency <= DEFAULT_FREQUENCY &&
	       !options->events.count;
}

static inline enum run_scope options_get_scope(const struct options *options)
{
	if (options->mode == MODE_COMMAND)
		return SCOPE_COMMAND;
	if (options->pid)
		return SCOPE_PID;
	return options->cgroup ? SCOPE_CGROUP : SCOPE_MACHINE;
}

#endif
