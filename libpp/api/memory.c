/* Builds the lists of a profile's memory usage and OOM kills. */
#include "libpp/api/query.h"
#include "libpp/views/usage_table.h"

static struct sysreport_usage make_usage(const struct usage_table *table,
					 const struct usage_row *row)
{
	const struct profile_task *task = row->task;
	unsigned int fields = table->fields;
	uint32_t latest = table->profile->source_count - 1;
	const struct usage_summary *summary = &row->summaries[latest];
	return (struct sysreport_usage){
		.bytes = memory_sizes_get_usage(&summary->sizes),
		.growth_bytes = usage_summary_get_growth(summary),
		.peak_bytes = summary->peak_bytes,
		.swap_bytes = summary->sizes.swap_bytes,
		.shared_bytes = summary->sizes.shared_bytes,
		.oom_kills = row->oom_kill_counts[latest],
		.bytes_before =
			latest ? (int64_t)memory_sizes_get_usage(&row->summaries[0].sizes) : -1,
		.pid = get_optional_number(fields & BIT(TGID), task->tgid),
		.user = get_optional_number(fields & BIT(USER), task->uid),
		.service = get_optional_text(fields & BIT(SERVICE), task->service),
		.container = get_optional_text(fields & BIT(CONTAINER), task->container),
		.script = get_optional_text(fields & BIT(SCRIPT), task->script),
		.cmdline = get_optional_text(fields & BIT(CMDLINE), task->cmdline),
		.comm = get_optional_text(fields & (BIT(COMM) | BIT(TGID)), task->comm),
		.app = get_optional_text(fields & BIT(APPLICATION), task->application->info.path),
		.cgroup = get_optional_text(fields & BIT(CGROUP), task->cgroup),
		.host = get_optional_text(fields & BIT(HOST), task->host),
	};
}

static int check_usage_options(const struct profile *profile, const struct report_options *options,
			       struct error *err)
{
	if (profile->measure != MEASURE_MEMORY)
		return error_set(err, EINVAL,
				 "memory usage requires a profile loaded with the measure memory");
	for (size_t i = 0; i < options->group_field_count; i++)
		if (!process_has_field(options->group_fields[i]))
			return error_set(err, EINVAL,
					 "by: memory usage belongs to a process, so it cannot be "
					 "grouped by %s",
					 report_get_field_name(options->group_fields[i]));
	return report_check_recorded_fields(&(struct report){ options, .profile = profile }, err);
}

int sysreport_profile_usage(struct sysreport_profile *profile, const char *by,
			    struct sysreport_list **result)
{
	struct error *err = handle_get_error();
	int ret = handle_validate_call(profile, NAME_IF_NULL(by) ?: NAME_IF_NULL(result), 0, 0);
	if (ret < 0)
		return ret;
	struct report_options options = { .view = VIEW_GROUPS, .shows_usage = true };
	cleanup(usage_table_free) struct usage_table table = {};
	ret = query_parse_fields(profile, by, &options, err);
	if (ret == 0)
		ret = check_usage_options(profile->data, &options, err);
	if (ret == 0)
		ret = usage_table_init(&table,
				       &(struct report){ &options, .profile = profile->data }, err);
	if (ret < 0)
		return ret;

	usage_table_advance(&table, INT64_MAX);
	struct sysreport_list *list = list_create(&profile->handle, LIST_USAGE, table.rows.count);
	if (!list)
		return error_no_memory(err);
	struct sysreport_usage *usage = list->items;
	array_for_each(row, &table.rows)
		*usage++ = make_usage(&table, *row);
	*result = list;
	return 0;
}

int sysreport_profile_oom_kills(struct sysreport_profile *profile, struct sysreport_list **result)
{
	int ret = handle_validate_call(profile, NAME_IF_NULL(result), 0, 0);
	if (ret < 0)
		return ret;
	const struct profile_source *source =
		&profile->data->sources[profile->data->source_count - 1];
	struct sysreport_list *list =
		list_create(&profile->handle, LIST_OOM_KILLS, source->oom_kills.count);
	if (!list)
		return error_no_memory(handle_get_error());
	struct sysreport_oom_kill *item = list->items;
	array_for_each(kill, &source->oom_kills)
		*item++ = (struct sysreport_oom_kill){
			.time = kill->kill.time_ms / 1e3,
			.pid = kill->tgid,
			.bytes = memory_sizes_get_usage(&kill->kill.sizes),
			.limit_bytes =
				kill->kill.limit_bytes ? (int64_t)kill->kill.limit_bytes : -1,
			.service = kill->service,
			.comm = kill->comm,
			.limit_cgroup = convert_empty_to_null(kill->kill.limit_cgroup),
			.symbol = kill->function,
		};
	*result = list;
	return 0;
}
