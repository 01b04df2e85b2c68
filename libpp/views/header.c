/* The report header: events, time range, sample totals and warnings. */
#include <inttypes.h>
#include <math.h>

#include "libpp/model/cost.h"
#include "libpp/query/diagnose.h"
#include "libpp/symbols/symtab.h"
#include "libpp/views/header_memory.h"
#include "libpp/views/report.h"
#include "libpp/views/table.h"
#include "libutil/escape.h"
#include "libutil/units.h"

/* The target's command line is truncated to this many bytes. */
#define TARGET_LENGTH_MAX 120
/* Suggest a debug package if an image's unnamed code has at least this percentage of samples. */
#define UNNAMED_PERCENT_MIN 10
#define DAMAGE_LINES_MAX 10

void report_append_class_title(const struct profile *profile, const struct profile_class *class,
			       struct buffer *out)
{
	bool events_differ = false;
	array_for_each(other, &profile->classes)
		events_differ |= (*other)->event != class->event;

	size_t start = out->size;
	const char *const names[] = { "cpu", "tgid", "tid" };
	const uint32_t values[] = { class->cpu, class->tgid, class->tid };
	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		if (values[i] != PROFILE_ALL)
			buffer_printf(out, "%s%s:%u", out->size > start ? " " : "", names[i],
				      values[i]);
	if (profile->measure != MEASURE_CPU && out->size == start)
		buffer_printf(out, "%s", class->event->info.name);
	else if (events_differ || out->size == start)
		buffer_printf(out, "%s%s:%" PRIu64, out->size > start ? " " : "",
			      class->event->info.name, class->event->info.period);
}

static void add_event(const struct profile_event *event, struct buffer *out)
{
	if (event->info.unit == UNIT_OFF_CPU_NANOSECONDS)
		return buffer_printf(out, "Measure: %s (%s)\n", event->info.name,
				     event->info.description);
	buffer_printf(out, "Counted ");
	escape_text(out, event->info.name);
	buffer_printf(out, " events (");
	escape_text(out, event->info.description);
	buffer_printf(out, ") with a unit mask of 0x%02" PRIx64 " (%s) count %" PRIu64 "\n",
		      event->info.unit_mask, event->info.unit_mask ? "as recorded" : "No unit mask",
		      event->info.period);
}

static void add_classes(const struct profile *profile, struct buffer *out)
{
	struct profile_class *const *classes = profile->classes.items;
	bool events_differ = false;
	for (size_t i = 0; i < profile->classes.count; i++) {
		events_differ |= classes[i]->event != classes[0]->event;
		size_t first = 0;
		while (classes[first]->event != classes[i]->event)
			first++;
		if (first == i && profile->measure != MEASURE_MEMORY)
			add_event(classes[i]->event, out);
	}
	autofree const char **threads = table_get_class_thread_names(profile);
	out->failed |= !threads;
	for (size_t i = 0; threads && i < profile->classes.count; i++) {
		const struct profile_class *class = classes[i];
		size_t start = out->size;
		if (class->cpu != PROFILE_ALL)
			buffer_printf(out, "Samples on CPU %u", class->cpu);
		if (class->tgid != PROFILE_ALL)
			buffer_printf(out, "%sProcesses with a thread group ID of %u",
				      out->size > start ? "; " : "", class->tgid);
		if (class->tid != PROFILE_ALL)
			buffer_printf(out, "%sProcesses with a thread ID of %u",
				      out->size > start ? "; " : "", class->tid);
		if (class->tid != PROFILE_ALL && threads[i]) {
			buffer_printf(out, " (");
			escape_text(out, threads[i]);
			buffer_printf(out, ")");
		}
		if (out->size > start && events_differ) {
			buffer_printf(out, "; event ");
			escape_text(out, class->event->info.name);
		}
		if (out->size > start)
			buffer_add_u8(out, '\n');
	}
}

