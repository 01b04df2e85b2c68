/* The record fields that identify a table row. @fields is a bitmask of enum row_field. */
#ifndef RECORDS_KEYS_H
#define RECORDS_KEYS_H
#include "libpp/formats/records.h"
#include "libpp/views/table.h"

/* A task whose fields are all written as null. */
extern const struct profile_task records_no_task;

/*
 * Add the grouping @fields of @row in a fixed order, except for those of
 * records_add_service_keys(). If @row is NULL, the values are null.
 */
void records_add_keys(struct record_writer *records, unsigned int fields,
		      const struct table_row *row);

/* Likewise, add the service, container, script and command line, and describe the process. */
void records_add_service_keys(struct record_writer *records, unsigned int fields,
			      const struct table_row *row);

#endif
