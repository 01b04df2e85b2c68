/* A report is a view of a profile, written in an output format. */
#ifndef REPORT_H
#define REPORT_H
#include <stdio.h>

#include "libdb/store.h"
#include "libpp/model/profile.h"
#include "libpp/views/report_finding.h"
#include "libpp/views/row_field.h"
#include "libutil/buffer.h"
#include "libutil/keyword.h"
#include "libutil/string_list.h"

struct load_options;
struct specs;

enum report_view {
	VIEW_IMAGES,	/* The default summary. */
	VIEW_SYMBOLS,	/* -l */
	VIEW_GROUPS,	/* --by */
	VIEW_CALLGRAPH, /* -c */
	VIEW_TREE,
	VIEW_TIMELINE,
	VIEW_SESSIONS,
};

enum sort_key {
	SORT_SAMPLE,
	SORT_IMAGE,
	SORT_APPLICATION,
	SORT_SYMBOL,
	SORT_DEBUG,
	SORT_VMA,
	SORT_KEY_COUNT
};

/* Report options. The zero-initialized value selects the image summary. */
struct report_options {
	enum report_view view;
	enum row_field group_fields[ROW_FIELD_COUNT]; /* The fields of --by, in order. */
	size_t group_field_count;
	/* The keys of --sort. The remaining keys break ties, in enum order. */
	enum sort_key sort_keys[SORT_KEY_COUNT];
	size_t sort_key_count;
	struct string_list include_symbols, exclude_symbols;
	double threshold; /* In percent. */
	bool details, debug_info, show_address, accumulated, inclusive;
	/* -l and --by attribute samples to inlined functions instead of the containing function. */
	bool attribute_to_inlined;
	bool merge_libraries; /* Treat each image as a separate application. */
	bool reverse, global_percent, long_filenames, no_header, use_color;
	/* Tables do not add FIELD_STATE to the fields of a view. */
	bool merge_states;
	/* VIEW_GROUPS or VIEW_TIMELINE shows memory usage instead of samples. */
	bool shows_usage;
	const char *title; /* The command line. May be NULL. */
};

struct report {
	const struct report_options *options;
	const struct profile *profile;	     /* NULL in VIEW_SESSIONS. */
	const struct session_list *sessions; /* Set only in VIEW_SESSIONS. */
	/* The options with which the profile was loaded. May be NULL. */
	const struct load_options *load;
	/* With FORMAT_SWITCHES_MEASURES and MEASURE_WALL: initially show only off-CPU time. */
	bool opens_on_off_cpu;
	const struct report_findings *findings; /* For the HTML page. May be NULL. */
};

enum format_flag {
	/* Without this flag, the caller prints report_append_warnings(). */
	FORMAT_HAS_HEADER = 1,
	FORMAT_BINARY = 2, /* The output must not be written to a terminal. */
	FORMAT_DIFFERENCES = 4,
	FORMAT_ONE_CLASS = 8,
	/* The output of MEASURE_WALL can also show its CPU time or its off-CPU time alone. */
	FORMAT_SWITCHES_MEASURES = 16,
	/* The format exports complete stacks, and groups them by the fields of --by. */
	FORMAT_GROUPS_STACKS = 32,
	/* A periodic export: it has CPU time and waits by default, and may have no samples. */
	FORMAT_METRICS = 64,
	FORMAT_LACKS_BYTES = 1 << 12, /* The format cannot represent MEASURE_MEMORY. */
};

/* An output format. Each is implemented in formats/ and registered in the registry there. */
struct format {
	const char *name;
	unsigned int flags;
	/* Bitmask of the supported views; 0 if the format always exports the entire profile. */
	unsigned int views;
	/* Bitmask of enum profile_need, in addition to that of the view. */
	unsigned int needs;
	/*
	 * Returns -errno for unsupported options. Called before loading the profile. May be NULL.
	 */
	int (*check)(const struct report_options *options, struct error *err);
	/* Returns 0 or -errno. The caller flushes @file and checks it for write errors. */
	int (*write)(const struct report *report, FILE *file, struct error *err);
};

/* Check that @format supports @options and @source_count. Returns 0, or -errno with @err set. */
int report_check_options(const struct report_options *options, const struct format *format,
			 uint32_t source_count, struct error *err);

/* The field names that --by accepts. */
extern const struct keyword table_field_names[];

/* Return the name of @field in --by, or NULL if --by does not accept @field. */
const char *report_get_field_name(enum row_field field);

/* Return @path with --long-filenames, otherwise its base name. */
static inline const char *table_format_file_name(const struct report_options *options,
						 const char *path)
{
	return options->long_filenames ? path : basename(path);
}

/* Return whether the fields of --by include @field. */
bool report_groups_by(const struct report_options *options, enum row_field field);

/* Return whether table rows have inclusive counts: with --inclusive, -c or --by=line. */
bool report_has_inclusive_counts(const struct report_options *options);

/* Return whether the view of @options, its fields and @specs can apply to memory usage. */
bool report_can_show_usage(const struct report_options *options, const struct specs *specs);

/* Usage that a report of resident growth lists after its rows, outside of the percentages. */
struct memory_remainder {
	const char *name;
	uint64_t bytes;
};

#define MEMORY_REMAINDER_COUNT 2

/* Set @remainders to those of @report that are not 0, and return their number. */
size_t
report_get_memory_remainders(const struct report *report,
			     struct memory_remainder remainders[static MEMORY_REMAINDER_COUNT]);

/* Return the bitmask of enum profile_need that @options and @format require. */
unsigned int report_get_needs(const struct report_options *options, const struct format *format);

/* Check that the profile has the values for --by. Returns 0, or -errno with @err set. */
int report_check_recorded_fields(const struct report *report, struct error *err);

int report_write(const struct report *report, const struct format *format, FILE *file,
		 struct error *err);

/*
 * Write @out to @file and empty it, if it has reached the flush size or @force is set. Returns 0,
 * or -errno after an allocation or write failure, in which case the format should stop.
 */
int report_flush_buffer(struct buffer *out, FILE *file, bool force, struct error *err);

/* Return the number of decimal places for costs up to @max_cost, in CPUs, threads or seconds. */
int report_get_cost_precision(double max_cost);

/*
 * These functions append escaped lines to @out. The header ends with the warnings: lost samples,
 * corrupt files and diagnostics.
 */
void report_append_header(const struct profile *profile, struct buffer *out);
void report_append_warnings(const struct profile *profile, struct buffer *out);

/* Append a line for each hot image whose missing symbols a debug package would provide. */
void report_append_debug_package_hints(const struct profile *profile, struct buffer *out);

/* Append the unescaped column title of @class, such as `cpu-clock:1001001` or `cpu:3`. */
void report_append_class_title(const struct profile *profile, const struct profile_class *class,
			       struct buffer *out);

#endif
