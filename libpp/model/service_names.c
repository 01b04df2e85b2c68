#include "libpp/model/service_names.h"

#include <stdio.h>

void service_names_init(struct service_names *names, const struct task_info *task,
			const char *application)
{
	cgroup_owner_find(task->cgroup, &names->owner);
	names->container_id = names->owner.kind == CGROUP_OWNER_CONTAINER ? names->owner.name : "";
	names->service = task->service;
	names->container = task->container;
	names->script = task->script;
	if (*task->service)
		return;

	snprintf(names->short_id, sizeof(names->short_id), "%.*s", SERVICE_SHORT_ID_LENGTH,
		 names->container_id);
	names->container = names->short_id;
	if (names->owner.kind == CGROUP_OWNER_CONTAINER)
		names->service = names->short_id;
	else if (names->owner.kind == CGROUP_OWNER_SERVICE)
		names->service = names->owner.name;
	else
		names->service = basename(application);
}
