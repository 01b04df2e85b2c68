#include "daemon/recorder/cgroup_scan.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/target/process_table.h"
#include "libutil/buffer.h"
#include "libutil/cgroup_tree.h"
#include "libutil/file.h"
#include "libutil/procfs.h"

/*
 * Add the descendants of the cgroup @path, whose directory is @dir_fd. A cgroup's id is its inode
 * number. Takes ownership of @dir_fd.
 */
static void add_descendants(struct process_table *table, int dir_fd, const char *path, int depth)
{
	DIR *directory = fdopendir(dir_fd);
	if (!directory) {
		close_fd(&dir_fd);
		return;
	}
	for (const struct dirent *entry;
	     table->cgroup_paths.count < CGROUPS_MAX / 2 && (entry = readdir(directory));) {
		autofree char *child_path = NULL;
		if (!cgroup_tree_is_child(entry) ||
		    asprintf(&child_path, "%s/%s", path, entry->d_name) < 0)
			continue;
		process_table_set_cgroup_path(table, entry->d_ino, child_path);
		if (depth < CGROUP_TREE_DEPTH_MAX)
			add_descendants(table,
					openat(dir_fd, entry->d_name, O_RDONLY | O_DIRECTORY),
					child_path, depth + 1);
	}
	closedir(directory);
}

/* Return a descriptor of @name below @parent_fd if it is the root of the v2 hierarchy, or -1. */
static int open_v2_root(int parent_fd, const char *name)
{
	autoclose int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY);
	struct statfs fs;
	struct stat st;
	bool is_root = fd >= 0 && fstatfs(fd, &fs) == 0 && fs.f_type == CGROUP2_SUPER_MAGIC &&
		       fstat(fd, &st) == 0 && st.st_ino == ROOT_CGROUP_ID;
	return is_root ? take_fd(&fd) : -1;
}

char *cgroup_scan_read_path(const char *path)
{
	cleanup(buffer_free) struct buffer text = {};
	if (file_read_path(AT_FDCWD, path, &text, PROCFS_SIZE_MAX) < 0)
		return NULL;
	return procfs_parse_cgroup(buffer_get_text(&text));
}

void cgroup_scan_join_init_namespace(void)
{
	autofree char *cgroup = cgroup_scan_read_path("/proc/1/cgroup");
	if (!cgroup || strncmp(cgroup, "/..", 3) != 0)
		return;
	autoclose int fd = open("/proc/1/ns/cgroup", O_RDONLY | O_CLOEXEC);
	if (fd >= 0)
		setns(fd, CLONE_NEWCGROUP);
}

void cgroup_scan_run(struct process_table *table, const char *membership_path,
		     const char *mount_path)
{
	cleanup(buffer_free) struct buffer membership = {};
	if (file_read_path(AT_FDCWD, membership_path, &membership, PROCFS_SIZE_MAX) < 0)
		return;
	/* The line of v2 is the last one. */
	const char *text = buffer_get_text(&membership);
	table->has_cgroup_v1 = *text && strncmp(text, "0::", 3) != 0;
	/* A sample has the id of its cgroup in the hierarchy of the perf_event controller. */
	if (strstr(text, "perf_event") || table->shared_identity.is_enabled)
		return;
	autoclose int mount_fd = open(mount_path, O_PATH | O_DIRECTORY);
	int root_fd = open_v2_root(mount_fd, ".");
	add_descendants(table, root_fd >= 0 ? root_fd : open_v2_root(mount_fd, "unified"), "", 1);
}
