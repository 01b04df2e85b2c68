/* The record fields of memory usage and of OOM kills. */
#include "libpp/formats/records_keys.h"
#include "libpp/views/timeline.h"
#include "libpp/views/usage_table.h"

struct usage_names {
	const char *samples, *bytes, *growth, *peak, *anon, *swap, *shared, *oom_kills;
};

#define USAGE_NAMES(suffix)                                                                        \
	{ "samples" suffix,    "bytes" suffix,	    "growth_bytes" suffix, "peak_bytes" suffix,    \
	  "anon_bytes" suffix, "swap_bytes" suffix, "shared_bytes" suffix, "oom_kills" suffix }

static void add_source_fields(struct record_writer *records, const struct usage_names *names,
			      const struct usage_row *row, uint32_t diff_index)
{
	const struct usage_summary *summary = &row->summaries[diff_index];
	records_add_number(records, names->samples, 0);
	records_add_number(records, names->bytes, memory_sizes_get_usage(&summary->sizes));
	records_add_signed_number(records, names->growth, usage_summary_get_growth(summary));
	records_add_number(records, names->peak, summary->peak_bytes);
	records_add_number(records, names->anon, summary->sizes.anon_bytes);
	records_add_number(records, names->swap, summary->sizes.swap_bytes);
	records_add_number(records, names->shared, summary->sizes.shared_bytes);
	records_add_number(records, names->oom_kills, row->oom_kill_counts[diff_index]);
}

/* @bucket is NULL outside a timeline. The keys are null if @row has no task. */
static int add_record(struct record_writer *records, const struct usage_table *table,
		      const struct usage_row *row, const struct timeline_bucket *bucket)
{
	static const struct usage_names latest_names = USAGE_NAMES("");
	static const struct usage_names before_names = USAGE_NAMES("_before");
	records_begin_record(records);
	add_source_fields(records, &latest_names, row, table->profile->source_count - 1);
	if (table->profile->source_count == 2) {
		add_source_fields(records, &before_names, row, 0);
		records_add_signed_number(records, "bytes_change", usage_row_get_change(row));
	}
	if (bucket) {
		records_add_time(records, "time", bucket->time);
		records_add_number(records, "epoch", bucket->time);
		records_add_double(records, "recorded_seconds", bucket->recorded_seconds);
	}
	const struct table_row keys = { .task = row->task,
					.application = row->task ? row->task->application : NULL };
	records_add_keys(records, table->fields, row->task ? &keys : NULL);
	records_add_service_keys(records, table->fields, row->task ? &keys : NULL);
	return records_end_record(records);
}

static int add_rows(struct record_writer *records, const struct usage_table *table,
		    const struct timeline_bucket *bucket)
{
	if (!table->rows.count)
		return add_record(records, table, &(struct usage_row){}, bucket);
	int ret = 0;
	for (size_t i = 0; i < table->rows.count && !ret; i++)
		ret = add_record(records, table, table->rows.items[i], bucket);
	return ret;
}

int records_add_usage(struct record_writer *records)
{
	const struct report *report = records->report;
	cleanup(usage_table_free) struct usage_table table = {};
	int ret = usage_table_init(&table, report, records->err);
	if (ret < 0)
		return ret;
	if (report->options->view != VIEW_TIMELINE) {
		usage_table_advance(&table, INT64_MAX);
		return add_rows(records, &table, NULL);
	}
	cleanup(timeline_free) struct timeline timeline = {};
	ret = timeline_build(&timeline, report->profile, 0, records->err);
	for (size_t i = 0; i < timeline.buckets.count && !ret; i++) {
		usage_table_advance(&table, timeline_get_bucket_limit(&timeline, i));
		ret = add_rows(records, &table, &timeline.buckets.items[i]);
	}
	return ret;
}

void records_add_oom_kill(struct record_writer *records, const struct profile_oom_kill *kill)
{
	records_add_time(records, "time", kill->kill.time_ms / 1000);
	records_add_number(records, "epoch", kill->kill.time_ms / 1000);
	if (kill->host)
		records_add_text(records, "host", kill->host);
	records_add_text(records, "service", kill->service);
	records_add_number(records, "pid", kill->tgid);
	records_add_text(records, "process", kill->comm);
	records_add_number(records, "bytes", memory_sizes_get_usage(&kill->kill.sizes));
	records_add_text(records, "limit_cgroup", kill->kill.limit_cgroup);
	if (kill->kill.limit_bytes)
		records_add_number(records, "limit_bytes", kill->kill.limit_bytes);
	else
		records_add_null(records, "limit_bytes");
	records_add_text(records, "symbol", kill->function);
}
