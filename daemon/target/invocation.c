#include "daemon/target/invocation.h"

#include <elf.h>
#include <stdio.h>

#include "daemon/target/interpreters.h"
#include "daemon/target/process_table_state.h"
#include "daemon/target/script.h"
#include "libutil/cursor.h"
#include "libutil/procfs.h"

#define CMDLINE_LENGTH_MAX 4096
#define TRUNCATION_MARK "..."
#define ARGUMENT_FILE_SIZE_MAX (4 << 20)
#define ALIASES_MAX 4096

void invocation_reset(struct invocation *invocation, const char *exec_comm)
{
	free(invocation->script);
	free(invocation->name);
	free(invocation->cmdline);
	*invocation = (struct invocation){};
	snprintf(invocation->exec_comm, sizeof(invocation->exec_comm), "%s", exec_comm);
}

void invocation_handle_rescan(struct process *process, const struct procfs_stat *stat)
{
	struct invocation *invocation = &process->invocation;
	if (process->table->last_loss_ns <= process->exec_ns)
		return;
	bool is_read_from_process = invocation->start_stack && !invocation->is_inherited;
	if (stat ? stat->start_stack && stat->start_stack == invocation->start_stack
		 : is_read_from_process)
		return;
	invocation_reset(invocation, "");
	invocation->may_have_lost_exec = true;
	process_invalidate_tasks(process);
}

/* Return whether @comm may be the name of an executed file, and not of a link in /proc. */
static bool is_file_name(const char *comm)
{
	return comm[strspn(comm, "0123456789")] && strcmp(comm, "exe") != 0;
}

/* Return whether @comm is @name, truncated as the kernel does. */
static bool is_comm_of(const char *comm, const char *name)
{
	return strncmp(comm, name, COMM_SIZE - 1) == 0;
}

const char *invocation_get_name(const struct process *process)
{
	const struct invocation *invocation = &process->invocation;
	if (invocation->name)
		return invocation->name;
	if (is_file_name(invocation->exec_comm) && strlen(invocation->exec_comm) < COMM_SIZE - 1)
		return invocation->exec_comm;
	return process->program.image ? process->program.image->base_name : NULL;
}

static uint64_t get_alias_key(const struct image *image, const char *name)
{
	uint64_t words[2] = {};
	memcpy(words, name, strnlen(name, sizeof(words)));
	return map_mix_hash(map_mix_hash(image->hash, words[0]), words[1]);
}

/*
 * An exec record does not show whether it names a link or a script. The answer for one process
 * serves those that exit too soon to be read.
 */
static bool is_known_alias(const struct process *process, const char *name)
{
	return map_get(&process->table->aliases, get_alias_key(process->program.image, name));
}

static void add_known_alias(const struct process *process, const char *name)
{
	struct map *aliases = &process->table->aliases;
	if (aliases->count == ALIASES_MAX)
		map_free(aliases);
	map_put(aliases, get_alias_key(process->program.image, name), 1);
}

const char *invocation_get_alias(const struct process *process)
{
	const char *name = invocation_get_name(process);
	if (!process->program.image || strstr(process->program.image->base_name, name))
		return NULL;
	return process->invocation.name || is_known_alias(process, name) ? name : NULL;
}

static bool needs_arguments(const struct process *process)
{
	const char *executable = process->program.image->base_name;
	const char *exec_comm = process->invocation.exec_comm;
	if (process->table->should_record_cmdline || script_is_interpreter(executable))
		return true;
	if (is_comm_of(*exec_comm ? exec_comm : process->comm, executable))
		return false;
	return !*exec_comm || strlen(exec_comm) == COMM_SIZE - 1 ||
	       !(strstr(executable, exec_comm) || is_known_alias(process, exec_comm));
}

/*
 * Read the path that was passed to execve(). The kernel stores it above the arguments and the
 * environment, which a title replaces.
 */
static bool read_executed_path(struct process *process, char path[static PATH_MAX])
{
	cleanup(buffer_free) struct buffer vector = {};
	if (access_read_file(process->table->access, BROKER_AUXV, process->proc_tid, &vector) < 0)
		return false;
	struct cursor cursor = cursor_create(vector.data, vector.size);
	while (cursor_get_remaining(&cursor)) {
		uint64_t type = cursor_read_u64(&cursor), address = cursor_read_u64(&cursor);
		if (type == AT_EXECFN)
			return process_read_string(process, address, path, PATH_MAX);
	}
	return false;
}

/*
 * Return the name that was run, which the caller frees, or NULL. @title is argv[0], which the
 * parent or the program itself can choose, so it must agree with the name that the kernel set.
 */
static char *find_run_name(struct process *process, const char *title)
{
	autofree char *path = strndup(title, strcspn(title, " "));
	const char *name = path ? basename(path) : "", *exec_comm = process->invocation.exec_comm;
	if (!is_comm_of(*exec_comm ? exec_comm : process->comm, name) || !is_file_name(name) ||
	    strlen(name) > NAME_MAX || !interpreter_is_program_name(name))
		return NULL;
	if (*exec_comm || strcmp(name, process->program.image->base_name) == 0)
		return strdup(name);
	/* Without an exec record, both names may be a title. */
	char executed_path[PATH_MAX];
	if (!read_executed_path(process, executed_path) ||
	    strcmp(basename(executed_path), name) != 0)
		return NULL;
	return strdup(name);
}