static void add_names(const char *prefix, const char *const *names, size_t name_count,
		      struct buffer *out)
{
	for (size_t i = 0; i < name_count; i++) {
		buffer_printf(out, "%s", i ? ", " : prefix);
		escape_text(out, names[i]);
	}
}

/* Append the sampling rate of each clock event, in samples per second of CPU time. */
static void add_rate_line(const struct profile *profile, struct buffer *out)
{
	size_t start = out->size;
	bool has_multiple_events = false;
	array_for_each(class, &profile->classes)
		has_multiple_events |= (*class)->event != profile->classes.items[0]->event;
	array_for_each(item, &profile->events) {
		const struct profile_event *event = *item;
		if (event->info.unit != UNIT_CPU_NANOSECONDS || !event->info.period_ns ||
		    !profile_has_event(profile, event))
			continue;
		double hertz = 1e9 / event->info.period_ns;
		buffer_printf(out, "%s%s%.*g Hz", out->size > start ? ", " : "Rate: ",
			      event->is_weighted ? "up to " : "", hertz < 1000 ? 4 : 7,
			      hertz < 1000 ? hertz : round(hertz));
		if (has_multiple_events)
			add_names(" for ", &event->info.name, 1, out);
	}
	if (out->size > start)
		buffer_add_u8(out, '\n');
}

/*
 * Append a line for @busy_seconds: a number of CPUs, and a percentage of all CPUs if @source is a
 * system-wide recording. @source may be NULL.
 */
static void add_busy_line(const struct profile_source *source, const char *title,
			  double busy_seconds, double recorded_seconds, struct buffer *out)
{
	char length[TIME_TEXT_SIZE];
	double cpus = busy_seconds / recorded_seconds;
	int precision = cpus < 0.01 ? report_get_cost_precision(cpus) - 1 : 2;
	if (source && source->cpu_capacity_seconds)
		buffer_printf(out, "%s: %.1f%% of %u CPU%s (%.*f CPUs)\n", title,
			      MIN(100, 100 * busy_seconds / source->cpu_capacity_seconds),
			      source->cpu_count, source->cpu_count == 1 ? "" : "s", precision,
			      MIN(cpus, source->cpu_capacity_seconds / recorded_seconds));
	else
		buffer_printf(out, "%s: %.*f CPUs, for %s of CPU time\n", title, precision, cpus,
			      time_format_duration(busy_seconds, length));
}

static void add_busy_lines(const struct profile *profile, uint32_t diff_index,
			   double recorded_seconds, const char *indent, struct buffer *out)
{
	const struct profile_source *source = &profile->sources[diff_index];
	double selected_seconds = profile_get_busy_seconds(profile, diff_index);
	/*
	 * Counts are rounded, so the two times can differ by one sample even if all are selected.
	 */
	double tolerance = source->total ? 0.999 * selected_seconds / source->total : 0;
	bool is_all_selected = fabs(source->total_busy_seconds - selected_seconds) <= tolerance;
	if (selected_seconds) {
		buffer_printf(out, "%s", indent);
		add_busy_line(is_all_selected ? source : nullptr, "Busy", selected_seconds,
			      recorded_seconds, out);
	}
	if (!is_all_selected && source->total_busy_seconds) {
		buffer_printf(out, "%s", indent);
		add_busy_line(source,
			      source->cpu_capacity_seconds ? "Whole machine" : "Whole recording",
			      source->total_busy_seconds, recorded_seconds, out);
	}
}

/* Append the selected thread time of a measure that includes waits, and the omitted idle time. */
static void add_thread_time_lines(const struct profile *profile, uint32_t diff_index,
				  double recorded_seconds, const char *indent, struct buffer *out)
{
	const struct profile_source *source = &profile->sources[diff_index];
	double seconds = source->total / MICROSECONDS_PER_SECOND;
	buffer_printf(out, "%s%s: %.3f s", indent,
		      profile->measure == MEASURE_WALL ? "Thread time" : "Waiting", seconds);
	if (recorded_seconds)
		buffer_printf(out, ", on average %.2f threads", seconds / recorded_seconds);
	buffer_add_u8(out, '\n');
	if (source->idle_microseconds)
		buffer_printf(out,
			      "%sIdle: %.3f s of waiting for work, which only state:idle or "
			      "state:all shows\n",
			      indent, source->idle_microseconds / MICROSECONDS_PER_SECOND);
}

