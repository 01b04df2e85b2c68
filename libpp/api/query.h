/* A profile in memory that no longer references its stores. */
#ifndef API_QUERY_H
#define API_QUERY_H
#include "libpp/api/handle.h"
#include "libpp/views/report.h"

#define MEASURE_FLAGS (SYSREPORT_OFF_CPU | SYSREPORT_WALL | SYSREPORT_WAKERS | SYSREPORT_MEMORY)
#define BIT(field) (1U << FIELD_##field)

struct sysreport_profile {
	struct handle handle;
	struct profile *data;  /* with its symbol tables released */
	struct buffer metrics; /* the cached result of sysreport_profile_format_openmetrics() */
	unsigned int flags;
	int exit_status; /* of the recorded command; -1 if unknown */
};

/* Like handle_validate_call(), for a function that creates a profile with @flags. */
int query_validate_call(const char *null_argument, unsigned int flags);

/* Parse the comma-separated fields in @by into @options. Returns 0 or -errno. */
int query_parse_fields(const struct sysreport_profile *profile, const char *by,
		       struct report_options *options, struct error *err);

static inline int64_t get_optional_number(bool is_selected, uint32_t number)
{
	return is_selected && number != PROFILE_ALL ? (int64_t)number : -1;
}

static inline const char *get_optional_text(bool is_selected, const char *text)
{
	return is_selected ? convert_empty_to_null(text) : NULL;
}

#endif
