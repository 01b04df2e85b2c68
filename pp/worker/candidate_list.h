/* The symbol candidates of one build, before their overlaps are resolved. */
#ifndef WORKER_CANDIDATE_LIST_H
#define WORKER_CANDIDATE_LIST_H
#include <stdint.h>

#include "libutil/array.h"
#include "libutil/pool.h"

struct object;

/* Where candidates overlap, the higher kind has priority. */
enum candidate_kind {
	CANDIDATE_UNWIND, /* an unwind range, which has no name */
	CANDIDATE_SAVED,  /* from a saved index */
	CANDIDATE_LABEL,  /* has no size; extends at most to the next candidate */
	CANDIDATE_SIZED,
};

enum symbol_binding {
	BINDING_GLOBAL,
	BINDING_WEAK,
	BINDING_LOCAL
};

struct symbol_candidate {
	uint64_t address;
	uint64_t size;	  /* for a label, the maximum size */
	const char *name; /* not NUL-terminated; must outlive the candidate list */
	uint32_t name_length;
	uint32_t unit; /* translation unit number, used to match cold parts */
	uint8_t kind, binding;
	bool is_dynamic_label; /* A .dynsym label; adjacent symbols may have been stripped. */
	bool lacks_locals; /* The symbol's table has no local functions; they may be stripped. */
	bool is_untyped;   /* The symbol is not declared to be a function. */
	bool is_ifunc_resolver; /* resolver of a GNU indirect function */
};

struct candidate_list {
	ARRAY(struct symbol_candidate) entries;
	struct pool strings;
	const struct object *binary; /* supplies the code that follows labels; may be NULL */
	bool failed;		     /* an allocation failed */
};

#endif
