#include "daemon/supervisor/recording.h"

#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/kernel_setup.h"
#include "daemon/supervisor/loader.h"
#include "daemon/supervisor/log.h"
#include "daemon/supervisor/malloc_probes.h"
#include "daemon/supervisor/recording_hooks.h"
#include "daemon/supervisor/recording_malloc.h"
#include "daemon/supervisor/store_access.h"
#include "daemon/supervisor/store_setup.h"
#include "libdb/control.h"
#include "libsym/boot.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/units.h"

#define MAX_SAMPLE_RATE_PATH "/proc/sys/kernel/perf_event_max_sample_rate"
#define FREQUENCY_MAX 100000

__attribute__((format(printf, 2, 3))) static void add_diagnostic(struct recording *recording,
								 const char *format, ...)
{
	char text[STATUS_DIAGNOSTIC_SIZE];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	log_info("%s", text);
	size_t diagnostic_count = 0;
	while (recording->diagnostics[diagnostic_count])
		diagnostic_count++;
	if (diagnostic_count < RECORDING_DIAGNOSTICS_MAX)
		recording->diagnostics[diagnostic_count] =
			pool_intern_string(&recording->strings, text);
}

static int add_perf_event(struct perf_events *perf_events, const char *spec, uint32_t frequency,
			  struct error *err)
{
	struct event *event = &perf_events->events[perf_events->event_count++];
	int ret = event_parse_spec(spec, frequency, event, err);
	if (ret < 0)
		return ret;
	for (const struct event *other = perf_events->events; other < event; other++)
		if (strcmp(other->name, event->name) == 0 && other->unit_mask == event->unit_mask)
			return error_set(err, EINVAL, "the event '%s' is given twice", event->name);
	return 0;
}

static int parse_events(struct recording *recording, struct error *err)
{
	const struct options *options = recording->options;
	struct perf_events *perf_events = &recording->perf_events;
	int64_t limit =
		MIN(MAX(cpus_read_number(MAX_SAMPLE_RATE_PATH, FREQUENCY_MAX), 1), FREQUENCY_MAX);
	if (options->frequency > limit)
		log_warning("sampling at %lld Hz, the maximum that "
			    "kernel.perf_event_max_sample_rate allows",
			    (long long)limit);

	uint32_t frequency = MIN(options->frequency, limit);
	array_for_each(spec, &options->events) {
		int ret = recording_malloc_parse_event(recording, *spec, err);
		if (ret == 0)
			ret = add_perf_event(perf_events, *spec, frequency, err);
		if (ret < 0)
			return ret;
	}
	if (perf_events->event_count)
		return 0;
	return add_perf_event(perf_events, EVENT_DEFAULT, frequency, err);
}

/* Open the cgroup @name below the glob pattern @parent. Returns -1 unless exactly one matches. */
static int open_unique_cgroup(const char *hierarchy, const char *parent, const char *name)
{
	char pattern[PATH_MAX];
	glob_t matches;
	snprintf(pattern, sizeof(pattern), "%s%s%s/cgroup.procs", hierarchy, parent, name);
	/* systemd unit names contain literal backslashes. */
	bool is_unique = glob(pattern, GLOB_NOESCAPE, NULL, &matches) == 0 && matches.gl_pathc == 1;
	int dir = is_unique ? open(dirname(matches.gl_pathv[0]), O_RDONLY | O_DIRECTORY | O_CLOEXEC)
			    : -1;
	globfree(&matches);
	return dir;
}

/* Open the cgroup @name: a file system path, a path from /proc/PID/cgroup, or a systemd unit. */
static int open_cgroup(const char *name, struct error *err)
{
	static const char *const hierarchies[] = { "/sys/fs/cgroup/perf_event/",
						   "/sys/fs/cgroup/unified/", "/sys/fs/cgroup/",
						   "" };
	/* Template units, such as postgresql@15-main.service, are in a nested slice. */
	static const char *const parents[] = { "", "*.slice/", "*.slice/*.slice/" };
	for (size_t i = 0; i < ARRAY_SIZE(hierarchies); i++) {
		for (size_t j = 0; j < (*hierarchies[i] ? ARRAY_SIZE(parents) : 1); j++) {
			int dir = open_unique_cgroup(hierarchies[i], parents[j], name);
			if (dir >= 0)
				return dir;
		}
	}
	return error_set(err, ENOENT,
			 "there is no cgroup %s, or the name is ambiguous; specify the path shown "
			 "in /proc/PID/cgroup",
			 name);
}

