#include "libpp/views/task_fields.h"

const char *task_get_field_string(const struct profile_task *task, enum row_field field)
{
	switch (field) {
	case FIELD_APPLICATION:
		return task->application->info.path;
	case FIELD_COMM:
		return task->comm;
	case FIELD_CGROUP:
		return task->cgroup;
	case FIELD_SERVICE:
		return task->service;
	case FIELD_CONTAINER:
		return task->container;
	case FIELD_SCRIPT:
		return task->script;
	case FIELD_CMDLINE:
		return task->cmdline;
	case FIELD_HOST:
		return task->host;
	default:
		return nullptr;
	}
}

struct field_key task_get_field_key(const struct profile_task *task, enum row_field field)
{
	switch (field) {
	case FIELD_TGID:
		return (struct field_key){ .value = task->tgid, .start_ms = task->start_ms };
	case FIELD_TID:
		return (struct field_key){ .value = task->tid };
	case FIELD_USER:
		/* A user can have a different id on each host of a fleet. */
		if (task->user && *task->user)
			return (struct field_key){ .value = (uintptr_t)task->user | 1ULL << 63 };
		return (struct field_key){ .value = task->uid };
	default:
		return (struct field_key){ .value = (uintptr_t)task_get_field_string(task, field) };
	}
}

static const char *get_missing_value_text(enum row_field field)
{
	static const char *const texts[ROW_FIELD_COUNT] = {
		[FIELD_CONTAINER] = "(no container)",
		[FIELD_SCRIPT] = "(no script)",
		[FIELD_CMDLINE] = "(not recorded)",
	};
	return texts[field] ?: "(unknown)";
}

static void append_id(uint32_t id, const char *name, struct buffer *out)
{
	if (id == PROFILE_ALL)
		buffer_printf(out, "(unknown)");
	else if (*name)
		buffer_printf(out, "%u (%s)", id, name);
	else
		buffer_printf(out, "%u", id);
}

void task_append_field_text(const struct profile_task *task, enum row_field field,
			    const struct report_options *options, struct buffer *out)
{
	if (field == FIELD_TGID)
		return append_id(task->tgid, task->comm, out);
	if (field == FIELD_TID)
		return append_id(task->tid, task->thread, out);
	const char *text = field == FIELD_USER ? profile_get_user_name(task)
					       : task_get_field_string(task, field);
	if (!text)
		return append_id(task->uid, "", out);
	if (field == FIELD_APPLICATION)
		text = table_format_file_name(options, text);
	buffer_printf(out, "%s", *text ? text : get_missing_value_text(field));
}

uint64_t *task_sum_counts(const struct profile *profile)
{
	uint64_t *task_counts = calloc(profile->tasks.count + 1, sizeof(*task_counts));
	for (size_t i = 0; task_counts && i < profile->samples.count; i++)
		task_counts[profile->samples.items[i].task] += profile->samples.items[i].count;
	return task_counts;
}