static void add_time_range(const struct profile *profile, uint32_t diff_index, const char *indent,
			   struct buffer *out)
{
	const struct profile_source *source = &profile->sources[diff_index];
	const struct profile_span *first = source->spans.items;
	const struct profile_span *last = first + source->spans.count - 1;
	double seconds = profile_get_recorded_seconds(profile, diff_index);

	char start[TIME_TEXT_SIZE], end[TIME_TEXT_SIZE], length[TIME_TEXT_SIZE];
	buffer_printf(out, "%sTime: %s to %s, %s recorded", indent,
		      time_format_timestamp(first->start_ms / 1000, start),
		      time_format_timestamp(howmany(last->end_ms, 1000), end),
		      time_format_duration(seconds, length));
	if (first != last)
		buffer_printf(out, " in %zu intervals", source->spans.count);
	buffer_add_u8(out, '\n');

	if (measure_has_waits(profile->measure))
		add_thread_time_lines(profile, diff_index, seconds, indent, out);
	else if (profile->measure == MEASURE_MEMORY)
		header_append_memory_totals(profile, diff_index, indent, out);
	else if (seconds)
		add_busy_lines(profile, diff_index, seconds, indent, out);
}

static void add_source(const struct profile *profile, uint32_t diff_index, const char *indent,
		       struct buffer *out)
{
	const struct profile_source *source = &profile->sources[diff_index];
	static const char *const scopes[] = {
		[SCOPE_COMMAND] = "Command",
		[SCOPE_PID] = "Process",
		[SCOPE_CGROUP] = "Cgroup",
	};
	if (source->stores.count) {
		buffer_printf(out, "%s", indent);
		add_names("Store: ", source->stores.items, source->stores.count, out);
		add_names(source->sessions.count > 1 ? "; sessions " : "; session ",
			  source->sessions.items, source->sessions.count, out);
		buffer_add_u8(out, '\n');
	}
	if (source->target && source->scope < ARRAY_SIZE(scopes) && scopes[source->scope] &&
	    source->spans.count == 1) {
		char target[TARGET_LENGTH_MAX + 1];
		bool is_truncated =
			snprintf(target, sizeof(target), "%s", source->target) > TARGET_LENGTH_MAX;
		buffer_printf(out, "%s%s: ", indent, scopes[source->scope]);
		escape_text(out, target);
		buffer_printf(out, "%s\n", is_truncated ? "..." : "");
	}
	if (source->spans.count)
		add_time_range(profile, diff_index, indent, out);
	bool has_samples = profile->measure != MEASURE_MEMORY || profile->classes.count;
	bool has_selection = source->selection && *source->selection;
	if (!has_samples && !has_selection)
		return;
	buffer_printf(out, "%s", indent);
	if (has_samples)
		buffer_printf(out, "Samples: %" PRIu64, profile_count_samples(profile, diff_index));
	if (has_selection)
		add_names(has_samples ? ", selected by " : "Selected by ", &source->selection, 1,
			  out);
	buffer_add_u8(out, '\n');
}

static void add_percentage_line(const char *prefix, const char *title, uint64_t count,
				const char *unit, uint64_t total, const char *cause,
				struct buffer *out)
{
	if (count)
		buffer_printf(out, "%s%s: %" PRIu64 " %s (%.3g%%), %s\n", prefix, title, count,
			      unit, 100.0 * count / total, cause);
}

/* --frequency applies only to clock events; other events take a period in --event. */
static const char *get_overrun_advice(const struct profile *profile)
{
	if (measure_has_waits(profile->measure))
		return "because a ring buffer was full; waits may be missing too";
	array_for_each(class, &profile->classes)
		if ((*class)->event->info.unit != UNIT_CPU_NANOSECONDS)
			return "because a ring buffer was full; record with a higher count in "
			       "--event NAME:COUNT";
	return "because a ring buffer was full; record with a lower --frequency";
}