static int open_target(struct recording *recording, struct error *err)
{
	const struct options *options = recording->options;
	struct perf_events *perf_events = &recording->perf_events;
	perf_events->scope = options_get_scope(options);
	if (perf_events->scope == SCOPE_COMMAND) {
		int ret = command_fork_child(&recording->command, options->command.items, err);
		perf_events->target = recording->command.pid;
		return ret;
	}
	if (perf_events->scope == SCOPE_CGROUP) {
		perf_events->target = recording->target_fd = open_cgroup(options->cgroup, err);
		return MIN(perf_events->target, 0);
	}
	perf_events->target = options->pid;
	if (options->pid && (recording->target_fd = syscall(SYS_pidfd_open, options->pid, 0)) < 0)
		return error_set(err, errno, "there is no process %d%s", options->pid,
				 errno == ESRCH ? ""
						: "; for a thread, specify the pid of its process");
	return 0;
}

/* The command has already been forked, so it keeps the caller's priority. */
static int raise_priority(struct recording *recording, struct error *)
{
	priority_init(&recording->priority);
	return 0;
}

static int open_perf_events(struct recording *recording, struct error *err)
{
	const struct options *options = recording->options;
	struct perf_events *perf_events = &recording->perf_events;
	struct rlimit file_limit;
	if (getrlimit(RLIMIT_NOFILE, &file_limit) == 0)
		setrlimit(RLIMIT_NOFILE,
			  &(struct rlimit){ file_limit.rlim_max, file_limit.rlim_max });

	struct error bpf_error = { .message = "--no-bpf was given" };
	perf_events->has_callgraph = !options->no_callgraph;
	if (perf_events->has_callgraph && !options->no_bpf)
		loader_create(run_scope_is_per_task(perf_events->scope), &perf_events->loader,
			      &bpf_error);
	int ret = perf_events_open(perf_events, err);
	if (ret < 0)
		return ret;
	recording_hooks_attach(recording, &bpf_error);
	if (perf_events->has_callgraph && !perf_events->loader)
		add_diagnostic(recording,
			       "stacks end at %u KB and lack Python, Ruby and PyPy frames: %.150s",
			       (perf_events->stack_copy_size + 1023) >> 10, bpf_error.message);
	if (perf_events->is_kernel_denied)
		add_diagnostic(recording, "kernel code has no samples: sampling it needs root");
	if (perf_events->loader && !loader_handles_blocked_samples(perf_events->loader))
		add_diagnostic(recording,
			       "time in BPF system calls and tracing programs is missing: the "
			       "kernel has no tracepoint hrtimer_expire_exit");
	return recording_malloc_create_probes(recording, &bpf_error, err);
}

/* Reject a store directory in which another user could have created symlinks or files. */
static int check_store_dir(const struct recording *recording, int dir, struct error *err)
{
	struct stat st;
	struct statvfs fs;
	/* Strip trailing slashes, which would make lstat() follow a symlink. */
	autofree char *name = strdup(recording->path);
	for (size_t end = name ? strlen(name) : 0; end > 1 && name[end - 1] == '/';)
		name[--end] = 0;
	if (name && lstat(name, &st) == 0 && S_ISLNK(st.st_mode) && st.st_uid &&
	    st.st_uid != geteuid())
		return error_set(
			err, EPERM,
			"%s is a symlink owned by another user; choose another --session-dir",
			name);
	if (fstat(dir, &st) < 0 || fstatvfs(dir, &fs) < 0)
		return error_sys(err, errno, "cannot stat %s", recording->path);
	if (st.st_uid != geteuid() || (st.st_mode & S_IWOTH))
		return error_set(err, EPERM,
				 "%s belongs to another user or is world-writable; choose another "
				 "--session-dir",
				 recording->path);
	if (fs.f_flag & ST_RDONLY || !(st.st_mode & S_IWUSR))
		return error_set(err, EROFS, "%s is read-only; choose another --session-dir",
				 recording->path);
	if (retention_get_available_disk_space(dir) < 0)
		return error_set(
			err, ENOSPC,
			"the file system of %s is full; free disk space, or choose another "
			"--session-dir",
			recording->path);
	return 0;
}

