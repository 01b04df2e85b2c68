/* Shared by the source and assembly views: sample counts per location, and line formatting. */
#ifndef ANNOTATE_LISTING_H
#define ANNOTATE_LISTING_H
#include "libpp/annotate/options.h"
#include "libpp/annotate/source_origin.h"

/* Appears in every listing's header, and identifies a file as a listing. */
#define LISTING_SIGNATURE "\n * Interpretation of command line:\n"

/* A count array of the profile; see profile_get_counts_length(). Waits have only one class. */
struct event_counts {
	uint64_t by_column[2 * STORE_EVENTS_MAX];
};

/* The counts of a source line, a function or a file. */
struct source_counts {
	struct event_counts self, inclusive;
	uint32_t depth;	  /* During a traversal of the stacks: the number of its open frames. */
	bool is_inferred; /* See ->has_inferred_lines of struct profile_function. */
};

/* The samples of one location. A source listing also has the callers, without counts. */
struct location_samples {
	const struct profile_location *location;
	struct event_counts counts;
	bool may_be_call;	   /* The location may be the last byte of a call instruction. */
	bool is_current;	   /* The location is in the only source, or in the second. */
	uint32_t uid;		   /* lowest uid among the samples */
	enum source_origin origin; /* highest origin among the samples; set only with --source */
};

/* A source file that the samples refer to. See source_files.h. */
struct source_file {
	const char *path;	     /* normalized; equivalent paths share one source_file */
	const char *recorded;	     /* first path seen, before normalization */
	struct source_counts counts; /* set by annotations_collect() */
	bool is_shown;		     /* maintained by the source view */

	bool is_read;
	/* Read at its absolute recorded path, and not in a specified directory. */
	bool is_from_host;
	const char *error_message; /* reason that the text is unavailable, or NULL */
	struct buffer text;
	ARRAY(uint32_t) line_offsets; /* start of each line in @text */
	int64_t mtime_ns;	      /* Unix time in nanoseconds */
	bool has_warned;

	/* The comparison of the text with the sampled functions; see definitions.h. */
	bool has_compared_definitions, is_interpreted;
	/* The sampled functions that are defined at their recorded lines, minus the others. */
	long definition_balance;
};

/* Return the text of the 1-based line @line_number of @file, or "" if there is no such line. */
static inline const char *source_file_get_line(const struct source_file *file, uint32_t line_number)
{
	if (!line_number || line_number > file->line_offsets.count)
		return "";
	return (const char *)file->text.data + file->line_offsets.items[line_number - 1];
}

struct listing {
	const struct profile *profile;
	const struct annotate_options *options;
	bool *included_functions; /* the result of -i and -e, by function id */
	/* Sampled locations that pass the -i and -e filters. */
	ARRAY(struct location_samples) locations;
	struct event_counts total;	     /* of @locations */
	struct event_counts inclusive_total; /* of all samples, regardless of -i and -e */
	struct buffer out;
	struct error *err;

	/* The source file cache, filled by source_files.c. */
	struct pool paths;
	struct map files; /* struct source_file, keyed by interned path */
	/* Modification time in Unix nanoseconds plus 1, keyed by symbol table. */
	struct map binary_mtimes;
	size_t text_size;
	struct origin_cache origins;
};

void event_counts_add(struct event_counts *sum, const struct event_counts *counts);
bool event_counts_are_zero(const struct event_counts *counts);
/* Comparison function for descending order. */
int event_counts_compare(const struct event_counts *a, const struct event_counts *b);

/*
 * Aggregate the samples of ->profile by location. The caller sets ->profile, ->options and ->err,
 * and zeroes the rest of @listing. Returns 0 or -errno.
 */
int listing_collect_samples(struct listing *listing);
void listing_free(struct listing *listing);

void listing_add_sample(const struct listing *listing, const struct profile_sample *sample,
			struct event_counts *counts);

/*
 * Return the location of the function whose machine code contains the frame @node, or NULL if -i
 * or -e excludes that function.
 */
const struct profile_location *listing_find_owner(const struct listing *listing, uint32_t node);

/* Return true if @counts reaches the report's threshold of @total in at least one column. */
bool listing_reaches_threshold(const struct listing *listing, const struct event_counts *counts,
			       const struct event_counts *total);

static inline bool listing_has_inclusive_columns(const struct listing *listing)
{
	return listing->options->show_inclusive || listing->profile->source_count == 2;
}

/* Return the width of the output of listing_write_counts(). */
size_t listing_get_counts_width(const struct listing *listing);

/*
 * Return the innermost source line at @offset, or the outermost with --no-inline; NULL if it is
 * unknown or if @symtab is NULL. The lines of @offset must have been loaded.
 */
const struct source_line *listing_find_line(const struct listing *listing,
					    const struct symtab *symtab, uint64_t offset);

__attribute__((format(printf, 2, 3))) void listing_warn(const struct listing *listing,
							const char *format, ...);

/* The following functions append to ->out. */
void listing_write_header(struct listing *listing);
void listing_write_counts(struct listing *listing, const struct event_counts *counts,
			  const struct event_counts *total);
/* Append the count columns and the colon that start a line. @counts may be NULL. */
void listing_write_margin(struct listing *listing, const struct event_counts *counts);
/* Append the start of the comment with the total of the function @name. */
void listing_begin_function_total(struct listing *listing, const char *name);

int listing_write_assembly(struct listing *listing, FILE *file);
/* Write the annotated sources to @file or, if @file is NULL, to files under @directory. */
int listing_write_source(struct listing *listing, FILE *file, const char *directory);

#endif
