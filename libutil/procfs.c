#include "libutil/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/clocks.h"
#include "libutil/file.h"
#include "libutil/units.h"

#define DELETED_SUFFIX " (deleted)"
#define PROC_PATH_SIZE 96
#define PF_EXITING 0x00000004
#define PF_KTHREAD 0x00200000

/* Field numbers in /proc/PID/stat; see proc(5). */
enum {
	STAT_STATE = 3,
	STAT_PARENT = 4,
	STAT_FLAGS = 9,
	STAT_USER_TIME = 14,
	STAT_SYSTEM_TIME = 15,
	STAT_CHILDREN_USER_TIME = 16,
	STAT_CHILDREN_SYSTEM_TIME = 17,
	STAT_THREADS = 20,
	STAT_START_TIME = 22,
	STAT_START_CODE = 26,
	STAT_END_CODE = 27,
	STAT_START_STACK = 28,
};

int procfs_list_tasks(int pid, struct pid_list *list)
{
	char path[64] = "/proc";
	if (pid)
		snprintf(path, sizeof(path), "/proc/%d/task", pid);
	cleanup(closedir_p) DIR *dir = opendir(path);
	if (!dir)
		return -errno;
	for (struct dirent *entry; (entry = readdir(dir));) {
		int task_id = strtol(entry->d_name, NULL, 10);
		if (task_id > 0 && !array_push(&list->entries, task_id))
			return -ENOMEM;
	}
	return 0;
}

bool procfs_parse_stat(const char *text, struct procfs_stat *stat)
{
	/* The command name may itself contain parentheses and spaces. */
	const char *open_paren = strchr(text, '('), *close_paren = strrchr(text, ')');
	if (!open_paren || !close_paren || close_paren < open_paren || close_paren[1] != ' ' ||
	    !close_paren[2])
		return false;
	uint64_t fields[STAT_START_STACK + 1];
	char *position = (char *)close_paren + 3;
	for (int i = STAT_STATE + 1; i <= STAT_START_STACK; i++) {
		if (*position != ' ')
			return false;
		fields[i] = strtoull(position, &position, 10);
	}
	*stat = (struct procfs_stat){
		.state = close_paren[2],
		.parent_pid = fields[STAT_PARENT],
		.thread_count = fields[STAT_THREADS],
		.is_kernel_thread = fields[STAT_FLAGS] & PF_KTHREAD,
		.is_exiting = fields[STAT_FLAGS] & PF_EXITING,
		.cpu_ticks = fields[STAT_USER_TIME] + fields[STAT_SYSTEM_TIME],
		.children_ticks =
			fields[STAT_CHILDREN_USER_TIME] + fields[STAT_CHILDREN_SYSTEM_TIME],
		.start_ticks = fields[STAT_START_TIME],
		.start_code = fields[STAT_START_CODE],
		.end_code = fields[STAT_END_CODE],
		.start_stack = fields[STAT_START_STACK],
	};
	size_t length = MIN((size_t)(close_paren - open_paren - 1), sizeof(stat->comm) - 1);
	memcpy(stat->comm, open_paren + 1, length);
	/* Strip the workqueue name that /proc appends to a kworker's name; perf records omit it. */
	if (stat->is_kernel_thread && strncmp(stat->comm, "kworker/", 8) == 0)
		stat->comm[strcspn(stat->comm, "-+")] = 0;
	return true;
}

bool procfs_read_stat(uint32_t pid, struct procfs_stat *stat)
{
	char path[PROC_PATH_SIZE];
	snprintf(path, sizeof(path), "/proc/%u/stat", pid);
	cleanup(buffer_free) struct buffer text = {};
	return file_read_path(AT_FDCWD, path, &text, PROCFS_SIZE_MAX) >= 0 &&
	       procfs_parse_stat(buffer_get_text(&text), stat);
}

char procfs_read_state(uint32_t pid)
{
	struct procfs_stat stat;
	return procfs_read_stat(pid, &stat) ? stat.state : 0;
}

/*
 * Parse the first @count decimal numbers of @text into @numbers. Returns false if one is missing.
 */
static bool parse_numbers(const char *text, uint64_t *numbers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		char *end;
		numbers[i] = strtoull(text, &end, 10);
		if (end == text)
			return false;
		text = end;
	}
	return true;
}

bool procfs_parse_schedstat(const char *text, struct procfs_schedstat *schedstat)
{
	uint64_t numbers[3];
	if (!parse_numbers(text, numbers, ARRAY_SIZE(numbers)))
		return false;
	*schedstat = (struct procfs_schedstat){ numbers[1], numbers[2] };
	return true;
}

