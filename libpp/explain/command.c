#include "libpp/explain/command.h"

#include <inttypes.h>

#include "libutil/escape.h"

/* The characters that no shell treats specially within an argument that starts with a letter. */
#define SAFE_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:@,+="

static bool is_printable_ascii(char character)
{
	return character >= ' ' && character <= '~';
}

static bool is_printable(const char *text)
{
	cleanup(buffer_free) struct buffer escaped = {};
	escape_text(&escaped, text);
	return strcmp(buffer_get_text(&escaped), text) == 0;
}

/* Append a space and the contents of @word, quoted as one argument, and empty @word. */
static void flush_argument(struct buffer *out, struct buffer *word)
{
	const char *text = buffer_get_text(word);
	out->failed |= word->failed;
	word->size = 0;
	if (!text[strspn(text, SAFE_CHARACTERS)])
		return buffer_printf(out, " %s", text);
	bool needs_escapes = !is_printable(text);
	buffer_printf(out, needs_escapes ? " $'" : " '");
	for (; *text; text++) {
		if (needs_escapes && (!is_printable_ascii(*text) || strchr("'\\", *text)))
			buffer_printf(out, "\\%03o", (uint8_t)*text);
		else if (*text == '\'')
			buffer_printf(out, "'\\''");
		else
			buffer_add_u8(out, *text);
	}
	buffer_add_u8(out, '\'');
}

/* Append @prefix and then @item, as an item of a comma-separated list. */
static void append_list_item(struct buffer *word, const char *prefix, const char *item)
{
	buffer_printf(word, "%s", prefix);
	for (; *item; item++)
		buffer_printf(word, "%s%c", *item == ',' ? "\\" : "", *item);
}

static void append_option(struct buffer *out, const char *option, const char *value)
{
	cleanup(buffer_free) struct buffer word = {};
	buffer_printf(&word, "%s=%s", option, value ?: "");
	if (value)
		flush_argument(out, &word);
}

static void append_image_path(struct buffer *out, const char *const *directories)
{
	cleanup(buffer_free) struct buffer word = {};
	for (; directories && *directories; directories++)
		append_list_item(&word, word.size ? "," : "--image-path=", *directories);
	if (word.size)
		flush_argument(out, &word);
}

/*
 * Append the tag that selects @service. Its value is a glob in a list, and a byte that cannot be
 * printed or that the list would trim becomes `?`.
 */
static void append_service(struct buffer *out, const char *service)
{
	bool is_service_printable = is_printable(service);
	cleanup(buffer_free) struct buffer word = {};
	buffer_printf(&word, "%s", spec_get_tag_name(TAG_SERVICE));
	for (const char *cursor = service; *cursor; cursor++) {
		bool is_trimmed = *cursor == ' ' && (cursor == service || !cursor[1]);
		if (is_trimmed || (!is_service_printable && !is_printable_ascii(*cursor)))
			buffer_add_u8(&word, '?');
		else
			buffer_printf(&word, "%s%c", strchr("*?[\\,", *cursor) ? "\\" : "",
				      *cursor);
	}
	if (*service)
		flush_argument(out, &word);
}

static void append_tag(struct buffer *out, const struct spec *spec, enum spec_tag tag)
{
	const struct string_list *values = &spec->tags[tag].values;
	bool is_repeated = tag == TAG_UNTAGGED || tag == TAG_ARCHIVE;
	cleanup(buffer_free) struct buffer word = {};
	array_for_each(value, &values->entries) {
		const char *prefix = word.size ? "," : spec_get_written_tag_name(spec, tag);
		if (is_repeated)
			buffer_printf(&word, "%s%s", prefix, *value);
		else
			append_list_item(&word, prefix, *value);
		if (is_repeated || value + 1 == values->entries.items + values->entries.count)
			flush_argument(out, &word);
	}
}

/* Append the tags of @spec, except for those that the finding determines. */
static void append_tags(struct buffer *out, const struct spec *spec)
{
	for (int tag = 0; tag < SPEC_TAG_COUNT; tag++)
		if (tag != TAG_SINCE && tag != TAG_UNTIL && tag != TAG_SERVICE && tag != TAG_STATE)
			append_tag(out, spec, tag);
}

static void append_range(struct buffer *out, struct time_range range)
{
	buffer_printf(out, " since:@%" PRId64 " until:@%" PRId64, range.start, range.end);
}

static const char *get_view_options(const struct finding *finding)
{
	if (finding->unit == FINDING_UNIT_CPUS)
		return "--tree";
	if (finding->unit == FINDING_UNIT_BYTES)
		return finding->path.frames.count ? "--memory --tree" : "--memory --timeline";
	return *finding->holder_service ? "--wakers --tree" : "--off-cpu --tree";
}

const char *command_format(struct explain_context *context, const struct finding *finding,
			   const struct query *query)
{
	const struct explain_options *options = context->options;
	cleanup(buffer_free) struct buffer out = {};
	buffer_printf(&out, "sysreport %s", get_view_options(finding));
	append_option(&out, "--fleet", options->fleet_url);
	append_option(&out, "--session-dir", options->load->session_dir);
	append_option(&out, "--root", options->load->symbols.root);
	append_image_path(&out, options->load->symbols.image_path);
	append_service(&out, finding->service);
	if (finding->unit == FINDING_UNIT_THREADS)
		buffer_printf(&out, " state:%s", thread_state_get_name(finding->state));

	bool is_difference = time_range_get_seconds(query->baseline);
	bool has_separate_tags = is_difference && context->specs->count == 2;
	if (!has_separate_tags)
		append_tags(&out, explain_get_spec(context));
	for (uint32_t diff_index = 0; is_difference && diff_index < 2; diff_index++) {
		buffer_printf(&out, " {");
		if (has_separate_tags)
			append_tags(&out, &context->specs->entries[diff_index]);
		append_range(&out, diff_index ? query->range : query->baseline);
		buffer_printf(&out, " }");
	}
	if (!is_difference)
		append_range(&out, query->range);
	return explain_intern_buffer(context, &out);
}
