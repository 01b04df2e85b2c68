/* The options that select the content and format of an annotated listing. */
#ifndef ANNOTATE_OPTIONS_H
#define ANNOTATE_OPTIONS_H
#include "libpp/query/load.h"
#include "libpp/views/report.h"

struct annotate_options {
	bool show_source, show_assembly;
	bool use_call_sites; /* attribute inlined code to its call site */
	bool show_inclusive; /* show inclusive counts as columns, and sort and filter by them */
	bool show_raw_bytes;
	const char *syntax; /* value for objdump -M; "" for the default */
	struct string_list search_dirs, base_dirs, include_files, exclude_files;
	const struct report_options *report; /* supplies -i, -e, -t and the title */
	/* Supplies the root directory and the warning callback. */
	const struct populate_options *symbols;
};

#endif
