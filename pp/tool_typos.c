/* Error messages for invalid options, with suggestions for mistyped names. */
#include <ctype.h>

#include "pp/tool.h"

static bool is_table_end(const struct poptOption *option)
{
	return !option->longName && !option->shortName && !option->arg;
}

static void add_option_candidates(struct suggestion *suggestion, const struct poptOption *options)
{
	for (const struct poptOption *option = options; !is_table_end(option); option++) {
		if (option->argInfo == POPT_ARG_INCLUDE_TABLE) {
			add_option_candidates(suggestion, option->arg);
		} else if (option->longName) {
			char spelling[64];
			snprintf(spelling, sizeof(spelling), "--%s", option->longName);
			suggestion_add_candidate(suggestion, spelling, option->longName);
		}
		/* A tool with the common options accepts specifications, so also suggest tags. */
		if (option->arg == tool_common_options)
			spec_add_tag_suggestions(suggestion);
	}
}

int tool_diagnose_bad_option(struct tool *tool, poptContext popt, int popt_error,
			     const struct poptOption *options)
{
	const char *argument = poptBadOption(popt, POPT_BADOPTION_NOALIAS);
	const char *name = argument + strspn(argument, "-");
	autofree char *option_name = strndup(name, strcspn(name, "=:"));
	struct suggestion suggestion = { .input = option_name };
	if (popt_error == POPT_ERROR_BADOPT && isdigit((unsigned char)*name))
		return error_set(&tool->err, EINVAL,
				 "%.80s: unknown option; a time follows its tag without a space, "
				 "as in since:-15m",
				 argument);
	/* A single letter is a substring of too many options to give a useful suggestion. */
	if (popt_error == POPT_ERROR_BADOPT && option_name && strlen(option_name) > 1)
		add_option_candidates(&suggestion, options);
	if (suggestion.is_close)
		return error_set(&tool->err, EINVAL, "%.80s: unknown option; did you mean '%s'?",
				 argument, suggestion.best_match);
	return error_set(&tool->err, EINVAL, "%.80s: %s; see %s --help", argument,
			 poptStrerror(popt_error), tool->name);
}
