#include "libpp/annotate/annotate.h"

#include "libpp/annotate/listing.h"

void annotate_set_load_options(const struct annotate_options *options, const struct spec *spec,
			       struct load_options *load)
{
	load->needs = NEED_FUNCTIONS | NEED_ADDRESSES;
	if (options->show_source)
		load->needs |= NEED_LINES | NEED_FUNCTION_LINES | NEED_USER | NEED_CGROUP;
	if (!options->show_assembly)
		load->needs |= NEED_STACKS | NEED_INLINES |
			       (options->use_call_sites ? NEED_CALL_SITES : 0);
	/*
	 * JIT-inlined functions have no separate machine code; only `symbol:` needs their frames.
	 */
	load->no_inline |= options->show_assembly && !spec_has_tag(spec, TAG_SYMBOL);
}

static int write_annotation(const struct profile *profile, const struct annotate_options *options,
			    FILE *file, const char *directory, struct error *err)
{
	cleanup(listing_free) struct listing listing = { profile, options, .err = err };
	int ret = listing_collect_samples(&listing);
	if (ret < 0)
		return ret;
	return options->show_assembly ? listing_write_assembly(&listing, file)
				      : listing_write_source(&listing, file, directory);
}

int annotate_write_listing(const struct profile *profile, const struct annotate_options *options,
			   FILE *file, struct error *err)
{
	return write_annotation(profile, options, file, NULL, err);
}

int annotate_write_files(const struct profile *profile, const struct annotate_options *options,
			 const char *directory, struct error *err)
{
	return write_annotation(profile, options, NULL, directory, err);
}