/* Returns a descriptor of the directory @recording->path, which is created if it is missing. */
static int open_store_dir(const struct recording *recording, struct error *err)
{
	int ret = file_make_directories(recording->path, 0750);
	if (ret < 0)
		return error_set(err, -ret, "cannot create %s: %s; choose another --session-dir",
				 recording->path, strerror(-ret));
	struct stat link;
	bool is_trusted_link = lstat(recording->path, &link) == 0 && S_ISLNK(link.st_mode) &&
			       (link.st_uid == 0 || link.st_uid == geteuid());
	autoclose int dir = open(recording->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC |
							  (is_trusted_link ? 0 : O_NOFOLLOW));
	if (dir < 0 && errno == ENOTDIR)
		return error_set(
			err, ENOTDIR,
			"%s is a file, or another user's symlink; choose another --session-dir",
			recording->path);
	if (dir < 0)
		return error_sys(err, errno, "cannot open %s", recording->path);
	ret = check_store_dir(recording, dir, err);
	return ret < 0 ? ret : take_fd(&dir);
}

/* Copy the group and mode of @old_dir, so that the same users can read the recreated store. */
static void copy_permissions(int old_dir, int new_dir)
{
	struct stat st;
	if (fstat(old_dir, &st) == 0 && fchown(new_dir, (uid_t)-1, st.st_gid) == 0)
		fchmod(new_dir, st.st_mode & ALLPERMS);
}

/* Make *@target a duplicate of @fd. If *@target is already open, it keeps its number. */
static bool duplicate_fd(int fd, int *target)
{
	if (*target >= 0)
		return dup3(fd, *target, O_CLOEXEC) >= 0;
	*target = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return *target >= 0;
}

static int create_store(const struct recording *recording, struct store **store, struct error *err)
{
	bool is_recreated = recording->store_dir >= 0 && access(recording->path, F_OK) < 0;
	autoclose int dir = open_store_dir(recording, err);
	if (dir < 0)
		return dir;
	if (is_recreated)
		copy_permissions(recording->store_dir, dir);
	char fd_path[64];
	snprintf(fd_path, sizeof(fd_path), "/proc/self/fd/%d", dir);
	return store_access_open(fd_path, STORE_CREATE, store, err);
}

