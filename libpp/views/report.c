#include "libpp/views/report.h"

#include <errno.h>
#include <math.h>

#include "libpp/query/spec.h"
#include "libutil/error.h"

#define FLUSH_SIZE 65536
#define COST_PRECISION_MAX 9

static const char *const view_options[] = {
	[VIEW_IMAGES] = "the image summary",
	[VIEW_SYMBOLS] = "-l",
	[VIEW_GROUPS] = "--by",
	[VIEW_CALLGRAPH] = "-c",
	[VIEW_TREE] = "--tree",
	[VIEW_TIMELINE] = "--timeline",
	[VIEW_SESSIONS] = "--sessions",
};

const struct keyword table_field_names[] = {
	{ "service", FIELD_SERVICE }, { "container", FIELD_CONTAINER },
	{ "script", FIELD_SCRIPT },   { "cmdline", FIELD_CMDLINE },
	{ "comm", FIELD_COMM },	      { "tgid", FIELD_TGID },
	{ "pid", FIELD_TGID },	      { "tid", FIELD_TID },
	{ "user", FIELD_USER },	      { "cgroup", FIELD_CGROUP },
	{ "host", FIELD_HOST },	      { "app", FIELD_APPLICATION },
	{ "image", FIELD_IMAGE },     { "symbol", FIELD_FUNCTION },
	{ "file", FIELD_FILE },	      { "line", FIELD_LINE },
	{ "state", FIELD_STATE },     {},
};

const char *report_get_field_name(enum row_field field)
{
	const struct keyword *keyword = table_field_names;
	while (keyword->name && keyword->value != field)
		keyword++;
	return keyword->name;
}

/* Check that each field of --by has one value for an entire stack. */
static int check_stack_fields(const struct report_options *options, const struct format *format,
			      struct error *err)
{
	for (size_t i = 0; i < options->group_field_count; i++) {
		enum row_field field = options->group_fields[i];
		if (task_has_field(field) || field == FIELD_STATE)
			continue;
		return error_set(err, EINVAL,
				 "%s%s groups entire stacks, and --by=%s differs between their "
				 "frames; use service, container, script, cmdline, comm, pid, tid, "
				 "user, cgroup, host, app or state",
				 format->views ? "--tree" : "--format=",
				 format->views ? "" : format->name, report_get_field_name(field));
	}
	return 0;
}

int report_check_options(const struct report_options *options, const struct format *format,
			 uint32_t source_count, struct error *err)
{
	enum report_view view = options->view;
	bool has_filters =
		options->include_symbols.entries.count || options->exclude_symbols.entries.count;
	/* A format that exports complete stacks contains the data of -l, -c and --tree. */
	unsigned int views = format->views
				     ?: 1 << VIEW_IMAGES | 1 << VIEW_SYMBOLS | 1 << VIEW_CALLGRAPH |
						1 << VIEW_TREE;
	if (format->flags & FORMAT_GROUPS_STACKS)
		views |= 1 << VIEW_GROUPS;
	if (!(views & 1 << view))
		return error_set(err, EINVAL, "--format=%s does not support %s; use --format=text",
				 format->name, view_options[view]);
	if (!format->views && (has_filters || options->threshold))
		return error_set(err, EINVAL,
				 "--format=%s exports every sample, so -i, -e and -t do not apply; "
				 "select stacks with symbol:",
				 format->name);
	int ret =
		!format->views || view == VIEW_TREE ? check_stack_fields(options, format, err) : 0;
	if (ret == 0 && format->check)
		ret = format->check(options, err);
	if (ret < 0 || source_count == 1)
		return ret;
	if (!(format->flags & FORMAT_DIFFERENCES))
		return error_set(
			err, EINVAL,
			"--format=%s cannot represent a difference; export each profile separately",
			format->name);
	if (view == VIEW_TIMELINE || view == VIEW_SESSIONS || options->details)
		return error_set(err, EINVAL,
				 "%s cannot show a difference; use -l, -c, --tree or --by",
				 options->details ? "-d" : view_options[view]);
	return 0;
}

bool report_groups_by(const struct report_options *options, enum row_field field)
{
	for (size_t i = 0; i < options->group_field_count; i++)
		if (options->group_fields[i] == field)
			return true;
	return false;
}

bool report_has_inclusive_counts(const struct report_options *options)
{
	return options->inclusive || options->view == VIEW_CALLGRAPH ||
	       (options->view == VIEW_GROUPS && report_groups_by(options, FIELD_LINE));
}

bool report_can_show_usage(const struct report_options *options, const struct specs *specs)
{
	if ((options->view != VIEW_GROUPS && options->view != VIEW_TIMELINE) || options->inclusive)
		return false;
	for (size_t i = 0; i < options->group_field_count; i++)
		if (!process_has_field(options->group_fields[i]))
			return false;
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++)
		if (!spec_selects_whole_processes(&specs->entries[diff_index]) ||
		    spec_has_tag(&specs->entries[diff_index], TAG_EVENT))
			return false;
	return true;
}

