#include "libpp/formats/html_annotations.h"

#include <inttypes.h>

#include "libpp/formats/quote.h"

static void append_text_member(struct buffer *out, const char *name, const char *text)
{
	buffer_printf(out, "\"%s\":", name);
	quote_append_script_string(out, text);
	quote_append_raw(out, ",");
}

static void append_finding(struct buffer *out, const struct report_finding *finding)
{
	buffer_printf(out, "{\"start\":%" PRId64 ",\"end\":%" PRId64 ",", finding->start,
		      finding->end);
	append_text_member(out, "service", finding->service);
	append_text_member(out, "summary", finding->summary);
	append_text_member(out, "details", finding->details);
	append_text_member(out, "command", finding->command);
	append_text_member(out, "measure", measure_get_name(finding->measure));
	quote_append_raw(out, "\"path\":[");
	array_for_each(name, &finding->path) {
		quote_append_raw(out, name == finding->path.items ? "" : ",");
		quote_append_script_string(out, *name);
	}
	quote_append_raw(out, "]}");
}

void html_append_findings(struct buffer *out, const struct report_findings *findings)
{
	if (!findings)
		return;
	quote_append_raw(out, "\"findings\":{");
	append_text_member(out, "caption", findings->caption);
	quote_append_raw(out, "\"entries\":[");
	array_for_each(finding, &findings->entries) {
		quote_append_raw(out, finding == findings->entries.items ? "" : ",\n");
		append_finding(out, finding);
	}
	quote_append_raw(out, "]},\n");
}

void html_append_oom_kills(struct buffer *out, const struct profile_source *source)
{
	quote_append_raw(out, "\"oomKills\":[");
	array_for_each(entry, &source->oom_kills) {
		quote_append_raw(out, entry == source->oom_kills.items ? "{" : ",{");
		append_text_member(out, "service", entry->service);
		append_text_member(out, "command", entry->comm);
		buffer_printf(out, "\"pid\":%u,\"time\":%" PRId64 "}", entry->tgid,
			      entry->kill.time_ms / 1000);
	}
	quote_append_raw(out, "],\n");
}
