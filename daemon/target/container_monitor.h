/*
 * Finds a container's name through its monitor: the conmon or containerd shim that is the parent of
 * the container's first process. The monitor's arguments and working directory lead to the
 * runtime's files wherever they are, also in another mount namespace or in a user's home directory.
 */
#ifndef CONTAINER_MONITOR_H
#define CONTAINER_MONITOR_H
#include <stdint.h>

#include "daemon/target/container_metadata.h"

struct target_access;

/* Return whether a process with the name @comm may be a monitor. */
bool container_monitor_has_name(const char *comm);

/*
 * Copy the name of a container of the monitor @pid to @name. @id is the container's id, or NULL if
 * the monitor's own arguments are to identify it. Returns false, and leaves @name unchanged, if the
 * monitor does not have that container or its name is unknown.
 */
bool container_monitor_read_name(struct target_access *access, uint32_t pid, const char *id,
				 char name[static CONTAINER_NAME_SIZE]);

/* Copy the abbreviation of the container id @id to @name. */
void container_format_short_id(const char *id, char name[static CONTAINER_NAME_SIZE]);

#endif
