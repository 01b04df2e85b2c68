#include "libpp/query/diagnose.h"

#include <inttypes.h>
#include <stdio.h>

#include "libpp/query/query_context.h"
#include "libpp/query/select.h"
#include "libutil/error.h"

/* The maximum number of sessions that an error message lists. */
#define LISTED_SESSIONS_MAX 5

static int find_session(const struct load_input *input, struct session_info *result,
			struct error *err)
{
	cleanup(array_free) struct session_list sessions = {};
	int ret = store_list_sessions(input->store, &sessions, err);
	if (ret < 0)
		return ret;
	struct suggestion suggestion = { .input = input->session };
	array_for_each(session, &sessions.entries) {
		*result = *session;
		if (strcmp(session->name, input->session) == 0)
			return 0;
		suggestion_add_candidate(&suggestion, session->name, session->name);
	}
	if (!sessions.entries.count)
		return error_set(err, ENODATA,
				 "no samples in %s yet; record some with 'sysprofd --start' or "
				 "'sysprofd -- COMMAND'",
				 store_get_path(input->store));
	if (strcmp(input->session, STORE_CURRENT) == 0 || !suggestion.is_close) {
		cleanup(buffer_free) struct buffer names = {};
		for (size_t i = 0; i < MIN(sessions.entries.count, LISTED_SESSIONS_MAX); i++)
			buffer_printf(&names, "%ssession:%s", i ? ", " : "",
				      sessions.entries.items[i].name);
		return error_set(err, ENODATA, "%s has no session '%s'; it has %s%s",
				 store_get_path(input->store), input->session,
				 buffer_get_text(&names),
				 sessions.entries.count > LISTED_SESSIONS_MAX
					 ? " and more, which --sessions lists"
					 : "");
	}
	return error_set(err, ENODATA,
			 "%s has no session '%s'; the closest is session:%s, and --sessions lists "
			 "all sessions",
			 store_get_path(input->store), input->session, suggestion.best_match);
}

int diagnose_missing_sessions(const struct load_inputs *inputs, struct error *err)
{
	array_for_each(input, &inputs->entries) {
		/* The session of a running daemon may have no commit yet. */
		if (input->source && input->source->has_daemon)
			continue;
		struct session_info session;
		int ret = input->segments.entries.count ? 0 : find_session(input, &session, err);
		if (ret < 0)
			return ret;
	}
	return 0;
}

/* For each tag: whether it matches any value in isolation, and otherwise the closest value. */
struct tag_search {
	const struct spec *spec;
	enum profile_measure measure;
	bool matched[SPEC_TAG_COUNT];
	struct suggestion suggestions[SPEC_TAG_COUNT];
};

static void add_text_candidate(struct tag_search *search, enum spec_tag tag, const char *text)
{
	if (!spec_has_tag(search->spec, tag) || search->matched[tag])
		return;
	search->matched[tag] = select_matches_text(search->spec, tag, text);
	struct suggestion *suggestion = &search->suggestions[tag];
	suggestion->input = basename(search->spec->tags[tag].values.entries.items[0]);
	suggestion_add_candidate(suggestion, text, basename(text));
}

static void add_number_candidate(struct tag_search *search, enum spec_tag tag, uint64_t number)
{
	if (!spec_has_tag(search->spec, tag))
		return;
	char text[24];
	snprintf(text, sizeof(text), "%" PRIu64, number);
	search->matched[tag] |= select_matches_number(search->spec, tag, number);
	search->suggestions[tag].input = search->spec->tags[tag].values.entries.items[0];
	suggestion_add_candidate(&search->suggestions[tag], text, text);
}

static void add_service_candidates(struct tag_search *search, const struct task_info *task,
				   const char *application)
{
	struct service_names names;
	service_names_init(&names, task, application);
	add_text_candidate(search, TAG_SERVICE, names.service);
	add_text_candidate(search, TAG_CONTAINER, names.container);
	add_text_candidate(search, TAG_SCRIPT, names.script);
	search->matched[TAG_CONTAINER] |= select_matches_container(search->spec, &names);
}

