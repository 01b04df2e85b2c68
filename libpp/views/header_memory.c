#include "libpp/views/header_memory.h"

#include <stdio.h>

#include "libutil/escape.h"
#include "libutil/units.h"

/* A header lists the latest OOM kills, up to this number. */
#define OOM_KILL_LINES_MAX 10

const char *header_format_size_change(int64_t bytes, char text[static SIZE_TEXT_SIZE])
{
	if (!bytes) {
		snprintf(text, SIZE_TEXT_SIZE, "0");
		return text;
	}
	text[0] = bytes < 0 ? '-' : '+';
	units_format_size(bytes < 0 ? -(uint64_t)bytes : (uint64_t)bytes, text + 1);
	return text;
}

void header_append_memory_measure(const struct profile *profile, struct buffer *out)
{
	if (!profile->classes.count)
		buffer_printf(out,
			      "Measure: memory usage (Anonymous resident memory and swap, from "
			      "the kernel's counters)\n");
	array_for_each(event, &profile->events)
		if (profile_has_event(profile, *event))
			buffer_printf(out, "Measure: memory, event:%s (%s)\n", (*event)->info.name,
				      (*event)->info.description);
}

static const char *get_process_noun(uint32_t count)
{
	return count == 1 ? "process" : "processes";
}

static void add_sampled_bytes(const struct profile *profile, const struct profile_source *source,
			      struct buffer *out)
{
	static const char *const titles[MEMORY_METRIC_COUNT] = { "Growth", "Live", "Allocated" };
	const struct memory_totals *totals = &source->memory;
	char size[SIZE_TEXT_SIZE];
	buffer_printf(out, "%s: %s", titles[profile->memory_metric],
		      units_format_size(source->total, size));
	if (totals->exited_count)
		buffer_printf(out, ", of which %s in %u exited %s",
			      units_format_size(totals->exited_bytes, size), totals->exited_count,
			      get_process_noun(totals->exited_count));
	buffer_add_u8(out, '\n');
}

static void add_function_bytes(const char *function, uint64_t bytes, struct buffer *out)
{
	char size[SIZE_TEXT_SIZE];
	buffer_printf(out, "; %s from ", units_format_size(bytes, size));
	escape_text(out, function);
}

static void add_largest_process(const struct living_process *process, const char *prefix,
				struct buffer *out)
{
	char size[SIZE_TEXT_SIZE];
	buffer_printf(out, "%sLargest living process: ", prefix);
	escape_text(out, process->name);
	buffer_printf(out, " (pid %u) with %s", process->tgid,
		      units_format_size(process->bytes, size));
	add_function_bytes(process->function, process->function_bytes, out);
	buffer_add_u8(out, '\n');
}

static void add_usage(const struct usage_summary *usage, struct buffer *out)
{
	char size[SIZE_TEXT_SIZE], growth[SIZE_TEXT_SIZE], peak[SIZE_TEXT_SIZE];
	buffer_printf(out, "Usage: %s at the end",
		      units_format_size(memory_sizes_get_usage(&usage->sizes), size));
	if (usage->sizes.swap_bytes)
		buffer_printf(out, " (%s in swap)",
			      units_format_size(usage->sizes.swap_bytes, size));
	buffer_printf(out, ", change %s, peak %s\n",
		      header_format_size_change(usage_summary_get_growth(usage), growth),
		      units_format_size(usage->peak_bytes, peak));
}

void header_append_memory_totals(const struct profile *profile, uint32_t diff_index,
				 const char *prefix, struct buffer *out)
{
	const struct profile_source *source = &profile->sources[diff_index];
	if (source->usage_changes.count) {
		buffer_printf(out, "%s", prefix);
		add_usage(&source->memory.usage, out);
	}
	if (profile->classes.count) {
		buffer_printf(out, "%s", prefix);
		add_sampled_bytes(profile, source, out);
	}
	if (source->memory.exited_count && source->memory.largest.bytes)
		add_largest_process(&source->memory.largest, prefix, out);
}

