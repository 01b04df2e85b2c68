/* Operations on the list of runtime BPF programs that run at each sample of an address space. */
#ifndef PROGRAM_LIST_H
#define PROGRAM_LIST_H
#include "daemon/bpf/shared.h"

/*
 * Append @setting to @list. It replaces the setting that has the same cookie or, if @list is full,
 * the oldest setting.
 */
void program_list_insert(struct program_list *list, const struct program_setting *setting);

/* Return a list of the settings in @list that have @flag. */
struct program_list program_list_filter(const struct program_list *list, __u32 flag);

#endif
