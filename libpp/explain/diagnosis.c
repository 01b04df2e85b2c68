#include "libpp/explain/diagnosis.h"

#include "libpp/explain/command.h"
#include "libpp/explain/cpu_finding.h"
#include "libpp/explain/memory_finding.h"
#include "libpp/explain/wait_finding.h"

/* The call paths of a longer incident come from this much of its beginning. */
#define ATTRIBUTED_SECONDS_MAX 600
/* The code that filled the victim of an OOM kill is sought in this much time before it. */
#define OOM_HISTORY_SECONDS 86400
/* A burst has the code of an incident if that code has this fraction of the same excess there. */
#define PEER_FRACTION_MIN 0.4

static struct query make_query(const struct explain_context *context,
			       const struct incident *incident)
{
	struct query query = {
		.measure = incident_get_measure(incident),
		.needs = QUERY_ATTRIBUTION_NEEDS,
		.baseline = incident->baseline,
		.range = incident->range,
		.service = incident->service,
	};
	if (context->options->fleet_url)
		query.needs &= NEED_FUNCTIONS | NEED_STACKS | NEED_INLINES;
	if (incident->unit == FINDING_UNIT_THREADS) {
		query.state_mask = 1U << incident->state;
		query.needs |= incident->state == STATE_LOCK ? NEED_TID : 0;
	} else if (incident->unit == FINDING_UNIT_BYTES) {
		query.baseline = (struct time_range){};
		/* Usage is measured after the memory was touched. */
		query.range.start -= incident->resolution_seconds;
	}
	return query;
}

static struct finding create_finding(const struct incident *incident, double score)
{
	return (struct finding){
		.service = incident->service,
		.range = incident->range,
		.baseline = incident->baseline,
		.resolution_seconds = incident->resolution_seconds,
		.has_onset = incident->has_onset,
		.has_ended = incident->has_ended,
		.recurrence_days = incident->recurrence_days,
		.unit = incident->unit,
		.state = incident->state,
		.before = incident->before,
		.during = incident->during,
		.process = "",
		.parent_process = "",
		.holder_service = "",
		.score = score,
	};
}

/* Return 1 if the function of @finding also causes a peer of @incident, 0 if not, or -errno. */
static int is_in_peers(struct explain_context *context, const struct incident *incident,
		       const struct finding *finding)
{
	const struct call_path *path = &finding->path;
	if (!path->frames.count)
		return 1;
	struct query query = make_query(context, incident);
	query.needs = NEED_FUNCTIONS;
	query.symbol = call_path_get_function(path)->function;
	query.baseline = (struct time_range){};
	for (size_t i = 0; i < ARRAY_SIZE(incident->peers) && incident->peers[i].end; i++) {
		query.range = incident->peers[i];
		cleanup(attribution_free) struct attribution attribution = {};
		int ret = attribution_load(&attribution, context, &query);
		if (ret < 0)
			return ret;
		cleanup(selection_free) struct selection peer =
			selection_create(&attribution, incident->service);
		if (peer.after - path->before >= PEER_FRACTION_MIN * (path->during - path->before))
			return 1;
	}
	return 0;
}

static int describe_finding(const struct selection *selection, const struct query *query,
			    struct finding *finding)
{
	switch (finding->unit) {
	case FINDING_UNIT_CPUS:
		return cpu_finding_describe(selection, finding);
	case FINDING_UNIT_THREADS:
		return wait_finding_describe(selection, query, finding);
	default:
		return memory_finding_describe_growth(selection, finding);
	}
}

/* Move @finding into the explanation. Its command reports the ranges of @query. */
static int add_finding(struct explain_context *context, struct finding *finding,
		       const struct query *query)
{
	finding->command = command_format(context, finding, query);
	if (!array_push(&context->explanation->findings, *finding))
		return error_no_memory(context->err);
	*finding = (struct finding){};
	return 0;
}

int diagnosis_add_incident(struct explain_context *context, const struct incident *incident,
			   double score)
{
	struct query query = make_query(context, incident);
	if (incident->unit != FINDING_UNIT_BYTES && incident->resolution_seconds == 1)
		query.range.end = MIN(query.range.end, query.range.start + ATTRIBUTED_SECONDS_MAX);
	cleanup(attribution_free) struct attribution attribution = {};
	int ret = attribution_load(&attribution, context, &query);
	if (ret < 0)
		return ret;
	cleanup(selection_free) struct selection selection =
		selection_create(&attribution, incident->service);
	cleanup(finding_free) struct finding finding = create_finding(incident, score);
	ret = describe_finding(&selection, &query, &finding);
	if (ret <= 0)
		return ret;
	ret = incident->is_routine ? is_in_peers(context, incident, &finding) : 0;
	if (ret > 0)
		explain_add_note(context,
				 "%s: rises of %s time that are usual in its history are omitted.",
				 incident->service, thread_state_get_name(incident->state));
	if (ret)
		return MIN(ret, 0);

	if (incident->symbol) {
		finding.before = selection.before;
		finding.during = selection.after;
	}
	query.range.end = incident->range.end;
	/* A report needs samples in both ranges of a difference. */
	if (!selection.before)
		query.baseline = (struct time_range){};
	return add_finding(context, &finding, &query);
}

int diagnosis_add_oom_kill(struct explain_context *context, const struct finding *kill)
{
	struct query query = {
		.measure = MEASURE_MEMORY,
		.needs = QUERY_ATTRIBUTION_NEEDS,
		.range = { kill->range.start - OOM_HISTORY_SECONDS, kill->range.end },
		.service = kill->service,
	};
	cleanup(attribution_free) struct attribution attribution = {};
	int ret = attribution_load(&attribution, context, &query);
	if (ret < 0)
		return ret;
	cleanup(selection_free) struct selection selection =
		selection_create(&attribution, kill->service);
	cleanup(finding_free) struct finding finding = *kill;
	memory_finding_attribute_oom_kill(&selection, &finding);
	return add_finding(context, &finding, &query);
}
