#include "libpp/formats/records.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>

#include "libpp/formats/cells.h"
#include "libpp/formats/decimal.h"
#include "libpp/formats/quote.h"
#include "libpp/model/difference.h"
#include "libutil/error.h"

void records_free(struct record_writer *records)
{
	buffer_free(&records->out);
	buffer_free(&records->header_row);
	buffer_free(&records->scratch);
}

int records_check_options(const struct report_options *options, struct error *err)
{
	if (options->accumulated)
		return error_set(
			err, EINVAL,
			"--format=csv and --format=json do not support running totals; omit -a");
	if (options->details && options->inclusive)
		return error_set(err, EINVAL,
				 "-d writes records of addresses and --inclusive writes records of "
				 "functions; use only one");
	return 0;
}

void records_begin_record(struct record_writer *records)
{
	if (records->record_count)
		quote_append_raw(&records->out, records->syntax->separator);
	quote_append_raw(&records->out, records->syntax->prefix);
	records->field_count = 0;
}

int records_end_record(struct record_writer *records)
{
	struct buffer *out = &records->out, *header_row = &records->header_row;
	quote_append_raw(out, records->syntax->suffix);
	out->failed |= records->scratch.failed;
	/* The header row is complete after the first record, which has not been flushed yet. */
	if (!records->record_count++ && records->syntax->has_header_row &&
	    !records->report->options->no_header) {
		quote_append_raw(header_row, records->syntax->suffix);
		int ret = report_flush_buffer(header_row, records->file, true, records->err);
		if (ret < 0)
			return ret;
	}
	return report_flush_buffer(out, records->file, false, records->err);
}

void records_begin_field(struct record_writer *records, const char *name)
{
	struct buffer *out = &records->out;
	bool first = !records->field_count++;
	if (!first)
		buffer_add_u8(out, ',');
	if (!records->syntax->has_header_row) {
		buffer_add_u8(out, '"');
		quote_append_raw(out, name);
		quote_append_raw(out, "\":");
	} else if (!records->record_count) {
		buffer_printf(&records->header_row, "%s%s", first ? "" : ",", name);
	}
}

void records_add_null(struct record_writer *records, const char *name)
{
	records_begin_field(records, name);
	quote_append_raw(&records->out, records->syntax->null);
}

void records_add_text(struct record_writer *records, const char *name, const char *text)
{
	if (!text || !*text)
		return records_add_null(records, name);
	records_begin_field(records, name);
	records->syntax->add_text(&records->out, text);
}

void records_add_number(struct record_writer *records, const char *name, uint64_t number)
{
	records_begin_field(records, name);
	cells_add_number(&records->out, number, 0);
}

void records_add_signed_number(struct record_writer *records, const char *name, int64_t number)
{
	records_begin_field(records, name);
	buffer_printf(&records->out, "%" PRId64, number);
}

void records_add_id(struct record_writer *records, const char *name, uint32_t id)
{
	if (id == PROFILE_ALL)
		return records_add_null(records, name);
	records_add_number(records, name, id);
}

void records_add_seconds(struct record_writer *records, const char *name, uint64_t microseconds)
{
	records_begin_field(records, name);
	decimal_append_scaled(&records->out, microseconds, DECIMAL_PLACES_MAX);
}

static void add_decimal(struct record_writer *records, const char *name, double number,
			size_t decimal_count)
{
	if (!isfinite(number))
		return records_add_null(records, name);
	records_begin_field(records, name);
	decimal_append_double(&records->out, number, decimal_count);
}

void records_add_double(struct record_writer *records, const char *name, double number)
{
	add_decimal(records, name, number, 4);
}

void records_add_cost(struct record_writer *records, const char *name, double cost)
{
	add_decimal(records, name, cost, DECIMAL_PLACES_MAX);
}

const char *records_get_cost_unit(const struct profile *profile, uint32_t class)
{
	bool has_waits = measure_has_waits(profile->measure);
	switch (profile_get_difference_unit(profile, class)) {
	case DIFFERENCE_RATE:
		return has_waits ? "threads" : "cpus";
	case DIFFERENCE_BYTES:
		return "bytes";
	case DIFFERENCE_SECONDS:
		return has_waits ? "seconds" : "cpu_seconds";
	default:
		return "percent";
	}
}

void records_add_bool(struct record_writer *records, const char *name, bool flag)
{
	records_begin_field(records, name);
	quote_append_raw(&records->out, flag ? "true" : "false");
}

void records_add_time(struct record_writer *records, const char *name, int64_t second)
{
	char text[TIME_TEXT_SIZE];
	struct tm local;
	if (!localtime_r(&(time_t){ second }, &local))
		return records_add_null(records, name);
	size_t length = strftime(text, sizeof(text), "%FT%T", &local);
	long minutes = labs(local.tm_gmtoff) / 60;
	snprintf(text + length, sizeof(text) - length, "%c%02ld:%02ld",
		 local.tm_gmtoff < 0 ? '-' : '+', minutes / 60, minutes % 60);
	records_add_text(records, name, text);
}
