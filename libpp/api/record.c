/* Implements sysreport_profile_record(), which runs sysprofd with a private store. */
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "libdb/store_path.h"
#include "libpp/api/query.h"
#include "libutil/file.h"
#include "libutil/string_list.h"

#define LOG_FD 3
#define LOG_SIZE_MAX (1 << 20)
#define RECORDING_SIZE_MAX 4096
#define SECONDS_MAX 1e9

static int validate_recording(const struct sysreport_recording *recording, struct error *err)
{
	/*
	 * This is the first version of the struct. Later library versions must also accept its
	 * size.
	 */
	if (recording->size < sizeof(*recording) || recording->size > RECORDING_SIZE_MAX)
		return error_set(err, EINVAL,
				 "sysreport_recording.size is %zu; set it to the struct's size "
				 "(%zu to %d bytes)",
				 recording->size, sizeof(*recording), RECORDING_SIZE_MAX);
	for (size_t offset = sizeof(*recording); offset < recording->size; offset++)
		if (((const char *)recording)[offset])
			return error_set(
				err, E2BIG,
				"struct sysreport_recording has a nonzero member at offset %zu, "
				"which libsysreport " PACKAGE_VERSION " does not support",
				offset);
	if (recording->command && (!recording->command[0] || recording->pid || recording->seconds))
		return error_set(err, EINVAL,
				 "sysreport_recording.command must have at least one argument, and "
				 "cannot be combined "
				 "with pid or seconds");
	if (!recording->command &&
	    !(recording->seconds >= 0.001 && recording->seconds < SECONDS_MAX))
		return error_set(err, EINVAL,
				 "cannot record for %g seconds; the range of "
				 "sysreport_recording.seconds is 0.001 to 1e9",
				 recording->seconds);
	if (recording->pid < 0 || (recording->pid && kill(recording->pid, 0) < 0 && errno == ESRCH))
		return error_set(err, ESRCH, "there is no process %d", recording->pid);
	return 0;
}

static bool add_numeric_option(struct string_list *arguments, const char *option, uint64_t number,
			       const char *unit)
{
	char text[64];
	snprintf(text, sizeof(text), "%s=%lu%s", option, number, unit);
	return !number || string_list_add(arguments, text);
}

static bool add_option(struct string_list *arguments, const char *option, const char *value)
{
	return !value || (string_list_add(arguments, option) && string_list_add(arguments, value));
}

static bool make_arguments(const struct sysreport_recording *recording, const char *store,
			   struct string_list *arguments)
{
	autofree char *program = file_find_program("sysprofd", BINDIR);
	/*
	 * Ignore the system service's configuration file, whose settings would change what is
	 * sampled.
	 */
	bool ok = program && string_list_add(arguments, program) &&
		  add_option(arguments, "--config", "/dev/null") &&
		  add_option(arguments, "--session-dir", store) &&
		  add_option(arguments, "--event", recording->event) &&
		  add_numeric_option(arguments, "--frequency", recording->frequency, "") &&
		  add_numeric_option(arguments, "--pid", recording->pid, "") &&
		  add_numeric_option(arguments, "--duration", recording->seconds * 1000, "ms") &&
		  string_list_add(arguments, "--");
	for (const char *const *argument = recording->command; argument && *argument; argument++)
		ok = ok && string_list_add(arguments, *argument);
	return ok && array_push(&arguments->entries, NULL);
}

/*
 * Spawn sysprofd with @log_fd as LOG_FD. Resets the signal mask and dispositions, so that the
 * recorded command does not inherit the caller's. Returns 0 or a positive errno.
 */
