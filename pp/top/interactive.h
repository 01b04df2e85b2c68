/* The event loop of the interactive mode. */
#ifndef TOP_INTERACTIVE_H
#define TOP_INTERACTIVE_H
#include "pp/top/query.h"
#include "pp/top/settings.h"

struct interactive_exit {
	int signal_number; /* the signal that ended the mode, or 0. It remains blocked. */
	/* A load did not stop in time, so the process must exit without freeing anything. */
	bool is_query_in_use;
};

/* Show screens until the user quits, and set *@exit_state. Returns 0 or -errno. */
[[nodiscard]] int interactive_mode_run(struct top_query *query, const struct top_settings *settings,
				       bool has_color, struct interactive_exit *exit_state,
				       struct error *err);

#endif
