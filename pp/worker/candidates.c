#include "pp/worker/candidates.h"

#include "libsym/cold_symbol.h"
#include "pp/worker/demangle.h"
#include "pp/worker/labels.h"

#define OVERLAPS_MAX 64

void candidates_free(struct candidate_list *candidates)
{
	array_free(&candidates->entries);
	pool_free(&candidates->strings);
}

void candidates_add_symbol(struct candidate_list *candidates,
			   const struct symbol_candidate *candidate)
{
	struct symbol_candidate added = *candidate;
	added.name_length = MIN(added.name_length, FUNCTION_NAME_MAX);
	if (added.kind == CANDIDATE_LABEL)
		added.size = MIN(added.size, UINT32_MAX);
	if (added.size && added.size <= UINT32_MAX && added.address + added.size > added.address)
		candidates->failed |= !array_push(&candidates->entries, added);
}

static unsigned int get_alias_rank(const struct symbol_candidate *candidate)
{
	unsigned int underscores = 0;
	while (underscores < MIN(candidate->name_length, 3) && candidate->name[underscores] == '_')
		underscores++;
	bool has_dot_suffix = memchr(candidate->name, '.', candidate->name_length);
	return 64 * candidate->is_ifunc_resolver + 32 * (candidate->binding == BINDING_LOCAL) +
	       4 * underscores + 2 * has_dot_suffix + (candidate->binding == BINDING_WEAK);
}

static int compare_names(const struct symbol_candidate *a, const struct symbol_candidate *b)
{
	/*
	 * Prefer the shorter exported name (free, not cfree), but the longer, more specific local
	 * name.
	 */
	int by_length = COMPARE(a->name_length, b->name_length);
	if (get_alias_rank(a) != get_alias_rank(b))
		return COMPARE(get_alias_rank(a), get_alias_rank(b));
	if (by_length)
		return a->binding == BINDING_LOCAL ? -by_length : by_length;
	return memcmp(a->name, b->name, a->name_length);
}

bool candidates_has_better_name(const struct symbol_candidate *a, const struct symbol_candidate *b)
{
	return compare_names(a, b) < 0;
}

/* Sort by ascending address, then by descending priority. */
static int compare_candidates(const void *left, const void *right)
{
	const struct symbol_candidate *a = left, *b = right;
	return COMPARE(a->address, b->address) ?: COMPARE(b->kind, a->kind) ?:
	       COMPARE(a->is_dynamic_label, b->is_dynamic_label) ?: COMPARE(b->size, a->size) ?:
	       compare_names(a, b);
}

struct range_writer {
	const struct build *build;
	struct index_builder *builder;
	struct cold_symbol_resolver parents;
	struct buffer name, demangled;
	enum demangle_dialect dialect;
};

static void range_writer_free(struct range_writer *writer)
{
	writer->builder->names.failed |= writer->parents.allocation_failed || writer->name.failed ||
					 writer->demangled.failed;
	cold_symbol_resolver_free(&writer->parents);
	buffer_free(&writer->name);
	buffer_free(&writer->demangled);
}

static void scan_names(struct range_writer *writer, const struct candidate_list *candidates)
{
	array_for_each(candidate, &candidates->entries) {
		if (cold_symbol_get_base_length(candidate->name, candidate->name_length) <
		    candidate->name_length)
			cold_symbol_request_parent(&writer->parents, candidate->name,
						   candidate->name_length);
		writer->dialect |= demangle_detect_dialect(candidate->name, candidate->name_length);
	}
	if (writer->parents.requested_names.count)
		array_for_each(candidate, &candidates->entries)
			cold_symbol_add_candidate(&writer->parents, candidate->name,
						  candidate->name_length, candidate->unit,
						  candidate->address);
}

/*
 * Add the range [@start, @end) of @candidate to the index. @is_continuation is true if an earlier
 * range of @candidate was already written.
 */
