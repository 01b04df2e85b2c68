/* Writes annotated source files. */
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "libpp/annotate/annotations.h"
#include "libpp/annotate/source_columns.h"
#include "libpp/annotate/source_files.h"
#include "libpp/formats/cells.h"
#include "libpp/symbols/lines.h"
#include "libutil/error.h"
#include "libutil/escape.h"
#include "libutil/file.h"
#include "libutil/safe_path.h"

#define LISTING_SIZE_MAX (1 << 30)

struct source_view {
	struct listing *listing;
	struct annotations annotations;
	struct pool output_paths; /* relative to the output directory */
	size_t read_failure_count, write_failure_count;
};

static void view_free(struct source_view *view)
{
	annotations_free(&view->annotations);
	pool_free(&view->output_paths);
}

/* Return true if one of @patterns matches @path or a sequence of its components. */
static bool matches_any_pattern(const struct string_list *patterns, const char *path)
{
	array_for_each(pattern, &patterns->entries) {
		if (fnmatch(*pattern, path, 0) == 0)
			return true;
		for (const char *component = path; component; component = strchr(component, '/')) {
			component += *component == '/';
			if (fnmatch(*pattern, component, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
				return true;
		}
	}
	return false;
}

static bool passes_filters(const struct listing *listing, const struct source_file *file)
{
	const struct annotate_options *options = listing->options;
	bool reaches_threshold =
		listing_has_inclusive_columns(listing) || !options->report->threshold
			? listing_reaches_threshold(listing, &file->counts.inclusive,
						    &listing->inclusive_total)
			: listing_reaches_threshold(listing, &file->counts.self, &listing->total);
	return reaches_threshold &&
	       (!options->include_files.entries.count ||
		matches_any_pattern(&options->include_files, file->path)) &&
	       !matches_any_pattern(&options->exclude_files, file->path);
}

static int set_no_lines_error(const struct source_view *view)
{
	const struct profile_location *location = view->annotations.top_no_line_location;
	if (!location->symtab)
		return error_set(
			view->listing->err, ENODATA,
			"the time of %.200s has no stack; --off-cpu annotates the code that waited",
			location->function->name);
	if (lines_is_build_missing(location->symtab))
		return error_set(view->listing->err, ENODATA,
				 "no source lines for %.200s: " BUILD_NOT_FOUND_MESSAGE,
				 location->image->info.path);
	const char *package = symtab_get_debug_package(location->symtab);
	return error_set(
		view->listing->err, ENODATA,
		"%s a source line; %s%.100s for %.200s, or use --assembly",
		event_counts_compare(&view->annotations.no_line_counts.self, &view->listing->total)
			? "too few samples have"
			: "no sample has",
		package ? "install " : "get debug information (-g)", package ?: "",
		location->image->info.path);
}

/* A reference to a source file, from the line or the function of a location. */
struct file_reference {
	struct source_file *file;
	const struct location_samples *samples;
};

/* The first reference to a file selects the permissions with which it is read. */
static int compare_references(const void *left, const void *right)
{
	const struct file_reference *a = left, *b = right;
	return event_counts_compare(&a->file->counts.self, &b->file->counts.self) ?:
	       strcmp(a->file->path, b->file->path) ?:
	       COMPARE(b->samples->is_current, a->samples->is_current) ?: COMPARE(a->samples->uid, b->samples->uid);
}

/* Read the files that pass the filters. Returns 0 or -errno. */
static int read_files(struct listing *listing)
{
	cleanup(array_free) ARRAY(struct file_reference) references = {};
	array_for_each(samples, &listing->locations) {
		const char *paths[] = { samples->location->file,
					samples->location->function->file };
		for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
			if (!*paths[i])
				continue;
			struct source_file *file = source_files_get_file(listing, paths[i]);
			if (!file ||
			    (file->is_shown &&
			     !array_push(&references, (struct file_reference){ file, samples })))
				return error_no_memory(listing->err);
		}
	}
	array_sort(&references, compare_references);
	array_for_each(reference, &references) {
		/* The text is that of the second profile, so the baseline's build need not match
		 * it. */
		if (reference->file->is_read && !reference->samples->is_current)
			continue;
		int ret = source_files_read_file(listing, reference->file, reference->samples);
		if (ret < 0)
			return ret;
	}
	return 0;
}

/* Set ->is_shown of each source file. Returns the number of shown files, or -errno. */
static long select_files(struct listing *listing)
{
	map_for_each(slot, &listing->files) {
		struct source_file *file = slot->pointer;
		file->is_shown = passes_filters(listing, file);
	}
	int ret = read_files(listing);
	if (ret < 0)
		return ret;
	/* Nearly every stack has callers in a runtime library whose source is not installed. */
	long shown_count = 0;
	map_for_each(slot, &listing->files) {
		struct source_file *file = slot->pointer;
		if (file->error_message && event_counts_are_zero(&file->counts.self) &&
		    !listing->options->include_files.entries.count)
			file->is_shown = false;
		shown_count += file->is_shown;
	}
	return shown_count;
}

static int collect_annotations(struct source_view *view)
{
	struct listing *listing = view->listing;
	if (!annotations_collect(&view->annotations, listing))
		return error_no_memory(listing->err);
	long shown_count = select_files(listing);
	if (shown_count)
		return MIN(shown_count, 0);

	const struct annotate_options *options = listing->options;
	const struct event_counts *no_line_counts = &view->annotations.no_line_counts.self;
	bool has_file_filters =
		options->include_files.entries.count || options->exclude_files.entries.count;
	if (view->annotations.top_no_line_location &&
	    (event_counts_compare(no_line_counts, &listing->total) == 0 ||
	     (!has_file_filters &&
	      listing_reaches_threshold(listing, no_line_counts, &listing->total))))
		return set_no_lines_error(view);
	if (!has_file_filters && !options->report->threshold)
		return error_set(listing->err, ENODATA,
				 "the selected functions have no samples of their own, and no "
				 "readable source file; "
				 "specify its directory with --search-dirs");
	return error_set(listing->err, ENODATA,
			 "--threshold, --include-file and --exclude-file leave no source file "
			 "(--threshold is %g%%); sysreport --by=file lists the sampled files",
			 options->report->threshold);
}

/* Return the counts of @line if @next is their annotation, and otherwise NULL. */
static const struct source_counts *get_line_counts(const struct annotation *next,
						   const struct annotation *end, uint32_t line)
{
	return next < end && next->line == line && !next->function ? &next->counts : NULL;
}

/* End @line with the comments for its annotations, and advance *@next past them. */
static void write_comments(struct listing *listing, const struct annotation **next,
			   const struct annotation *end, uint32_t line)
{
	const struct source_counts *line_counts = get_line_counts(*next, end, line);
	for (; *next < end && (*next)->line == line; (*next)++)
		if ((*next)->function)
			source_columns_write_function_comment(listing, (*next)->function->name,
							      &(*next)->counts);
	if (line_counts)
		source_columns_write_line_comment(listing, line_counts);
	buffer_add_u8(&listing->out, '\n');
}

static void write_text(struct listing *listing, const struct annotation *next,
		       const struct annotation *end)
{
	const struct source_file *file = next->file;
	while (next < end && !next->line)
		next++;
	for (uint32_t line = 1; line <= file->line_offsets.count; line++) {
		source_columns_write_margin(listing, get_line_counts(next, end, line));
		source_files_format_line(file, line, &listing->out);
		write_comments(listing, &next, end, line);
	}

	/* Write the counts of the lines whose text is unavailable. */
	while (next < end) {
		uint32_t line = next->line;
		source_columns_write_margin(listing, get_line_counts(next, end, line));
		buffer_printf(&listing->out, "<line %u>", line);
		write_comments(listing, &next, end, line);
	}
}

static void write_totals(struct listing *listing, const struct annotation *next,
			 const struct annotation *end)
{
	const struct source_file *file = next->file;
	struct buffer *out = &listing->out;
	buffer_printf(out, "/* \n * Total %s for file : \"",
		      cells_get_count_title(listing->profile));
	escape_text(out, file->path);
	buffer_printf(out, "\"\n * \n * ");
	source_columns_write_counts(listing, &file->counts);
	if (file->error_message)
		buffer_printf(out, "\n * \n * Its text is not shown: %s", file->error_message);
	buffer_printf(out, "\n */\n\n\n");
	if (next->line)
		return;
	source_columns_write_margin(listing, get_line_counts(next, end, 0));
	buffer_printf(out, "%s",
		      listing->profile->source_count == 1 ? "<credited to line zero>"
							  : "<no line in the second profile>");
	write_comments(listing, &next, end, 0);
}

static void write_no_line_total(struct source_view *view)
{
	if (!view->annotations.top_no_line_location)
		return;
	buffer_printf(&view->listing->out, "/* \n * Total %s without a source file\n * \n * ",
		      cells_get_count_title(view->listing->profile));
	source_columns_write_counts(view->listing, &view->annotations.no_line_counts);
	buffer_printf(&view->listing->out, "\n */\n");
}

/* Overwrite only listings, because the output directory may contain the original sources. */
static bool is_replaceable(int dir_fd, const char *name)
{
	struct stat st;
	if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return true;
	cleanup(buffer_free) struct buffer old = {};
	autoclose int fd = S_ISREG(st.st_mode) ? file_open_regular(dir_fd, name, 0) : -1;
	return fd >= 0 && file_read_to_end(fd, &old, LISTING_SIZE_MAX) == 0 &&
	       strstr(buffer_get_text(&old), LISTING_SIGNATURE);
}

/* Write ->out to the output path of @file. An unwritable path only causes a warning. */
static int save_listing(struct source_view *view, int output_dir_fd, const char *directory,
			const struct source_file *file)
{
	struct listing *listing = view->listing;
	cleanup(buffer_free) struct buffer path = {};
	const char *relative_path = file->path, *name = "";
	while (strncmp(relative_path, "../", 3) == 0)
		relative_path += 3;
	escape_text(&path, relative_path + (*relative_path == '/'));
	/*
	 * `/x.c`, `x.c` and `../x.c` map to the same output path, so append `~` until it is unique.
	 */
	for (size_t old_path_count = view->output_paths.entries.count; !path.failed;
	     buffer_add_u8(&path, '~')) {
		path.failed |= !pool_intern_string(&view->output_paths, buffer_get_text(&path));
		if (view->output_paths.entries.count > old_path_count)
			break;
	}
	if (listing->out.failed || path.failed)
		return error_no_memory(listing->err);

	autoclose int dir_fd = safe_path_open_parent(output_dir_fd, buffer_get_text(&path), &name);
	int ret = MIN(dir_fd, 0);
	if (!ret && !is_replaceable(dir_fd, name))
		ret = -EEXIST;
	if (!ret)
		ret = file_replace(dir_fd, name, listing->out.data, listing->out.size);
	listing->out.size = 0;
	if (ret == -ENOSPC || ret == -EDQUOT || ret == -EROFS)
		return error_sys(listing->err, -ret, "cannot write in the output directory %s",
				 directory);
	if (ret < 0) {
		view->write_failure_count++;
		listing_warn(
			listing, "cannot write %s/%.600s: %s", directory, buffer_get_text(&path),
			ret == -EEXIST ? "the file exists and is not a listing" : strerror(-ret));
	}
	return 0;
}

static int write_files(struct source_view *view, FILE *stream, int output_dir_fd,
		       const char *directory)
{
	struct listing *listing = view->listing;
	const struct annotation *end = view->annotations.entries.items;
	const struct annotation *last = end + view->annotations.entries.count;
	int ret = 0;
	while (end < last && !ret) {
		const struct annotation *first = end;
		while (end < last && end->file == first->file)
			end++;
		if (!first->file->is_shown)
			continue;
		if (first->file->error_message && !view->read_failure_count++)
			listing_warn(listing, "cannot show %.600s: %s", first->file->path,
				     first->file->error_message);
		if (stream) {
			write_totals(listing, first, end);
			write_text(listing, first, end);
			ret = report_flush_buffer(&listing->out, stream, false, listing->err);
		} else {
			/* Write the comments last to preserve the line numbers. */
			write_text(listing, first, end);
			write_totals(listing, first, end);
			listing_write_header(listing);
			ret = save_listing(view, output_dir_fd, directory, first->file);
		}
	}
	if (view->read_failure_count > 1)
		listing_warn(listing, "cannot show %zu more source files",
			     view->read_failure_count - 1);
	return ret;
}

int listing_write_source(struct listing *listing, FILE *file, const char *directory)
{
	cleanup(view_free) struct source_view view = { .listing = listing };
	int ret = collect_annotations(&view);
	if (ret < 0)
		return ret;
	if (file) {
		listing_write_header(listing);
		ret = write_files(&view, file, -1, NULL);
		write_no_line_total(&view);
		if (ret < 0)
			return ret;
		return report_flush_buffer(&listing->out, file, true, listing->err);
	}

	ret = file_make_directories(directory, 0750);
	autoclose int output_dir_fd =
		ret < 0 ? -1 : open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (output_dir_fd < 0)
		return error_sys(listing->err, ret < 0 ? -ret : errno,
				 "cannot create or open the output directory %s", directory);
	ret = write_files(&view, NULL, output_dir_fd, directory);
	if (!ret && view.write_failure_count)
		return error_set(listing->err, EIO,
				 "%zu of the listings could not be written to %s",
				 view.write_failure_count, directory);
	return ret;
}
