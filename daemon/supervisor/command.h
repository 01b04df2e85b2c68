/* The child process of `sysprofd -- COMMAND`. */
#ifndef COMMAND_H
#define COMMAND_H
#include <stdint.h>
#include <sys/types.h>

struct error;

struct command {
	pid_t pid; /* 0 if there is no child, or after it has been reaped */
	int sync_fd;
	int exit_status; /* in the shell's encoding: 128 + N after signal N */
	/* CPU time including reaped descendants; set when the child is reaped. */
	int64_t cpu_ns;
};

/*
 * Fork a child for @arguments that blocks before its exec, so that perf events can be attached to
 * it. Call this before changing the signal mask, resource limits or umask, which the child
 * inherits. Returns 0 or -errno.
 */
int command_fork_child(struct command *command, const char *const *arguments, struct error *err);

/*
 * Unblock the child so that it calls exec. If the exec fails, set @command->exit_status to 126 or
 * 127 and return -errno with a message about @name.
 */
int command_start_exec(struct command *command, const char *name, struct error *err);

/*
 * Reap the child if it has exited, set @command->exit_status, and return true. With @should_block,
 * wait for the exit; a child that is still blocked before its exec then exits at once.
 */
bool command_reap_child(struct command *command, bool should_block);

#endif
