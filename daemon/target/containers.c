#include "daemon/target/containers.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/ipc/status.h"
#include "daemon/target/container_monitor.h"
#include "daemon/target/process_table_state.h"
#include "libutil/procfs.h"

#define CONTAINERS_MAX 4096
#define ANCESTORS_MAX 64
#define LOOKUPS_MAX 16

/* An entry of process_table.containers. */
struct container {
	/* The poll cycles of the last lookups for an exited and for a running process. */
	uint64_t lookup_cycles[2];
	int lookups_left;
	char name[CONTAINER_NAME_SIZE];
};

struct ancestor {
	uint32_t pid, parent_pid;
	char comm[COMM_SIZE];
	struct process *process; /* NULL if it is not in the table */
};

/*
 * Set @ancestor to the process @pid. /proc takes precedence over the table, because a container's
 * first process is reparented to the monitor. Returns false if the process is unknown.
 */
static bool read_ancestor(struct process_table *table, uint32_t pid, struct ancestor *ancestor)
{
	struct process *process = map_get_pointer(&table->processes, pid);
	struct procfs_stat stat;
	*ancestor = (struct ancestor){ .pid = pid, .process = process };
	if (pid && !(process && process_has_exited(process)) &&
	    access_read_stat(table->access, pid, &stat)) {
		ancestor->parent_pid = stat.parent_pid;
		memcpy(ancestor->comm, stat.comm, COMM_SIZE);
		return true;
	}
	if (process)
		ancestor->parent_pid = process->parent_pid;
	return pid && process;
}

/* A process inside a container can call itself conmon, and must not rename the container. */
static bool is_outside_cgroup(struct process_table *table, uint32_t pid, const char *cgroup,
			      size_t length)
{
	cleanup(buffer_free) struct buffer text = {};
	if (access_read_file(table->access, BROKER_CGROUP, pid, &text) < 0)
		return false;
	autofree char *path = procfs_parse_cgroup(buffer_get_text(&text));
	return path && !cgroup_is_within(path, cgroup, length);
}

/* The monitor's arguments and files can be on a file system that does not respond. */
static bool read_monitor(struct process_table *table, uint32_t pid, const char *id, char *name)
{
	if (status_is_process_quarantined(table->status, pid, 0, table->scheduler->now_ns))
		return false;
	uint32_t previous_pid = process_set_crash_context(table, pid);
	bool is_found = container_monitor_read_name(table->access, pid, id, name);
	process_set_crash_context(table, previous_pid);
	return is_found;
}

static bool read_name_by_id(struct process *process, const char *cgroup,
			    const struct cgroup_owner *owner, char *name)
{
	struct process_table *table = process->table;
	struct ancestor ancestor = { .parent_pid = process->pid };
	for (int depth = 0;
	     depth < ANCESTORS_MAX && read_ancestor(table, ancestor.parent_pid, &ancestor); depth++)
		if (container_monitor_has_name(ancestor.comm) &&
		    is_outside_cgroup(table, ancestor.pid, cgroup, owner->path_length) &&
		    read_monitor(table, ancestor.pid, owner->name, name))
			return true;
	return false;
}

/* The key is the cgroup and not the id, because any user can name a cgroup after an id. */
static struct container *get_container(struct process_table *table, const char *cgroup,
				       const struct cgroup_owner *owner)
{
	uint64_t key = XXH3_64bits(cgroup, owner->path_length);
	struct container *container = map_get_pointer(&table->containers, key);
	if (container)
		return container;
	if (table->containers.count == CONTAINERS_MAX)
		map_free_pointers(&table->containers);
	container = malloc(sizeof(*container));
	if (!container || !map_put_pointer(&table->containers, key, container)) {
		free(container);
		return NULL;
	}
	*container = (struct container){ .lookups_left = LOOKUPS_MAX };
	container_format_short_id(owner->name, container->name);
	return container;
}

static const char *find_name_by_cgroup(struct process *process, const char *cgroup,
				       const struct cgroup_owner *owner)
{
	struct container *container = get_container(process->table, cgroup, owner);
	if (!container)
		return NULL;
	/* The ancestors of an exited process may be unknown, so its failure does not count. */
	bool is_running = !process_has_exited(process);
	uint64_t *lookup_cycle = &container->lookup_cycles[is_running];
	if (container->lookups_left && *lookup_cycle != process->scheduler->poll_cycle) {
		bool is_found = read_name_by_id(process, cgroup, owner, container->name);
		container->lookups_left = is_found ? 0 : container->lookups_left - is_running;
		*lookup_cycle = process->scheduler->poll_cycle;
	}
	return container->name;
}

/* Return the name, which the caller frees, of the container whose monitor is above @process. */
static char *read_name_by_ancestry(struct process *process)
{
	struct process_table *table = process->table;
	struct ancestor ancestor = { .parent_pid = process->pid };
	const struct process *parent = map_get_pointer(&table->processes, process->parent_pid);
	if (parent && parent->is_container_known && !process_has_exited(parent))
		return parent->container ? strdup(parent->container) : NULL;
	char name[CONTAINER_NAME_SIZE];
	for (int depth = 0;
	     depth < ANCESTORS_MAX && read_ancestor(table, ancestor.parent_pid, &ancestor);
	     depth++) {
		const struct process *known = ancestor.process;
		if (known && known->is_container_known)
			return known->container ? strdup(known->container) : NULL;
		if (depth && container_monitor_has_name(ancestor.comm) &&
		    read_monitor(table, ancestor.pid, NULL, name))
			return strdup(name);
	}
	return NULL;
}

static bool is_in_nested_pid_namespace(const struct process *process)
{
	return process->identity_read_ns && process->namespace_pid != process->pid;
}

static void update_container_by_ancestry(struct process *process)
{
	if (process->is_container_known || !is_in_nested_pid_namespace(process))
		return;
	process->container = read_name_by_ancestry(process);
	process->is_container_known = true;
}

const char *containers_find_name(struct process *process, const char *cgroup,
				 const struct cgroup_owner *owner)
{
	if (owner->kind == CGROUP_OWNER_CONTAINER)
		return find_name_by_cgroup(process, cgroup, owner);
	if (!process->program.image || !is_in_nested_pid_namespace(process))
		return NULL;

	/*
	 * The cgroup has no id under ctr(8), and a rootless container has no cgroup under cgroup
	 * v1. The parent's result serves all of its short-lived children.
	 */
	struct process *parent = map_get_pointer(&process->table->processes, process->parent_pid);
	if (parent && !process->is_container_known && parent->pid) {
		process_update_identity(parent);
		update_container_by_ancestry(parent);
	}
	update_container_by_ancestry(process);
	return process->container;
}
