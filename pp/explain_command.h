/* `sysreport --explain`: its options, its source of profiles and its output. */
#ifndef EXPLAIN_COMMAND_H
#define EXPLAIN_COMMAND_H
#include "pp/tool.h"

struct explain_command {
	struct tool *tool;
	const struct format *format;
	const char *output_path, *fleet_url; /* May be NULL. */
	bool has_view;			     /* An option selects another report. */
	bool is_quiet;			     /* Write nothing unless there is a finding. */
};

/* Returns 0, or -errno with the tool's ->err set. */
int explain_command_run(const struct explain_command *command);

#endif
