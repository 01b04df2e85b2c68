/* The fields by which table rows and call trees are grouped. */
#ifndef ROW_FIELD_H
#define ROW_FIELD_H

enum row_field {
	FIELD_APPLICATION,
	FIELD_IMAGE,
	FIELD_FUNCTION,
	FIELD_ADDRESS,
	FIELD_FILE,
	FIELD_LINE,
	FIELD_COMM, /* The fields from here to FIELD_HOST are attributes of a task. */
	FIELD_TGID,
	FIELD_TID,
	FIELD_USER,
	FIELD_CGROUP,
	FIELD_SERVICE,
	FIELD_CONTAINER,
	FIELD_SCRIPT,
	FIELD_CMDLINE,
	FIELD_HOST,
	FIELD_STATE,
	FIELD_TIME,
	ROW_FIELD_COUNT
};

/* Return whether @field is an attribute of a task; see task_fields.h. */
static inline bool task_has_field(enum row_field field)
{
	return field == FIELD_APPLICATION || (field >= FIELD_COMM && field <= FIELD_HOST);
}

/* Return whether @field has one value for an entire process. */
static inline bool process_has_field(enum row_field field)
{
	return task_has_field(field) && field != FIELD_TID;
}

#endif
