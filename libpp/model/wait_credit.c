/*
 * Selects the frame that flat views credit with a wait or with memory. Such a stack ends in the
 * scheduler, the fault handler or an allocator, below layers of wrappers, so the credited frame is
 * the innermost one of the highest rank.
 */
#include <string.h>

#include "libpp/model/wait_frames.h"
#include "libpp/model/wait_rules.h"
#include "libutil/array.h"

enum frame_rank {
	RANK_SCHEDULER,
	RANK_C_RUNTIME,
	RANK_KERNEL,
	RANK_NATIVE_PRIMITIVE,
	RANK_NATIVE_WRAPPER,
	RANK_NATIVE_APPLICATION,
	RANK_MANAGED_PRIMITIVE,
	RANK_MANAGED_LIBRARY,
	RANK_MANAGED_APPLICATION,
};

/* The frames whose rank is lower than their image implies. The first match applies. */
static const struct {
	enum frame_rank rank;
	struct frame_set frames;
} rank_rules[] = {
	{ RANK_SCHEDULER,
	  KERNEL("schedule*", "io_schedule*", "preempt_schedule*", "cond_resched*",
		 "finish_task_switch", "context_switch", "bpf_prog_*", "bpf_trace_*", "bpf_get_*",
		 "trace*", "perf_trace_*", "try_to_wake_up", "ttwu_*", "wake_up_*", "swake_up_*",
		 "default_wake_function", "autoremove_wake_function", "woken_wake_function",
		 "pollwake", "complete", "wait_woken", "wait_for_common*", "wait_for_completion*",
		 "bit_wait*", "wait_on_bit*", "out_of_line_wait_on_bit*") },
	/* A statically linked C library. */
	{ RANK_C_RUNTIME,
	  NATIVE("pthread_*", "lll_*", "futex_abstimed_wait*", "do_futex_wait", "new_sem_*",
		 "sem_wait", "sem_timedwait", "sem_clockwait", "sem_post", "syscall",
		 "syscall_cancel*", "internal_syscall_cancel", "clock_nanosleep", "nanosleep",
		 "usleep", "sleep", "poll", "ppoll", "select", "pselect", "epoll_wait",
		 "epoll_pwait", "read", "write", "recv", "recvfrom", "recvmsg", "send", "sendto",
		 "sendmsg", "accept", "accept4", "connect", "fsync", "fdatasync", "wait4",
		 "waitpid", "start_thread", "clone", "clone3") },
	/* A statically linked allocator, and the functions that fill the memory that it returns. */
	{ RANK_C_RUNTIME,
	  NATIVE("malloc", "calloc", "realloc", "reallocarray", "posix_memalign", "aligned_alloc",
		 "memalign", "int_malloc", "int_realloc", "int_memalign", "sysmalloc*", "mmap",
		 "mmap64", "mremap", "memset*", "memcpy*", "memmove*", "mempcpy*", "strdup",
		 "strndup", "operator new*", "je_*", "rjem_*", "tc_malloc*", "tc_new*", "tc_calloc",
		 "tc_realloc", "tcmalloc::*", "mi_malloc*", "mi_zalloc*", "mi_heap_*", "mi_page_*",
		 "mi_segment_*") },
	/* Functions that allocate for their callers. */
	{ RANK_NATIVE_WRAPPER,
	  NATIVE("alloc::*", "<alloc::*", "rust_alloc*", "rust_realloc", "rdl_*", "rustc::*",
		 "gnu_cxx::*", "xmalloc", "xcalloc", "xrealloc", "xstrdup", "g_malloc", "g_malloc0",
		 "g_realloc", "zmalloc", "zcalloc", "zrealloc", "ztry*", "palloc*", "repalloc",
		 "AllocSet*", "MemoryContextAlloc*") },
	{ RANK_NATIVE_PRIMITIVE,
	  NATIVE("runtime.futex*", "runtime.note*", "runtime.semasleep", "runtime.mPark",
		 "runtime.usleep", "runtime.epollwait", "runtime/internal/*", "internal/runtime/*",
		 "os::Platform*", "PlatformEvent::*", "PlatformMonitor::*", "PosixSemaphore::*",
		 "Monitor::wait*", "uv_cond_*", "uv_sem_*", "uv_mutex_*") },
	/* The standard libraries of C++, Rust, Go and OCaml. */
	{ RANK_NATIVE_WRAPPER,
	  NATIVE("std::*", "void std::*", "bool std::*", "gthread_*", "core::*", "<std::*",
		 "<&std::*", "parking_lot*", "runtime", "sync", "syscall", "internal/*", "os",
		 "os/*", "net", "net/*", "crypto/tls", "io", "io/*", "bufio", "fmt", "log", "time",
		 "golang.org/x/sys/*", "caml_*", "unix_*", "st_masterlock_*", "Stdlib", "Unix",
		 "Thread", "Mutex") },
	/* PostgreSQL's latches and lock manager, whose callers name the kind of lock. */
	{ RANK_NATIVE_WRAPPER, NATIVE("WaitEventSetWait*", "WaitLatch*", "SetLatch", "PGSemaphore*",
				      "LWLock*", "ProcSleep", "ProcWakeup", "ProcLockWakeup",
				      "WaitOnLock", "LockAcquire*", "pg_usleep") },
	{ RANK_MANAGED_PRIMITIVE,
	  JAVA("[stub]", "jdk.internal.misc", "sun.misc.Unsafe", "java.util.concurrent.locks",
	       "java.lang.Object", "java.lang.Thread", "sun.nio", "java.net",
	       "java.util.concurrent.Linked*", "java.util.concurrent.SynchronousQueue*",
	       "java.util.concurrent.ArrayBlockingQueue",
	       "java.util.concurrent.ScheduledThreadPoolExecutor$DelayedWorkQueue",
	       "java.util.concurrent.ForkJoinPool.managedBlock",
	       "java.util.concurrent.ForkJoinPool.unmanagedBlock") },
	{ RANK_MANAGED_PRIMITIVE,
	  PYTHON("threading.py:", "socket.py:", "ssl.py:", "selectors.py:", "queue.py:") },
};

