/* Recognizes a file of which one source has several versions, as during a deployment. */
#ifndef MIXED_VERSIONS_H
#define MIXED_VERSIONS_H
#include "libpp/model/pairing_group.h"

/*
 * Return whether source @diff_index has several versions of a file, because most of its samples are
 * in functions that evidently appear twice. Each of the @count @groups has the file's members with
 * one name and signature.
 */
bool mixed_versions_detect(const struct group *groups, size_t count, uint32_t diff_index);

/*
 * After each of the @count @groups of such a file was merged, set ->has_several_versions or
 * ->has_ambiguous_lines of the targets. Returns false when out of memory.
 */
[[nodiscard]] bool mixed_versions_mark_lines(const struct group *groups, size_t count);

#endif
