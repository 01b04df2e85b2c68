/*
 * Conversion of any view to flat records with named fields, for CSV and JSON. All records of a
 * report have the same fields in the same order. The field names are a stable interface: see
 * doc/formats.md.
 */
#ifndef RECORDS_H
#define RECORDS_H
#include "libpp/views/report.h"

/* The record syntax of an output format. */
struct record_syntax {
	/* Field names are written once in a header row, not with each value. */
	bool has_header_row;
	/* Written before each record, after it, and between records. */
	const char *prefix, *suffix, *separator;
	const char *null;
	void (*add_text)(struct buffer *out, const char *text);
};

struct record_writer {
	const struct report *report;
	const struct record_syntax *syntax;
	struct buffer out; /* The format also appends its prologue and epilogue here. */
	FILE *file;
	struct error *err;

	struct buffer header_row, scratch;
	size_t record_count, field_count;
};

void records_free(struct record_writer *records);

/* The check() callback of the CSV and JSON formats. */
int records_check_options(const struct report_options *options, struct error *err);

/* Append the records of the report's view. Returns 0 or -errno. */
int records_add_view(struct record_writer *records);

/* The part of records_add_view() for memory usage. */
int records_add_usage(struct record_writer *records);
/* Add the fields of @kill to the current record. */
void records_add_oom_kill(struct record_writer *records, const struct profile_oom_kill *kill);

/* Begin and end a record; add its fields in between. records_end_record() returns 0 or -errno. */
void records_begin_record(struct record_writer *records);
int records_end_record(struct record_writer *records);

void records_add_null(struct record_writer *records, const char *name);
/* Write @text, or null if it is NULL or empty. */
void records_add_text(struct record_writer *records, const char *name, const char *text);
void records_add_number(struct record_writer *records, const char *name, uint64_t number);
void records_add_signed_number(struct record_writer *records, const char *name, int64_t number);
/* Write @id, or null if it is PROFILE_ALL. */
void records_add_id(struct record_writer *records, const char *name, uint32_t id);
/* Write @number with four decimal places, or null if it is not finite. */
void records_add_double(struct record_writer *records, const char *name, double number);
/* Like records_add_double(), with six decimal places. */
void records_add_cost(struct record_writer *records, const char *name, double cost);
/* Write @microseconds as seconds, with six decimal places. */
void records_add_seconds(struct record_writer *records, const char *name, uint64_t microseconds);
void records_add_bool(struct record_writer *records, const char *name, bool flag);
/* Write the Unix time @second as an ISO 8601 local time with its UTC offset. */
void records_add_time(struct record_writer *records, const char *name, int64_t second);
/* Begin the field @name. The caller appends its value to ->out. */
void records_begin_field(struct record_writer *records, const char *name);

/* Return the value of the field `cost_unit` for @class of the differential @profile. */
const char *records_get_cost_unit(const struct profile *profile, uint32_t class);

#endif
