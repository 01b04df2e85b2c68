/*
 * A call tree that aggregates the stacks of a profile, with sample counts for each node. The top
 * levels consist of group nodes: one level for each field of --by, or by default one for the
 * command name. The label of a group node is the id of one of its tasks, or a CALLTREE_STATE(). The
 * label of a deeper node is the id of one of the locations merged into it, CALLTREE_TRUNCATED or a
 * CALLTREE_STATE().
 */
#ifndef CALLTREE_H
#define CALLTREE_H
#include "libpp/views/ranking.h"
#include "libpp/views/report.h"

/* The label of the node that replaces the missing outermost frames of truncated stacks. */
#define CALLTREE_TRUNCATED UINT32_MAX
/* The label of the node that ends a stack with its @state. */
#define CALLTREE_STATE(state) (CALLTREE_TRUNCATED - THREAD_STATE_COUNT + (state))

enum calltree_merge {
	MERGE_FUNCTIONS, /* Merge frames with the same function and flags. */
	MERGE_NAMES,	 /* Merge frames with the same name and calltree_get_frame_suffix(). */
	MERGE_LOCATIONS, /* Merge only frames with the same location. */
};

struct calltree_options {
	enum calltree_merge merge;
	/*
	 * Its ->group_fields, which are task fields or FIELD_STATE, replace the command name as the
	 * levels of group nodes. May be NULL.
	 */
	const struct report_options *grouping;
	/*
	 * Add a level above the groups, labeled with a column index times THREAD_STATE_COUNT plus a
	 * state. Each node then has one column.
	 */
	bool by_column;
	bool skip_inlined; /* Omit inlined functions. */
	/* If the measure includes waits, end each stack with its state, unless a group has it. */
	bool add_states;
	/*
	 * Build an inverted tree: leaf functions are at the top level, with their callers as
	 * children, and there is no default group level. The self count of a node covers the stacks
	 * that end at it. Nodes that do not meet @threshold are not expanded.
	 */
	bool bottom_up;
	double threshold;
};

struct calltree_group {
	enum row_field field;		 /* ROW_FIELD_COUNT if the node is not a group node. */
	const struct profile_task *task; /* The task of the group that has the largest count. */
	const char *name;
};

struct calltree {
	const struct profile *profile;
	struct tree tree;
	struct ranking ranking;
	uint32_t column_count;
	uint32_t counts_length; /* See profile_get_counts_length(). */
	bool bottom_up;
	/* A count array for each node. */
	ARRAY(uint64_t) self, total;
	ARRAY(struct calltree_group)
	groups; /* Indexed by node; it ends after the last group node. */
	struct pool group_names;
};

/*
 * Build the call tree of @profile in the zero-initialized @calltree, which the caller frees even on
 * failure. Returns 0 or -errno.
 */
int calltree_build(struct calltree *calltree, const struct profile *profile,
		   const struct calltree_options *options, struct error *err);
void calltree_free(struct calltree *calltree);

static inline const uint64_t *calltree_get_self_counts(const struct calltree *calltree,
						       uint32_t node)
{
	return &calltree->self.items[(size_t)node * calltree->counts_length];
}

/* Return the inclusive counts of @node, by column. Those of the root are the column totals. */
static inline const uint64_t *calltree_get_total_counts(const struct calltree *calltree,
							uint32_t node)
{
	return &calltree->total.items[(size_t)node * calltree->counts_length];
}

/* Return whether @label is CALLTREE_TRUNCATED or a CALLTREE_STATE(). */
static inline bool calltree_is_synthetic_label(uint32_t label)
{
	return label >= CALLTREE_STATE(0);
}

/* Return the name for such a @label: `[truncated]`, or a state such as `[lock]`. */
const char *calltree_get_synthetic_name(uint32_t label);

/* Return the name of the state that @node represents, or NULL for any other node. */
const char *calltree_get_state_name(const struct calltree *calltree, uint32_t node);

/* Return the group that @node represents, or NULL if it is not a group node. */
const struct calltree_group *calltree_get_group(const struct calltree *calltree, uint32_t node);

/* Return the location of @node, or NULL for a group node or a node with a synthetic label. */
const struct profile_location *calltree_get_location(const struct calltree *calltree,
						     uint32_t node);

/* Return the function name or group name of @node, or its synthetic name. */
const char *calltree_get_name(const struct calltree *calltree, uint32_t node);

/* Build the tree for --tree, with the children of each node sorted by their totals. */
int calltree_build_view(struct calltree *calltree, const struct report *report, struct error *err);
/*
 * Advance @walk to the next node that is at the top level or meets @threshold, as
 * ranking_meets_threshold() defines it. Returns false at the end of the tree.
 */
bool calltree_find_next_visible(const struct calltree *calltree, struct tree_walk *walk,
				double threshold);

/*
 * Return the FlameGraph suffix for @location: `_[k]`, `_[j]`, `_[i]` or "". Equal suffixes have
 * equal addresses.
 */
const char *calltree_get_frame_suffix(const struct profile_location *location);

#endif
