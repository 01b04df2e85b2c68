/*
 * Computation of a table's inclusive counts and call arcs. A sample is counted once per row and
 * once per arc, even with recursion.
 */
#include "libpp/views/calltree.h"
#include "libpp/views/table.h"
#include "libutil/error.h"

/* A frame of the current stack during the call tree traversal. */
struct activation {
	struct table_row *row; /* NULL for a column, group or CALLTREE_TRUNCATED node. */
	struct table_arc *arc; /* The arc from the calling frame. */
	unsigned int flags;
};

/* The cached row of a location, valid while the traversal is in a subtree of @task and @state. */
struct cached_row {
	const struct profile_task *task;
	enum thread_state state;
	struct table_row *row;
};

struct call_walker {
	struct table *table;
	struct calltree calltree;
	uint32_t column;
	enum thread_state state;
	const struct profile_task *task;
	struct cached_row *row_cache; /* Indexed by location id. */
	ARRAY(struct activation) stack;
};

static void walker_free(struct call_walker *walker)
{
	calltree_free(&walker->calltree);
	free(walker->row_cache);
	array_free(&walker->stack);
}

static struct table_arc *find_or_add_arc(struct table *table, struct table_row *caller,
					 struct table_row *callee)
{
	uint64_t key = (uint64_t)caller->id << 32 | callee->id;
	struct table_arc *arc = map_get_pointer(&table->arcs, key);
	if (arc)
		return arc;
	if (table->arcs.count * table->counts_length > TABLE_CELLS_MAX)
		return NULL;
	arc = calloc(1, sizeof(*arc) + table->counts_length * sizeof(*arc->counts));
	if (!arc || !map_put_pointer(&table->arcs, key, arc)) {
		free(arc);
		return NULL;
	}
	arc->caller = caller;
	arc->callee = callee;
	arc->caller_flags = arc->callee_flags = ~0U;
	return array_push(&caller->callees, arc) && array_push(&callee->callers, arc) ? arc : NULL;
}

static void add_counts(const struct call_walker *walker, uint32_t node, uint64_t *counts)
{
	const uint64_t *node_counts = calltree_get_total_counts(&walker->calltree, node);
	for (uint32_t i = 0; i < walker->calltree.counts_length; i++)
		counts[i * walker->table->column_count + walker->column] += node_counts[i];
}

static bool enter_node(struct call_walker *walker, const struct tree_walk *walk)
{
	struct table *table = walker->table;
	uint32_t label = walker->calltree.tree.nodes.items[walk->node].label;
	struct activation *frame = array_add(&walker->stack);
	if (walk->depth == 1) {
		walker->column = label / THREAD_STATE_COUNT;
		walker->state = label % THREAD_STATE_COUNT;
	}
	const struct calltree_group *group = calltree_get_group(&walker->calltree, walk->node);
	if (group)
		walker->task = group->task;
	if (!frame || walk->depth == 1 || group || label == CALLTREE_TRUNCATED)
		return frame;

	const struct profile_location *location = table->profile->locations.items[label];
	struct cached_row *cached = &walker->row_cache[label];
	if (cached->task != walker->task || cached->state != walker->state)
		*cached = (struct cached_row){ walker->task, walker->state,
					       table_find_or_add_row(table, walker->task, location,
								     walker->state) };
	*frame = (struct activation){ .row = cached->row, .flags = location->flags };
	if (!frame->row)
		return false;
	frame->row->has_multiple_states |= frame->row->state != walker->state;
	if (!frame->row->stack_occurrences++)
		add_counts(walker, walk->node, frame->row->inclusive);

	const struct activation *caller = frame - 1;
	if (!caller->row || table->options->view != VIEW_CALLGRAPH)
		return true;
	frame->arc = find_or_add_arc(table, caller->row, frame->row);
	if (!frame->arc)
		return false;
	frame->arc->caller_flags &= caller->flags;
	frame->arc->callee_flags &= frame->flags;
	if (!frame->arc->stack_occurrences++)
		add_counts(walker, walk->node, frame->arc->counts);
	return true;
}

static void leave_node(struct call_walker *walker)
{
	const struct activation *frame = &walker->stack.items[--walker->stack.count];
	if (frame->row)
		frame->row->stack_occurrences--;
	if (frame->arc)
		frame->arc->stack_occurrences--;
}

static int compare_arcs(const void *left, const void *right, void *ranking)
{
	const struct table_arc *a = *(struct table_arc *const *)left;
	const struct table_arc *b = *(struct table_arc *const *)right;
	int order = ranking_compare_counts(ranking, a->counts, b->counts);
	if (order)
		return order;
	const struct table_row *first = a->caller == b->caller ? a->callee : a->caller;
	const struct table_row *second = a->caller == b->caller ? b->callee : b->caller;
	return strcmp(first->location->function->name, second->location->function->name)
		       ?: COMPARE(first->id, second->id);
}

static void sort_arcs(const struct table *table, struct table_arc **arcs, size_t arc_count)
{
	if (arc_count > 1)
		qsort_r(arcs, arc_count, sizeof(*arcs), compare_arcs, (void *)&table->ranking);
}

int table_add_calls(struct table *table, struct error *err)
{
	const struct report_options *options = table->options;
	struct report_options grouping = {};
	for (enum row_field field = 0; field < ROW_FIELD_COUNT; field++)
		if (task_has_field(field) && (table->fields & 1 << field))
			grouping.group_fields[grouping.group_field_count++] = field;
	const struct calltree_options tree_options = {
		.merge = table->fields & 1 << FIELD_FILE ? MERGE_LOCATIONS : MERGE_FUNCTIONS,
		.grouping = &grouping,
		.by_column = true,
		.skip_inlined = options->view != VIEW_CALLGRAPH && !options->attribute_to_inlined,
	};
	cleanup(walker_free) struct call_walker walker = {
		.table = table,
		.row_cache = calloc(table->profile->locations.count + 1, sizeof(*walker.row_cache)),
	};
	int ret = walker.row_cache
			  ? calltree_build(&walker.calltree, table->profile, &tree_options, err)
			  : error_no_memory(err);
	if (ret < 0)
		return ret;

	for (struct tree_walk walk = {}; tree_walk_next(&walker.calltree.tree, &walk);) {
		if (walk.is_leaving)
			leave_node(&walker);
		else if (!enter_node(&walker, &walk))
			return table_set_size_error(table, err);
	}
	array_for_each(row, &table->rows) {
		sort_arcs(table, (*row)->callers.items, (*row)->callers.count);
		sort_arcs(table, (*row)->callees.items, (*row)->callees.count);
	}
	return 0;
}
