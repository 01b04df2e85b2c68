#include "daemon/target/container_monitor.h"

#include <stdio.h>

#include "daemon/target/access.h"
#include "libutil/buffer.h"
#include "libutil/cgroup_owner.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"

#define SHORT_ID_LENGTH 12
/* The files hold the container's arguments and environment, which the kernel limits to 6 MiB. */
#define METADATA_SIZE_MAX (8 << 20)
/*
 * A shim runs in the bundle STATE/PLUGIN/NAMESPACE/ID of its first container, and the containers of
 * a pod share one shim.
 */
#define CONTAINERD_BUNDLE_FORMAT "../../../io.containerd.runtime.v2.task/%s/%s/config.json"
#define CRIO_BUNDLE_FORMAT "/run/containers/storage/overlay-containers/%s/userdata/config.json"

bool container_monitor_has_name(const char *comm)
{
	return strcmp(comm, "conmon") == 0 || strcmp(comm, "conmonrs") == 0 ||
	       strcmp(comm, "containerd-shim") == 0;
}

void container_format_short_id(const char *id, char name[static CONTAINER_NAME_SIZE])
{
	snprintf(name, CONTAINER_NAME_SIZE, "%.*s", SHORT_ID_LENGTH, id);
}

/* Return the argument after the first @option in @arguments, or NULL. */
static const char *find_option_value(const struct buffer *arguments, const char *option)
{
	struct cursor cursor = cursor_create(arguments->data, arguments->size);
	while (cursor_get_remaining(&cursor))
		if (strcmp(cursor_read_string(&cursor), option) == 0)
			return cursor_read_string(&cursor);
	return NULL;
}

/* Read the name of the container @id from its OCI configuration at @path, or from Docker's. */
static bool read_bundle(struct target_access *access, uint32_t pid, const char *path,
			const char *id, char *name)
{
	cleanup(buffer_free) struct buffer json = {};
	char docker_path[PATH_MAX] = "";
	if (access_read_owned_file(access, pid, path, METADATA_SIZE_MAX, NULL, &json) < 0)
		return false;
	if (container_metadata_parse_bundle(buffer_get_text(&json), id, name, docker_path))
		return true;
	return *docker_path &&
	       access_read_owned_file(access, pid, docker_path, METADATA_SIZE_MAX, NULL, &json) ==
		       0 &&
	       container_metadata_parse_docker(buffer_get_text(&json), id, name);
}

static bool read_containerd_name(struct target_access *access, uint32_t pid, const char *namespace,
				 const char *id, char *name)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), CONTAINERD_BUNDLE_FORMAT, namespace, id);
	if (read_bundle(access, pid, path, id, name))
		return true;
	/* The id of a container that ctr(8) created is its name. */
	return !cgroup_is_container_id(id) && container_metadata_convert_name(id, name);
}

bool container_monitor_read_name(struct target_access *access, uint32_t pid, const char *id,
				 char name[static CONTAINER_NAME_SIZE])
{
	cleanup(buffer_free) struct buffer arguments = {};
	if (access_read_file(access, BROKER_CMDLINE, pid, &arguments) < 0)
		return false;
	const char *namespace = find_option_value(&arguments, "-namespace");
	if (namespace) {
		/* The shim of a pod has the id of its sandbox, and not of the container. */
		if (!id && strcmp(namespace, "k8s.io") != 0)
			id = find_option_value(&arguments, "-id");
		return id && read_containerd_name(access, pid, namespace, id, name);
	}

	/* Podman and CRI-O start a conmon for each container. */
	const char *conmon_id = find_option_value(&arguments, "-c");
	if (conmon_id)
		return (!id || strcmp(id, conmon_id) == 0) &&
		       container_metadata_convert_name(find_option_value(&arguments, "-n") ?: "",
						       name);
	/* conmon-rs serves a whole pod of CRI-O. */
	if (!id)
		return false;
	char path[PATH_MAX];
	snprintf(path, sizeof(path), CRIO_BUNDLE_FORMAT, id);
	return read_bundle(access, pid, path, id, name);
}
