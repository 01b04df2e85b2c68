#include "libutil/suggestion.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

/* Only this many leading bytes of a string are compared. */
#define COMPARED_LENGTH_MAX 128

/* Return the case-insensitive Levenshtein distance between @a and @b. */
static unsigned int compute_edit_distance(const char *a, const char *b)
{
	unsigned int row[COMPARED_LENGTH_MAX + 1];
	size_t width = strnlen(b, COMPARED_LENGTH_MAX);
	for (size_t j = 0; j <= width; j++)
		row[j] = j;
	for (size_t i = 0; a[i] && i < COMPARED_LENGTH_MAX; i++) {
		unsigned int diagonal = row[0]++;
		for (size_t j = 0; j < width; j++) {
			bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
			unsigned int best = MIN(diagonal + differ, MIN(row[j], row[j + 1]) + 1);
			diagonal = row[j + 1];
			row[j + 1] = best;
		}
	}
	return row[width];
}

void suggestion_add_candidate(struct suggestion *suggestion, const char *candidate,
			      const char *spelling)
{
	/*
	 * Prefer substring matches: `libc` should suggest `libc.so.6`, although `zip` needs fewer
	 * edits.
	 */
	unsigned int edit_count = compute_edit_distance(suggestion->input, spelling);
	bool contains = strcasestr(spelling, suggestion->input);
	unsigned int distance = contains ? edit_count : edit_count * COMPARED_LENGTH_MAX;
	if (*candidate && (!*suggestion->best_match || distance < suggestion->distance)) {
		snprintf(suggestion->best_match, sizeof(suggestion->best_match), "%s", candidate);
		suggestion->distance = distance;
		suggestion->is_close =
			contains || edit_count <= (strlen(suggestion->input) + 1) / 3;
	}
}
