/* Finds the container or the systemd service that a cgroup belongs to, from its path. */
#ifndef CGROUP_OWNER_H
#define CGROUP_OWNER_H
#include <limits.h>
#include <stddef.h>

#define CONTAINER_ID_LENGTH 64

enum cgroup_owner_kind {
	CGROUP_OWNER_NONE,
	CGROUP_OWNER_CONTAINER,
	CGROUP_OWNER_SERVICE,
};

struct cgroup_owner {
	enum cgroup_owner_kind kind;
	size_t path_length;	 /* of the prefix that is the owner's own cgroup */
	char name[NAME_MAX + 1]; /* the container's id, or the unescaped name of the unit */
};

/*
 * Set @owner for the cgroup @path. The outermost container takes precedence, because a container
 * controls the cgroups below its own.
 */
void cgroup_owner_find(const char *path, struct cgroup_owner *owner);

/* Return whether the cgroup @path is at or below the first @length bytes of @ancestor. */
bool cgroup_is_within(const char *path, const char *ancestor, size_t length);

/* Return whether @text is a container id of CONTAINER_ID_LENGTH hexadecimal digits. */
bool cgroup_is_container_id(const char *text);

#endif