static void add_segment_candidates(struct tag_search *search, const struct segment *segment)
{
	add_text_candidate(search, TAG_HOST, segment->run.host);
	array_for_each(image, &segment->images) {
		if (!image->sample_count && search->measure == MEASURE_CPU)
			continue;
		add_text_candidate(search, TAG_UNTAGGED, image->info.path);
		add_text_candidate(search, TAG_LIB_IMAGE, image->info.path);
	}
	array_for_each(task, &segment->tasks) {
		const char *application = segment->images.items[task->executable_image].info.path;
		add_text_candidate(search, TAG_UNTAGGED, application);
		add_text_candidate(search, TAG_IMAGE, application);
		add_text_candidate(search, TAG_COMM, task->comm);
		add_text_candidate(search, TAG_CGROUP, task->cgroup);
		add_service_candidates(search, task, application);
		add_number_candidate(search, TAG_TGID, task->tgid);
		add_number_candidate(search, TAG_TID, task->tid);
		add_number_candidate(search, TAG_USER, task->uid);
	}
	for (uint32_t i = 0; i < segment->run.event_count; i++) {
		if (!event_is_on_cpu(&segment->run.events[i]) || search->measure == MEASURE_MEMORY)
			continue;
		add_text_candidate(search, TAG_EVENT, segment->run.events[i].name);
		add_number_candidate(search, TAG_COUNT, segment->run.events[i].period);
		add_number_candidate(search, TAG_UNIT_MASK, segment->run.events[i].unit_mask);
	}
}

int diagnose_unmatched_tag(const struct spec *spec, enum spec_tag tag,
			   const struct suggestion *suggestion, struct error *err)
{
	static const char *const hints[SPEC_TAG_COUNT] = {
		[TAG_UNTAGGED] = ("; values other than images need a tag such as symbol:, comm:, "
				  "service: or pid:"),
		[TAG_IMAGE] = "; sysreport --by=app lists the programs",
		[TAG_LIB_IMAGE] = "; sysreport --by=image lists the images",
		[TAG_TGID] = "; sysreport --by=tgid lists the processes",
		[TAG_TID] = "; sysreport --by=tid lists the threads",
		[TAG_COMM] = "; sysreport --by=comm lists the commands",
		[TAG_USER] = "; sysreport --by=user lists the users",
		[TAG_CGROUP] = "; sysreport --by=cgroup lists the cgroups",
		[TAG_SERVICE] = "; sysreport --by=service lists the services",
		[TAG_CONTAINER] = "; sysreport --by=container lists the containers",
		[TAG_SCRIPT] = "; sysreport --by=script lists the scripts",
		[TAG_SYMBOL] = "; sysreport -l lists the functions",
		[TAG_HOST] = "; sysreport --by=host lists the hosts",
	};
	const char *name = spec_get_written_tag_name(spec, tag);
	const char *value = spec->tags[tag].values.entries.items[0];
	if (tag == TAG_IMAGE && strstr(value, ".so"))
		return error_set(
			err, ENODATA,
			"no program matches image:%.150s; select a library with lib-image:", value);
	if (!suggestion->is_close && hints[tag])
		return error_set(err, ENODATA, "no samples match %s%.150s%s", name, value,
				 hints[tag]);
	return error_set(err, ENODATA, "no samples match %s%.150s; the closest is %s%s", name,
			 value, name, suggestion->best_match);
}

int diagnose_no_functions(const struct profile *profile, const struct string_list *included,
			  struct error *err)
{
	struct suggestion suggestion = { .input = included->entries.count
							  ? included->entries.items[0]
							  : "" };
	array_for_each(function, &profile->functions)
		suggestion_add_candidate(&suggestion, (*function)->name, (*function)->name);
	if (included->entries.count && suggestion.is_close &&
	    strcmp(suggestion.best_match, suggestion.input) != 0)
		return error_set(err, ENODATA,
				 "-i and -e exclude every function; the closest to %.150s is %s",
				 suggestion.input, suggestion.best_match);
	return error_set(err, ENODATA,
			 "-i and -e exclude every function with samples; specify full names as "
			 "sysreport -l shows them, or patterns such as 'shop.*'");
}

void diagnose_append_no_waits_reasons(const struct profile_source *source, struct buffer *out)
{
	array_for_each(reason, &source->no_waits_reasons)
		buffer_printf(out, "%s%s", reason == source->no_waits_reasons.items ? "" : "; ",
			      **reason ? *reason
				       : "an older version of sysprofd made the recording");
}

