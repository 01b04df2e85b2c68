#include "libutil/sandbox.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "libutil/array.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)
DEFINE_CLEANUP(cap_t, cap_free)

/* Allows a system call under @permission if (argument @argument_index & @mask) == @value. */
struct rule {
	unsigned int permission;
	int syscall_number;
	unsigned int argument_index;
	uint64_t mask, value;
};

#define ALWAYS(name) { 0, SCMP_SYS(name), 0, 0, 0 }
#define GRANTED(permission, name) { permission, SCMP_SYS(name), 0, 0, 0 }
#define FCNTL(command) { 0, SCMP_SYS(fcntl), 1, UINT32_MAX, command }
#define FILE_PERMISSIONS (SANDBOX_READ_FILES | SANDBOX_WRITE_FILES)
#define UNSAFE_MODES (S_ISUID | S_ISGID | S_IWOTH)

/* clang-format off */
static const struct rule rules[] = {
	ALWAYS(read), ALWAYS(pread64), ALWAYS(readv), ALWAYS(write), ALWAYS(pwrite64),
	ALWAYS(writev), ALWAYS(lseek), ALWAYS(close), ALWAYS(dup), ALWAYS(fstat),
	ALWAYS(newfstatat), ALWAYS(statx), ALWAYS(fstatfs), ALWAYS(sendmsg), ALWAYS(recvmsg),
	ALWAYS(poll), ALWAYS(ppoll), ALWAYS(ftruncate), ALWAYS(memfd_create),
	FCNTL(F_GETFD), FCNTL(F_SETFD), FCNTL(F_GETFL), FCNTL(F_DUPFD_CLOEXEC), FCNTL(F_GETLK),
	FCNTL(F_SETLK), FCNTL(F_SETLKW),

	{ 0, SCMP_SYS(mmap), 2, PROT_EXEC, 0 }, { 0, SCMP_SYS(mprotect), 2, PROT_EXEC, 0 },
	ALWAYS(munmap), ALWAYS(mremap), ALWAYS(madvise), ALWAYS(brk),

	ALWAYS(clock_gettime), ALWAYS(gettimeofday), ALWAYS(clock_nanosleep), ALWAYS(getrusage),
	ALWAYS(futex), ALWAYS(sched_yield), ALWAYS(getrandom), ALWAYS(sysinfo), ALWAYS(getpid),
	ALWAYS(gettid), ALWAYS(getuid), ALWAYS(geteuid), ALWAYS(getgid), ALWAYS(getegid),
	ALWAYS(rt_sigaction), ALWAYS(rt_sigprocmask), ALWAYS(rt_sigreturn), ALWAYS(sigaltstack),
	ALWAYS(restart_syscall), ALWAYS(exit), ALWAYS(exit_group),
	{ 0, SCMP_SYS(prlimit64), 2, UINT64_MAX, 0 },

	{ SANDBOX_READ_FILES, SCMP_SYS(openat), 2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY },
	GRANTED(FILE_PERMISSIONS, access), GRANTED(FILE_PERMISSIONS, faccessat), GRANTED(FILE_PERMISSIONS, faccessat2),
	GRANTED(FILE_PERMISSIONS, readlink), GRANTED(FILE_PERMISSIONS, readlinkat), GRANTED(FILE_PERMISSIONS, getcwd),
	GRANTED(FILE_PERMISSIONS, getdents64), GRANTED(FILE_PERMISSIONS, flock),

	{ SANDBOX_WRITE_FILES, SCMP_SYS(openat), 3, UNSAFE_MODES, 0 },
	{ SANDBOX_WRITE_FILES, SCMP_SYS(mkdirat), 2, UNSAFE_MODES, 0 },
	GRANTED(SANDBOX_WRITE_FILES, unlink), GRANTED(SANDBOX_WRITE_FILES, unlinkat),
	GRANTED(SANDBOX_WRITE_FILES, renameat), GRANTED(SANDBOX_WRITE_FILES, fsync),
	GRANTED(SANDBOX_WRITE_FILES, fdatasync), GRANTED(SANDBOX_WRITE_FILES, sync_file_range),
	GRANTED(SANDBOX_WRITE_FILES, utimensat),

	{ SANDBOX_THREADS, SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD },
	GRANTED(SANDBOX_THREADS, set_robust_list), GRANTED(SANDBOX_THREADS, rseq),
	GRANTED(SANDBOX_THREADS, sched_getaffinity),
};
/* clang-format on */

static int add_rule(scmp_filter_ctx filter, const struct rule *rule)
{
	struct scmp_arg_cmp comparison = { rule->argument_index, SCMP_CMP_MASKED_EQ, rule->mask,
					   rule->value };
	return seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rule->syscall_number, rule->mask != 0,
				      &comparison);
}

int sandbox_enter(unsigned int permissions, struct error *err)
{
	cleanup(cap_free_p) cap_t no_capabilities = cap_init();
	if (!no_capabilities || cap_set_proc(no_capabilities) < 0)
		return error_sys(err, errno, "cannot drop capabilities");

	/*
	 * ENOSYS makes the C library fall back to an older system call, such as clone for clone3.
	 */
	cleanup(seccomp_release_p) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	if (!filter)
		return error_no_memory(err);
	/* abort() signals the process itself. */
	int ret = add_rule(filter, &(struct rule){ 0, SCMP_SYS(tgkill), 0, UINT32_MAX, getpid() });
	for (size_t i = 0; ret == 0 && i < ARRAY_SIZE(rules); i++)
		if (!rules[i].permission || (rules[i].permission & permissions))
			ret = add_rule(filter, &rules[i]);
	if (ret == 0)
		ret = seccomp_load(filter);
	return ret < 0 ? error_sys(err, -ret, "cannot install the seccomp filter") : 0;
}

int sandbox_restrict_to_directory(int dir, struct error *err)
{
	if (fchdir(dir) < 0)
		return error_sys(err, errno, "cannot change the working directory to the store");
	if (chroot(".") == 0)
		return 0;

	struct landlock_ruleset_attr ruleset_attr = {
		.handled_access_fs = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1
	};
	/* A ruleset that does not handle this right denies every rename into another directory. */
	if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >= 2)
		ruleset_attr.handled_access_fs |= LANDLOCK_ACCESS_FS_REFER;
	autoclose int ruleset_fd =
		syscall(SYS_landlock_create_ruleset, &ruleset_attr, sizeof(ruleset_attr), 0);
	if (ruleset_fd < 0)
		return 0;
	struct landlock_path_beneath_attr path_rule = { ruleset_attr.handled_access_fs, dir };
	if (syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &path_rule, 0) <
		    0 ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    syscall(SYS_landlock_restrict_self, ruleset_fd, 0) < 0)
		return error_sys(err, errno, "cannot apply the Landlock rules");
	return 0;
}