static enum frame_rank get_rank(const struct wait_frame *frame)
{
	static const char *const allocators[] = { "libjemalloc*", "libtcmalloc*", "libmimalloc*",
						  nullptr };
	struct normalized_frame normalized = wait_frames_normalize(frame);
	if (normalized.language == LANGUAGE_NATIVE &&
	    (wait_frames_is_c_runtime(frame->image) ||
	     wait_frames_match_name(allocators, frame->image)))
		return RANK_C_RUNTIME;
	for (size_t i = 0; i < ARRAY_SIZE(rank_rules); i++)
		if (wait_frames_match_set(&rank_rules[i].frames, &normalized))
			return rank_rules[i].rank;
	if (frame->is_kernel)
		return *frame->name ? RANK_KERNEL : RANK_SCHEDULER;
	if (!frame->is_managed)
		return RANK_NATIVE_APPLICATION;
	return normalized.is_in_standard_library ? RANK_MANAGED_LIBRARY : RANK_MANAGED_APPLICATION;
}

/* In a stripped binary, the static functions that a wrapper calls are parts of that wrapper. */
static bool is_unnamed_callee_of_wrapper(const struct wait_frame *frames, size_t frame_count)
{
	size_t index = 0;
	while (index < frame_count && !*frames[index].name &&
	       strcmp(frames[index].image, frames[0].image) == 0)
		index++;
	return index > 0 && index < frame_count &&
	       strcmp(frames[index].image, frames[0].image) == 0 &&
	       get_rank(&frames[index]) == RANK_NATIVE_WRAPPER;
}

size_t wait_rules_find_credited_frame(const struct wait_frame *frames, size_t frame_count)
{
	size_t best_index = 0;
	enum frame_rank best_rank = RANK_SCHEDULER;
	for (size_t i = 0; i < frame_count && best_rank < RANK_MANAGED_APPLICATION; i++) {
		if (best_rank >= RANK_NATIVE_APPLICATION && !frames[i].is_managed)
			continue;
		enum frame_rank rank = get_rank(&frames[i]);
		if (rank == RANK_NATIVE_APPLICATION &&
		    is_unnamed_callee_of_wrapper(frames + i, frame_count - i))
			continue;
		if (rank > best_rank) {
			best_rank = rank;
			best_index = i;
		}
	}
	return best_index;
}