/* Return @arguments joined by spaces, which the caller frees. */
static char *join_arguments(const struct buffer *arguments)
{
	/* A title is padded to the length of the original arguments. */
	size_t length = arguments->size;
	while (length && (!arguments->data[length - 1] || arguments->data[length - 1] == ' '))
		length--;
	size_t stored_length = MIN(length, CMDLINE_LENGTH_MAX);
	char *text = calloc(1, stored_length + sizeof(TRUNCATION_MARK));
	if (!text)
		return NULL;
	for (size_t i = 0; i < stored_length; i++)
		text[i] = arguments->data[i] ?: ' ';
	if (stored_length < length)
		memcpy(text + stored_length, TRUNCATION_MARK, sizeof(TRUNCATION_MARK));
	return text;
}

/* A file that was modified after the process started may name another main class. */
static bool read_argument_file(void *context, const char *path, struct buffer *contents)
{
	struct process *process = context;
	int64_t start_ns = MAX(process->exec_ns, process_get_latest_start(process));
	int64_t change_ns;
	return access_read_owned_file(process->table->access, process->proc_tid, path,
				      ARGUMENT_FILE_SIZE_MAX, &change_ns, contents) == 0 &&
	       change_ns <= start_ns + process->scheduler->realtime_offset_ns;
}

/*
 * Find the script of an interpreter that a #! line started, and that has replaced its arguments.
 * The executed file is not a script if it is a link to the interpreter.
 */
static bool read_executed_script(struct process *process, char *script)
{
	struct target_access *access = process->table->access;
	struct broker_request request = { .kind = BROKER_COMPARE_EXECUTABLE,
					  .pid = process->proc_tid };
	char path[PATH_MAX];
	return read_executed_path(process, path) && !interpreter_find(basename(path)) &&
	       access->send_request(access, &request, path, NULL) == 0 &&
	       script_copy_file_name(path, script);
}

static char *find_script(struct process *process, const struct buffer *arguments)
{
	char script[SCRIPT_NAME_SIZE];
	enum script_result result = script_find(
		&(struct command_line){ process->program.image->path, (const char *)arguments->data,
					arguments->size, read_argument_file, process },
		script);
	bool is_found = result == SCRIPT_FOUND ||
			(result == SCRIPT_OVERWRITTEN && read_executed_script(process, script));
	return is_found ? strdup(script) : NULL;
}

/*
 * Return whether /proc has shown the program of @process up to now, and set @stat. The kernel
 * writes the exec record before it publishes the new arguments. The check of @stat covers a process
 * that has left the recorded cgroup, and generates no records.
 */
static bool verify_process(struct process *process, struct procfs_stat *stat)
{
	struct process_table *table = process->table;
	if (!access_read_stat(table->access, process->proc_tid, stat) ||
	    (process->proc_tid == process->pid && process_is_pid_reused(process, stat)))
		return false;
	/* The addresses are hidden without ptrace access. */
	if (stat->start_stack &&
	    (stat->start_code >= process->program.end || stat->end_code <= process->program.start))
		return false;
	return !table->has_unread_change || !table->has_unread_change(table->context, process);
}

static bool read_invocation(struct process *process)
{
	cleanup(buffer_free) struct buffer arguments = {};
	/* The file is empty during an exec and an exit. */
	if (process->pending_exec_ns || process->is_quarantined || process_has_exited(process) ||
	    access_read_file(process->table->access, BROKER_CMDLINE, process->proc_tid,
			     &arguments) < 0 ||
	    !arguments.size)
		return false;
	autofree char *name = find_run_name(process, buffer_get_text(&arguments));
	autofree char *script = find_script(process, &arguments);
	struct procfs_stat stat;
	if (!verify_process(process, &stat))
		return false;

	struct invocation *invocation = &process->invocation;
	if (name)
		add_known_alias(process, name);
	invocation->name = take_ptr(&name);
	invocation->script = take_ptr(&script);
	if (process->table->should_record_cmdline)
		invocation->cmdline = join_arguments(&arguments);
	invocation->start_stack = stat.start_stack;
	return true;
}

static char *copy_optional_string(const char *text)
{
	return text ? strdup(text) : NULL;
}

/*
 * A forked worker often sets a title while its parent does not, and it may exit before it can be
 * read, so the fork parent's result takes precedence.
 */
static bool inherit_invocation(struct process *process)
{
	struct invocation *invocation = &process->invocation;
	struct process *parent = process_get_fork_parent(process);
	if (!parent || invocation->may_have_lost_exec)
		return false;
	uint32_t previous_pid = process_set_crash_context(process->table, parent->pid);
	invocation_update(parent);
	process_set_crash_context(process->table, previous_pid);
	const struct invocation *source = &parent->invocation;
	if (!source->is_read)
		return false;
	invocation->script = copy_optional_string(source->script);
	invocation->name = copy_optional_string(source->name);
	invocation->cmdline = copy_optional_string(source->cmdline);
	invocation->start_stack = source->start_stack;
	invocation->is_inherited = true;
	return true;
}

void invocation_update(struct process *process)
{
	struct invocation *invocation = &process->invocation;
	int64_t now_ns = process->scheduler->now_ns;
	/* The interval between attempts doubles. */
	if (invocation->is_read || !process->program.image ||
	    now_ns - invocation->last_attempt_ns <=
		    invocation->last_attempt_ns - invocation->first_attempt_ns)
		return;
	invocation->first_attempt_ns = invocation->first_attempt_ns ?: now_ns;
	invocation->last_attempt_ns = now_ns;
	invocation->is_read = inherit_invocation(process) || !needs_arguments(process) ||
			      read_invocation(process);
	if (invocation->is_read)
		process_invalidate_tasks(process);
}
