#include "libpp/formats/registry.h"

#include "libutil/error.h"
#include "libutil/keyword.h"

extern const struct format format_text;
extern const struct format format_folded;
extern const struct format format_csv;
extern const struct format format_json;
extern const struct format format_xml;
extern const struct format format_pprof;
extern const struct format format_gmon;
extern const struct format format_html;
extern const struct format format_openmetrics;

static const struct format *const formats[] = {
	&format_text,  &format_folded, &format_csv,  &format_json,	  &format_xml,
	&format_pprof, &format_gmon,   &format_html, &format_openmetrics,
};

const struct format *format_find(const char *name, struct error *err)
{
	struct keyword names[ARRAY_SIZE(formats) + 1] = {};
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		names[i] = (struct keyword){ formats[i]->name, i };
	long index = keyword_find(names, name, "--format", err);
	return index < 0 ? NULL : formats[index];
}
