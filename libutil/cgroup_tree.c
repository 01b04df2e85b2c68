#include "libutil/cgroup_tree.h"

#include <fcntl.h>

#include "libutil/buffer.h"
#include "libutil/file.h"
#include "libutil/procfs.h"

bool cgroup_tree_is_child(const struct dirent *entry)
{
	return entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
	       strcmp(entry->d_name, "..") != 0;
}

static void list_members(int parent_fd, const char *name, int depth, struct pid_list *pids)
{
	autoclose int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	cleanup(closedir_p) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	if (!directory)
		return;
	int dir_fd = take_fd(&fd);
	cleanup(buffer_free) struct buffer text = {};
	if (file_read_path(dir_fd, "cgroup.procs", &text, PROCFS_SIZE_MAX) == 0) {
		char *end;
		for (const char *line = buffer_get_text(&text);; line = end) {
			int pid = strtol(line, &end, 10);
			if (end == line || !array_push(&pids->entries, pid))
				break;
		}
	}
	for (const struct dirent *entry;
	     depth < CGROUP_TREE_DEPTH_MAX && (entry = readdir(directory));)
		if (cgroup_tree_is_child(entry))
			list_members(dir_fd, entry->d_name, depth + 1, pids);
}

void cgroup_tree_list_members(int dir_fd, struct pid_list *pids)
{
	list_members(dir_fd, ".", 0, pids);
}