static void write_range(struct range_writer *writer, const struct symbol_candidate *candidate,
			uint64_t start, uint64_t end, bool is_continuation)
{
	struct index_symbol range = { .size = end - start, .name = "", .demangled_name = "" };
	if (!build_address_to_offset(writer->build, start, &range.start))
		return;
	uint64_t parent_address = is_continuation ? candidate->address : start;
	/* In Go, `main.cold` is an ordinary function name. */
	size_t base_name_length = candidate->name_length;
	if (!(writer->dialect & DIALECT_GO)) {
		cold_symbol_find_parent(&writer->parents, candidate->name, base_name_length,
					candidate->unit, &parent_address);
		base_name_length = cold_symbol_get_base_length(candidate->name, base_name_length);
	}
	if (!build_address_to_offset(writer->build, parent_address, &range.function_start))
		range.function_start = range.start;
	if (range.function_start == range.start) {
		writer->name.size = writer->demangled.size = 0;
		buffer_add(&writer->name, candidate->name, base_name_length);
		range.name = buffer_get_text(&writer->name);
		demangle_name(range.name, writer->dialect, &writer->demangled);
		range.demangled_name = buffer_get_text(&writer->demangled);
	}
	index_builder_add_entry(writer->builder, &range);
}

/* Sweep-line state: the candidates that contain the current address. */
struct sweep {
	struct {
		const struct symbol_candidate *candidate;
		bool has_start; /* the candidate was selected at its start address */
	} active[OVERLAPS_MAX];
	size_t active_count;
	uint64_t address;
};

/*
 * Remove the candidates that have ended. Returns the index of the innermost remaining candidate of
 * the highest kind.
 */
static size_t select_active_candidate(struct sweep *sweep)
{
	size_t retained_count = 0, best_index = 0;
	for (size_t i = 0; i < sweep->active_count; i++) {
		const struct symbol_candidate *candidate = sweep->active[i].candidate;
		if (candidate->address + candidate->size <= sweep->address)
			continue;
		sweep->active[retained_count] = sweep->active[i];
		if (candidate->kind >= sweep->active[best_index].candidate->kind)
			best_index = retained_count;
		retained_count++;
	}
	sweep->active_count = retained_count;
	return best_index;
}

/* Write the ranges up to the address @limit, where a candidate of @kind starts. */
static void advance_sweep(struct sweep *sweep, struct range_writer *writer, uint64_t limit,
			  enum candidate_kind kind)
{
	while (sweep->address < limit) {
		size_t best_index = select_active_candidate(sweep);
		if (!sweep->active_count) {
			sweep->address = limit;
			return;
		}
		const struct symbol_candidate *candidate = sweep->active[best_index].candidate;
		uint64_t end = candidate->address + candidate->size;
		/*
		 * A candidate of lower priority does not split this range, so write the range
		 * later.
		 */
		if (end > limit && kind < candidate->kind)
			return;
		end = MIN(end, limit);
		write_range(writer, candidate, sweep->address, end,
			    sweep->active[best_index].has_start);
		sweep->active[best_index].has_start |= sweep->address == candidate->address;
		sweep->address = end;
	}
}

void candidates_resolve_overlaps(struct candidate_list *candidates, const struct build *build,
				 struct index_builder *builder)
{
	builder->names.failed |= candidates->failed;
	if (!candidates->entries.count)
		return;
	array_sort(&candidates->entries, compare_candidates);
	labels_clamp_sizes(candidates);
	cleanup(range_writer_free) struct range_writer writer = { .build = build,
								  .builder = builder };
	scan_names(&writer, candidates);

	struct sweep sweep = {};
	const struct symbol_candidate *previous = NULL;
	array_for_each(candidate, &candidates->entries) {
		bool is_alias =
			previous && previous->address == candidate->address &&
			(previous->kind == candidate->kind || previous->size >= candidate->size);
		if (is_alias || !candidate->size)
			continue;
		previous = candidate;
		advance_sweep(&sweep, &writer, candidate->address, candidate->kind);
		select_active_candidate(&sweep);
		if (sweep.active_count < OVERLAPS_MAX) {
			sweep.active[sweep.active_count].candidate = candidate;
			sweep.active[sweep.active_count++].has_start = false;
		}
	}
	advance_sweep(&sweep, &writer, UINT64_MAX, CANDIDATE_SIZED);
}