void header_append_oom_kill(const struct profile_oom_kill *kill, struct buffer *out)
{
	char size[SIZE_TEXT_SIZE];
	escape_text(out, kill->service);
	buffer_printf(out, " (pid %u, ", kill->tgid);
	escape_text(out, kill->comm);
	if (kill->host) {
		buffer_printf(out, ", on ");
		escape_text(out, kill->host);
	}
	buffer_printf(out, ") at %s, ",
		      units_format_size(memory_sizes_get_usage(&kill->kill.sizes), size));
	if (!*kill->kill.limit_cgroup) {
		buffer_printf(out, "when the machine ran out of memory");
	} else {
		buffer_printf(out, "when cgroup ");
		escape_text(out, kill->kill.limit_cgroup);
		buffer_printf(out, " reached its limit");
		if (kill->kill.limit_bytes)
			buffer_printf(out, " of %s",
				      units_format_size(kill->kill.limit_bytes, size));
	}
	if (kill->function)
		add_function_bytes(kill->function, kill->function_bytes, out);
}

void header_append_oom_kills(const struct profile *profile, uint32_t diff_index, const char *prefix,
			     struct buffer *out)
{
	const struct profile_source *source = &profile->sources[diff_index];
	size_t count = source->oom_kills.count;
	size_t first = count - MIN(count, OOM_KILL_LINES_MAX);
	if (first)
		buffer_printf(out, "%sOOM kills: %zu earlier, which --memory --timeline lists\n",
			      prefix, first);
	for (size_t i = first; i < count; i++) {
		const struct profile_oom_kill *kill = &source->oom_kills.items[i];
		char time[TIME_TEXT_SIZE];
		buffer_printf(out, "%sOOM kill: %s, ", prefix,
			      time_format_timestamp(kill->kill.time_ms / 1000, time));
		header_append_oom_kill(kill, out);
		if (profile->measure != MEASURE_MEMORY && i == count - 1)
			buffer_printf(out, "; --memory shows the code");
		buffer_add_u8(out, '\n');
	}
}

void header_append_memory_warnings(const struct profile *profile, uint32_t diff_index,
				   const char *prefix, struct buffer *out)
{
	const struct profile_source *source = &profile->sources[diff_index];
	const struct memory_totals *totals = &source->memory;
	char size[SIZE_TEXT_SIZE];
	header_append_oom_kills(profile, diff_index, prefix, out);
	if (totals->omitted_count)
		buffer_printf(out,
			      "%sOmitted: %s in %u exited %s, which repeated a program that is "
			      "shown; --all-processes adds it\n",
			      prefix, units_format_size(totals->omitted_bytes, size),
			      totals->omitted_count, get_process_noun(totals->omitted_count));
	char time[TIME_TEXT_SIZE];
	if (totals->restart_ms)
		buffer_printf(
			out,
			"%sRestarted: the recorder restarted at %s; the processes that ran "
			"then have only their later samples, and until: shows the earlier ones\n",
			prefix, time_format_timestamp(totals->restart_ms / 1000, time));
	if (!profile->classes.count || !totals->no_stacks_reason)
		return;
	buffer_printf(out, "%sIncomplete: part of this time has no memory samples%s", prefix,
		      *totals->no_stacks_reason ? ": " : "");
	escape_text(out, totals->no_stacks_reason);
	buffer_add_u8(out, '\n');
}

static bool has_page_fault_event(const struct profile *profile)
{
	array_for_each(class, &profile->classes) {
		const char *name = (*class)->event->info.name;
		if (strcmp(name, "page-faults") == 0 || strcmp(name, "minor-faults") == 0)
			return true;
	}
	return false;
}

void header_append_memory_advice(const struct profile *profile, struct buffer *out)
{
	if (has_page_fault_event(profile))
		buffer_printf(out, "Hint: page faults also count memory that was freed again; "
				   "--memory shows what is still held\n");
	if (profile->measure != MEASURE_MEMORY || profile->memory_metric != METRIC_RESIDENT ||
	    !profile->classes.count)
		return;
	uint32_t tgid = profile->sources[profile->source_count - 1].memory.largest.tgid;
	char pid[16] = "PID";
	if (tgid)
		snprintf(pid, sizeof(pid), "%u", tgid);
	buffer_printf(out,
		      "Hint: a page that an allocator or collector reuses is credited to its first "
		      "touch; for exact results: sysprofd --pid %s --event malloc --duration 1m\n",
		      pid);
}
