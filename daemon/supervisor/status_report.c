#include "daemon/supervisor/status_report.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <json-c/json.h>

#include "daemon/supervisor/hooks.h"
#include "daemon/supervisor/loader.h"
#include "daemon/supervisor/status_history.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/procfs.h"
#include "libutil/units.h"

static const char *const scope_names[] = { "machine", "command", "pid", "cgroup" };

DEFINE_CLEANUP(struct json_object *, json_object_put)

static void set_integer(struct json_object *object, const char *key, int64_t value)
{
	json_object_object_add(object, key, json_object_new_int64(value));
}

static void set_double(struct json_object *object, const char *key, double value)
{
	char text[32];
	snprintf(text, sizeof(text), "%.3f", value);
	json_object_object_add(object, key, json_object_new_double_s(value, text));
}

static void set_string(struct json_object *object, const char *key, const char *text)
{
	json_object_object_add(object, key, json_object_new_string(text));
}

static void add_resource_usage(pid_t pid, double *cpu_seconds, uint64_t *memory_bytes)
{
	clockid_t clock;
	if (clock_getcpuclockid(pid, &clock) == 0)
		*cpu_seconds += units_get_time_ns(clock) / 1e9;

	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	cleanup(buffer_free) struct buffer text = {};
	uint64_t kilobytes;
	if (file_read_path(AT_FDCWD, path, &text, PROCFS_SIZE_MAX) == 0 &&
	    procfs_parse_status_number(buffer_get_text(&text), "RssAnon", 0, &kilobytes))
		*memory_bytes += kilobytes << 10;
}

static struct json_object *encode_events(const struct run_info *run)
{
	struct json_object *events = json_object_new_array();
	for (const struct event_info *event = run->events; event < run->events + run->event_count;
	     event++) {
		if (!event_is_on_cpu(event))
			continue;
		struct json_object *object = json_object_new_object();
		set_string(object, "name", event->name);
		set_integer(object, "count", event->period);
		if (event->period_ns)
			set_integer(object, "frequency", 1e9 / event->period_ns + 0.5);
		json_object_array_add(events, object);
	}
	return events;
}

/* The recorder's text is untrusted, and may lack a terminator. */
static struct json_object *encode_untrusted_text(const char *text)
{
	char copy[STATUS_DIAGNOSTIC_SIZE] = "";
	memcpy(copy, text, strnlen(text, sizeof(copy) - 1));
	for (char *position = copy; *position; position++)
		if (!isascii(*position) || iscntrl(*position))
			*position = '?';
	return json_object_new_string(copy);
}

static struct json_object *encode_diagnostics(const struct shared_status *status)
{
	struct json_object *diagnostics = json_object_new_array();
	for (size_t i = 0; i < STATUS_DIAGNOSTICS_MAX; i++)
		if (*status->diagnostics[i])
			json_object_array_add(diagnostics,
					      encode_untrusted_text(status->diagnostics[i]));
	return diagnostics;
}

static void set_problem(struct json_object *report, const char *problem)
{
	json_object_object_add(report, "degraded", json_object_new_boolean(problem != NULL));
	if (problem)
		json_object_object_add(report, "problem", encode_untrusted_text(problem));
}

void status_report_encode_unresponsive(const char *problem, struct buffer *response)
{
	cleanup(json_object_put_p) struct json_object *report = json_object_new_object();
	set_problem(report, problem);
	buffer_printf(response, "%s",
		      json_object_to_json_string_ext(report, JSON_C_TO_STRING_PLAIN));
}

/* Return the name of the mechanism that copies stacks for @perf_events. */
static const char *get_stack_mode_name(const struct perf_events *perf_events)
{
	if (!perf_events->has_callgraph)
		return "none";
	return perf_events->loader ? "bpf" : "kernel";
}

