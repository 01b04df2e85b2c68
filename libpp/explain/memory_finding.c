#include "libpp/explain/memory_finding.h"

#include "libpp/explain/call_path.h"
#include "libpp/explain/processes.h"
#include "libutil/units.h"

/* Sampled stacks name the code only if they have this fraction of the measured bytes. */
#define ATTRIBUTED_FRACTION_MIN 0.5
/* An OOM kill ranks above every other kind. */
#define OOM_KILL_SCORE 1e12

static void find_path(const struct selection *selection, double bytes, struct finding *finding)
{
	if (selection->after < ATTRIBUTED_FRACTION_MIN * bytes ||
	    !call_path_find(selection, CALL_PATH_SHARE_MIN, &finding->path))
		return;
	finding->path.share = MIN(finding->path.share, finding->path.during / bytes);
}

int memory_finding_describe_growth(const struct selection *selection, struct finding *finding)
{
	finding->kind = FINDING_MEMORY_GROWTH;
	finding->summary = "memory growth";
	find_path(selection, finding->during - finding->before, finding);
	/* The selection has no baseline, so only the usage shows whether the service is new. */
	int ret = finding->before ? 0 : processes_describe_new_process(selection, finding);
	return ret < 0 ? ret : 1;
}

struct finding memory_finding_describe_oom_kill(struct explain_context *context,
						const struct profile_oom_kill *victim)
{
	const struct oom_kill *kill = &victim->kill;
	char limit[16];
	cleanup(buffer_free) struct buffer summary = {};
	buffer_printf(&summary, "OOM kill of %s (pid %u), ", victim->comm, victim->tgid);
	if (!*kill->limit_cgroup)
		buffer_printf(&summary, "because the machine ran out of memory");
	else if (kill->limit_bytes)
		buffer_printf(&summary, "at the %s limit of cgroup %s",
			      units_format_size(kill->limit_bytes, limit), kill->limit_cgroup);
	else
		buffer_printf(&summary, "at the limit of cgroup %s", kill->limit_cgroup);
	return (struct finding){
		.kind = FINDING_OOM_KILL,
		.service = explain_intern_string(context, victim->service),
		.summary = explain_intern_buffer(context, &summary),
		.range = { kill->time_ms / 1000, kill->time_ms / 1000 + 1 },
		.resolution_seconds = 1,
		.has_onset = true,
		.has_ended = true,
		.unit = FINDING_UNIT_BYTES,
		.during = memory_sizes_get_usage(&kill->sizes),
		.process = explain_intern_string(context, victim->comm),
		.parent_process = "",
		.pid = victim->tgid,
		.holder_service = "",
		.score = OOM_KILL_SCORE,
		.command = "",
	};
}

static bool has_pid(struct attribution *attribution, const struct profile_sample *sample,
		    const void *pid)
{
	return attribution_get_task(attribution, sample)->tgid == *(const uint32_t *)pid;
}

void memory_finding_attribute_oom_kill(const struct selection *selection, struct finding *finding)
{
	cleanup(selection_free) struct selection victim =
		selection_filter(selection, has_pid, &finding->pid, true);
	find_path(&victim, MAX(finding->during, 1), finding);
}
