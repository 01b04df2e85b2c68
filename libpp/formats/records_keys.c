#include "libpp/formats/records_keys.h"

const struct profile_task records_no_task = { .tgid = PROFILE_ALL,
					      .tid = PROFILE_ALL,
					      .uid = PROFILE_ALL };

void records_add_keys(struct record_writer *records, unsigned int fields,
		      const struct table_row *row)
{
	static const struct profile_image no_image;
	static const struct profile_function no_function;
	static const struct profile_location no_location = { .function = &no_function,
							     .image = &no_image };
	const struct profile_location *location = row ? row->location : &no_location;
	const struct profile_task *task = row ? row->task : &records_no_task;
	if (fields & 1 << FIELD_HOST)
		records_add_text(records, "host", task->host);
	if (fields & 1 << FIELD_CGROUP)
		records_add_text(records, "cgroup", task->cgroup);
	if (fields & 1 << FIELD_USER) {
		records_add_id(records, "uid", task->uid);
		records_add_text(records, "user", profile_get_user_name(task));
	}
	if (fields & 1 << FIELD_COMM)
		records_add_text(records, "comm", task->comm);
	if (fields & 1 << FIELD_TGID)
		records_add_id(records, "tgid", task->tgid);
	if (fields & 1 << FIELD_TID) {
		records_add_id(records, "tid", task->tid);
		records_add_text(records, "thread", task->thread);
	}
	if (fields & 1 << FIELD_APPLICATION)
		records_add_text(records, "app", row ? row->application->info.path : NULL);
	if (fields & (1 << FIELD_IMAGE | 1 << FIELD_FUNCTION))
		records_add_text(records, "image", location->image->info.path);
	if (fields & 1 << FIELD_FUNCTION) {
		records_add_text(records, "symbol", location->function->name);
		records_add_bool(records, "inlined", location->function->is_inlined);
	}
	if (fields & 1 << FIELD_FILE)
		records_add_text(records, "file", location->file);
	if (fields & 1 << FIELD_LINE)
		records_add_id(records, "line", location->line ?: PROFILE_ALL);
}

void records_add_service_keys(struct record_writer *records, unsigned int fields,
			      const struct table_row *row)
{
	const struct profile_task *task = row ? row->task : &records_no_task;
	if (fields & 1 << FIELD_SERVICE)
		records_add_text(records, "service", task->service);
	if (fields & 1 << FIELD_CONTAINER)
		records_add_text(records, "container", task->container);
	if (fields & 1 << FIELD_SCRIPT)
		records_add_text(records, "script", task->script);
	if (fields & 1 << FIELD_CMDLINE)
		records_add_text(records, "cmdline", task->cmdline);
	if (!(fields & 1 << FIELD_TGID))
		return;
	records_add_id(records, "pid", task->tgid);
	records_add_text(records, "process", task->comm);
	records_add_id(records, "parent_pid", task->parent_tgid ?: PROFILE_ALL);
	records_add_text(records, "parent_process", task->parent_comm);
	if (task->start_ms)
		records_add_time(records, "process_start", task->start_ms / 1000);
	else
		records_add_null(records, "process_start");
}