static void encode_off_cpu_status(const struct recording *recording, struct json_object *report)
{
	const struct shared_status *status = recording->status;
	json_object_object_add(report, "off_cpu",
			       json_object_new_boolean(recording->run.has_waits));
	set_string(report, "no_off_cpu_reason", recording->run.no_waits_reason ?: "");
	set_integer(report, "off_cpu_samples", status->wait_sample_count);
	set_integer(report, "off_cpu_thinning", MAX(status->hook_thinning, 1));
	set_double(report, "scheduler_hook_seconds", status->scheduler_hook_ns / 1e9);
}

static void encode_memory_status(const struct recording *recording, struct json_object *report)
{
	json_object_object_add(report, "memory_usage",
			       json_object_new_boolean(recording->run.has_memory));
	json_object_object_add(report, "memory_stacks",
			       json_object_new_boolean(recording->has_memory_hooks));
	set_string(report, "no_memory_reason", recording->run.no_memory_reason ?: "");
	set_integer(report, "memory_samples", recording->status->memory_sample_count);
}

void status_report_encode_json(const struct recording *recording, pid_t recorder_pid,
			       int64_t start_ns, const char *problem, char *text, size_t size)
{
	const struct shared_status *status = recording->status;
	const struct perf_events *perf_events = &recording->perf_events;
	double cpu_seconds = 0;
	uint64_t memory = 0;
	add_resource_usage(getpid(), &cpu_seconds, &memory);
	if (recorder_pid)
		add_resource_usage(recorder_pid, &cpu_seconds, &memory);

	cleanup(json_object_put_p) struct json_object *report = json_object_new_object();
	set_problem(report, problem);
	set_integer(report, "pid", getpid());
	set_integer(report, "recorder_pid", recorder_pid);
	set_double(report, "seconds", (units_get_time_ns(CLOCK_MONOTONIC) - start_ns) / 1e9);
	set_string(report, "scope", scope_names[recording->run.scope]);
	set_integer(report, "cpus", recording->run.cpu_count);
	json_object_object_add(report, "events", encode_events(&recording->run));
	set_string(report, "stacks", get_stack_mode_name(perf_events));
	set_integer(report, "samples", status->sample_count);
	set_integer(report, "truncated", status->truncated_count);
	set_integer(report, "lost", status->losses[LOSS_OVERRUN]);
	set_integer(report, "throttled", status->losses[LOSS_THROTTLED]);
	set_integer(report, "dropped", status->losses[LOSS_DROPPED]);
	set_integer(report, "shed", status->subsampled_count);
	encode_off_cpu_status(recording, report);
	encode_memory_status(recording, report);
	set_integer(report, "retain_seconds", status_get_limits(status).retain_ms / 1000);
	set_integer(report, "max_store_bytes", status_get_limits(status).max_size);
	set_integer(report, "recorder_failures", status->failure_count);
	set_double(report, "cpu_seconds", cpu_seconds);
	set_integer(report, "memory_bytes", memory);
	set_integer(report, "ring_bytes",
		    perf_events->cpus.count * perf_events->ring_size +
			    hooks_get_maps(loader_get_hooks(perf_events->loader)).ring_size);
	json_object_object_add(report, "notes", encode_diagnostics(status));
	snprintf(text, size, "%s", json_object_to_json_string_ext(report, JSON_C_TO_STRING_PLAIN));
}

static int64_t get_integer(struct json_object *object, const char *key)
{
	return json_object_get_int64(json_object_object_get(object, key));
}

static double get_double(struct json_object *object, const char *key)
{
	return json_object_get_double(json_object_object_get(object, key));
}

static const char *get_string(struct json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key)) ?: "";
}

/* Return element @index of the array @key in @object, or NULL if there is none. */
static struct json_object *get_array_item(struct json_object *object, const char *key, size_t index)
{
	struct json_object *array = json_object_object_get(object, key);
	return json_object_is_type(array, json_type_array) ? json_object_array_get_idx(array, index)
							   : NULL;
}

