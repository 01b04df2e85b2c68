/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The facts about a wait that the BPF programs determine. */
#ifndef WAIT_KINDS_H
#define WAIT_KINDS_H

/* The scheduler's view of a waiting thread. These values are part of the on-disk format. */
enum wait_kind {
	WAIT_INTERRUPTIBLE = 0,
	WAIT_UNINTERRUPTIBLE = 1,
	WAIT_IO = 2,	       /* the task's in_iowait flag is set */
	WAIT_MEMORY_STALL = 3, /* the task's in_memstall flag is set */
	WAIT_RUNNABLE = 4,
	WAIT_THROTTLED = 5, /* by the CPU quota of a cgroup */
	WAIT_STOPPED = 6,   /* by a signal or a tracer */
	WAIT_KIND_COUNT
};

/*
 * The type of the descriptors that the thread's system call waits for. These values are part of
 * the on-disk format.
 */
enum wait_object {
	WAIT_OBJECT_NONE = 0, /* no descriptor, or those of mixed or other types */
	WAIT_OBJECT_SOCKET = 1,
	WAIT_OBJECT_LISTENER = 2,
	/* Input on a TCP connection that was accepted from a listener: a client's next request. */
	WAIT_OBJECT_CLIENT_INPUT = 3,
	WAIT_OBJECT_PIPE = 4,  /* a pipe, a FIFO or a terminal */
	WAIT_OBJECT_TIMER = 5, /* poll() or select() without descriptors */
	WAIT_OBJECT_COUNT
};

#endif
