#include "pp/worker/demangle.h"

#include <ctype.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include "libutil/cleanup.h"

/* libiberty's default recursion limit rejects all names longer than 1,024 characters. */
#define DEMANGLE_OPTIONS (DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT)

static bool is_name_equal(const char *name, size_t length, const char *text)
{
	return length == strlen(text) && memcmp(name, text, length) == 0;
}

enum demangle_dialect demangle_detect_dialect(const char *name, size_t length)
{
	if (is_name_equal(name, length, "caml_program") ||
	    is_name_equal(name, length, "caml_start_program"))
		return DIALECT_OCAML;
	return is_name_equal(name, length, "runtime.main") ? DIALECT_GO : DIALECT_NONE;
}

struct sink {
	struct buffer *out;
	size_t limit;
	jmp_buf overflow_jump;
};

/* A short name can expand to terabytes, and only longjmp() can abort the demangler. */
static void append_text(const char *text, size_t length, void *context)
{
	struct sink *sink = context;
	size_t remaining = sink->limit - sink->out->size;
	buffer_add(sink->out, text, length < remaining ? length : remaining);
	if (length > remaining || sink->out->failed)
		longjmp(sink->overflow_jump, 1);
}

static void demangle_itanium(const char *name, struct buffer *out)
{
	size_t start = out->size;
	struct sink sink = { .out = out, .limit = start + DEMANGLED_MAX };
	if (setjmp(sink.overflow_jump)) {
		buffer_add(out, "...", 3);
		return;
	}
	/* Try Rust first, because its legacy mangled names are also valid C++ names. */
	if (rust_demangle_callback(name, 0, append_text, &sink))
		return;
	out->size = start;
	if (!cplus_demangle_v3_callback(name, DEMANGLE_OPTIONS, append_text, &sink))
		out->size = start;
}

/*
 * The format is `camlLedger__reconcile_348` up to OCaml 5.0, and `camlLedger.reconcile_348` later.
 */
static void demangle_ocaml(const char *name, size_t length, struct buffer *out)
{
	size_t end = length;
	while (isdigit((unsigned char)name[end - 1]))
		end--;
	if (end < length && name[end - 1] == '_')
		length = end - 1;
	/* If a dot terminates the module name, underscores after it are literal. */
	const char *dot = memchr(name, '.', length);
	for (size_t i = strlen("caml"); i < length; i++) {
		char byte = name[i];
		if (byte == '_' && name[i + 1] == '_' && i + 2 < length &&
		    (!dot || name + i < dot)) {
			byte = '.';
			i++;
		} else if (byte == '$' && i + 2 < length && isxdigit((unsigned char)name[i + 1]) &&
			   isxdigit((unsigned char)name[i + 2])) {
			byte = strtol((char[]){ name[i + 1], name[i + 2], 0 }, NULL, 16) ?: '?';
			i += 2;
		}
		buffer_add_u8(out, byte);
	}
}

static bool has_suffix(const char *name, size_t length, const char *suffix)
{
	return length > strlen(suffix) && strcmp(name + length - strlen(suffix), suffix) == 0;
}

void demangle_name(const char *name, enum demangle_dialect dialect, struct buffer *out)
{
	size_t length = strlen(name), start = out->size;
	if (length > DEMANGLED_MAX)
		return;
	if (has_suffix(name, length, "@plt")) {
		autofree char *target = strndup(name, length - strlen("@plt"));
		if (target && !strchr(target, '@'))
			demangle_name(target, dialect, out);
		if (out->size > start)
			buffer_printf(out, "@plt");
	} else if (name[0] == '_' && (name[1] == 'Z' || name[1] == 'R')) {
		demangle_itanium(name, out);
	} else if ((dialect & DIALECT_OCAML) && strncmp(name, "caml", 4) == 0 &&
		   isupper((unsigned char)name[4])) {
		demangle_ocaml(name, length, out);
	} else if ((dialect & DIALECT_GO) && has_suffix(name, length, ".abi0")) {
		buffer_add(out, name, length - strlen(".abi0"));
	}
}
