/*
 * Decides which functions of a profile are versions of one function. Where the samples do not show
 * which of several functions with one name correspond, those functions are merged, because a wrong
 * pair would show a change that did not happen. doc/differences.md has the rules.
 */
#ifndef FUNCTION_PAIRING_H
#define FUNCTION_PAIRING_H
#include "libpp/model/pairing_member.h"

/*
 * Set the ->targets of the @count @members, which are reordered, and the fields of each target
 * that describe its lines. Returns false when out of memory.
 */
[[nodiscard]] bool function_pairing_pair_members(struct profile *profile,
						 struct pairing_member *members, size_t count);

#endif
