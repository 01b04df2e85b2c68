#include "daemon/supervisor/status_history.h"

#include <json-c/json.h>
#include <stdio.h>

#include "libdb/maintenance/deletion_log.h"
#include "libdb/maintenance/retention_forecast.h"
#include "libsym/boot.h"
#include "libutil/time_format.h"
#include "libutil/units.h"

static void add_number(struct json_object *report, const char *key, bool has_value, int64_t value)
{
	json_object_object_add(report, key, has_value ? json_object_new_int64(value) : NULL);
}

void status_history_encode_json(const char *path, const char *session, struct json_object *report)
{
	cleanup(store_close_p) struct store *store = NULL;
	struct retention_forecast forecast = {};
	char last_deletion[DELETION_LINE_SIZE] = "";
	/*
	 * A missing or unreadable store is not an error: the other status fields are still valid.
	 */
	if (store_open(path, STORE_READ, &store, NULL) == 0) {
		struct clock_reading now = store_clock_read(boot_get_id());
		retention_compute_forecast(store, session, &now, &forecast, NULL);
		deletion_log_read_last_line(store_get_directory_fd(store), last_deletion);
	}

	int64_t history_seconds = forecast.capacity_seconds;
	/* A session that the user named does not expire. */
	if (store_session_is_automatic(session))
		history_seconds = MIN(history_seconds, forecast.limits.retain_ms / 1000);
	bool has_rate = forecast.growth_per_day > 0;
	add_number(report, "oldest_sample_epoch", forecast.has_samples, forecast.oldest_ms / 1000);
	add_number(report, "growth_bytes_per_day", has_rate, forecast.growth_per_day);
	add_number(report, "max_size_reach_seconds", has_rate, forecast.capacity_seconds);
	add_number(report, "reach_seconds", has_rate, history_seconds);
	json_object_object_add(report, "last_deletion",
			       *last_deletion ? json_object_new_string(last_deletion) : NULL);
}

static void print_history_forecast(struct json_object *report, int64_t growth_per_day)
{
	int64_t history_seconds =
		json_object_get_int64(json_object_object_get(report, "reach_seconds"));
	int64_t size_limited_seconds =
		json_object_get_int64(json_object_object_get(report, "max_size_reach_seconds"));
	char growth[16], length[TIME_TEXT_SIZE];
	printf("budget:   at %s a day, --max-size reaches back %s, and more with roll-ups",
	       units_format_size(growth_per_day, growth),
	       time_format_duration(size_limited_seconds, length));
	if (history_seconds < size_limited_seconds)
		printf("; --retain ends at %s", time_format_duration(history_seconds, length));
	putchar('\n');
}

void status_history_print_text(struct json_object *report)
{
	struct json_object *oldest = json_object_object_get(report, "oldest_sample_epoch");
	char date[TIME_TEXT_SIZE];
	if (oldest)
		printf("oldest:   %s\n",
		       time_format_timestamp(json_object_get_int64(oldest), date));
	struct json_object *growth = json_object_object_get(report, "growth_bytes_per_day");
	if (growth)
		print_history_forecast(report, json_object_get_int64(growth));
	struct json_object *deletion = json_object_object_get(report, "last_deletion");
	if (deletion)
		printf("log:      %s\n", json_object_get_string(deletion));
}
