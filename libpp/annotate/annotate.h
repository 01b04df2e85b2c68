/* The sysannotate output: source and assembly listings with sample counts per line. */
#ifndef ANNOTATE_H
#define ANNOTATE_H
#include "libpp/annotate/options.h"

/* Set the options in @load that the listing selected by @options and @spec requires. */
void annotate_set_load_options(const struct annotate_options *options, const struct spec *spec,
			       struct load_options *load);

/* Write the listing of @profile to @file. Returns 0, or -errno, also if it would be empty. */
int annotate_write_listing(const struct profile *profile, const struct annotate_options *options,
			   FILE *file, struct error *err);

/* Write each annotated source file to its path under @directory. Returns 0 or -errno. */
int annotate_write_files(const struct profile *profile, const struct annotate_options *options,
			 const char *directory, struct error *err);

#endif
