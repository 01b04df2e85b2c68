#include "libpp/views/function_filter.h"

#include <fnmatch.h>

#include "libpp/query/select.h"

/* Set the elements of @is_selected for the functions named @name. Returns whether any exists. */
static bool mark_name(const struct profile *profile, char *name, bool value, bool *is_selected)
{
	const struct string_list names = { .entries = { .items = &name, .count = 1 } };
	bool is_found = false;
	array_for_each(function, &profile->functions) {
		if (!select_matches_function_name(&names, (*function)->name, (*function)->raw_name))
			continue;
		is_selected[(*function)->id] = value;
		is_found = true;
	}
	return is_found;
}

/* Set the elements of @is_selected for the matches of @items. Returns false when out of memory. */
static bool mark_matches(const struct profile *profile, const struct string_list *items, bool value,
			 bool *is_selected)
{
	array_for_each(item, &items->entries) {
		if (mark_name(profile, *item, value, is_selected) || !strpbrk(*item, "*?[\\"))
			continue;
		cleanup(buffer_free) struct buffer buffer = {};
		buffer_printf(&buffer, "%s(*", *item);
		const char *with_parameters = buffer_get_text(&buffer);
		if (buffer.failed)
			return false;
		array_for_each(function, &profile->functions)
			if (fnmatch(*item, (*function)->name, 0) == 0 ||
			    fnmatch(with_parameters, (*function)->name, 0) == 0)
				is_selected[(*function)->id] = value;
	}
	return true;
}

bool *function_filter_select(const struct report_options *options, const struct profile *profile)
{
	autofree bool *is_selected = calloc(profile->functions.count + 1, sizeof(*is_selected));
	if (!is_selected)
		return nullptr;
	for (size_t id = 0; id < profile->functions.count; id++)
		is_selected[id] = !options->include_symbols.entries.count;
	if (!mark_matches(profile, &options->include_symbols, true, is_selected) ||
	    !mark_matches(profile, &options->exclude_symbols, false, is_selected))
		return nullptr;
	return take_ptr(&is_selected);
}
