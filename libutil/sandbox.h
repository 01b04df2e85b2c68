/* Sandboxing of processes that parse untrusted data. */
#ifndef SANDBOX_H
#define SANDBOX_H

struct error;

enum sandbox_permission {
	SANDBOX_READ_FILES = 1,	 /* open files by name, for reading */
	SANDBOX_WRITE_FILES = 2, /* also create, write, rename and remove them */
	SANDBOX_THREADS = 4,
};

/*
 * Permanently drop all capabilities and install a seccomp filter. All system calls then fail with
 * ENOSYS, except those for memory, time, open or received descriptors, and @permissions. The
 * process cannot run programs, create sockets or links, or signal or trace other processes. It must
 * be single-threaded when it calls this. Returns 0 or -errno.
 */
int sandbox_enter(unsigned int permissions, struct error *err);

/*
 * Confine file access to the directory @dir: with chroot(2), which also hides /proc, or else with
 * Landlock. Does nothing if neither is available. Call this before sandbox_enter(). Returns 0 or
 * -errno.
 */
int sandbox_restrict_to_directory(int dir, struct error *err);

#endif