int diagnose_missing_waits(const struct profile_source *source, struct error *err)
{
	if (diagnose_lacks_waits(source)) {
		cleanup(buffer_free) struct buffer reasons = {};
		diagnose_append_no_waits_reasons(source, &reasons);
		return error_set(err, ENODATA, "off-CPU time was not recorded: %s",
				 buffer_get_text(&reasons));
	}
	char length[TIME_TEXT_SIZE];
	if (source->idle_microseconds)
		return error_set(
			err, ENODATA,
			"the selected threads only waited for work, for %s in total; add "
			"state:idle to show where",
			time_format_duration(source->idle_microseconds / MICROSECONDS_PER_SECOND,
					     length));
	return 0;
}

/* Return the end of a message for a specification that selects no CPU samples in @source. */
static const char *get_off_cpu_hint(const struct profile *profile,
				    const struct profile_source *source)
{
	if (profile->measure != MEASURE_CPU || !source->has_waits)
		return "";
	return "; --off-cpu shows where threads waited";
}

/* Report the specification as a whole, when no single tag has a suggestion. */
static int diagnose_specification(const struct spec *spec, bool exclude_dependent, const char *hint,
				  struct error *err)
{
	if (exclude_dependent)
		return error_set(err, ENODATA,
				 "no samples%s%.300s are in a program's main executable, which -x "
				 "requires; omit -x",
				 *spec->text ? " of " : "", spec->text);
	if (!*spec->text)
		return error_set(err, ENODATA,
				 "no waits were recorded; --wall also shows running threads");
	if (spec_has_tag(spec, TAG_STATE))
		return error_set(
			err, ENODATA,
			"no samples match '%.300s'; --by=state without state: lists the states",
			spec->text);
	if (!strchr(spec->text, ' '))
		return error_set(err, ENODATA, "no samples match %.300s%s", spec->text, hint);
	return error_set(err, ENODATA,
			 "no samples match all of '%.300s'; remove one of the terms%s", spec->text,
			 hint);
}

int diagnose_missing_memory(const struct profile_source *source, bool usage_only, struct error *err)
{
	if (!source->spans.count || (usage_only ? source->has_memory : source->memory.has_stacks))
		return 0;
	const char *reason = source->memory.no_stacks_reason;
	if (!reason || !*reason)
		reason = "an older version of sysprofd made the recording";
	if (!source->has_memory)
		return error_set(err, ENODATA, "memory was not recorded: %s", reason);
	return error_set(
		err, ENODATA,
		"memory was not recorded by stack: %s; --memory --by=service shows the usage",
		reason);
}

int diagnose_no_growth(const struct profile *profile, const struct spec *spec, struct error *err)
{
	static const char *const texts[MEMORY_METRIC_COUNT] = {
		[METRIC_RESIDENT] =
			"no sampled page that was first touched in this time is still held",
		[METRIC_LIVE] = "no sampled allocation of this time is still live",
		[METRIC_ALLOCATED] = "no allocation was sampled in this time",
	};
	int64_t restart_ms = 0;
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++)
		restart_ms = MAX(restart_ms, profile->sources[diff_index].memory.restart_ms);
	char time[TIME_TEXT_SIZE];
	if (restart_ms)
		return error_set(err, ENODATA,
				 "no memory that was sampled since the recorder restarted at %s is "
				 "still held; until: with that time shows the earlier samples",
				 time_format_timestamp(restart_ms / 1000, time));
	return error_set(err, ENODATA, "%s%s%.300s; %s", texts[profile->memory_metric],
			 *spec->text ? " for " : "", spec->text,
			 profile->memory_metric == METRIC_LIVE
				 ? "event:malloc-allocated shows all allocations"
				 : "--memory --by=service shows the usage");
}

static int diagnose_tags(const struct profile *profile, const char *hint, const struct spec *spec,
			 const struct load_inputs *inputs, bool exclude_dependent,
			 struct error *err)
{
	struct tag_search search = { .spec = spec, .measure = profile->measure };
	if (measure_has_waits(profile->measure))
		add_text_candidate(&search, TAG_EVENT, measure_get_name(profile->measure));
	array_for_each(input, &inputs->entries) {
		array_for_each(info, &input->segments.entries) {
			cleanup(segment_close_p) struct segment *segment = NULL;
			int ret = segment_open(input->store, info->id, &segment, err);
			if (ret == -EBADMSG)
				continue;
			if (ret < 0)
				return ret;
			add_segment_candidates(&search, segment);
		}
	}
	array_for_each(function, &profile->functions) {
		add_text_candidate(&search, TAG_SYMBOL, (*function)->name);
		search.matched[TAG_SYMBOL] |=
			select_matches_symbol(spec, (*function)->name, (*function)->raw_name);
	}

