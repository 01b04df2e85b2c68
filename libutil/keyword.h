/* Lookup of option values in keyword tables. */
#ifndef KEYWORD_H
#define KEYWORD_H

struct error;

/* A name and its numeric value. A keyword table ends with an entry whose name is NULL. */
struct keyword {
	const char *name;
	unsigned int value;
};

/*
 * Return the value of @word in @keywords, ignoring case. If there is none, returns -EINVAL with a
 * message in @err that names @option and lists the keywords.
 */
long keyword_find(const struct keyword *keywords, const char *word, const char *option,
		  struct error *err);

#endif
