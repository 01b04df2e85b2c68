/* Error messages for stores, archives and perf's files that are passed as the wrong argument. */
#include <fcntl.h>

#include "libdb/catalog.h"
#include "libpp/query/load_inputs.h"
#include "libutil/file.h"
#include "pp/tool.h"

#define PERF_DATA_MAGIC "PERFILE2"

static bool directory_contains(const char *directory, const char *name)
{
	autoclose int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd >= 0 && faccessat(fd, name, F_OK, 0) == 0;
}

int tool_reject_perf_data(struct tool *tool, const char *path)
{
	char magic[sizeof(PERF_DATA_MAGIC)] = "";
	autoclose int fd = file_open_regular(AT_FDCWD, path, 0);
	if (fd < 0 || file_read_at(fd, magic, sizeof(magic) - 1, 0) < 0 ||
	    strcmp(magic, PERF_DATA_MAGIC) != 0)
		return 0;
	return error_set(
		&tool->err, EINVAL,
		"%.200s was written by perf record, whose format %s does not read; use perf "
		"report, or record with 'sysprofd -- COMMAND'",
		path, tool->name);
}

int tool_reject_store(struct tool *tool, const char *path)
{
	if (directory_contains(path, CATALOG_NAME))
		return error_set(&tool->err, EINVAL,
				 "%.200s is a store; read it with --session-dir=%.200s, which only "
				 "sysprofd abbreviates as -d",
				 path, path);
	if (directory_contains(path, LOAD_ARCHIVE_STORE "/" CATALOG_NAME))
		return error_set(&tool->err, EINVAL,
				 "%.200s is an archive; read it with archive:%.200s", path, path);
	return 0;
}

void tool_diagnose_paths(struct tool *tool)
{
	static const enum spec_tag tags[] = { TAG_UNTAGGED, TAG_ARCHIVE, TAG_SESSION };
	if (tool->load.session_dir && tool_reject_perf_data(tool, tool->load.session_dir) < 0)
		return;
	for (uint32_t diff_index = 0; diff_index < tool->specs.count; diff_index++) {
		const struct spec *spec = &tool->specs.entries[diff_index];
		for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
			array_for_each(path, &spec->tags[tags[i]].values.entries)
				if (tool_reject_perf_data(tool, *path) < 0 ||
				    (tags[i] == TAG_UNTAGGED && tool_reject_store(tool, *path) < 0))
					return;
	}
}
