/* The input and the result of function_pairing.h for one function. */
#ifndef PAIRING_MEMBER_H
#define PAIRING_MEMBER_H
#include "libpp/model/profile.h"

/* A function that has a symbol, and what it is compared by. */
struct pairing_member {
	struct profile_function *function;
	/* Interned. Functions can pair only if all three are equal. */
	const char *image_path, *file, *name;
	uint32_t signature;
	bool has_generated_name; /* @name omits a number or a suffix that a compiler generated. */
	double sample_counts[2]; /* Including callees, by diff index. */
	/* The result: the function that replaces this one in each source, or NULL to retain it. */
	struct profile_function *targets[2];
	/* Private: the member that its baseline is paired with. */
	struct pairing_member *successor;
};

#endif
