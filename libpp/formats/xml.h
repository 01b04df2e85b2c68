/* Internal interface of the OProfile XML format. */
#ifndef XML_H
#define XML_H
#include "libpp/formats/quote.h"
#include "libpp/views/table.h"

/* A function that the document references. Its id is its index in ->symbols. */
struct xml_symbol {
	const struct profile_function *function;
	struct buffer details; /* The `detaildata` elements of all rows of the function. */
	uint32_t detail_count;
};

struct xml_document {
	const struct report *report;
	const struct report_options *options;
	const struct profile *profile;
	struct table table;
	struct buffer out;
	FILE *file;
	struct error *err;

	/* XML classes are distinguished by event and CPU only, because threads are elements. */
	uint32_t *class_indexes; /* Maps a profile class id to its XML class. */
	uint32_t class_count;
	bool has_class_names;
	ARRAY(struct xml_symbol) symbols;
};

/* These functions append an attribute: ` NAME="VALUE"`. */
void xml_add_text_attribute(struct buffer *out, const char *name, const char *text);
void xml_add_number_attribute(struct buffer *out, const char *name, uint64_t number);
void xml_add_address_attribute(struct buffer *out, const char *name, uint64_t address);

/*
 * Append everything before the first `binary` or `process` element, and assign the XML classes.
 * Returns 0 or -errno.
 */
int xml_begin_document(struct xml_document *xml);
/* Append the tables for ->symbols and the closing tag, and flush. Returns 0 or -errno. */
int xml_end_document(struct xml_document *xml);

#endif
