#include "daemon/supervisor/program_list.h"

static void append_setting(struct program_list *list, const struct program_setting *setting)
{
	list->settings[list->count++] = *setting;
	list->flags |= setting->flags;
}

void program_list_insert(struct program_list *list, const struct program_setting *setting)
{
	__u32 replaced_index = 0;
	while (replaced_index < list->count &&
	       list->settings[replaced_index].cookie != setting->cookie)
		replaced_index++;
	if (replaced_index == PROGRAM_LIST_MAX)
		replaced_index = 0;

	struct program_list result = {};
	for (__u32 i = 0; i < list->count; i++)
		if (i != replaced_index)
			append_setting(&result, &list->settings[i]);
	append_setting(&result, setting);
	*list = result;
}

struct program_list program_list_filter(const struct program_list *list, __u32 flag)
{
	struct program_list result = {};
	for (__u32 i = 0; i < list->count; i++)
		if (list->settings[i].flags & flag)
			append_setting(&result, &list->settings[i]);
	return result;
}