	for (int tag = 0; tag < SPEC_TAG_COUNT; tag++) {
		const struct suggestion *suggestion = &search.suggestions[tag];
		/* Containers and scripts are optional, so these tags may have no candidates. */
		bool is_searched = tag == TAG_CONTAINER || tag == TAG_SCRIPT
					   ? suggestion->input != NULL
					   : *suggestion->best_match != 0;
		if (!search.matched[tag] && is_searched)
			return diagnose_unmatched_tag(spec, tag, suggestion, err);
	}
	if (profile->measure == MEASURE_MEMORY && !exclude_dependent)
		return diagnose_no_growth(profile, spec, err);
	return diagnose_specification(spec, exclude_dependent, hint, err);
}

static int diagnose_time_range(const struct spec *spec, const struct load_input *input,
			       const char *hint, struct error *err)
{
	struct session_info session = {};
	int ret = find_session(input, &session, err);
	if (ret < 0)
		return ret;
	if (*hint)
		return error_set(err, ENODATA, "session %s in %s has no CPU samples%s%s",
				 input->session, store_get_path(input->store),
				 spec->since == INT64_MIN && spec->until == INT64_MAX
					 ? ""
					 : " in this time range",
				 hint);
	if (!session.sample_count || (spec->since == INT64_MIN && spec->until == INT64_MAX))
		return error_set(err, ENODATA,
				 "session %s in %s has no samples yet; record for longer, or at a "
				 "higher --frequency",
				 input->session, store_get_path(input->store));

	char since[TIME_TEXT_SIZE], until[TIME_TEXT_SIZE];
	char start[TIME_TEXT_SIZE], end[TIME_TEXT_SIZE];
	return error_set(
		err, ENODATA,
		"no samples from %s to %s; session %s covers %s to %s, and --timeline shows its "
		"gaps",
		spec->since == INT64_MIN ? "the start" : time_format_timestamp(spec->since, since),
		spec_has_tag(spec, TAG_UNTIL) ? time_format_timestamp(spec->until, until) : "now",
		input->session, time_format_timestamp(session.start_ms / 1000, start),
		time_format_timestamp(howmany(session.end_ms, 1000), end));
}

static int diagnose_source(const struct profile *profile, const struct profile_source *source,
			   const struct spec *spec, const struct load_inputs *inputs,
			   const struct load_options *options, struct error *err)
{
	const char *hint = get_off_cpu_hint(profile, source);
	bool is_damaged = source->damaged_count && source->damage_messages.count;
	bool has_data = source->recorded_count;
	if (profile->measure != MEASURE_CPU)
		has_data = !is_damaged && source->spans.count;
	int ret = profile->measure == MEASURE_MEMORY
			  ? diagnose_missing_memory(source, options->usage_only, err)
			  : diagnose_missing_waits(source, err);
	if (ret < 0)
		return ret;
	/* Segments of other hosts are skipped and are not included in the recorded count. */
	if (has_data ||
	    (spec_has_tag(spec, TAG_HOST) && inputs->entries.items[0].segments.entries.count))
		return diagnose_tags(profile, hint, spec, inputs, options->exclude_dependent, err);
	if (is_damaged)
		return error_set(err, ENODATA, "%.300s; run 'sysprofd --check -d DIR' on %s",
				 source->damage_messages.items[0],
				 store_get_path(inputs->entries.items[0].store));
	return diagnose_time_range(spec, &inputs->entries.items[0], hint, err);
}

int diagnose_no_samples(const struct profile *profile, uint32_t diff_index, const struct spec *spec,
			const struct load_inputs *inputs, const struct load_options *options,
			struct error *err)
{
	int ret =
		diagnose_source(profile, &profile->sources[diff_index], spec, inputs, options, err);
	if (err && profile->source_count == 2)
		return error_set(err, -ret, "%s profile: %s", diff_index ? "second" : "first",
				 err->message);
	return ret;
}
