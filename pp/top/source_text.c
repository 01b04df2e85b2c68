#include "pp/top/source_text.h"

#include "libpp/annotate/source_files.h"

#define LINE_LENGTH_MAX 1000

static void add_warning(const char *text, void *page)
{
	page_add_warning(page, text);
}

int source_text_init(struct source_text *sources, const struct profile *profile,
		     const struct populate_options *symbols, struct page *page, struct error *err)
{
	sources->page = page;
	sources->symbols = *symbols;
	sources->symbols.warn = add_warning;
	sources->symbols.context = page;
	sources->options = (struct annotate_options){ .show_source = true,
						      .report = &sources->report,
						      .symbols = &sources->symbols };
	sources->listing = (struct listing){ profile, &sources->options, .err = err };
	return listing_collect_samples(&sources->listing);
}

void source_text_free(struct source_text *sources)
{
	listing_free(&sources->listing);
}

/* Returns NULL if @location has no samples of its own or its callees, or when out of memory. */
static const struct source_file *read_file(struct listing *listing,
					   const struct profile_location *location)
{
	array_for_each(samples, &listing->locations) {
		if (samples->location != location)
			continue;
		struct source_file *file = source_files_get_file(listing, location->file);
		return file && source_files_read_file(listing, file, samples) == 0 ? file : nullptr;
	}
	return nullptr;
}

const char *source_text_get_line(struct source_text *sources,
				 const struct profile_location *location)
{
	struct page *page = sources->page;
	const struct source_file *file =
		*location->file ? read_file(&sources->listing, location) : nullptr;
	if (!file)
		return nullptr;
	if (file->error_message) {
		/* The text after a semicolon names options of sysannotate. */
		page_add_warning(page,
				 page_format_text(page, "No source text: %s: %.*s", file->path,
						  (int)strcspn(file->error_message, ";"),
						  file->error_message));
		return nullptr;
	}
	const char *line = source_file_get_line(file, location->line);
	autofree char *copy = strndup(line + strspn(line, " \t"), LINE_LENGTH_MAX);
	for (char *tab = copy; tab && (tab = strchr(tab, '\t'));)
		*tab = ' ';
	return copy ? page_format_text(page, "%s", copy) : nullptr;
}
