/* Fuzzes the parsers of command lines, Java @argfiles, cgroup paths and container metadata. */
#include "daemon/target/container_metadata.h"
#include "daemon/target/script.h"
#include "libutil/array.h"
#include "libutil/cgroup_owner.h"
#include "libutil/cleanup.h"
#include "tests/fuzz/fuzz.h"

#define ID "3f2a9c1be07d4a55b6c8d9e0f1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b3c4"
#define SECRET "hunter2"

/* The contents of an @argfile are its path. */
static bool read_argument_file(void *, const char *path, struct buffer *contents)
{
	buffer_add(contents, path, strlen(path));
	return *path != '/';
}

/* An argument that follows the script must not change the result. */
static void parse_command_line(const char *text)
{
	cleanup(buffer_free) struct buffer arguments = {};
	for (const char *position = text; *position; position++)
		buffer_add_u8(&arguments, *position == '|' ? 0 : *position);
	buffer_add_u8(&arguments, 0);
	size_t size = arguments.size;
	buffer_add_string(&arguments, SECRET);
	const char *data = (const char *)arguments.data;
	struct command_line command_line = { data, data, size, read_argument_file, NULL };
	char script[SCRIPT_NAME_SIZE] = "", extended_script[SCRIPT_NAME_SIZE] = "";
	bool is_found = script_find(&command_line, script) == SCRIPT_FOUND;
	fuzz_require(is_found == (*script != 0) && !strpbrk(script, "\n=;\"'"));
	command_line.size = arguments.size;
	script_find(&command_line, extended_script);
	fuzz_require(!is_found || strcmp(script, extended_script) == 0);
}

static void parse_cgroup(const char *text)
{
	struct cgroup_owner owner;
	cgroup_owner_find(text, &owner);
	if (owner.kind == CGROUP_OWNER_NONE)
		return;
	fuzz_require(cgroup_is_within(text, text, owner.path_length));
	fuzz_require(owner.kind != CGROUP_OWNER_CONTAINER || cgroup_is_container_id(owner.name));
}

static void parse_metadata(const char *text)
{
	char name[CONTAINER_NAME_SIZE] = "", path[PATH_MAX] = "";
	bool is_found = container_metadata_parse_bundle(text, ID, name, path);
	is_found |= container_metadata_parse_docker(text, ID, name);
	is_found |= container_metadata_convert_name(text, name);
	fuzz_require(is_found == (*name != 0) && !strpbrk(name, "\n =\""));
	fuzz_require(!*path || strcmp(basename(path), "config.v2.json") == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	autofree char *text = strndup((const char *)data, size);
	parse_command_line(text);
	parse_cgroup(text);
	parse_metadata(text);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	static const char *const seeds[] = {
		"python3.11|-uW|ignore|-m|http.server",
		"node|--new|-r|a.js|--eval=1|inspect|b.js",
		"bash|-eo|pipefail|+x|-|/a/b.sh/",
		"busybox|sh|a",
		"java|@-cp 'a\\\n b' # c\n-Da=\"b\\\"\"|@|org.Main|@/x|-jar|a.jar",
		"/user.slice/user@1.service/a.slice/_b@3-1:2-c\\x2d.service/run-u1.service",
		"/kubepods.slice/a.slice:crio:" ID "/docker-" ID ".scope",
		"k8s_api_billing-7d9f8b6c5d-x2k4q_shop_uid_0",
		"{\"ID\":\"" ID "\",\"Name\":\"/web\",\"Config\":{\"Env\":[\"A=b\"]}}",
		"{\"mounts\":[null,{\"source\":\"/d/containers/" ID "/hosts\"}]}",
		("{\"annotations\":{\"io.kubernetes.cri.sandbox-namespace\":\"n\","
		 "\"io.kubernetes.cri.sandbox-name\":\"p-0\","
		 "\"io.kubernetes.cri.container-type\":\"sandbox\"}}"),
	};
	for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
		add(seeds[i], strlen(seeds[i]));
}
