/* The CSV format: a header line and records, escaped against spreadsheet formula injection. */
#include "libpp/formats/quote.h"
#include "libpp/formats/records.h"

/* A spreadsheet evaluates a cell that starts with one of these characters, even if it is quoted. */
#define FORMULA_PREFIXES "=+-@"

static bool is_formula_start(const char *text)
{
	text += strspn(text, " \"");
	return *text && strchr(FORMULA_PREFIXES, *text);
}

static void add_text(struct buffer *out, const char *text)
{
	static const struct quoting quoting = { "\"", { "\"\"" } };
	/* Also prefix a leading apostrophe, so that a parser can always strip the first one. */
	bool needs_apostrophe = is_formula_start(text) || *text == '\'';
	if (!needs_apostrophe && !strchr(text, ';'))
		return quote_append_text(out, text, &quoting);

	/*
	 * In locales whose list separator is `;`, a spreadsheet starts a new cell after each `;`.
	 */
	cleanup(buffer_free) struct buffer sanitized = {};
	quote_append_raw(&sanitized, needs_apostrophe ? "'" : "");
	for (; *text; text++) {
		if (*text == ';' && is_formula_start(text + 1))
			quote_append_raw(&sanitized, "\\x3b");
		else
			buffer_add_u8(&sanitized, *text);
	}
	quote_append_text(out, buffer_get_text(&sanitized), &quoting);
	out->failed |= sanitized.failed;
}

static int write_csv(const struct report *report, FILE *file, struct error *err)
{
	static const struct record_syntax syntax = {
		.has_header_row = true,
		.prefix = "",
		.suffix = "\n",
		.separator = "",
		.null = "",
		.add_text = add_text,
	};
	cleanup(records_free) struct record_writer records = { report, &syntax, .file = file,
							       .err = err };
	int ret = records_add_view(&records);
	if (ret < 0)
		return ret;
	return report_flush_buffer(&records.out, file, true, err);
}

const struct format format_csv = {
	.name = "csv",
	.flags = FORMAT_DIFFERENCES,
	.views = ~0U,
	.check = records_check_options,
	.write = write_csv,
};
