/*
 * A label ends at the next candidate and at the end of its unwind range. Outside unwind ranges, the
 * following code may be a function whose symbol was stripped, so a label also ends after the last
 * instruction that is reachable from it.
 */
#include "pp/worker/labels.h"

#include "libutil/cleanup.h"
#include "pp/worker/control_flow.h"

#define END_SUFFIX "_end"

/* The code from a label outside all unwind ranges to the next candidate. */
struct label_span {
	uint64_t start, end;
	uint64_t reachable_end;
	uint8_t *visited;  /* one bit per byte, set at the start of each reachable instruction */
	bool lacks_locals; /* no table with local symbols has a label at @start */
};

struct flow_analysis {
	const struct object *binary;
	ARRAY(struct label_span) spans; /* sorted and disjoint */
	ARRAY(uint64_t) pending_addresses;
};

static void analysis_free(struct flow_analysis *analysis)
{
	array_for_each(span, &analysis->spans)
		free(span->visited);
	array_free(&analysis->spans);
	array_free(&analysis->pending_addresses);
}

static struct label_span *find_span(const struct flow_analysis *analysis, uint64_t address)
{
	struct label_span *spans = analysis->spans.items;
	size_t index = bisect(i, analysis->spans.count, spans[i].start <= address);
	return index && address < spans[index - 1].end ? &spans[index - 1] : NULL;
}

static void add_span(struct flow_analysis *analysis, const struct symbol_candidate *label)
{
	struct label_span *span = find_span(analysis, label->address);
	if (span) {
		span->lacks_locals &= label->lacks_locals;
		return;
	}
	check_alloc(array_push(&analysis->spans,
			       (struct label_span){ label->address, label->address + label->size,
						    label->address,
						    .lacks_locals = label->lacks_locals }));
}

static bool is_visited(const struct label_span *span, uint64_t address)
{
	uint64_t offset = address - span->start;
	return span->visited[offset / 8] & (1 << offset % 8);
}

/* If the control flow is unknown, only local symbols show that no other function is in @span. */
static void handle_unknown_flow(struct label_span *span)
{
	if (!span->lacks_locals)
		span->reachable_end = span->end;
}

/* Decode the instructions of @span from @address up to the first one that does not fall through. */
static void follow_instructions(struct flow_analysis *analysis, struct label_span *span,
				uint64_t address)
{
	while (address && address < span->end && !is_visited(span, address)) {
		uint64_t offset = address - span->start;
		span->visited[offset / 8] |= 1 << offset % 8;
		struct instruction_flow flow = {};
		if (!control_flow_decode(analysis->binary, address, &flow) || flow.is_indirect_jump)
			handle_unknown_flow(span);
		span->reachable_end = MAX(span->reachable_end, address + flow.length);

		/* Without local symbols, a branch into another span may be a tail call. */
		const struct label_span *target_span = find_span(analysis, flow.target);
		if (flow.target && target_span &&
		    (target_span == span || !target_span->lacks_locals))
			check_alloc(array_push(&analysis->pending_addresses, flow.target));
		address = flow.next_address;
	}
}

/* Without local symbols, the target of a call is the start of another function. */
static void end_span_at_callee(uint64_t target, void *analysis)
{
	struct label_span *span = find_span(analysis, target);
	if (span && span->lacks_locals && target > span->start && is_visited(span, target))
		span->reachable_end = MIN(span->reachable_end, target);
}

static void find_reachable_code(struct flow_analysis *analysis)
{
	bool lacks_locals = false;
	array_for_each(span, &analysis->spans) {
		span->visited = check_alloc(calloc((span->end - span->start) / 8 + 1, 1));
		check_alloc(array_push(&analysis->pending_addresses, span->start));
		lacks_locals |= span->lacks_locals;
	}
	while (analysis->pending_addresses.count) {
		uint64_t address =
			analysis->pending_addresses.items[--analysis->pending_addresses.count];
		follow_instructions(analysis, find_span(analysis, address), address);
	}
	if (lacks_locals)
		control_flow_visit_call_targets(analysis->binary, end_span_at_callee, analysis);
}

/* The ranges that start at or before the current address. */
struct enclosing_ranges {
	uint64_t unwind_start, unwind_end, sized_end;
	bool has_named_start; /* a symbol is at @unwind_start */
};

/* Update @ranges with the candidates from @first to @end, which have the same address. */
static void update_ranges(struct enclosing_ranges *ranges, const struct symbol_candidate *first,
			  const struct symbol_candidate *end)
{
	bool has_name = false;
	for (const struct symbol_candidate *candidate = first; candidate < end; candidate++) {
		has_name |= candidate->name_length > 0;
		if (candidate->kind == CANDIDATE_SIZED)
			ranges->sized_end =
				MAX(ranges->sized_end, first->address + candidate->size);
		if (candidate->kind <= CANDIDATE_SAVED) {
			ranges->unwind_start = first->address;
			ranges->unwind_end = first->address + candidate->size;
		}
	}
	if (ranges->unwind_start == first->address)
		ranges->has_named_start = has_name;
}

static bool has_end_suffix(const struct symbol_candidate *label)
{
	size_t length = strlen(END_SUFFIX);
	return label->name_length > length &&
	       strncasecmp(label->name + label->name_length - length, END_SUFFIX, length) == 0;
}

/* Return true if @label only marks a position in, or before, the code of another function. */
static bool is_position_marker(const struct symbol_candidate *label,
			       const struct enclosing_ranges *ranges)
{
	bool starts_unwind_range = label->address == ranges->unwind_start;
	if (label->address < ranges->sized_end || (label->is_dynamic_label && !starts_unwind_range))
		return true;
	if (!label->is_untyped)
		return false;
	if (has_end_suffix(label) && (label->lacks_locals || starts_unwind_range))
		return true;
	return label->lacks_locals && label->address < ranges->unwind_end &&
	       !ranges->has_named_start;
}

/* Apply the bounds that other candidates give, and add the spans that have no unwind range. */
static void clamp_to_candidates(struct candidate_list *candidates, struct flow_analysis *analysis)
{
	struct symbol_candidate *end = candidates->entries.items + candidates->entries.count;
	struct enclosing_ranges ranges = {};
	for (struct symbol_candidate *group = candidates->entries.items, *next; group < end;
	     group = next) {
		uint64_t address = group->address;
		for (next = group; next < end && next->address == address;)
			next++;
		update_ranges(&ranges, group, next);
		for (struct symbol_candidate *label = group; label < next; label++) {
			if (label->kind != CANDIDATE_LABEL)
				continue;
			if (next < end)
				label->size = MIN(label->size, next->address - address);
			if (is_position_marker(label, &ranges))
				label->size = 0;
			else if (address < ranges.unwind_end)
				label->size = MIN(label->size, ranges.unwind_end - address);
			else
				add_span(analysis, label);
		}
	}
}

void labels_clamp_sizes(struct candidate_list *candidates)
{
	cleanup(analysis_free) struct flow_analysis analysis = { .binary = candidates->binary };
	clamp_to_candidates(candidates, &analysis);
	if (analysis.binary)
		find_reachable_code(&analysis);
	array_for_each(label, &candidates->entries) {
		struct label_span *span = label->kind == CANDIDATE_LABEL
						  ? find_span(&analysis, label->address)
						  : NULL;
		if (!span)
			continue;
		if (!analysis.binary)
			handle_unknown_flow(span);
		label->size = MIN(label->size, span->reachable_end - span->start);
	}
}
