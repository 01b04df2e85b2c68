/* The part of `sysprofd --status` that reports the age of the stored samples and its forecast. */
#ifndef STATUS_HISTORY_H
#define STATUS_HISTORY_H

struct json_object;

/* Add the history fields of @session in the store @path to @report. Unknown values are null. */
void status_history_encode_json(const char *path, const char *session, struct json_object *report);

/* Print the history fields of @report as text. */
void status_history_print_text(struct json_object *report);

#endif
