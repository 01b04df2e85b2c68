/* The ranges of sorted members that function_pairing.c and mixed_versions.c work on. */
#ifndef PAIRING_GROUP_H
#define PAIRING_GROUP_H
#include "libpp/model/pairing_member.h"

/* A range of the sorted members. */
struct group {
	struct pairing_member *begin, *end;
};

#define group_for_each(member, group)                                                              \
	for (struct pairing_member *member = (group).begin; member < (group).end; member++)

/* The line of a native function is that of only one build, so it is not used. */
static inline uint32_t get_line(const struct pairing_member *member)
{
	return *member->file ? member->function->line : 0;
}

static inline bool is_unpaired(const struct pairing_member *member, uint32_t diff_index)
{
	return member->sample_counts[diff_index] && !member->targets[diff_index];
}

/* Return whether the language permits only one function with the name and signature of @group. */
static inline bool is_unique_by_signature(struct group group)
{
	return group.begin->signature && !group.begin->has_generated_name;
}

#endif
