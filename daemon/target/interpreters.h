/* The names and the command-line syntax of interpreters. */
#ifndef INTERPRETERS_H
#define INTERPRETERS_H
#include <stddef.h>

/*
 * The options of one kind. @letters are short options, which can be combined in one argument.
 * @words is a word list (see interpreter_list_contains()) of options with their dashes, and takes
 * precedence. Either may be NULL.
 */
struct option_set {
	const char *letters, *words;
};

enum option_kind {
	OPTION_KIND_NO_SCRIPT, /* the program is inline code or the standard input */
	OPTION_KIND_FILE,      /* the value is the script */
	OPTION_KIND_MODULE,    /* the value is the name of a module */
	OPTION_KIND_VALUE,     /* the value is attached, or is the next argument */
	OPTION_KIND_SUFFIX,    /* the value is optional, and always attached */
	OPTION_KIND_FLAG,
	OPTION_KIND_UNKNOWN,
};

/* The meaning of the first argument that is not an option. */
enum operand_kind {
	OPERAND_FILE,
	OPERAND_FILE_WITH_EXTENSION, /* may also be a subcommand that takes inline code */
	OPERAND_CLASS_OR_FILE,	     /* the Java launcher, which also expands @argfiles */
	OPERAND_OTHER,
};

struct interpreter {
	const char *names;	 /* word list; a version number may follow each name */
	const char *extensions;	 /* word list of the extensions of scripts */
	const char *subcommands; /* word list of the operands that precede a script; may be NULL */
	enum operand_kind operand_kind;
	bool is_shell; /* `+o` is an option, `-` ends the options, and values are never attached */
	struct option_set options[OPTION_KIND_UNKNOWN];
};

/* Return the interpreter whose executable can have the base name @name, or NULL. */
const struct interpreter *interpreter_find(const char *name);

/*
 * Return whether the @length bytes at @text are in @list, whose words are separated by spaces. A
 * word that ends in `*` matches as a prefix. @list may be NULL.
 */
bool interpreter_list_contains(const char *list, const char *text, size_t length);

/* Return whether @name consists of the characters that are usual in the name of a program. */
bool interpreter_is_program_name(const char *name);

#endif