bool procfs_parse_cpu_times(const char *text, struct procfs_cpu_times *times)
{
	enum {
		USER,
		NICE,
		SYSTEM,
		IDLE,
		IOWAIT,
		IRQ,
		SOFTIRQ,
		STEAL,
		COLUMN_COUNT
	};
	uint64_t ticks[COLUMN_COUNT];
	if (strncmp(text, "cpu ", 4) != 0 || !parse_numbers(text + 4, ticks, COLUMN_COUNT))
		return false;
	times->busy_ticks = ticks[USER] + ticks[NICE] + ticks[SYSTEM] + ticks[IRQ] + ticks[SOFTIRQ];
	times->steal_ticks = ticks[STEAL];
	return true;
}

bool procfs_parse_status_number(const char *text, const char *key, int column, uint64_t *value)
{
	char label[32];
	int length = snprintf(label, sizeof(label), "\n%s:", key);
	char *position = strstr(text, label);
	if (!position || position[length] != '\t')
		return false;
	for (position += length; column >= 0 && *position == '\t'; column--)
		*value = strtoull(position + 1, &position, 10);
	return true;
}

char *procfs_parse_cgroup(const char *text)
{
	/* Prefer the unified hierarchy, then systemd's, then any other. Skip root cgroups. */
	const char *best = "/";
	size_t best_length = 1;
	int best_rank = 0;
	for (const char *line = text; *line;) {
		const char *end = strchrnul(line, '\n');
		const char *controllers = memchr(line, ':', end - line);
		const char *path =
			controllers ? memchr(controllers + 1, ':', end - controllers - 1) : NULL;
		line = end + (*end != 0);
		if (!path || end - path <= 2)
			continue;
		int rank = 1;
		if (path == controllers + 1)
			rank = 3;
		else if (strncmp(controllers, ":name=systemd:", 14) == 0)
			rank = 2;
		if (rank > best_rank) {
			best = path + 1;
			best_length = end - best;
			best_rank = rank;
		}
	}
	return strndup(best, best_length);
}

/* Parse the number at *@position and advance past it. Returns false unless @separator follows. */
static bool parse_number(char **position, int base, char separator, uint64_t *value)
{
	*value = strtoull(*position, position, base);
	return **position == separator && ++*position;
}

static bool parse_next_mapping(char **text, bool is_code_only, struct procfs_mapping *mapping)
{
	for (char *position; (position = strsep(text, "\n"));) {
		char *permissions = strchr(position, ' ');
		if (!permissions || strnlen(permissions, 6) < 6 ||
		    (is_code_only && permissions[3] != 'x'))
			continue;
		uint64_t major, minor;
		if (!parse_number(&position, 16, '-', &mapping->start) ||
		    !parse_number(&position, 16, ' ', &mapping->end))
			continue;
		position = permissions + 6;
		if (!parse_number(&position, 16, ' ', &mapping->offset) ||
		    !parse_number(&position, 16, ':', &major) ||
		    !parse_number(&position, 16, ' ', &minor))
			continue;
		mapping->device = makedev(major, minor);
		mapping->inode = strtoull(position, &position, 10);
		mapping->path = position + strspn(position, " ");
		return true;
	}
	return false;
}

bool procfs_parse_next_mapping(char **text, struct procfs_mapping *mapping)
{
	return parse_next_mapping(text, false, mapping);
}

bool procfs_parse_next_code_mapping(char **text, struct procfs_mapping *mapping)
{
	return parse_next_mapping(text, true, mapping);
}

bool procfs_is_anonymous(const char *path)
{
	static const char *const prefixes[] = { "//", "/anon_hugepage", "/dev/zero", "/SYSV" };
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (strncmp(path, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return *path != '/';
}

const char *procfs_get_mapped_path(const struct procfs_mapping *mapping, char path[static PATH_MAX])
{
	size_t length = strnlen(mapping->path, PATH_MAX - 1);
	if (length > strlen(DELETED_SUFFIX) &&
	    strcmp(mapping->path + length - strlen(DELETED_SUFFIX), DELETED_SUFFIX) == 0)
		length -= strlen(DELETED_SUFFIX);
	memcpy(path, mapping->path, length);
	path[length] = 0;
	return path;
}

int procfs_open_root(uint32_t pid)
{
	char path[PROC_PATH_SIZE] = "/";
	if (pid)
		snprintf(path, sizeof(path), "/proc/%u/root", pid);
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int64_t procfs_convert_ticks_to_ns(uint64_t ticks)
{
	return ticks * (NSEC_PER_SEC / sysconf(_SC_CLK_TCK));
}

int64_t procfs_get_start_time(const struct procfs_stat *stat)
{
	return procfs_convert_ticks_to_ns(stat->start_ticks) - clocks_get_suspended_ns();
}

int64_t procfs_read_cpu_clock(uint32_t pid)
{
	/* The sandbox forbids clock_getcpuclockid(), so the clock id is computed here. */
	return units_get_time_ns((clockid_t)(~pid << 3 | 2));
}