static void add_damage(const struct profile_source *source, const char *prefix, struct buffer *out)
{
	for (size_t i = 0; i < MIN(source->damage_messages.count, DAMAGE_LINES_MAX); i++) {
		buffer_printf(out, "%sDamaged: ", prefix);
		escape_text(out, source->damage_messages.items[i]);
		buffer_add_u8(out, '\n');
	}
	if (source->damage_messages.count > DAMAGE_LINES_MAX)
		buffer_printf(out,
			      "%sDamaged: %zu more files, which 'sysprofd --check -d DIR' lists\n",
			      prefix, source->damage_messages.count - DAMAGE_LINES_MAX);
}

static void add_truncated_line(const struct profile *profile, const struct profile_source *source,
			       const char *prefix, struct buffer *out)
{
	const char *cause = "whose stacks lack their outer end";
	char size[SIZE_TEXT_SIZE];
	if (!source->truncated_count)
		return;
	if (profile->measure == MEASURE_CPU)
		add_percentage_line(prefix, "Truncated", source->truncated_count, "samples",
				    source->total, cause, out);
	else if (profile->measure == MEASURE_MEMORY)
		buffer_printf(out, "%sTruncated: %s (%.3g%%), %s\n", prefix,
			      units_format_size(source->truncated_count, size),
			      100.0 * source->truncated_count / source->total, cause);
	else
		buffer_printf(out, "%sTruncated: %.3f s (%.3g%%), %s\n", prefix,
			      source->truncated_count / MICROSECONDS_PER_SECOND,
			      100.0 * source->truncated_count / source->total, cause);
}

static void add_no_waits_line(const struct profile_source *source, const char *prefix,
			      struct buffer *out)
{
	if (!source->no_waits_reasons.count)
		return;
	cleanup(buffer_free) struct buffer reasons = {};
	diagnose_append_no_waits_reasons(source, &reasons);
	buffer_printf(out, "%sIncomplete: part of this time has no off-CPU samples: ", prefix);
	escape_text(out, buffer_get_text(&reasons));
	buffer_add_u8(out, '\n');
	out->failed |= reasons.failed;
}

static void add_loss_lines(const struct profile *profile, const struct profile_source *source,
			   const char *prefix, struct buffer *out)
{
	const uint64_t *losses = source->losses;
	/* A memory report does not read the CPU samples, so it has no total for a percentage. */
	if (profile->measure == MEASURE_MEMORY) {
		uint64_t count = losses[LOSS_OVERRUN] + losses[LOSS_DROPPED];
		if (count && profile->classes.count)
			buffer_printf(out,
				      "%sLost: %" PRIu64
				      " samples of all events; memory samples may be among them\n",
				      prefix, count);
		return;
	}
	uint64_t total = source->recorded_count;
	for (int kind = 0; kind < LOSS_KIND_COUNT; kind++)
		total += losses[kind];
	const char *unit = measure_has_waits(profile->measure) ? "CPU samples" : "samples";
	add_percentage_line(prefix, "Lost", losses[LOSS_OVERRUN], unit, total,
			    get_overrun_advice(profile), out);
	if (profile->measure == MEASURE_CPU || profile->measure == MEASURE_WALL)
		add_percentage_line(prefix, "Throttled", losses[LOSS_THROTTLED], unit, total,
				    "over the kernel's rate limit", out);
	add_percentage_line(prefix, "Dropped", losses[LOSS_DROPPED], unit, total,
			    "over the recorder's budgets", out);
}

