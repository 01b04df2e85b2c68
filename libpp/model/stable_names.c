#include "libpp/model/stable_names.h"

#include <ctype.h>
#include <string.h>

#include "libutil/array.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"
/* The length of an abbreviated Git commit id. */
#define HASH_LENGTH_MIN 7

/* A generated number follows @prefix and consists of @digits. */
static const struct number_rule {
	const char *prefix, *digits;
	size_t min_length;
} number_rules[] = {
	{ "$", DIGITS, 1 },	 /* Java's `lambda$main$0` and `Outer$1` */
	{ "$Proxy", DIGITS, 1 }, /* Java's generated classes */
	{ "jdk.proxy", DIGITS, 1 }, { "Accessor", DIGITS, 1 },
	{ "0x", HEX_DIGITS, 8 },   /* the address of a hidden class */
	{ "#", DIGITS, 1 },	   /* `{lambda(int)#2}` in C++, `{closure#0}` in Rust */
	{ "$_", DIGITS, 1 },	   /* Clang's lambdas */
	{ "::h", HEX_DIGITS, 16 }, /* Rust's symbol hashes */
	{ "17h", HEX_DIGITS, 16 },  { "[", HEX_DIGITS, 12 },
	{ ".func", DIGITS, 1 }, /* Go's closures */
	{ ".gowrap", DIGITS, 1 },   { ".deferwrap", DIGITS, 1 },
	{ "_omp_fn.", DIGITS, 1 },  { "bpf_prog_", HEX_DIGITS, 16 },
};

static bool has_prefix(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_clone_suffix(const char *text)
{
	static const char *const kinds[] = { ".constprop.", ".isra.", ".part.",
					     ".lto_priv.",  ".llvm.", ".__uniq." };
	if (has_prefix(text, " [clone "))
		text += strlen(" [clone ");
	for (size_t i = 0; *text == '.' && i < ARRAY_SIZE(kinds); i++)
		if (has_prefix(text, kinds[i]) && isdigit((uint8_t)text[strlen(kinds[i])]))
			return true;
	return false;
}

/* Return the length of the generated number at @position in @name, or 0 if there is none. */
static size_t get_number_length(const char *name, const char *position)
{
	if (position == name || !isxdigit((uint8_t)*position))
		return 0;
	for (const struct number_rule *rule = number_rules;
	     rule < number_rules + ARRAY_SIZE(number_rules); rule++) {
		size_t prefix_length = strlen(rule->prefix);
		if ((size_t)(position - name) < prefix_length ||
		    !has_prefix(position - prefix_length, rule->prefix))
			continue;
		size_t length = strspn(position, rule->digits);
		if (length >= rule->min_length)
			return length;
	}
	/* The line in `(anonymous app.js:12)`, and the stamp in OCaml's `camlApp.run_271`. */
	const char *suffix = NULL;
	if (position[-1] == ':' && has_prefix(name, "(anonymous "))
		suffix = ")";
	if (position[-1] == '_' && has_prefix(name, "caml") && isupper((uint8_t)name[4]))
		suffix = "";
	size_t length = suffix ? strspn(position, DIGITS) : 0;
	return length && strcmp(position + length, suffix) == 0 ? length : 0;
}

void stable_names_append_function(const char *name, struct buffer *out)
{
	for (const char *position = name; *position && !is_clone_suffix(position);) {
		size_t length = get_number_length(name, position);
		buffer_add_u8(out, length ? '*' : *position);
		position += length ?: 1;
	}
}

const char *stable_names_find_parameters(const char *name)
{
	const char *position = strrchr(name, ')');
	/* Only qualifiers, such as `const` and `&&`, may follow the list. */
	if (!position || strpbrk(position, ":.{}<>"))
		return NULL;
	for (int depth = 0; position > name; position--) {
		depth += (*position == ')') - (*position == '(');
		if (depth == 0)
			return position;
	}
	return NULL;
}

void stable_names_append_path(const char *path, struct buffer *out)
{
	const char *base_name = basename(path);
	for (const char *position = path; position < base_name;) {
		size_t length = strspn(position, HEX_DIGITS);
		if (length < HASH_LENGTH_MIN)
			length = strspn(position, DIGITS);
		buffer_add_u8(out, length ? '*' : *position);
		position += length ?: 1;
	}
	buffer_add(out, base_name, strlen(base_name));
}
