#include "daemon/target/container_metadata.h"

#include <ctype.h>
#include <json-c/json.h>
#include <stdio.h>

#include "libutil/array.h"
#include "libutil/cleanup.h"

/* Kubernetes generates suffixes from these characters, so that they cannot spell a word. */
#define RANDOM_CHARACTERS "bcdfghjklmnpqrstvwxz2456789"
#define RANDOM_SUFFIX_LENGTH 5
#define GENERATED_LENGTH_MAX 63
#define GENERATED_PREFIX_MAX (GENERATED_LENGTH_MAX - RANDOM_SUFFIX_LENGTH)
/* A Deployment's template hash is a 32-bit decimal number with each digit mapped to these. */
#define HASH_CHARACTERS "456789bcdf"
#define HASH_LENGTH_MIN 6
#define HASH_LENGTH_MAX 10
/* The name of a CronJob's Job ends in the scheduled time, in minutes since 1970. */
#define SCHEDULE_LENGTH 8
#define DIGITS "0123456789"
#define SANDBOX_NAME "POD"
/* json-c needs almost 1 KB for an empty object, and about 100 bytes for another value. */
#define JSON_OBJECTS_MAX 16384
#define JSON_VALUES_MAX 131072

DEFINE_CLEANUP(json_object *, json_object_put)

static bool is_valid_name(const char *text)
{
	for (const char *position = text; *position; position++)
		if (!isalnum((unsigned char)*position) && !strchr("_.-", *position))
			return false;
	return *text && strlen(text) < CONTAINER_NAME_SIZE;
}

/* Remove a dash and @min_length to @max_length of @characters from the end of @name. */
static bool strip_suffix(char *name, const char *characters, size_t min_length, size_t max_length)
{
	char *dash = strrchr(name, '-');
	if (!dash || dash == name)
		return false;
	size_t length = strspn(dash + 1, characters);
	if (dash[1 + length] || length < min_length || length > max_length)
		return false;
	*dash = 0;
	return true;
}

/* The owner of a pod is known only to the API server, so it is derived from the name @pod. */
static void strip_pod_suffixes(char *pod)
{
	/* A long prefix is truncated, which can remove the last dash and a part of the hash. */
	if (strlen(pod) == GENERATED_LENGTH_MAX && pod[GENERATED_PREFIX_MAX - 1] != '-' &&
	    strspn(pod + GENERATED_PREFIX_MAX, RANDOM_CHARACTERS) == RANDOM_SUFFIX_LENGTH) {
		pod[GENERATED_PREFIX_MAX] = 0;
		strip_suffix(pod, HASH_CHARACTERS, 1, HASH_LENGTH_MAX);
		return;
	}
	if (!strip_suffix(pod, RANDOM_CHARACTERS, RANDOM_SUFFIX_LENGTH, RANDOM_SUFFIX_LENGTH))
		strip_suffix(pod, DIGITS, 1, 4); /* a StatefulSet's ordinal */
	else if (!strip_suffix(pod, HASH_CHARACTERS, HASH_LENGTH_MIN, HASH_LENGTH_MAX))
		strip_suffix(pod, DIGITS, SCHEDULE_LENGTH, SCHEDULE_LENGTH);
}

static bool format_kubernetes_name(const char *namespace, const char *pod, const char *container,
				   char *name)
{
	if (!is_valid_name(namespace) || !is_valid_name(pod) || !is_valid_name(container) ||
	    strlen(namespace) + strlen(pod) + strlen(container) + 2 >= CONTAINER_NAME_SIZE)
		return false;
	autofree char *workload = strdup(pod);
	if (!workload)
		return false;
	strip_pod_suffixes(workload);
	snprintf(name, CONTAINER_NAME_SIZE, "%s/%s/%s", namespace, workload, container);
	return true;
}

bool container_metadata_convert_name(const char *runtime_name,
				     char name[static CONTAINER_NAME_SIZE])
{
	if (!is_valid_name(runtime_name))
		return false;
	char copy[CONTAINER_NAME_SIZE], *remaining = copy;
	snprintf(copy, sizeof(copy), "%s", runtime_name);
	const char *prefix = strsep(&remaining, "_"), *container = strsep(&remaining, "_");
	const char *pod = strsep(&remaining, "_"), *namespace = strsep(&remaining, "_");
	if (strcmp(prefix, "k8s") == 0 && remaining && strchr(remaining, '_'))
		return format_kubernetes_name(namespace, pod, container, name);
	snprintf(name, CONTAINER_NAME_SIZE, "%s", runtime_name);
	return true;
}

/* Return the parsed @json, or NULL if it is malformed or could take too much memory. */
static json_object *parse_json(const char *json)
{
	size_t object_count = 0, value_count = 0;
	for (const char *position = json; *position; position++) {
		object_count += *position == '{' || *position == '[';
		value_count += *position == ',';
	}
	if (object_count > JSON_OBJECTS_MAX || value_count > JSON_VALUES_MAX)
		return NULL;
	return json_tokener_parse(json);
}

/* Return the string member @key of @object, or "". */
static const char *get_string(json_object *object, const char *key)
{
	json_object *value = json_object_object_get(object, key);
	return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

static bool parse_annotations(json_object *annotations, char *name)
{
	/* containerd's CRI plugin: internal/cri/annotations/annotations.go. */
	const char *container = get_string(annotations, "io.kubernetes.cri.container-name");
	if (strcmp(get_string(annotations, "io.kubernetes.cri.container-type"), "sandbox") == 0)
		container = SANDBOX_NAME;
	return format_kubernetes_name(
		       get_string(annotations, "io.kubernetes.cri.sandbox-namespace"),
		       get_string(annotations, "io.kubernetes.cri.sandbox-name"), container,
		       name) ||
	       container_metadata_convert_name(get_string(annotations, "io.kubernetes.cri-o.Name"),
					       name) ||
	       container_metadata_convert_name(get_string(annotations, "nerdctl/name"), name);
}

/* Docker mounts /etc/hostname and other files from DATA_ROOT/containers/ID. */
static void find_docker_config(json_object *mounts, const char *id, char *path)
{
	char directory[NAME_MAX + sizeof("/containers//")];
	snprintf(directory, sizeof(directory), "/containers/%s/", id);
	if (!json_object_is_type(mounts, json_type_array))
		return;
	for (size_t i = 0; i < json_object_array_length(mounts); i++) {
		const char *source = get_string(json_object_array_get_idx(mounts, i), "source");
		const char *match = strstr(source, directory);
		if (match && *source == '/' && match - source < PATH_MAX / 2) {
			snprintf(path, PATH_MAX, "%.*s%sconfig.v2.json", (int)(match - source),
				 source, directory);
			return;
		}
	}
}

bool container_metadata_parse_bundle(const char *json, const char *id,
				     char name[static CONTAINER_NAME_SIZE],
				     char docker_config_path[static PATH_MAX])
{
	cleanup(json_object_put_p) json_object *config = parse_json(json);
	if (parse_annotations(json_object_object_get(config, "annotations"), name))
		return true;
	find_docker_config(json_object_object_get(config, "mounts"), id, docker_config_path);
	return false;
}

bool container_metadata_parse_docker(const char *json, const char *id,
				     char name[static CONTAINER_NAME_SIZE])
{
	cleanup(json_object_put_p) json_object *config = parse_json(json);
	const char *runtime_name = get_string(config, "Name");
	return strcmp(get_string(config, "ID"), id) == 0 &&
	       container_metadata_convert_name(runtime_name + (*runtime_name == '/'), name);
}
