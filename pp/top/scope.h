/* What a screen shows, apart from the time. */
#ifndef TOP_SCOPE_H
#define TOP_SCOPE_H
#include <stdint.h>

#include "libpp/model/measure.h"
#include "libpp/model/thread_state.h"

enum screen_kind {
	SCREEN_SERVICES,
	SCREEN_PROCESSES,
	SCREEN_FUNCTIONS,
	SCREEN_CALLS,
	SCREEN_LINES,
	/* These two are built without a query of their own. */
	SCREEN_FINDINGS,
	SCREEN_HELP,
};

/* A scope narrows the user's specification. It borrows its strings, which are NULL if unset. */
struct scope {
	enum screen_kind screen;
	const char *service;
	const char *process; /* the display name of @pid */
	uint32_t pid;

	/* The remaining fields apply if screen_shows_code(). */
	enum profile_measure measure;
	bool has_state;
	enum thread_state state;
	const char *function; /* the display name */
	/* The identity of the function in any profile; @function_start separates equal keys. */
	const char *function_key;
	uint64_t function_start;
};

static inline bool screen_shows_tasks(enum screen_kind screen)
{
	return screen == SCREEN_SERVICES || screen == SCREEN_PROCESSES;
}

static inline bool screen_shows_code(enum screen_kind screen)
{
	return screen == SCREEN_FUNCTIONS || screen == SCREEN_CALLS || screen == SCREEN_LINES;
}

#endif
