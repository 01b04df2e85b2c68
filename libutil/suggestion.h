/* Suggestions for mistyped names, based on edit distance. */
#ifndef SUGGESTION_H
#define SUGGESTION_H

/* The closest match to a mistyped string. Set @input and zero-initialize the other fields. */
struct suggestion {
	const char *input;
	char best_match[256]; /* "" until a candidate is added. */
	unsigned int distance;
	bool is_close; /* The match is within a few edits of @input, or contains it. */
};

/* Make @candidate the best match if its @spelling is the closest to the input so far. */
void suggestion_add_candidate(struct suggestion *suggestion, const char *candidate,
			      const char *spelling);

#endif
