/*
 * Extracts a container's name from the metadata of its runtime. The metadata also contains the
 * container's environment, so nothing but a validated name is returned.
 */
#ifndef CONTAINER_METADATA_H
#define CONTAINER_METADATA_H
#include <limits.h>

/* Holds the longest namespace, pod and container names of Kubernetes. */
#define CONTAINER_NAME_SIZE 384

/*
 * Copy the name that a runtime gave to a container, @runtime_name, to @name. The kubelet's
 * k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT becomes NAMESPACE/WORKLOAD/CONTAINER. Returns false, and
 * leaves @name unchanged, if @runtime_name is not a valid name.
 */
bool container_metadata_convert_name(const char *runtime_name,
				     char name[static CONTAINER_NAME_SIZE]);

/*
 * Parse @json, the OCI config.json of the container @id. Returns true and sets @name if the
 * annotations name the container. Otherwise, if the mounts show the container's directory in
 * Docker's data root, sets @docker_config_path to the path of its config.v2.json.
 */
bool container_metadata_parse_bundle(const char *json, const char *id,
				     char name[static CONTAINER_NAME_SIZE],
				     char docker_config_path[static PATH_MAX]);

/* Set @name from @json, Docker's config.v2.json. Returns false unless it describes @id. */
bool container_metadata_parse_docker(const char *json, const char *id,
				     char name[static CONTAINER_NAME_SIZE]);

#endif