static void print_off_cpu_status(struct json_object *report)
{
	if (!get_integer(report, "off_cpu")) {
		printf("off-CPU:  not recorded: %s\n", get_string(report, "no_off_cpu_reason"));
		return;
	}
	double hook_seconds = get_double(report, "scheduler_hook_seconds");
	printf("off-CPU:  %" PRId64 " samples", get_integer(report, "off_cpu_samples"));
	if (get_integer(report, "off_cpu_thinning") > 1)
		printf(", now thinned to one in %" PRId64, get_integer(report, "off_cpu_thinning"));
	printf("; scheduler hooks: %.2f s of CPU (%.3f%% of one)\n", hook_seconds,
	       100 * hook_seconds / MAX(get_double(report, "seconds"), 0.001));
}

static void print_memory_status(struct json_object *report)
{
	if (get_integer(report, "memory_stacks"))
		printf("memory:   %" PRId64 " samples\n", get_integer(report, "memory_samples"));
	else
		printf("memory:   %s: %s\n",
		       get_integer(report, "memory_usage")
			       ? "usage only, without stacks or OOM kills"
			       : "not recorded",
		       get_string(report, "no_memory_reason"));
}

static void print_daemon_status(struct json_object *report)
{
	printf("running:  pid %" PRId64 ", for %.0f s, on %" PRId64 " CPUs (%s)\n",
	       get_integer(report, "pid"), get_double(report, "seconds"),
	       get_integer(report, "cpus"), get_string(report, "scope"));
	struct json_object *element;
	for (size_t i = 0; (element = get_array_item(report, "events", i)); i++) {
		if (get_integer(element, "frequency"))
			printf("event:    %s at %" PRId64 " Hz\n", get_string(element, "name"),
			       get_integer(element, "frequency"));
		else
			printf("event:    %s, one in %" PRId64 "\n", get_string(element, "name"),
			       get_integer(element, "count"));
	}
	printf("samples:  %" PRId64 " (%" PRId64 " truncated); %" PRId64 " lost, %" PRId64
	       " throttled, %" PRId64 " dropped\n",
	       get_integer(report, "samples"), get_integer(report, "truncated"),
	       get_integer(report, "lost"), get_integer(report, "throttled"),
	       get_integer(report, "dropped"));
	print_off_cpu_status(report);
	print_memory_status(report);
	char memory[16], rings[16];
	printf("cost:     %.2f s of CPU (%.3f%% of one), %s of memory, %s of rings\n",
	       get_double(report, "cpu_seconds"),
	       100 * get_double(report, "cpu_seconds") / MAX(get_double(report, "seconds"), 0.001),
	       units_format_size(get_integer(report, "memory_bytes"), memory),
	       units_format_size(get_integer(report, "ring_bytes"), rings));
	for (size_t i = 0; (element = get_array_item(report, "notes", i)); i++)
		printf("note:     %s\n", json_object_get_string(element));
}

int status_report_print(const struct options *options, const char *path, const char *response,
			struct error *err)
{
	cleanup(json_object_put_p) struct json_object *report =
		json_tokener_parse(response ?: "{}");
	if (!json_object_is_type(report, json_type_object))
		return error_set(err, EBADMSG, "the daemon's status response is not a JSON object");
	json_object_object_add(report, "running", json_object_new_boolean(response != NULL));
	set_string(report, "session", options->session);
	set_string(report, "store", path);
	autofree char *real_path = realpath(path, NULL);
	set_integer(report, "store_bytes", real_path ? file_get_tree_size(AT_FDCWD, real_path) : 0);
	status_history_encode_json(path, options->session, report);
	int result = get_integer(report, "degraded") ? STATUS_REPORT_DEGRADED : 0;

	if (options->json) {
		puts(json_object_to_json_string_ext(
			report, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
					JSON_C_TO_STRING_NOSLASHESCAPE));
		return result;
	}
	if (!response)
		puts("not running");
	if (result == STATUS_REPORT_DEGRADED)
		printf("degraded: %s\n", get_string(report, "problem"));
	if (get_integer(report, "pid"))
		print_daemon_status(report);
	char size[16];
	printf("store:    %s, session %s, %s in all\n", path, options->session,
	       units_format_size(get_integer(report, "store_bytes"), size));
	status_history_print_text(report);
	return result;
}
