/* Text output of the --tree view. */
#include "libpp/formats/text.h"
#include "libpp/views/calltree.h"

/* Deeper frames are not indented further, and show their depth as a number. */
#define INDENT_DEPTH_MAX 100

static void add_titles(struct text_writer *writer, const struct calltree *calltree, int image_width)
{
	if (!writer->options->no_header && writer->options->threshold)
		buffer_printf(&writer->out, "Branches under %g%% are left out; -t 0 shows all.\n",
			      writer->options->threshold);
	if (!text_begin_titles(writer))
		return;
	text_add_count_titles(writer);
	cells_add_text(&writer->out, "image name", image_width);
	cells_add_text(&writer->out,
		       calltree->bottom_up ? "symbol name, then callers" : "symbol name", 0);
	text_end_titles(writer);
}

static const char *get_image_name(const struct text_writer *writer,
				  const struct profile_location *location)
{
	return location ? table_format_file_name(writer->options, location->image->info.path) : "";
}

/* Return the width of the image column. Without -f, it is fixed and long names are shortened. */
static int get_image_width(const struct text_writer *writer, const struct calltree *calltree)
{
	int width = WIDTH_NAME;
	struct tree_walk walk = {};
	while (writer->options->long_filenames &&
	       calltree_find_next_visible(calltree, &walk, writer->options->threshold))
		cells_fit_text(&width,
			       get_image_name(writer, calltree_get_location(calltree, walk.node)));
	return width;
}

static int add_node(struct text_writer *writer, const struct calltree *calltree,
		    const struct tree_walk *walk, int image_width)
{
	struct buffer *out = &writer->out;
	const uint64_t *totals = calltree_get_total_counts(calltree, 0);
	text_add_counts(writer, &(struct count_line){
					.counts = calltree_get_total_counts(calltree, walk->node),
					.totals = totals,
					.secondary = calltree_get_self_counts(calltree, walk->node),
					.secondary_totals = totals,
				});
	const struct profile_location *location = calltree_get_location(calltree, walk->node);
	cells_add_shortened_text(out, get_image_name(writer, location), image_width);

	cells_add_spaces(out, 2 * (MIN(walk->depth, INDENT_DEPTH_MAX) - 1));
	if (walk->depth > INDENT_DEPTH_MAX)
		buffer_printf(out, "(%u) ", walk->depth);
	if (location)
		cells_add_function(out, location->function, location->flags);
	else
		cells_add_text(out, calltree_get_name(calltree, walk->node), 0);
	return text_end_line(writer);
}

int text_write_tree(struct text_writer *writer)
{
	cleanup(calltree_free) struct calltree calltree = {};
	int ret = calltree_build_view(&calltree, writer->report, writer->err);
	if (ret == 0)
		ret = text_plan_count_columns(writer,
					      calltree.bottom_up ? SECONDARY_NONE : SECONDARY_SELF,
					      calltree_get_total_counts(&calltree, 0));
	if (ret < 0)
		return ret;
	int image_width = get_image_width(writer, &calltree);
	add_titles(writer, &calltree, image_width);
	struct tree_walk walk = {};
	while (!ret && calltree_find_next_visible(&calltree, &walk, writer->options->threshold))
		ret = add_node(writer, &calltree, &walk, image_width);
	return ret;
}
