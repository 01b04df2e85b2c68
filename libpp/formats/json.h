/* The syntax of JSON reports, for documents that are not views of a profile. */
#ifndef JSON_H
#define JSON_H
#include "libpp/formats/records.h"

extern const struct record_syntax json_record_syntax;

/* Append @separator and `{`. The caller adds the object's fields, and then appends `}`. */
void json_begin_object(struct record_writer *records, const char *separator);

void json_add_string_array(struct record_writer *records, const char *name,
			   const char *const *texts, size_t text_count);

#endif
