/*
 * The fields of --by that are attributes of a task, and therefore apply to entire stacks. Each
 * @field must satisfy task_has_field().
 */
#ifndef TASK_FIELDS_H
#define TASK_FIELDS_H
#include "libpp/views/report.h"

/* Two values of one field are equal if and only if both members of their keys are. */
struct field_key {
	uint64_t value;
	int64_t start_ms; /* Distinguishes the processes that had the same FIELD_TGID. */
};

struct field_key task_get_field_key(const struct profile_task *task, enum row_field field);

/* Return the value of @field, which may be "", or NULL if @field is a process, thread or user. */
const char *task_get_field_string(const struct profile_task *task, enum row_field field);

/*
 * Append the unescaped value of @field for display, which is never empty: `nginx.service`,
 * `(no container)`, or for a process or thread `812 (nginx)`.
 */
void task_append_field_text(const struct profile_task *task, enum row_field field,
			    const struct report_options *options, struct buffer *out);

/*
 * Return the sum of the counts of each task, in an array that the caller frees, or NULL when out of
 * memory. A process or thread that was renamed has several tasks, and is shown as the largest.
 */
uint64_t *task_sum_counts(const struct profile *profile);

#endif
