/* Determines the container of a process, and caches the names of containers. */
#ifndef CONTAINERS_H
#define CONTAINERS_H
#include "daemon/target/process.h"
#include "libutil/cgroup_owner.h"

/*
 * Return the name of the container of @process, its short id if the name is unknown, or NULL if the
 * process is in no container. @owner is the owner of its cgroup @cgroup. The result is valid until
 * the next call.
 */
const char *containers_find_name(struct process *process, const char *cgroup,
				 const struct cgroup_owner *owner);

#endif
