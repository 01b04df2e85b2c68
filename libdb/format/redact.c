#include "libdb/format/redact.h"

#include <errno.h>
#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libutil/buffer.h"
#include "libutil/cleanup.h"

#define MARKER_PREFIX "[redacted-"
#define MARKER_LENGTH (sizeof(MARKER_PREFIX "123456]") - 1)
#define DIGEST_MASK 0xffffff
/*
 * The maximum prefix length, chosen so that truncation to DYNSYM_NAME_MAX never removes the marker.
 */
#define PREFIX_MAX 1024
#define EXTENSION_MAX 8
/* The V8 reader names an anonymous function `(anonymous FILE:LINE)`, after its script. */
#define ANONYMOUS_PREFIX "(anonymous "

/*
 * A fast filter: every redaction rule requires one of these bytes, which most names and paths lack.
 */
static bool has_special_byte(const char *text)
{
	return strpbrk(text, ":?#\"'`=;{( \n\r");
}

/* Unlike isalnum(), this does not depend on the locale of the library's host program. */
static bool is_letter(char c)
{
	return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static bool is_alphanumeric(char c)
{
	return is_letter(c) || (c >= '0' && c <= '9');
}

static bool has_prefix(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool ends_with_marker(const char *text)
{
	size_t length = strlen(text);
	return length >= MARKER_LENGTH && text[length - 1] == ']' &&
	       has_prefix(text + length - MARKER_LENGTH, MARKER_PREFIX);
}

static void add_range(struct buffer *out, const char *start, const char *end)
{
	buffer_add(out, start, MIN(end - start, PREFIX_MAX));
}

static void add_marker(struct buffer *out, const char *secret)
{
	uint32_t digest = XXH3_64bits(secret, strnlen(secret, DYNSYM_NAME_MAX)) & DIGEST_MASK;
	buffer_printf(out, MARKER_PREFIX "%06x]", digest);
}

static const char *intern_buffer(struct buffer *out, struct pool *storage)
{
	const char *text = buffer_get_text(out);
	return out->failed ? NULL : pool_intern_string(storage, text);
}

/* Return a copy of @text in which the suffix starting at @secret is replaced by a marker. */
static const char *replace_suffix(const char *text, const char *secret, struct pool *storage)
{
	cleanup(buffer_free) struct buffer out = {};
	add_range(&out, text, secret);
	add_marker(&out, secret);
	return intern_buffer(&out, storage);
}

/* Append `?` and the marker for the query or fragment that starts at @delimiter. */
static void add_query_marker(struct buffer *out, const char *delimiter)
{
	buffer_add_u8(out, '?');
	add_marker(out, delimiter);
}

/*
 * Return whether @scheme immediately precedes @colon in @text. Schemes are case-insensitive (RFC
 * 3986).
 */
static bool follows_scheme(const char *text, const char *colon, const char *scheme)
{
	size_t length = strlen(scheme);
	if ((size_t)(colon - text) < length)
		return false;
	const char *start = colon - length;
	for (size_t i = 0; i < length; i++)
		if ((start[i] | 0x20) != scheme[i])
			return false;
	return start == text || (!is_alphanumeric(start[-1]) && start[-1] != '_');
}

/* Return whether a URL payload follows @colon. False for `data::read` and `(anonymous data:12)`. */
static bool starts_payload(const char *text, const char *colon)
{
	if (colon[1] == ':' || (colon > text && !is_letter(colon[-1])))
		return false;
	if (follows_scheme(text, colon, "data"))
		return is_letter(colon[1]) || (colon[1] && strchr(",; ", colon[1]));
	return (follows_scheme(text, colon, "blob") || follows_scheme(text, colon, "javascript")) &&
	       colon[1] != '/' && colon[1 + strspn(colon + 1, "0123456789:)")];
}

static bool starts_authority(const char *text, const char *colon)
{
	return colon > text && is_alphanumeric(colon[-1]) && has_prefix(colon, "://");
}

/* Return the colon after the scheme of the first URL from @from on, or NULL. */
static const char *find_url(const char *text, const char *from)
{
	for (const char *colon = from; (colon = strchr(colon, ':')); colon++)
		if (starts_authority(text, colon) || starts_payload(text, colon))
			return colon;
	return NULL;
}

/*
 * Skip one `USER:PASSWORD@` prefix of @authority, if present. Returns NULL if the string was
 * truncated before the `@`.
 */
static const char *skip_user_info(const char *authority)
{
	size_t length = strcspn(authority, "/?#");
	/* A leading `@` starts a webpack package scope, as in webpack://@scope/name. */
	const char *at_sign = length ? memrchr(authority + 1, '@', length - 1) : NULL;
	if (at_sign)
		return at_sign + 1;
	const char *colon = *authority == '[' ? NULL : memchr(authority, ':', length);
	if (!colon || colon + 1 + strspn(colon + 1, "0123456789") == authority + length)
		return authority;
	/* No port follows the colon: it is a password with an unescaped `/`, or a truncated one. */
	at_sign = strrchr(colon, '@');
	return at_sign ? at_sign + 1 : NULL;
}

/*
 * Return the start of the host in @authority, the text after `://`, or NULL if the string was
 * truncated before the host.
 */
static const char *skip_credentials(const char *authority)
{
	for (const char *next; authority && (next = skip_user_info(authority)) != authority;)
		authority = next;
	return authority;
}

/* Append the URLs of @text to @out, up to and including the first marker. */
static void add_redacted_urls(struct buffer *out, const char *text, const char *colon)
{
	const char *pending_start = text;
	while (colon && out->size < PREFIX_MAX) {
		if (starts_payload(text, colon)) {
			add_range(out, pending_start, colon + 1);
			add_marker(out, colon + 1);
			return;
		}
		const char *authority = colon + strlen("://"), *host = skip_credentials(authority);
		add_range(out, pending_start, authority);
		if (!host) {
			/*
			 * Credentials are never hashed, because the digest would allow guesses to
			 * be verified.
			 */
			add_marker(out, "");
			return;
		}
		pending_start = host;
		colon = find_url(text, host);
		const char *delimiter = strpbrk(host, "?#;\"\n\r");
		if (delimiter && (!colon || delimiter < colon)) {
			add_range(out, host, delimiter);
			add_query_marker(out, delimiter);
			return;
		}
	}
	if (colon)
		add_marker(out, pending_start);
	else
		buffer_add(out, pending_start, strlen(pending_start));
}

const char *redact_url(const char *text, struct pool *storage)
{
	const char *colon = find_url(text, text);
	if (!colon || ends_with_marker(text))
		return text;
	cleanup(buffer_free) struct buffer out = {};
	add_redacted_urls(&out, text, colon);
	return strcmp(buffer_get_text(&out), text) == 0 ? text : intern_buffer(&out, storage);
}

/*
 * Return the opening quote of the first string literal of two or more characters before @end, or
 * NULL. `operator""`, `foo'`, `Pair<'a, 'b>` and `Chars<'a', 'b'>` do not match.
 */
static const char *find_literal(const char *text, const char *end)
{
	for (const char *quote = text; (quote = strpbrk(quote, "\"'`")) && quote < end; quote++) {
		if (*quote != '"' && quote > text && !strchr(" =(,[{", quote[-1]))
			continue;
		const char *closing = strchr(quote + 1, *quote);
		if (!closing)
			continue;
		if (closing - quote > 2 && (*quote == '"' || !is_alphanumeric(closing[1])))
			return quote;
		quote = closing;
	}
	return NULL;
}

/* Return the first string literal, assignment or statement separator before @end, or NULL. */
static const char *find_source_text(const char *text, const char *end)
{
	const char *literal = find_literal(text, end);
	size_t length = (literal ?: end) - text;
	for (const char *position = text; position + 1 < text + length; position++) {
		bool is_assignment = position[0] == ' ' && position[1] == '=' &&
				     (position[2] == ' ' || !position[2]);
		if (is_assignment || (position[0] == ';' && position[1] == ' '))
			return position;
	}
	return literal;
}

/* Return whether the text from @text to @end ends in a file name extension. */
static bool has_extension(const char *text, const char *end)
{
	const char *start = end;
	while (start > text && is_alphanumeric(start[-1]))
		start--;
	return start < end && end - start <= EXTENSION_MAX && start > text && start[-1] == '.';
}

/*
 * Return whether the part of @file before @end is source code that was used as the script's name.
 */
static bool is_source_text(const char *file, const char *end)
{
	size_t length = end - file;
	if (strcspn(file, "\n\r") < length || has_prefix(file, "/*") || has_prefix(file, "// "))
		return true;
	if (*file == '/')
		return false;
	if (find_source_text(file, end))
		return true;
	if (has_extension(file, end))
		return strcspn(file, ";") < length;
	/*
	 * Runtimes enclose synthetic file names in brackets, as in `<frozen os>` and `(eval at
	 * a.rb:3)`.
	 */
	bool is_label = *file == '<' || *file == '(' || *file == '[';
	return strcspn(file, is_label ? "\"`=;{" : "\"`=;{( ") < length;
}

/*
 * Return the `?` or `#` that ends the path in @file, or the string's terminator. The `#` in
 * `/src/C#/a.cs` is part of the path.
 */
static const char *find_path_end(const char *file)
{
	const char *position = file;
	for (const char *stop = file; *(position += strcspn(position, "?#")); position++) {
		if (stop <= position)
			stop = position + strcspn(position, "=/");
		if ((*position == '?' && position > file) || has_extension(file, position) ||
		    *stop == '=')
			break;
	}
	return position;
}

/* Return @file, a replacement in @storage, or NULL when out of memory. */
static const char *redact_file(const char *file, struct pool *storage)
{
	if (!has_special_byte(file) || ends_with_marker(file))
		return file;
	const char *url = find_url(file, file), *path_end = find_path_end(file);
	if (url && url > path_end)
		url = NULL;
	if (is_source_text(file, url ?: path_end))
		return replace_suffix(file, file, storage);
	if (url)
		return redact_url(file, storage);
	if (!*path_end)
		return file;
	cleanup(buffer_free) struct buffer out = {};
	add_range(&out, file, path_end);
	add_query_marker(&out, path_end);
	return intern_buffer(&out, storage);
}

/* V8 logs a compiled pattern as `RegExp.< src: 'PATTERN' flags: ''`, or as `RegExp:PATTERN`. */
static bool is_regexp_name(const char *name)
{
	return has_prefix(name, "RegExp") &&
	       (has_prefix(name, "RegExp.< ") || has_prefix(name, "RegExp.> ") ||
		(has_prefix(name, "RegExp:") && !has_prefix(name, "RegExp::")));
}

/* Return @name, a replacement in @storage, or NULL when out of memory. */
static const char *redact_name(const char *name, struct pool *storage)
{
	if (!has_special_byte(name) || ends_with_marker(name))
		return name;
	if (is_regexp_name(name)) {
		cleanup(buffer_free) struct buffer out = {};
		buffer_printf(&out, "(regular expression) ");
		add_marker(&out, name);
		return intern_buffer(&out, storage);
	}
	const char *source = find_source_text(name, find_url(name, name) ?: strchr(name, '\0'));
	if (!source)
		return redact_url(name, storage);
	const char *space = memchr(name, ' ', source - name + 1);
	return replace_suffix(name, space ? space + 1 : source, storage);
}

/* Return the name of the anonymous function @name for the redacted @file. */
static const char *rename_anonymous(const char *name, const char *file, struct pool *storage)
{
	const char *line = strrchr(name, ':');
	if (!line || strcmp(line + 1 + strspn(line + 1, "0123456789"), ")") != 0)
		line = ")";
	const char *slash = strrchr(file, '/');
	cleanup(buffer_free) struct buffer out = {};
	buffer_printf(&out, ANONYMOUS_PREFIX "%s%s", slash ? slash + 1 : file, line);
	return intern_buffer(&out, storage);
}

/*
 * Redact the name and file of @entry together, since each can contain part of the other. Returns
 * false when out of memory.
 */
static bool redact_name_and_file(struct dynsym_entry *entry, struct pool *storage)
{
	const char *name = entry->name, *file = entry->file;
	entry->file = redact_file(file, storage);
	if (!entry->file)
		return false;
	if (*file && has_prefix(name, ANONYMOUS_PREFIX)) {
		if (entry->file != file)
			entry->name = rename_anonymous(name, entry->file, storage);
		return entry->name;
	}
	entry->name = redact_name(name, storage);
	if (!entry->name)
		return false;

	/*
	 * JIT symbol files have `NAME SCRIPT` as one string, which may have been split inside
	 * SCRIPT.
	 */
	const char *space = entry->flags & DYNSYM_MACHINE_CODE ? strchr(name, ' ') : NULL;
	if (!space || !*file || ends_with_marker(file))
		return true;
	if (entry->name != name || find_url(name, space))
		entry->file = replace_suffix(file, file, storage);
	else if (entry->file != file && has_prefix(entry->file, MARKER_PREFIX))
		entry->name = replace_suffix(name, space + 1, storage);
	return entry->name && entry->file;
}

static bool redact_lines(struct dynsym_entry *entry, struct pool *storage)
{
	autofree struct dynsym_line *copy = NULL;
	size_t size = entry->line_count * sizeof(*copy);
	const char *previous = "", *replacement = NULL;
	for (uint32_t i = 0; i < entry->line_count; i++) {
		const char *file = entry->lines[i].file ?: "";
		if (file != previous && strcmp(file, previous) != 0) {
			const char *redacted = redact_file(file, storage);
			if (!redacted)
				return false;
			replacement = redacted == file ? NULL : redacted;
		}
		previous = file;
		if (!replacement)
			continue;
		if (!copy) {
			copy = malloc(size);
			if (!copy)
				return false;
			memcpy(copy, entry->lines, size);
		}
		copy[i].file = replacement;
	}
	if (!copy)
		return true;
	long index = pool_intern(storage, copy, size);
	if (index < 0)
		return false;
	entry->lines = storage->entries.items[index].data;
	return true;
}

static bool is_printable(uint8_t byte)
{
	return byte >= ' ' && byte <= '~';
}

/* Return whether the machine code of @entry embeds a string that redact_url() would change. */
static bool embeds_sensitive_url(const struct dynsym_entry *entry, struct pool *storage)
{
	const uint8_t *limit = entry->code + entry->size;
	for (const uint8_t *end = entry->code; (end = memchr(end, ':', limit - end));) {
		const uint8_t *start = end;
		while (start > entry->code && is_printable(start[-1]))
			start--;
		while (end < limit && is_printable(*end))
			end++;
		char text[PREFIX_MAX];
		size_t length = MIN((size_t)(end - start), sizeof(text) - 1);
		memcpy(text, start, length);
		text[length] = '\0';
		if (redact_url(text, storage) != text)
			return true;
	}
	return false;
}

int redact_entry(struct dynsym_entry *entry, struct pool *storage)
{
	entry->name = entry->name ?: "";
	entry->file = entry->file ?: "";
	const struct dynsym_entry original = *entry;
	if (!redact_name_and_file(entry, storage) || !redact_lines(entry, storage))
		return -ENOMEM;
	/*
	 * Compiled regular expressions embed their characters as immediates, and compiled scripts
	 * embed their constants.
	 */
	bool is_changed = entry->name != original.name || entry->file != original.file ||
			  entry->lines != original.lines;
	if (entry->code && (is_changed || embeds_sensitive_url(entry, storage))) {
		entry->code = NULL;
		entry->address = 0;
	}
	return 0;
}
