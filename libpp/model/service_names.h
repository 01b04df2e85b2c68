/* The names that the tags and the --by keys `service`, `container` and `script` use for a task. */
#ifndef SERVICE_NAMES_H
#define SERVICE_NAMES_H
#include "libdb/format/model.h"
#include "libutil/cgroup_owner.h"

/* Container tools abbreviate an id to this length. */
#define SERVICE_SHORT_ID_LENGTH 12

/* The pointers refer to the struct's own arrays or to the arguments of service_names_init(). */
struct service_names {
	const char *service;
	const char *container, *script; /* "" if the task has none. */
	const char *container_id;	/* "" if unknown. */
	struct cgroup_owner owner;
	char short_id[SERVICE_SHORT_ID_LENGTH + 1];
};

/*
 * Set @names for @task, whose executable has the path @application. If @task was recorded without a
 * service, its service is the first of: the short id of the container in its cgroup path, the
 * systemd service in that path, and the base name of @application.
 */
void service_names_init(struct service_names *names, const struct task_info *task,
			const char *application);

#endif
