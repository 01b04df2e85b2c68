/* Builds the row list of a profile. */
#include "libpp/api/counts.h"
#include "libpp/api/query.h"
#include "libpp/views/table.h"

int query_parse_fields(const struct sysreport_profile *profile, const char *by,
		       struct report_options *options, struct error *err)
{
	cleanup(string_list_free) struct string_list names = {};
	if (!string_list_split(&names, by, false))
		return error_no_memory(err);
	unsigned int fields = 0;
	array_for_each(name, &names.entries) {
		long field = keyword_find(table_field_names, *name, "by", err);
		if (field < 0)
			return field;
		if (!(fields & 1U << field))
			options->group_fields[options->group_field_count++] = field;
		fields |= 1U << field;
	}
	if ((fields & (BIT(FILE) | BIT(LINE))) && !(profile->flags & SYSREPORT_LINES))
		return error_set(err, EINVAL,
				 "grouping rows by file or line requires a profile loaded with "
				 "source lines (SYSREPORT_LINES)");
	if ((fields & BIT(STATE)) && !measure_has_waits(profile->data->measure))
		return error_set(err, EINVAL,
				 "grouping rows by state requires a profile loaded with the "
				 "measure off-cpu, wall or wakers");
	return 0;
}

/* Return the counts of @row that include callees if the caller requested that. */
static const uint64_t *get_total_counts(const struct table *table, const struct table_row *row)
{
	return table->options->inclusive ? row->inclusive : row->self;
}

static struct sysreport_row make_row(const struct table *table, const struct table_row *row,
				     const struct profile_class *class)
{
	const struct profile_location *location = row->location;
	const struct profile_task *labels = row->task;
	unsigned int fields = table->fields;
	bool by_process = fields & BIT(TGID);
	struct count_values self = counts_get_values(table->profile, class, row->self);
	struct count_values total =
		counts_get_values(table->profile, class, get_total_counts(table, row));
	return (struct sysreport_row){
		.event = class->event->info.name,
		.samples = self.samples,
		.total = total.samples,
		.percent = self.percent,
		.total_percent = total.percent,
		.symbol = fields & BIT(FUNCTION) ? location->function->name : NULL,
		.image = fields & BIT(IMAGE) ? location->image->info.path : NULL,
		.app = fields & BIT(APPLICATION) ? row->application->info.path : NULL,
		.file = get_optional_text(fields & BIT(FILE), location->file),
		.comm = fields & BIT(COMM) ? labels->comm : NULL,
		.cgroup = get_optional_text(fields & BIT(CGROUP), labels->cgroup),
		.host = get_optional_text(fields & BIT(HOST), labels->host),
		.line = get_optional_number((fields & BIT(LINE)) && location->line, location->line),
		.tgid = get_optional_number(by_process, labels->tgid),
		.tid = get_optional_number(fields & BIT(TID), labels->tid),
		.user = get_optional_number(fields & BIT(USER), labels->uid),
		.state = fields & BIT(STATE) ? thread_state_get_name(row->state) : NULL,
		.seconds = self.seconds,
		.total_seconds = total.seconds,
		.service = get_optional_text(fields & BIT(SERVICE), labels->service),
		.container = get_optional_text(fields & BIT(CONTAINER), labels->container),
		.script = get_optional_text(fields & BIT(SCRIPT), labels->script),
		.cmdline = get_optional_text(fields & BIT(CMDLINE), labels->cmdline),
		.process = get_optional_text(by_process, labels->comm),
		.parent_process = get_optional_text(by_process, labels->parent_comm),
		.parent_pid =
			get_optional_number(by_process && labels->parent_tgid, labels->parent_tgid),
		.process_start = by_process && labels->start_ms ? labels->start_ms / 1e3 : -1,
		.cpu_seconds = self.cpu_seconds,
		.total_cpu_seconds = total.cpu_seconds,
		.cpus = self.cpus,
		.total_cpus = total.cpus,
		.bytes = self.bytes,
		.total_bytes = total.bytes,
	};
}

static int compare_strings(const char *a, const char *b)
{
	return a == b ? 0 : strcmp(a ?: "", b ?: "");
}

static int compare_rows(const void *left, const void *right)
{
	const struct sysreport_row *a = left, *b = right;
	int order = counts_compare_differences(a->difference, b->difference);
	if (order)
		return order;
	if (a->total_bytes != b->total_bytes || a->bytes != b->bytes)
		return COMPARE(b->total_bytes, a->total_bytes) ?: COMPARE(b->bytes, a->bytes);
	if (a->total_seconds != b->total_seconds || a->seconds != b->seconds)
		return COMPARE(b->total_seconds, a->total_seconds)
			       ?: COMPARE(b->seconds, a->seconds);
	if (a->total != b->total || a->samples != b->samples)
		return COMPARE(b->total, a->total) ?: COMPARE(b->samples, a->samples);
	return compare_strings(a->symbol, b->symbol) ?: compare_strings(a->state, b->state);
}

int sysreport_profile_rows(struct sysreport_profile *profile, const char *by, unsigned int flags,
			   struct sysreport_list **result)
{
	struct error *err = handle_get_error();
	int ret = handle_validate_call(profile, NAME_IF_NULL(by) ?: NAME_IF_NULL(result), flags,
				       SYSREPORT_INCLUSIVE);
	if (ret < 0)
		return ret;
	const struct profile *data = profile->data;
	struct report_options options = { .view = VIEW_GROUPS,
					  .inclusive = flags & SYSREPORT_INCLUSIVE,
					  .attribute_to_inlined =
						  profile->flags & SYSREPORT_INLINES };
	cleanup(table_free) struct table table = {};
	ret = query_parse_fields(profile, by, &options, err);
	if (ret < 0)
		return ret;
	if (data->samples.count)
		ret = table_build(&table, &(struct report){ &options, .profile = data }, err);
	if (ret < 0)
		return ret;

	cleanup(sysreport_list_close) struct sysreport_list *list =
		list_create(&profile->handle, LIST_ROWS, table.rows.count * data->classes.count);
	if (!list || !counts_allocate_differences(data, list))
		return error_no_memory(err);
	struct sysreport_row *rows = list->items;
	list->item_count = 0;
	array_for_each(row, &table.rows) {
		const uint64_t *counts = get_total_counts(&table, *row);
		array_for_each(class, &data->classes) {
			if (counts_are_zero(data, *class, counts))
				continue;
			size_t index = list->item_count++;
			rows[index] = make_row(&table, *row, *class);
			rows[index].difference = counts_set_difference(data, *class, counts,
								       table.totals, list, index);
		}
	}
	qsort(rows, list->item_count, sizeof(*rows), compare_rows);
	*result = take_ptr(&list);
	return 0;
}