static int spawn_daemon(pid_t *pid, char *const *arguments, int log_fd)
{
	cleanup(array_free) ARRAY(const char *) environment = {};
	bool ok = array_push(&environment, "SYSPROFD_LOG_FD=3");
	for (char **entry = environ; entry && *entry; entry++)
		ok = ok && array_push(&environment, *entry);
	if (!ok || !array_push(&environment, NULL))
		return ENOMEM;

	cleanup(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
	cleanup(posix_spawnattr_destroy) posix_spawnattr_t attributes;
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	sigset_t signals;
	sigemptyset(&signals);
	posix_spawnattr_setsigmask(&attributes, &signals);
	sigaddset(&signals, SIGPIPE);
	sigaddset(&signals, SIGXFSZ);
	sigaddset(&signals, SIGCHLD);
	posix_spawnattr_setsigdefault(&attributes, &signals);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	int ret = posix_spawn_file_actions_adddup2(&actions, log_fd, LOG_FD);
	if (ret != 0)
		return ret;
	ret = posix_spawn_file_actions_addclosefrom_np(&actions, LOG_FD + 1);
	if (ret != 0)
		return ret;
	return posix_spawn(pid, arguments[0], &actions, &attributes, arguments,
			   (char *const *)environment.items);
}

/*
 * Run sysprofd and append its log to @log_output. Sets *@exit_status to the command's exit status,
 * or to -1 if that is unavailable.
 */
static int run_daemon(const struct sysreport_recording *recording, const char *store,
		      struct buffer *log_output, int *exit_status, struct error *err)
{
	cleanup(string_list_free) struct string_list arguments = {};
	if (!make_arguments(recording, store, &arguments))
		return error_no_memory(err);
	autoclose int log_fd = file_create_memfd("log", "", 0);
	pid_t pid = 0;
	int ret = log_fd < 0 ? -log_fd : spawn_daemon(&pid, arguments.entries.items, log_fd);
	if (ret)
		return error_sys(err, ret, "cannot run %s", arguments.entries.items[0]);
	/*
	 * If the caller ignores SIGCHLD, waitpid() returns no status, but a failure always logs an
	 * error line.
	 */
	int status = 0;
	bool has_status = TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid;
	lseek(log_fd, 0, SEEK_SET);
	file_read_to_end(log_fd, log_output, LOG_SIZE_MAX);

	const char *error_line = strstr(buffer_get_text(log_output), "error: ");
	while (error_line && error_line != (char *)log_output->data && error_line[-1] != '\n')
		error_line = strstr(error_line + 1, "error: ");
	if (error_line) {
		error_line += strlen("error: ");
		return error_set(err, EIO, "%.*s", (int)strcspn(error_line, "\n"), error_line);
	}
	if (WIFSIGNALED(status) || (status && !recording->command))
		return error_set(err, EIO, "sysprofd terminated with %s %d",
				 WIFSIGNALED(status) ? "signal" : "status",
				 WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
	*exit_status = has_status || !recording->command ? WEXITSTATUS(status) : -1;
	return 0;
}

static int create_store_directory(const char *output_directory, char store[static PATH_MAX],
				  struct error *err)
{
	if (output_directory) {
		if (mkdir(output_directory, 0750) < 0 || !realpath(output_directory, store))
			return error_sys(err, errno, "cannot create the store directory %s",
					 output_directory);
		return 0;
	}
	return store_path_create_temporary(store, err);
}

int sysreport_profile_record(const struct sysreport_recording *recording, unsigned int flags,
			     struct sysreport_profile **result)
{
	struct error *err = handle_get_error();
	char store[PATH_MAX];
	int ret = query_validate_call(NAME_IF_NULL(recording) ?: NAME_IF_NULL(result), flags);
	if (ret < 0)
		return ret;
	ret = validate_recording(recording, err);
	if (ret < 0)
		return ret;
	ret = create_store_directory(recording->keep, store, err);
	if (ret < 0)
		return ret;

	cleanup(buffer_free) struct buffer log_output = {};
	int status = 0;
	ret = run_daemon(recording, store, &log_output, &status, err);
	if (ret == 0)
		ret = sysreport_profile_query(store, NULL, flags, result);
	if (!recording->keep)
		file_remove_tree_contents(store);
	rmdir(store); /* Removes the recording->keep directory only if it is empty. */
	/* The error of the query states why the measure has no samples. */
	if (ret == -ENODATA && (flags & MEASURE_FLAGS))
		return ret;
	if (ret == -ENODATA && status < 0)
		return error_set(err, ENODATA, "%s exited before its first sample",
				 recording->command[0]);
	if (ret == -ENODATA && recording->command)
		return error_set(err, ENODATA, "%s exited with status %d before its first sample",
				 recording->command[0], status);
	if (ret == -ENODATA)
		return error_set(err, ENODATA,
				 "no samples: %s used no CPU time during the recording",
				 recording->pid ? "the process" : "the machine");
	if (ret < 0)
		return ret;
	(*result)->exit_status = status;
	buffer_add(&(*result)->handle.warnings, log_output.data, log_output.size);
	return 0;
}