size_t
report_get_memory_remainders(const struct report *report,
			     struct memory_remainder remainders[static MEMORY_REMAINDER_COUNT])
{
	const struct report_options *options = report->options;
	const struct profile *profile = report->profile;
	if (!profile || profile_get_column_count(profile) != 1 || options->view == VIEW_TIMELINE ||
	    options->include_symbols.entries.count || options->exclude_symbols.entries.count)
		return 0;
	const struct memory_totals *totals = &profile->sources[0].memory;
	size_t count = 0;
	if (totals->older_bytes)
		remainders[count++] =
			(struct memory_remainder){ "[before this time]", totals->older_bytes };
	if (totals->unattributed_bytes)
		remainders[count++] =
			(struct memory_remainder){ "[unattributed]", totals->unattributed_bytes };
	return count;
}

unsigned int report_get_needs(const struct report_options *options, const struct format *format)
{
	static const unsigned int view_needs[VIEW_SESSIONS + 1] = {
		[VIEW_SYMBOLS] = NEED_FUNCTIONS,
		[VIEW_CALLGRAPH] = NEED_STACKS | NEED_INLINES,
		[VIEW_TREE] = NEED_STACKS | NEED_INLINES,
		[VIEW_TIMELINE] = NEED_TIMES,
	};
	static const unsigned int field_needs[ROW_FIELD_COUNT] = {
		[FIELD_FUNCTION] = NEED_FUNCTIONS,
		[FIELD_FILE] = NEED_LINES,
		[FIELD_LINE] = NEED_LINES,
		[FIELD_TGID] = NEED_TGID,
		[FIELD_TID] = NEED_TID,
		[FIELD_USER] = NEED_USER,
		[FIELD_CGROUP] = NEED_CGROUP,
		[FIELD_SERVICE] = NEED_SERVICE,
		[FIELD_CONTAINER] = NEED_SERVICE,
		[FIELD_SCRIPT] = NEED_SERVICE,
		[FIELD_CMDLINE] = NEED_CMDLINE,
	};

	unsigned int needs = format->needs | (format->views ? view_needs[options->view] : 0);
	for (size_t i = 0; i < options->group_field_count; i++)
		needs |= field_needs[options->group_fields[i]];
	/* The text timeline names the top service of each row. */
	if (options->view == VIEW_TIMELINE && !options->group_field_count)
		needs |= NEED_SERVICE;
	for (size_t i = 0; i < options->sort_key_count; i++)
		needs |= options->sort_keys[i] == SORT_DEBUG ? NEED_FUNCTION_LINES : 0;
	if (options->details)
		needs |= NEED_ADDRESSES | (options->debug_info ? NEED_LINES : 0);
	if (options->show_address && format->views)
		needs |= NEED_ADDRESSES;
	if (options->debug_info)
		needs |= NEED_FUNCTION_LINES;
	if (report_has_inclusive_counts(options))
		needs |= NEED_STACKS;
	if (options->attribute_to_inlined)
		needs |= NEED_INLINES;
	if (needs & ~(NEED_TIMES | NEED_TGID | NEED_TID | NEED_USER | NEED_CGROUP | NEED_SERVICE |
		      NEED_CMDLINE))
		needs |= NEED_FUNCTIONS;
	return needs;
}

int report_check_recorded_fields(const struct report *report, struct error *err)
{
	if (!report->profile || !report_groups_by(report->options, FIELD_CMDLINE))
		return 0;
	array_for_each(sample, &report->profile->samples)
		if (*report->profile->tasks.items[sample->task]->cmdline)
			return 0;
	array_for_each(task, &report->profile->tasks)
		if (report->options->shows_usage && *(*task)->cmdline)
			return 0;
	return error_set(err, ENODATA,
			 "--by=cmdline: the selected samples have no command lines; record with "
			 "sysprofd --record-cmdline, or use --by=script or --by=pid");
}

int report_write(const struct report *report, const struct format *format, FILE *file,
		 struct error *err)
{
	const struct profile *profile = report->profile;
	bool is_timeline = report->options->view == VIEW_TIMELINE;
	if ((format->flags & FORMAT_BINARY) && isatty(fileno(file)))
		return error_set(
			err, EINVAL,
			"--format=%s cannot be written to a terminal; redirect stdout to a file",
			format->name);
	if (profile && profile->classes.count > 1 &&
	    (is_timeline || (format->flags & FORMAT_ONE_CLASS))) {
		const struct profile_event *first = profile->classes.items[0]->event;
		const char *option = is_timeline ? "--timeline" : "--format=";
		const char *name = is_timeline ? "" : format->name;
		array_for_each(class, &profile->classes)
			if ((*class)->event != first)
				return error_set(err, EINVAL,
						 "%s%s shows one event at a time; choose with "
						 "event:%s or event:%s",
						 option, name, first->info.name,
						 (*class)->event->info.name);
		return error_set(err, EINVAL, "%s%s supports only one column; omit --separate",
				 option, name);
	}
	int ret = report_check_recorded_fields(report, err);
	if (ret < 0)
		return ret;
	return format->write(report, file, err);
}

int report_get_cost_precision(double max_cost)
{
	if (max_cost <= 0 || max_cost >= 0.1)
		return 3;
	/* Show three significant digits of @max_cost. */
	return MIN(2 - (int)floor(log10(max_cost)), COST_PRECISION_MAX);
}

int report_flush_buffer(struct buffer *out, FILE *file, bool force, struct error *err)
{
	if (out->failed)
		return error_no_memory(err);
	if (out->size < (force ? 1 : FLUSH_SIZE))
		return 0;
	if (fwrite(out->data, out->size, 1, file) != 1)
		return error_sys(err, errno, "cannot write the report");
	out->size = 0;
	return 0;
}