static int save_store_descriptors(struct recording *recording, const struct store *store,
				  struct error *err)
{
	autoclose int samples_dir = openat(store_get_directory_fd(store), "samples",
					   O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (samples_dir < 0 ||
	    !duplicate_fd(store_get_directory_fd(store), &recording->store_dir) ||
	    !duplicate_fd(samples_dir, &recording->samples_dir) ||
	    !duplicate_fd(store_get_symbols_fd(store), &recording->symbols_dir))
		return error_sys(err, errno, "cannot duplicate the directory descriptors of %s",
				 store_get_path(store));
	return 0;
}

int recording_reopen_store(struct recording *recording, struct error *err)
{
	cleanup(store_close_p) struct store *store = NULL;
	int ret = create_store(recording, &store, err);
	struct retention_limits limits = status_get_limits(recording->status);
	if (ret == 0)
		ret = retention_restore_limits(store, &limits, err);
	return ret < 0 ? ret : save_store_descriptors(recording, store, err);
}

static int open_store(struct recording *recording, struct error *err)
{
	const struct options *options = recording->options;
	if (store_session_is_automatic(options->session) &&
	    strcmp(options->session, STORE_CURRENT) != 0)
		return error_set(err, EINVAL,
				 "the session name '%s' is reserved; choose another --session",
				 options->session);
	if (!(recording->path = options_get_store_dir(options, err)))
		return -err->code;

	umask(0027);
	cleanup(store_close_p) struct store *store = NULL;
	int ret = create_store(recording, &store, err);
	if (ret == 0)
		ret = save_store_descriptors(recording, store, err);
	if (ret < 0)
		return ret;
	free(recording->path);
	recording->path = strdup(store_get_path(store));
	if (!recording->path)
		return error_no_memory(err);
	ret = store_setup_lock_session(recording, store, err);
	return ret < 0 ? ret : store_setup_apply_limits(recording, store, err);
}

static int prepare_kernel_symbols(struct recording *recording, struct error *err)
{
	bool is_kernel_sampled = false;
	for (uint32_t i = 0; i < recording->perf_events.event_count; i++)
		is_kernel_sampled |= recording->perf_events.events[i].includes_kernel;
	int ret = kernel_setup_init(&recording->kernel, recording->options, is_kernel_sampled,
				    recording->symbols_dir, err);
	if (ret > 0)
		add_diagnostic(recording, "the kernel's functions have no names: %.150s",
			       err->message);
	return MIN(ret, 0);
}

/*
 * Return the command name, cgroup or pid. Command arguments are omitted: they can contain secrets.
 */
static const char *describe_target(struct recording *recording)
{
	const struct options *options = recording->options;
	char pid[16] = "";
	if (options->pid)
		snprintf(pid, sizeof(pid), "%d", options->pid);
	const char *target = options->cgroup ?: pid;
	if (options->command.count)
		target = options->command.items[0];
	return pool_intern_string(&recording->strings, target);
}

static int init_run_info(struct recording *recording, struct error *err)
{
	const struct perf_events *perf_events = &recording->perf_events;
	const struct options *options = recording->options;
	struct run_info *run = &recording->run;
	struct utsname host = {};
	char model[128];
	uname(&host);
	cpus_read_model(model, sizeof(model), &run->mhz);
	run->scope = perf_events->scope;
	run->target = describe_target(recording);
	run->host = pool_intern_string(&recording->strings, host.nodename);
	run->cpu_model = pool_intern_string(&recording->strings, model);
	run->has_callgraph = perf_events->has_callgraph;
	run->elf_machine = EM_X86_64;
	run->boot_id = boot_get_id();
	run->event_count = perf_events->event_count;
	for (uint32_t i = 0; i < run->event_count; i++) {
		const struct event *event = &perf_events->events[i];
		run->events[i] = (struct event_info){
			.name = event->name,
			.description = event->description,
			.period = event->period,
			.unit_mask = event->unit_mask,
			.period_ns = event->is_clock ? event->period : 0,
			.unit = event_get_unit(event->name),
		};
	}
	recording_hooks_add_events(recording);
	recording_malloc_add_events(recording);

	void *page = mmap(NULL, sizeof(*recording->status), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (page == MAP_FAILED)
		return error_no_memory(err);
	recording->status = page;
	recording->status->is_rotation_pending = store_setup_should_rotate_sessions(options);
	status_set_limits(recording->status, recording->limits);
	recording->status->symbols_size_limit = recording->limits.max_size / 2;
	return 0;
}

int recording_open(struct recording *recording, const struct options *options, struct error *err)
{
	/* Open the perf events before the store, so that nothing is written if sampling fails. */
	static int (*const steps[])(struct recording *, struct error *) = {
		parse_events,		open_target,   raise_priority, open_perf_events, open_store,
		prepare_kernel_symbols, init_run_info,
	};
	*recording = (struct recording){ .options = options,
					 .store_dir = -1,
					 .samples_dir = -1,
					 .symbols_dir = -1,
					 .lock_fd = -1,
					 .target_fd = -1 };
	int ret = 0;
	for (size_t i = 0; ret == 0 && i < ARRAY_SIZE(steps); i++)
		ret = steps[i](recording, err);
	return ret;
}

void recording_close(struct recording *recording)
{
	malloc_probes_destroy(recording->malloc_probes);
	perf_events_close(&recording->perf_events);
	loader_destroy(recording->perf_events.loader);
	kernel_setup_free(&recording->kernel);
	if (recording->status)
		munmap(recording->status, sizeof(*recording->status));
	if (recording->options == &recording->dated_options)
		control_unlink_lock(recording->store_dir, recording->options->session);
	close_fd(&recording->target_fd);
	close_fd(&recording->symbols_dir);
	close_fd(&recording->samples_dir);
	close_fd(&recording->store_dir);
	close_fd(&recording->lock_fd);
	pool_free(&recording->strings);
	free(recording->path);
	command_reap_child(&recording->command, true);
}