static void add_source_warnings(const struct profile *profile, uint32_t diff_index,
				const char *prefix, struct buffer *out)
{
	const struct profile_source *source = &profile->sources[diff_index];
	if (profile->measure == MEASURE_MEMORY)
		header_append_memory_warnings(profile, diff_index, prefix, out);
	add_loss_lines(profile, source, prefix, out);
	add_truncated_line(profile, source, prefix, out);
	add_no_waits_line(source, prefix, out);
	add_damage(source, prefix, out);
	char length[TIME_TEXT_SIZE];
	if (source->rounded_to_seconds)
		buffer_printf(out,
			      "%sRounded: the range was widened to the steps of %s in which these "
			      "samples are kept\n",
			      prefix, time_format_duration(source->rounded_to_seconds, length));
}

static void add_diagnostics(const struct profile *profile, struct buffer *out)
{
	array_for_each(event, &profile->events) {
		if (!(*event)->is_weighted)
			continue;
		add_names("Weighted: ", &(*event)->info.name, 1, out);
		buffer_printf(out, " was recorded at several rates, and all counts are scaled to "
				   "the highest\n");
	}
	array_for_each(diagnostic, &profile->diagnostics) {
		add_names("Note: ", diagnostic, 1, out);
		buffer_add_u8(out, '\n');
	}
}

void report_append_warnings(const struct profile *profile, struct buffer *out)
{
	static const char *const prefixes[] = { "First profile: ", "Second profile: " };
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++)
		add_source_warnings(profile, diff_index,
				    profile->source_count == 1 ? "" : prefixes[diff_index > 0],
				    out);
	add_diagnostics(profile, out);
}

void report_append_header(const struct profile *profile, struct buffer *out)
{
	const struct profile_source *latest = &profile->sources[profile->source_count - 1];
	if (latest->cpu_model) {
		add_names("CPU: ", &latest->cpu_model, 1, out);
		if (latest->mhz)
			buffer_printf(out, ", speed %u MHz (estimated)", latest->mhz);
		buffer_add_u8(out, '\n');
	}
	if (profile->measure == MEASURE_MEMORY)
		header_append_memory_measure(profile, out);
	add_classes(profile, out);
	add_rate_line(profile, out);

	const char *indent = profile->source_count == 1 ? "" : "  ";
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++) {
		if (*indent)
			buffer_printf(out, "%s profile:\n", diff_index ? "Second" : "First");
		add_source(profile, diff_index, indent, out);
		if (profile->measure != MEASURE_MEMORY)
			header_append_oom_kills(profile, diff_index, indent, out);
		add_source_warnings(profile, diff_index, indent, out);
	}
	add_diagnostics(profile, out);
	header_append_memory_advice(profile, out);
}

static void add_debug_package_hint(const struct profile *profile,
				   const struct profile_function *function, double percent,
				   struct buffer *out)
{
	const char *package = symtab_get_debug_package(function->symtab);
	if (!package)
		return;
	const char *quantity = profile->measure == MEASURE_MEMORY ? "bytes" : "samples";
	buffer_printf(out, "Unnamed: %.0f%% of the %s, in ", percent,
		      measure_has_waits(profile->measure) ? "time" : quantity);
	escape_text(out, function->image->base_name);
	add_names("; install ", &package, 1, out);
	buffer_printf(out, " to name them\n");
}

void report_append_debug_package_hints(const struct profile *profile, struct buffer *out)
{
	autofree struct {
		const struct profile_function *function;
		uint64_t count;
	} *unnamed = calloc(profile->images.count + 1, sizeof(*unnamed));
	out->failed |= !unnamed;
	uint64_t total = 0;
	for (size_t i = 0; unnamed && i < profile->samples.count; i++) {
		const struct profile_sample *sample = &profile->samples.items[i];
		const struct profile_function *function =
			profile_get_node_location(profile, profile_get_self_node(sample))->function;
		total += sample->count;
		if (function->has_symbol || !function->symtab)
			continue;
		unnamed[function->image->id].function = function;
		unnamed[function->image->id].count += sample->count;
	}
	for (size_t id = 0; total && id < profile->images.count; id++) {
		double percent = 100.0 * unnamed[id].count / total;
		if (unnamed[id].function && percent >= UNNAMED_PERCENT_MIN)
			add_debug_package_hint(profile, unnamed[id].function, percent, out);
	}
}
