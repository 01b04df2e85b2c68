/* The rules that tell a program's own code from libraries and runtimes; see doc/my-code.md. */
#ifndef CODE_ORIGIN_H
#define CODE_ORIGIN_H
#include "libdb/format/model.h"

/* A stack keeps only its frames of the highest origin. */
enum code_origin {
	ORIGIN_NONE, /* Of an empty stack. */
	ORIGIN_KERNEL,
	ORIGIN_C_RUNTIME, /* The C and C++ runtime libraries, and the vDSO. */
	ORIGIN_RUNTIME,	  /* An interpreter, a virtual machine or a language's scheduler. */
	ORIGIN_SHARED_LIBRARY,
	ORIGIN_STANDARD_LIBRARY,
	ORIGIN_DEPENDENCY,
	ORIGIN_PROGRAM,
};

/* The attributes of a function that the rules use. No string is NULL. */
struct code_description {
	enum image_kind image_kind;
	const char *image_path;
	const char *name;     /* Demangled; "" if no symbol covers the code. */
	const char *raw_name; /* As in the symbol table. */
	const char *file;     /* The source file; "" if unknown. */
};

/* Return the origin of @code. Code that no rule matches is ORIGIN_PROGRAM. */
enum code_origin code_origin_classify(const struct code_description *code);

#endif
