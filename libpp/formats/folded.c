/*
 * FlameGraph's folded format, with one line per stack: `comm;outermost;...;leaf COUNT`. If the
 * measure includes waits, a frame for the state follows the leaf, and COUNT is in microseconds.
 * For memory, COUNT is in bytes. The fields of --by replace `comm`.
 */
#include "libpp/formats/cells.h"
#include "libpp/model/difference.h"
#include "libpp/views/calltree.h"
#include "libutil/error.h"
#include "libutil/escape.h"

/* The states and CALLTREE_TRUNCATED. */
#define SYNTHETIC_LABEL_COUNT (THREAD_STATE_COUNT + 1)

struct label {
	size_t start, length; /* A byte range of the writer's ->texts. */
};

struct folded_writer {
	const struct profile *profile;
	struct calltree calltree;
	/*
	 * One per location, then one per synthetic label, then one per element of the call tree's
	 * ->groups. Each starts with a semicolon.
	 */
	struct label *labels;
	struct buffer texts, stack, out;
	/* The factor for the baseline's counts, and the rounding error of the lines so far. */
	double baseline_scale, rounding_error;
};

static void writer_free(struct folded_writer *writer)
{
	calltree_free(&writer->calltree);
	free(writer->labels);
	buffer_free(&writer->texts);
	buffer_free(&writer->stack);
	buffer_free(&writer->out);
}

static struct label add_label(struct buffer *texts, const char *name, const char *suffix)
{
	size_t start = texts->size;
	buffer_add_u8(texts, ';');
	size_t name_start = texts->size;
	escape_text(texts, *name ? name : "[unknown]");
	for (size_t i = name_start; i < texts->size; i++)
		if (texts->data[i] == ';')
			texts->data[i] = ':';
	buffer_add(texts, suffix, strlen(suffix));
	return (struct label){ start, texts->size - start };
}

static bool build_labels(struct folded_writer *writer)
{
	const struct profile *profile = writer->profile;
	const struct calltree *calltree = &writer->calltree;
	struct label *label =
		calloc(profile->locations.count + SYNTHETIC_LABEL_COUNT + calltree->groups.count,
		       sizeof(*label));
	writer->labels = label;
	if (!label)
		return false;
	array_for_each(location, &profile->locations)
		*label++ = add_label(&writer->texts, (*location)->function->name,
				     calltree_get_frame_suffix(*location));
	for (uint32_t i = 0; i < SYNTHETIC_LABEL_COUNT; i++)
		*label++ = add_label(&writer->texts, calltree_get_synthetic_name(CALLTREE_STATE(i)),
				     "");
	for (uint32_t node = 0; node < calltree->groups.count; node++)
		if (calltree_get_group(calltree, node))
			label[node] =
				add_label(&writer->texts, calltree_get_name(calltree, node), "");
	return !writer->texts.failed;
}

static const struct label *get_node_label(const struct folded_writer *writer, uint32_t node)
{
	uint32_t label = writer->calltree.tree.nodes.items[node].label;
	const struct label *synthetic_labels = writer->labels + writer->profile->locations.count;
	if (calltree_get_group(&writer->calltree, node))
		return &synthetic_labels[SYNTHETIC_LABEL_COUNT + node];
	if (calltree_is_synthetic_label(label))
		return &synthetic_labels[label - CALLTREE_STATE(0)];
	return &writer->labels[label];
}

static int compare_labels(const void *left, const void *right, void *context)
{
	const struct folded_writer *writer = context;
	const struct label *a = get_node_label(writer, *(const uint32_t *)left);
	const struct label *b = get_node_label(writer, *(const uint32_t *)right);
	const uint8_t *texts = writer->texts.data;
	return memcmp(texts + a->start, texts + b->start, MIN(a->length, b->length))
		       ?: COMPARE(a->length, b->length);
}

/*
 * Viewers subtract the two counts of a line. If costs are compared, return the factor that converts
 * the baseline's counts to the duration or the run count of the comparison profile, otherwise 1.
 */
static double get_baseline_scale(const struct profile *profile)
{
	if (profile->source_count == 1 ||
	    profile_get_difference_unit(profile, 0) == DIFFERENCE_SHARE)
		return 1;
	double before = profile_get_cost_per_count(profile, 0, 0);
	double after = profile_get_cost_per_count(profile, 0, 1);
	return before && after ? before / after : 1;
}

/*
 * Return @count times ->baseline_scale as an integer. The rounding error is carried to the next
 * line. The lines of a subtree are adjacent, so the error of each subtree's sum is less than 1.
 */
static uint64_t scale_baseline_count(struct folded_writer *writer, uint64_t count)
{
	if (writer->baseline_scale == 1 || !count)
		return count;
	double exact = count * writer->baseline_scale + writer->rounding_error;
	uint64_t rounded = exact + 0.5;
	writer->rounding_error = exact - rounded;
	return rounded;
}

static void add_line(struct folded_writer *writer, const uint64_t *counts)
{
	const struct profile *profile = writer->profile;
	struct buffer *out = &writer->out;
	bool is_difference = profile->source_count == 2;
	uint64_t first_count = scale_baseline_count(writer, counts[0]);
	if (!first_count && !(is_difference && counts[1]))
		return;
	buffer_add(out, writer->stack.data + 1, writer->stack.size - 1);
	/*
	 * Viewers color the last frame of a stack by its change, so add a frame to receive that
	 * color.
	 */
	if (is_difference &&
	    profile_compute_difference(profile, 0, counts,
				       calltree_get_total_counts(&writer->calltree, 0))
		    .is_noise)
		buffer_add(out, ";[noise]", strlen(";[noise]"));
	buffer_add_u8(out, ' ');
	cells_add_number(out, first_count, 0);
	if (is_difference) {
		buffer_add_u8(out, ' ');
		cells_add_number(out, counts[1], 0);
	}
	buffer_add_u8(out, '\n');
}

static int write_folded(const struct report *report, FILE *file, struct error *err)
{
	const struct profile *profile = report->profile;
	cleanup(writer_free) struct folded_writer writer = { .profile = profile,
							     .baseline_scale =
								     get_baseline_scale(profile) };
	const struct calltree_options tree_options = { .merge = MERGE_NAMES,
						       .grouping = report->options,
						       .add_states = true };
	int ret = calltree_build(&writer.calltree, profile, &tree_options, err);
	if (ret < 0)
		return ret;
	if (!build_labels(&writer) || !tree_sort(&writer.calltree.tree, compare_labels, &writer))
		return error_no_memory(err);

	for (struct tree_walk walk = {}; !ret && tree_walk_next(&writer.calltree.tree, &walk);) {
		const struct label *label = get_node_label(&writer, walk.node);
		if (walk.is_leaving) {
			writer.stack.size -= label->length;
			continue;
		}
		buffer_add(&writer.stack, writer.texts.data + label->start, label->length);
		if (writer.stack.failed)
			return error_no_memory(err);
		add_line(&writer, calltree_get_self_counts(&writer.calltree, walk.node));
		ret = report_flush_buffer(&writer.out, file, false, err);
	}
	if (ret < 0)
		return ret;
	return report_flush_buffer(&writer.out, file, true, err);
}

const struct format format_folded = {
	.name = "folded",
	.flags = FORMAT_DIFFERENCES | FORMAT_ONE_CLASS | FORMAT_GROUPS_STACKS,
	.needs = NEED_STACKS | NEED_INLINES,
	.write = write_folded,
};
