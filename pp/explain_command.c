#include "pp/explain_command.h"

#include "libpp/explain/explain.h"
#include "libpp/explain/json.h"
#include "libpp/explain/page.h"
#include "libpp/explain/text.h"
#include "libpp/fleet/fleet.h"
#include "libpp/formats/registry.h"

struct explain_output {
	const struct explain_command *command;
	struct explanation explanation;
	struct report page; /* Set only for the HTML format. */
};

static bool is_format(const struct explain_command *command, const char *name)
{
	return command->format == format_find(name, NULL);
}

static int check_options(const struct explain_command *command)
{
	struct tool *tool = command->tool;
	const struct report_options *options = &tool->report;
	bool has_state = spec_has_tag(&tool->specs.entries[tool->specs.count - 1], TAG_STATE);
	const struct keyword conflicts[] = {
		{ "--explain is a report of its own; omit the options that select another one",
		  command->has_view },
		{ "--explain writes only text, json or html", !is_format(command, "text") &&
								      !is_format(command, "json") &&
								      !is_format(command, "html") },
		{ "this format cannot be written to a terminal; specify a file with -o",
		  is_format(command, "html") && tool_output_is_terminal(command->output_path) },
		{ "--explain examines CPU time, waits and memory together; omit --off-cpu, --wall, "
		  "--wakers and --memory, or select waits with state:",
		  tool->load.measure != (has_state ? MEASURE_WALL : MEASURE_CPU) },
		{ "--explain examines only the CPU time of a fleet; omit state:",
		  has_state && command->fleet_url },
		{ "--explain chooses and ranks its findings itself, so -t, -s, -r, --step, "
		  "--separate and --shares do not apply",
		  tool->has_threshold || options->sort_key_count || options->reverse ||
			  tool->load.bucket_seconds || tool->load.separate_axes ||
			  tool->load.compare_shares },
	};
	return tool_check_conflicts(tool, conflicts, ARRAY_SIZE(conflicts));
}

static int load_fleet_profile(const struct specs *specs, const struct load_options *options,
			      void *url, struct profile **profile, struct error *err)
{
	const struct report report = { .options = &(struct report_options){}, .load = options };
	const struct format format = { .needs = options->needs };
	return fleet_load_profile(url, specs, &report, &format, profile, err);
}

static int write_explanation(FILE *file, void *context, struct error *err)
{
	const struct explain_output *output = context;
	if (output->command->is_quiet && !output->explanation.findings.count)
		return 0;
	if (output->page.profile)
		return report_write(&output->page, output->command->format, file, err);
	if (is_format(output->command, "json"))
		return explanation_write_json(&output->explanation, file, err);
	cleanup(buffer_free) struct buffer text = {};
	explanation_append_text(&output->explanation, &output->command->tool->report, &text);
	return report_flush_buffer(&text, file, true, err);
}

/* Load the time of @explanation and of its baselines, with the tags of the examined range. */
static int load_page_profile(const struct explain_command *command,
			     const struct explanation *explanation, struct profile **profile)
{
	struct tool *tool = command->tool;
	struct time_range range = page_get_time_range(explanation);
	struct specs specs = { .entries[0] = tool->specs.entries[tool->specs.count - 1],
			       .count = 1 };
	specs.entries[0].since = range.start;
	specs.entries[0].until = range.end;
	tool->load.measure = explanation->has_waits ? MEASURE_WALL : tool->load.measure;
	tool->load.needs = report_get_needs(&tool->report, command->format);
	if (command->fleet_url)
		return load_fleet_profile(&specs, &tool->load, (void *)command->fleet_url, profile,
					  &tool->err);
	return load_profile(&specs, &tool->load, profile, &tool->err);
}

static int write_page(struct explain_output *output)
{
	const struct explain_command *command = output->command;
	struct tool *tool = command->tool;
	cleanup(page_free_findings) struct report_findings findings = {};
	int ret = page_build_findings(&output->explanation, &findings, &tool->err);
	if (ret < 0)
		return ret;
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	ret = load_page_profile(command, &output->explanation, &profile);
	if (ret < 0)
		return ret;
	output->page = (struct report){ .options = &tool->report,
					.profile = profile,
					.load = &tool->load,
					.findings = &findings };
	ret = tool_write_output(tool, command->output_path, write_explanation, output);
	output->page = (struct report){};
	return ret;
}

int explain_command_run(const struct explain_command *command)
{
	struct tool *tool = command->tool;
	int ret = check_options(command);
	if (ret < 0)
		return ret;
	tool->report.use_color = tool_output_has_color(command->output_path);
	if (command->is_quiet)
		tool->load.notify_wait = NULL;
	const struct explain_options options = {
		.load = &tool->load,
		.load_profile = command->fleet_url ? load_fleet_profile : NULL,
		.context = (void *)command->fleet_url,
		.fleet_url = command->fleet_url,
	};
	struct explain_output output = { .command = command };
	ret = explain_build(&tool->specs, &options, &output.explanation, &tool->err);
	if (ret == 0 && is_format(command, "html"))
		ret = write_page(&output);
	else if (ret == 0)
		ret = tool_write_output(tool, command->output_path, write_explanation, &output);
	explanation_free(&output.explanation);
	return ret;
}
