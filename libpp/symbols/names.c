#include "libpp/symbols/names.h"

#include <ctype.h>

#include "libpp/symbols/protocol.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* Maximum number of demangle requests per report. Later names remain mangled. */
#define DEMANGLE_RUNS_MAX 4096

int names_demangle_batch(struct symtab *symtab, const char *const *names, size_t name_count)
{
	struct populator *populator = symtab->populator;
	if (populator->options.demangle == DEMANGLE_NONE)
		return 0;
	cleanup(buffer_free) struct buffer request = {}, response = {};
	for (size_t i = 0; i < name_count; i++) {
		const char *raw = pool_intern_string(&populator->strings, names[i]);
		if (raw && map_get(&populator->demangled, (uintptr_t)raw))
			continue;
		if (!raw || !map_put_pointer(&populator->demangled, (uintptr_t)raw, raw))
			return -ENOMEM;
		buffer_add_string(&request, raw);
	}
	if (!request.size || populator->demangle_request_count++ >= DEMANGLE_RUNS_MAX)
		return request.failed ? -ENOMEM : 0;

	struct error request_error;
	autoclose int fd =
		symtab_send_request(symtab, "demangle", request.data, request.size, &request_error);
	if (fd < 0) {
		/* Send no more requests, because each of them could also time out. */
		populator->demangle_request_count = DEMANGLE_RUNS_MAX;
		symtab_warn(symtab, "cannot demangle the symbol names: %s", request_error.message);
		return 0;
	}
	file_read_to_end(fd, &response, WORKER_MESSAGE_MAX);
	struct cursor raw_names = cursor_create(request.data, request.size);
	struct cursor demangled_names = cursor_create(response.data, response.size);
	while (cursor_get_remaining(&raw_names)) {
		const char *raw =
			pool_intern_string(&populator->strings, cursor_read_string(&raw_names));
		const char *demangled = pool_intern_string(&populator->strings,
							   cursor_read_string(&demangled_names));
		if (!raw || !demangled ||
		    (*demangled &&
		     !map_put_pointer(&populator->demangled, (uintptr_t)raw, demangled)))
			return -ENOMEM;
	}
	return 0;
}

static size_t match_prefix(const char *text, const char *const *prefixes)
{
	for (; *prefixes; prefixes++)
		if (strncmp(text, *prefixes, strlen(*prefixes)) == 0)
			return strlen(*prefixes);
	return 0;
}

static size_t get_std_prefix_length(const char *text)
{
	return match_prefix(text,
			    (const char *[]){ "std::__cxx11::", "std::__1::", "std::", NULL });
}

/* Return the position after a default template argument at @text, or @text if there is none. */
static const char *skip_default_argument(const char *text)
{
	static const char *const defaults[] = { "allocator<",	   "char_traits<", "less<", "hash<",
						"default_delete<", "equal_to<",	   NULL };
	size_t prefix_length =
		text[0] == ',' && text[1] == ' ' ? get_std_prefix_length(text + 2) : 0;
	size_t length = prefix_length ? match_prefix(text + 2 + prefix_length, defaults) : 0;
	if (!length)
		return text;
	const char *position = text + 2 + prefix_length + length;
	for (int depth = 1; *position && depth; position++)
		depth += (*position == '<') - (*position == '>');
	return position;
}

static bool replace_suffix(struct buffer *out, const char *suffix, const char *replacement)
{
	size_t length = strlen(suffix);
	if (out->size < length || memcmp(out->data + out->size - length, suffix, length) != 0)
		return false;
	out->size -= length;
	buffer_add(out, replacement, strlen(replacement));
	return true;
}

void names_simplify_templates(const char *name, struct buffer *out)
{
	for (const char *position = name, *copy_until = name; *position;) {
		/* Only trailing template arguments can be defaults. */
		const char *end = position;
		for (const char *next;
		     position >= copy_until && (next = skip_default_argument(end)) != end;)
			end = next;
		if (end != position && end[*end == ' '] == '>')
			position = end + (*end == ' ');
		else if (end != position)
			copy_until = end;

		bool is_identifier_start =
			position == name || !(isalnum((unsigned char)position[-1]) ||
					      position[-1] == '_' || position[-1] == ':');
		size_t prefix_length = is_identifier_start ? get_std_prefix_length(position) : 0;
		if (prefix_length) {
			position += prefix_length;
			continue;
		}
		if (position[0] == ' ' && position[1] == '>' && position > name &&
		    position[-1] == '>')
			position++;
		buffer_add_u8(out, *position);
		if (*position++ == '>' && !replace_suffix(out, "basic_string<char>", "string") &&
		    !replace_suffix(out, "basic_ostream<char>", "ostream"))
			replace_suffix(out, "basic_istream<char>", "istream");
	}
}

const char *names_get_display_name(struct symtab *symtab, const char *raw, const char *demangled)
{
	struct populator *populator = symtab->populator;
	if (populator->options.demangle == DEMANGLE_NONE)
		return raw;
	if (!demangled && names_is_mangled(raw)) {
		const char *pooled = pool_intern_string(&populator->strings, raw);
		if (!pooled || names_demangle_batch(symtab, &pooled, 1) < 0)
			return NULL;
		demangled = map_get_pointer(&populator->demangled, (uintptr_t)pooled);
	}
	if (!demangled || !*demangled)
		return raw;
	if (populator->options.demangle != DEMANGLE_SMART || !strstr(demangled, "std::"))
		return demangled;
	cleanup(buffer_free) struct buffer shortened = {};
	names_simplify_templates(demangled, &shortened);
	const char *text = buffer_get_text(&shortened);
	return shortened.failed ? NULL : pool_intern_string(&populator->strings, text);
}
