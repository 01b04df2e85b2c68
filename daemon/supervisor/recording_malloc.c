#include "daemon/supervisor/recording_malloc.h"

#include <inttypes.h>

#include "daemon/supervisor/events.h"
#include "daemon/supervisor/kernel_version.h"
#include "daemon/supervisor/loader.h"
#include "daemon/supervisor/malloc_probes.h"
#include "libdb/format/memory.h"
#include "libutil/error.h"

#define DEFAULT_PERIOD_BYTES 4096
#define PERIOD_BYTES_MAX (1 << 30)
/* Each of the two kinds of memory samples has two events. */
#define PERF_EVENTS_MAX (STORE_EVENTS_MAX - 4)

int recording_malloc_parse_event(struct recording *recording, const char *text, struct error *err)
{
	struct event_spec spec;
	int ret = event_split_spec(text, &spec, err);
	if (ret < 0 || strcasecmp(spec.name, EVENT_MALLOC) != 0)
		return MIN(ret, 0);
	if (recording->malloc_period_bytes)
		return error_set(err, EINVAL, "the event 'malloc' is given twice");
	if (spec.unit_mask || *spec.mask_name || !spec.includes_user)
		return error_set(err, EINVAL,
				 "the event 'malloc' takes only a count, as in malloc:%d",
				 DEFAULT_PERIOD_BYTES);
	if (spec.count > PERIOD_BYTES_MAX)
		return error_set(
			err, EINVAL,
			"the count of 'malloc' is in bytes, and must be at most %d, not %" PRIu64,
			PERIOD_BYTES_MAX, spec.count);
	if (options_get_scope(recording->options) == SCOPE_MACHINE)
		return error_set(err, EINVAL,
				 "--event malloc needs --pid, --cgroup or a command, because it "
				 "writes breakpoints into each process that it records");
	if (recording->options->no_callgraph)
		return error_set(err, EINVAL,
				 "--event malloc and --no-callgraph are mutually exclusive");
	recording->malloc_period_bytes = spec.count ?: DEFAULT_PERIOD_BYTES;
	return 1;
}

int recording_malloc_create_probes(struct recording *recording, const struct error *bpf_error,
				   struct error *err)
{
	if (!recording->malloc_period_bytes)
		return 0;
	const struct perf_events *perf_events = &recording->perf_events;
	if (perf_events->event_count > PERF_EVENTS_MAX)
		return error_set(err, EINVAL,
				 "--event malloc allows at most %d other events, not %u",
				 PERF_EVENTS_MAX, perf_events->event_count);
	if (!perf_events->loader)
		return error_set(err, ENOTSUP, "--event malloc needs BPF: %s", bpf_error->message);
	if (!kernel_version_is_at_least(kernel_version_read(), 6, 1, 0))
		return error_set(err, ENOTSUP, "--event malloc needs Linux 6.1 or later");
	struct hooks *hooks = loader_get_hooks(perf_events->loader);
	if (!hooks)
		return error_set(
			err, ENOTSUP,
			"--event malloc: the kernel rejected the hook that captures stacks");
	struct error cause;
	int ret = malloc_probes_create(hooks, recording->malloc_period_bytes,
				       &recording->malloc_probes, &cause);
	return ret < 0 ? error_set(err, -ret, "--event malloc: %s", cause.message) : 0;
}

void recording_malloc_add_events(struct recording *recording)
{
	if (!recording->malloc_probes)
		return;
	struct run_info *run = &recording->run;
	struct event_info event = { .name = EVENT_MALLOC_ALLOCATED,
				    .description = "memory that malloc() returned",
				    .period = recording->malloc_period_bytes,
				    .unit = UNIT_BYTES };
	run->events[run->event_count++] = event;
	event.name = EVENT_MALLOC_FREED;
	event.description = "allocated memory that was freed";
	run->events[run->event_count++] = event;
}
