#include "libpp/explain/query.h"

#include <stdarg.h>
#include <stdio.h>

#define NOTE_COUNT_MAX 32

const char *explain_intern_string(struct explain_context *context, const char *text)
{
	const char *copy = pool_intern_string(&context->explanation->strings, text);
	context->is_out_of_memory |= !copy;
	return copy ?: "";
}

const char *explain_intern_buffer(struct explain_context *context, struct buffer *text)
{
	const char *copy = explain_intern_string(context, buffer_get_text(text));
	context->is_out_of_memory |= text->failed;
	return copy;
}

void explain_add_note(struct explain_context *context, const char *format, ...)
{
	char text[1024];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	struct explanation *explanation = context->explanation;
	const char *note = explain_intern_string(context, text);
	array_for_each(existing, &explanation->notes)
		if (*existing == note)
			return;
	if (explanation->notes.count < NOTE_COUNT_MAX && !array_push(&explanation->notes, note))
		context->is_out_of_memory = true;
}

static void add_warning_note(const char *text, void *context)
{
	explain_add_note(context, "%s", text);
}

/* Return a list that borrows *@value as its only value. */
static struct spec_list make_list(const char *const *value)
{
	return (struct spec_list){ .values.entries = { .items = (char **)value, .count = 1 } };
}

/* Narrow the shallow copy @spec for @query. @states receives the numbers of `state:`. */
static void narrow_spec(struct spec *spec, const struct query *query, struct time_range range,
			uint64_t states[static THREAD_STATE_COUNT])
{
	static const char *const state_value = "";
	spec->since = range.start;
	spec->until = range.end;
	if (query->service)
		spec->tags[TAG_SERVICE] = make_list(&query->service);
	if (query->symbol)
		spec->tags[TAG_SYMBOL] = make_list(&query->symbol);

	struct spec_list *list = &spec->tags[TAG_STATE];
	if (!measure_has_waits(query->measure)) {
		*list = (struct spec_list){};
	} else if (query->state_mask) {
		*list = make_list(&state_value);
		list->numbers.items = states;
		for (int state = 0; state < THREAD_STATE_COUNT; state++)
			if (query->state_mask & 1U << state)
				states[list->numbers.count++] = state;
	}
}

/*
 * The garbage collector of an interpreter is among its internal frames, and hiding them would need
 * the stacks. But they change the image that a sample belongs to.
 */
static bool can_load_internal_frames(const struct explain_context *context)
{
	const struct spec *spec = explain_get_spec(context);
	return !context->options->fleet_url && !spec_has_tag(spec, TAG_LIB_IMAGE) &&
	       !spec_has_tag(spec, TAG_IMAGE_EXCLUDE);
}

int query_load_profile(struct explain_context *context, const struct query *query,
		       struct profile **profile)
{
	uint64_t states[THREAD_STATE_COUNT];
	struct specs specs = {};
	if (query->baseline.start < query->baseline.end) {
		specs.entries[0] = context->specs->entries[0];
		narrow_spec(&specs.entries[specs.count++], query, query->baseline, states);
	}
	specs.entries[specs.count] = *explain_get_spec(context);
	narrow_spec(&specs.entries[specs.count++], query, query->range, states);

	const struct explain_options *options = context->options;
	struct load_options load = {
		.session_dir = options->load->session_dir,
		.symbols = options->load->symbols,
		.query_context = options->load->query_context,
		.measure = query->measure,
		.needs = query->needs | NEED_SERVICE,
		.exclude_dependent = options->load->exclude_dependent,
		.native = query->measure == MEASURE_CPU && can_load_internal_frames(context),
		.no_inline = options->load->no_inline,
		.allows_empty = !query->requires_samples,
		.usage_only = query->measure == MEASURE_MEMORY && !(query->needs & NEED_STACKS),
		.skips_flush = true,
		.separates_segments = query->separates_segments,
		.names_waker_services = true,
		.bucket_seconds = query->bucket_seconds,
		.bucket_count_max = query->bucket_count_max,
	};
	/* A query context retains its symbol options, and outlives @context. */
	if (!load.query_context) {
		load.symbols.warn = add_warning_note;
		load.symbols.context = context;
	}
	int ret = options->load_profile ? options->load_profile(&specs, &load, options->context,
								profile, context->err)
					: load_profile(&specs, &load, profile, context->err);
	/* Whole runs of a command would be compared in seconds per run. */
	if (ret == 0)
		(*profile)->sources[0].has_partial_runs = true;
	return ret;
}

int query_find_class(const struct profile *profile)
{
	int found = -1;
	array_for_each(class, &profile->classes) {
		const struct event_info *event = &(*class)->event->info;
		if (event->unit != UNIT_OCCURRENCES)
			return (*class)->id;
		if (found < 0 && event->period_ns)
			found = (*class)->id;
	}
	return found;
}
