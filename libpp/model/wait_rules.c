/*
 * The table of rules that give a wait its state. The first rule that matches applies, and a wait
 * that matches none is STATE_OTHER. Most binaries are stripped, so a rule that needs a local symbol
 * comes with one that needs only exported symbols, images or managed frames.
 */
#include "libpp/model/wait_rules.h"
#include "libpp/model/wait_frames.h"
#include "libutil/array.h"

/* Rules see at most this many frames, counted from the innermost, and fewer native ones. */
#define MAX_FRAME_COUNT 96
#define MAX_NATIVE_FRAME_COUNT 16

/* A rule matches a wait that meets all of its nonzero conditions. */
struct wait_rule {
	enum thread_state state;
	/* A mask of 1 << enum wait_kind. If it is 0, the wait must be interruptible. */
	unsigned int kinds;
	unsigned int objects;	   /* a mask of 1 << enum wait_object */
	struct frame_set frame;	   /* contains one of the frames */
	struct frame_set caller;   /* contains a frame that is outside that one, */
	unsigned int max_distance; /* by at most this many frames */
	struct frame_set managed;  /* contains the innermost managed frame */
	/* Patterns for the image of the innermost user frame outside the C runtime. */
	const char *const *calling_images;
	/* Patterns for the images of all such frames: the thread belongs to that library. */
	const char *const *thread_images;
	unsigned int max_thread_depth; /* the number of those frames */
};

#define BIT(index) (1u << (index))
#define UNINTERRUPTIBLE (BIT(WAIT_UNINTERRUPTIBLE) | BIT(WAIT_IO))
#define BLOCKED (BIT(WAIT_INTERRUPTIBLE) | UNINTERRUPTIBLE)

/* System calls, by their functions in the kernel and, in case those have no names, in libc. */
#define FUTEX_WAIT                                                                                 \
	KERNEL_OR_NATIVE("futex_*", "do_futex", "sys_futex*", "pthread_cond_*", "sem_wait",        \
			 "sem_timedwait", "sem_clockwait", "new_sem_wait*",                        \
			 "PyThread_acquire_lock*")
#define EPOLL_WAIT                                                                                 \
	KERNEL_OR_NATIVE("ep_poll", "do_epoll_wait", "sys_epoll_wait", "sys_epoll_pwait*",         \
			 "epoll_wait", "epoll_pwait*")
#define POLL_WAIT                                                                                  \
	KERNEL_OR_NATIVE("sys_poll", "sys_ppoll", "do_select", "core_sys_select", "poll", "ppoll", \
			 "select", "pselect")

#define PYTHON_IMAGES PATTERNS("python*", "libpython*", "pypy*", "libpypy*")
#define RUBY_IMAGES PATTERNS("ruby*", "libruby*")

static const struct wait_rule rules[] = {
	/* The scheduler's flags, and the kernel's own waits. */
	{ STATE_CPU_QUOTA, .kinds = BIT(WAIT_THROTTLED) },
	{ STATE_CPU_QUOTA, .kinds = BIT(WAIT_RUNNABLE), .frame = KERNEL("throttle_cfs_rq_work") },
	{ STATE_RUNNABLE, .kinds = BIT(WAIT_RUNNABLE) },
	{ STATE_RECLAIM, .kinds = BIT(WAIT_MEMORY_STALL) },
	{ STATE_RECLAIM, .kinds = BLOCKED,
	  .frame = KERNEL("do_swap_page", "swapin_readahead", "shmem_swapin*", "try_to_free_pages",
			  "try_to_free_mem_cgroup_pages", "mem_cgroup_handle_over_high",
			  "reclaim_throttle", "shrink_node", "try_to_compact_pages",
			  "alloc_pages_slowpath", "mem_cgroup_oom_synchronize") },
	/* These set in_iowait for any kind of request, such as a socket's or a GPU's. */
	{ STATE_OTHER, .kinds = BLOCKED, .frame = KERNEL("io_cqring_wait*", "dma_fence_*") },
	{ STATE_DISK, .kinds = BIT(WAIT_IO) },
	{ STATE_LOCK, .kinds = BLOCKED,
	  .frame = KERNEL("mutex_lock*", "rwsem_down_*", "down_read*", "down_write*",
			  "percpu_rwsem_wait", "percpu_down_*", "rt_mutex_*", "futex_lock_pi",
			  "lock_sock*", "locks_lock_inode_wait", "flock_lock_inode_wait",
			  "do_lock_file_wait", "fcntl_setlk*", "sys_flock", "break_lease") },
	{ STATE_DISK, .kinds = BLOCKED,
	  .frame = KERNEL("vfs_fsync*", "do_fsync", "sys_fsync", "sys_fdatasync", "ksys_sync",
			  "sys_syncfs", "sync_file_range", "balance_dirty_pages*", "filemap_fault",
			  "filemap_read", "folio_wait_writeback*", "request_wait_answer",
			  "fuse_simple_request", "nfs_*", "nfs4_proc_*", "p9_client_rpc") },
	{ STATE_DISK, .kinds = UNINTERRUPTIBLE,
	  .frame =
		  KERNEL("jbd2_*", "ext4_*", "xfs_*", "xlog_*", "btrfs_*", "f2fs_*", "zfs_*",
			 "zil_*", "ceph_*", "cifs_*", "iomap_*", "blk_*", "blkdev_*", "submit_bio*",
			 "filemap_*", "wb_wait_for_completion", "inode_wait_for_writeback") },
	{ STATE_CHILD, .kinds = BLOCKED,
	  .frame = KERNEL("do_wait", "kernel_wait*", "sys_wait4", "sys_waitid", "sys_vfork",
			  "wait_for_vfork_done") },
	{ STATE_DISK, .kinds = BLOCKED, .frame = NATIVE("fsync", "fdatasync", "syncfs") },
	{ STATE_IDLE, .frame = KERNEL("kthread", "io_wq_worker", "io_sq_thread") },

	/* Locks, whatever the code that takes them was about to do. */
	{ STATE_IDLE, .frame = NATIVE("pthread_mutex_lock"), .caller = NATIVE("IOThreadMain"),
	  .max_distance = 1 }, /* Redis parks its unused I/O threads on a mutex. */
	{ STATE_LOCK,
	  .frame = NATIVE("pthread_mutex_*", "pthread_rwlock_*", "lll_lock_wait*", "lll_clocklock*",
			  "mtx_lock", "mtx_timedlock", "cxa_guard_acquire", "flock", "lockf*",
			  "g_mutex_lock*", "uv_mutex_lock", "uv_rwlock_*", "*::Mutex::Lock",
			  "*::Mutex::lock", "*::lock_contended", "*::read_contended",
			  "*::write_contended", "parking_lot::raw_*", "runtime.lock2", "take_gil",
			  "drop_gil", "PyEval_RestoreThread", "PyEval_AcquireThread",
			  "PyGILState_Ensure", "RPyGilAcquire*", "gvl_acquire*",
			  "st_masterlock_acquire", "caml_thread_yield", "caml_mutex_lock",
			  "caml_ml_mutex_lock", "ObjectMonitor::EnterI", "ObjectMonitor::ReenterI",
			  "ObjectMonitor::enter*", "ObjectMonitor::reenter*") },
	/* Only the GIL uses a condition variable: Python's own locks are semaphores. */
	{ STATE_LOCK, .frame = NATIVE("pthread_cond_*"),
	  .managed = { .languages = LANGUAGE_PYTHON }, .calling_images = PYTHON_IMAGES },

	/* Java. A stop-the-world pause is not the wait that the thread's Java frames suggest. */
	{ STATE_OTHER, .frame = NATIVE("SafepointSynchronize::*", "VMThread::execute",
				       "VMThread::wait_until_executed", "WorkGang::run_task",
				       "WorkerThreads::run_task", "*::coordinator_*") },
	{ STATE_LOCK,
	  .frame = JAVA("java.util.concurrent.locks.Reentrant*",
			"java.util.concurrent.locks.StampedLock",
			"java.util.concurrent.locks.AbstractQueuedSynchronizer.acquireQueued",
			"java.util.concurrent.Semaphore") },
	{ STATE_LOCK,
	  .frame = JAVA("java.util.concurrent.locks.AbstractQueuedSynchronizer.acquire"),
	  .caller = JAVA("java.util.concurrent.locks.AbstractQueuedSynchronizer$ConditionObject"),
	  .max_distance = 2 },
	{ STATE_CHILD, .frame = JAVA("java.lang.Thread.join", "java.lang.ProcessImpl.waitFor",
				     "java.lang.UNIXProcess.waitFor",
				     "java.util.concurrent.ThreadPoolExecutor.awaitTermination") },
	{ STATE_SLEEP, .frame = JAVA("java.lang.Thread.sleep*") },
	/* A pool of connections also blocks on a queue, but then a request is delayed. */
	{ STATE_OTHER, .frame = JAVA("*.take", "*.poll"),
	  .caller = JAVA("*.borrow*", "*.getConnection", "*.acquireConnection", "*.checkout*"),
	  .max_distance = 1 },
	{ STATE_IDLE,
	  .frame = JAVA("java.util.concurrent.ThreadPoolExecutor.getTask",
			"java.util.concurrent.ForkJoinPool.awaitWork", "*BlockingQueue.take",
			"*BlockingQueue.poll", "*BlockingDeque.take*", "*BlockingDeque.poll*",
			"java.util.concurrent.SynchronousQueue.take",
			"java.util.concurrent.SynchronousQueue.poll",
			"java.util.concurrent.LinkedTransferQueue.take",
			"java.util.concurrent.LinkedTransferQueue.poll",
			"java.util.concurrent.DelayQueue.take",
			"java.util.concurrent.DelayQueue.poll",
			"java.lang.ref.ReferenceQueue.remove*",
			"java.lang.ref.Reference.waitForReferencePendingList",
			"java.lang.ref.Reference.tryHandlePending", "java.net.ServerSocket.accept",
			"sun.nio.ch.ServerSocketChannelImpl.accept",
			"sun.nio.fs.AbstractWatchService", "sun.nio.fs.LinuxWatchService.poll",
			"org.eclipse.jetty.util.BlockingArrayQueue.take",
			"org.eclipse.jetty.util.BlockingArrayQueue.poll") },
	{ STATE_IDLE, .frame = JAVA("java.lang.Object.wait"),
	  .caller = JAVA("java.util.TimerThread.mainLoop"), .max_distance = 2 },
	{ STATE_IDLE, .frame = JAVA("java.util.concurrent.locks.LockSupport.park*"),
	  .caller = JAVA("java.util.concurrent.DelayScheduler.loop"), .max_distance = 1 },
	{ STATE_IDLE, .frame = JAVA("java.lang.VirtualThread.takeVirtualThreadListToUnblock") },
	/* The launcher's first thread only waits for the JVM to exit. */
	{ STATE_IDLE, .frame = FUTEX_WAIT, .calling_images = PATTERNS("libjli") },
	{ STATE_IDLE, .frame = FUTEX_WAIT, .caller = NATIVE("jni_DestroyJavaVM") },

	/* Python's blocking functions. */
	{ STATE_LOCK,
	  .managed = PYTHON("threading.py:_acquire_restore", "threading.py:__enter__") },
	{ STATE_CHILD, .frame = PYTHON("threading.py:join", "threading.py:_shutdown",
				       "subprocess.py:wait", "multiprocessing/process.py:join") },
	{ STATE_OTHER, .frame = PYTHON("queue.py:get"),
	  .caller = PYTHON("_get_conn", "get_connection", "getconn"), .max_distance = 4 },
	{ STATE_IDLE,
	  .frame = PYTHON("queue.py:get", "multiprocessing/queues.py:get",
			  "multiprocessing/pool.py:_wait_for_updates",
			  "concurrent/futures/process.py:wait_result_broken_or_wakeup") },
	{ STATE_IDLE,
	  .managed = PYTHON("concurrent/futures/thread.py:_worker",
			    "multiprocessing/pool.py:_handle_tasks",
			    "multiprocessing/resource_tracker.py:main", "gunicorn/arbiter.py:sleep",
			    "gunicorn/workers/sync.py:wait") },
	{ STATE_IDLE, .frame = PYTHON("threading.py:wait", "multiprocessing/connection.py:recv"),
	  .caller = PYTHON("multiprocessing/queues.py:_feed",
			   "multiprocessing/pool.py:_handle_results") },
	{ STATE_IDLE, .frame = FUTEX_WAIT, .caller = NATIVE("queue_SimpleQueue_get*") },
	{ STATE_IDLE, .frame = PYTHON("selectors.py:select"),
	  .caller = PYTHON("asyncio/base_events.py:_run_once", "socketserver.py:serve_forever"),
	  .max_distance = 4 },
	/* This follows the queues, because SimpleQueue in PyPy waits on a Semaphore. */
	{ STATE_LOCK, .frame = PYTHON("threading.py:acquire") },
	{ STATE_PIPE, .frame = PYTHON("subprocess.py:_communicate") },
	{ STATE_NETWORK, .frame = PYTHON("psycopg/waiting.py:") },

	/* Ruby's blocking methods. */
	{ STATE_IDLE,
	  .managed = RUBY("Thread::Queue#pop", "Thread::Queue#shift", "Thread::Queue#deq",
			  "Thread::SizedQueue#pop", "Thread::SizedQueue#shift",
			  "Thread::SizedQueue#deq", "TCPServer#accept", "UNIXServer#accept",
			  "Socket#__accept", "Socket#accept", "Ractor.receive") },
	{ STATE_SLEEP, .managed = RUBY("Kernel#sleep", "Kernel.sleep") },
	{ STATE_CHILD, .managed = RUBY("Thread#join", "Thread#value", "Process.wait*",
				       "Process::Status.wait", "Kernel#system") },
	{ STATE_LOCK, .managed = RUBY("Thread::Mutex#lock", "Thread::Mutex#synchronize",
				      "Monitor#synchronize", "Monitor#mon_synchronize",
				      "Monitor#enter", "Monitor#mon_enter", "File#flock") },
	{ STATE_IDLE, .frame = RUBY("Thread::ConditionVariable#wait"),
	  .caller = RUBY("*Puma::ThreadPool#spawn_thread", "*Timeout.create_timeout_thread") },
	{ STATE_OTHER, .managed = RUBY("Thread::Mutex#sleep", "Thread::ConditionVariable#wait",
				       "Monitor#wait_for_cond", "Thread::SizedQueue#*",
				       "Thread.stop", "Ractor*", "[unknown*") },
	{ STATE_IDLE, .frame = RUBY("IO.select"), .caller = RUBY("Puma::Server#handle_servers") },
	/* A cached native thread has too few frames to be running Ruby code. */
	{ STATE_IDLE, .frame = FUTEX_WAIT, .thread_images = RUBY_IMAGES, .max_thread_depth = 2 },
	{ STATE_NETWORK, .managed = RUBY("Addrinfo.getaddrinfo", "TCPSocket#initialize") },

	/* Go's scheduler. A thread in stopm() is a spare one, whatever made it stop. */
	{ STATE_IDLE, .frame = NATIVE("runtime.stopm", "runtime.findRunnable",
				      "runtime.findrunnable", "runtime.netpoll", "runtime.sysmon",
				      "runtime.templateThread", "os/signal.signal_recv") },

	/* Node. spawnSync() runs an event loop of its own. */
	{ STATE_CHILD, .frame = NATIVE("node::SyncProcessRunner::*", "uv_thread_join") },
	{ STATE_IDLE, .frame = JAVASCRIPT("atomicsWaitLoop") }, /* Piscina's workers */
	{ STATE_LOCK, .frame = NATIVE("*FutexEmulation::Wait*", "*Builtin_AtomicsWait") },
	{ STATE_OTHER, .frame = NATIVE("*::BlockingDrain", "node::NodePlatform::DrainTasks") },
	{ STATE_IDLE, .frame = NATIVE("uv_cond_wait"), .caller = NATIVE("worker"),
	  .max_distance = 1 },

	/* PostgreSQL uses WaitEventSetWait() for every kind of wait. */
	{ STATE_LOCK, .frame = NATIVE("ProcSleep", "PGSemaphoreLock", "LWLockAcquire*",
				      "LWLockWaitForVar", "s_lock", "LockBufferForCleanup") },
	{ STATE_IDLE, .frame = NATIVE("WaitEventSetWait"), .caller = NATIVE("secure_read"),
	  .max_distance = 1 },
	{ STATE_IDLE, .frame = NATIVE("WaitLatch*"),
	  .caller = NATIVE("BackgroundWriterMain", "CheckpointerMain", "WalWriterMain",
			   "ApplyLauncherMain", "AutoVacLauncherMain", "PgArchiverMain",
			   "pgarch_MainLoop", "WalReceiverMain", "SysLoggerMain",
			   "LogicalRepApplyLoop", "WaitForWALToBecomeAvailable",
			   "summarizer_wait_for_wal", "IoWorkerMain"),
	  .max_distance = 1 },
	{ STATE_IDLE, .frame = NATIVE("WaitEventSetWait"),
	  .caller = NATIVE("StartAutoVacLauncher", "SysLogger_Start", "SysLoggerMain",
			   "PostmasterMain", "exec_replication_command", "WalSndLoop"),
	  .max_distance = 3 },
	{ STATE_IDLE, .frame = NATIVE("select"), .caller = NATIVE("PostmasterMain"),
	  .max_distance = 2 },
	{ STATE_NETWORK, .frame = NATIVE("secure_write", "SyncRepWaitForLSN") },
	{ STATE_SLEEP,
	  .frame = NATIVE("pg_sleep", "pg_usleep", "CheckpointWriteDelay", "vacuum_delay_point") },
	{ STATE_CHILD,
	  .frame = NATIVE("WaitForParallelWorkersToFinish", "WaitForBackgroundWorkerShutdown") },
	{ STATE_OTHER, .frame = NATIVE("WaitEventSetWait") },

	/* Other pools, timer threads and event loops. */
	{ STATE_IDLE, .frame = FUTEX_WAIT,
	  .caller = NATIVE(
		  "ngx_thread_cond_wait", "bioProcessBackgroundJobs", "background_thread_entry",
		  "g_async_queue_pop*", "g_async_queue_timeout_pop*", "*::BlockingPop",
		  "node::(anonymous namespace)::PlatformWorkerThread",
		  "node::inspector::(anonymous namespace)::StartIoThreadMain", "backup_thread_func",
		  "rayon_core::sleep::*", "tokio::runtime::scheduler::multi_thread::park::*") },
	{ STATE_IDLE, .frame = FUTEX_WAIT,
	  .thread_images = PATTERNS("libjvm", "libuv", "libnode", "libjemalloc", "libgomp*",
				    "libopenblas*", "libscipy_openblas*") },
	{ STATE_IDLE, .frame = NATIVE("caml_thread_tick", "sd_bus_wait") },
	{ STATE_IDLE, .frame = NATIVE("sigsuspend"), .caller = NATIVE("ngx_master_process_cycle") },
	{ STATE_IDLE, .frame = POLL_WAIT, .caller = NATIVE("g_main_context_*", "g_main_loop_run"),
	  .calling_images = PATTERNS("libglib-2*") },

	/* The descriptor, or else the kernel code that waits for it. */
	{ STATE_IDLE, .objects = BIT(WAIT_OBJECT_LISTENER) | BIT(WAIT_OBJECT_CLIENT_INPUT) },
	{ STATE_IDLE,
	  .frame = KERNEL_OR_NATIVE("sys_accept*", "do_accept", "inet_csk_accept", "unix_accept") },
	{ STATE_NETWORK, .objects = BIT(WAIT_OBJECT_SOCKET) },
	{ STATE_PIPE, .objects = BIT(WAIT_OBJECT_PIPE) },
	{ STATE_SLEEP, .objects = BIT(WAIT_OBJECT_TIMER) },
	{ STATE_NETWORK,
	  .frame = KERNEL("sys_connect", "sys_recv*", "sys_send*", "sock_recvmsg", "sock_sendmsg",
			  "sock_read_iter", "sock_write_iter", "sk_wait_data", "sk_stream_wait_*",
			  "skb_wait_for_more_packets", "sock_alloc_send_pskb", "unix_stream_*") },
	{ STATE_PIPE,
	  .frame = KERNEL("pipe_read", "pipe_write", "anon_pipe_*", "fifo_pipe_*", "pipe_wait*",
			  "fifo_open", "n_tty_read", "n_tty_write", "tty_wait_until_sent") },

	/* The system call. */
	{ STATE_IDLE, .frame = EPOLL_WAIT },
	{ STATE_IDLE,
	  .frame = KERNEL("do_sigtimedwait", "sys_rt_sigtimedwait*", "signalfd_read*", "sys_pause",
			  "inotify_read", "fanotify_read", "fuse_dev_do_read") },
	{ STATE_SLEEP, .kinds = BLOCKED,
	  .frame = KERNEL_OR_NATIVE("do_nanosleep", "hrtimer_nanosleep*", "sys_clock_nanosleep*",
				    "sys_nanosleep*", "timerfd_read*", "clock_nanosleep",
				    "nanosleep") },
	{ STATE_CHILD, .frame = NATIVE("pthread_join", "pthread_clockjoin*", "pthread_timedjoin_np",
				       "thrd_join", "std::thread::join", "caml_thread_join",
				       "Stdlib.Domain.join", "wait4", "waitpid", "waitid") },

	/* A poll or a futex that only the managed frames explain. */
	{ STATE_IDLE, .frame = JAVA("sun.nio.ch.SelectorImpl") },
	{ STATE_NETWORK, .frame = POLL_WAIT,
	  .caller = FRAME_SET(LANGUAGE_JAVA | LANGUAGE_RUBY | LANGUAGE_NATIVE,
			      "sun.nio.ch.NioSocketImpl", "java.net.SocketInputStream",
			      "BasicSocket#*", "Socket#connect*", "Net::BufferedIO#*",
			      "OpenSSL::SSL::SSLSocket#*", "getaddrinfo", "curl_easy_perform") },
	{ STATE_IDLE, .frame = FUTEX_WAIT, .calling_images = PATTERNS("_queue") },
	{ STATE_OTHER, .managed = PYTHON("threading.py:", "[unknown*") },
	{ STATE_LOCK, .frame = FUTEX_WAIT, .managed = { .languages = LANGUAGE_PYTHON },
	  .calling_images = PYTHON_IMAGES },
	{ STATE_LOCK, .frame = FUTEX_WAIT,
	  .managed = PYTHON("multiprocessing/synchronize.py:__enter__") },
	/* Any other Ruby method that blocks on a futex in the interpreter waits for the GVL. */
	{ STATE_LOCK, .frame = FUTEX_WAIT, .managed = { .languages = LANGUAGE_RUBY },
	  .calling_images = RUBY_IMAGES },
};

/*
 * The part of a stack that explains a wait. It ends at the application's innermost managed frame.
 */
struct wait_stack {
	struct normalized_frame frames[MAX_FRAME_COUNT];
	size_t frame_count;
	unsigned int languages;
	const struct normalized_frame *innermost_managed; /* or NULL */
	const char *calling_image;			  /* or "" */
	/* The only image of the thread's user frames outside the C runtime, or "". */
	const char *thread_image;
	unsigned int thread_depth; /* the number of frames in ->thread_image */
};

static void find_images(struct wait_stack *stack, const struct wait_frame *frames,
			size_t frame_count)
{
	stack->calling_image = stack->thread_image = "";
	stack->thread_depth = 0;
	for (size_t i = 0; i < frame_count; i++) {
		if (frames[i].is_kernel || wait_frames_is_c_runtime(frames[i].image))
			continue;
		if (!*stack->calling_image)
			stack->calling_image = frames[i].image;
		else if (strcmp(frames[i].image, stack->calling_image) != 0)
			return;
		stack->thread_depth++;
	}
	/* A complete stack begins in libc. A truncated one may have had frames in other images. */
	if (frame_count && wait_frames_is_c_runtime(frames[frame_count - 1].image))
		stack->thread_image = stack->calling_image;
}

static void init_stack(struct wait_stack *stack, const struct wait_frame *frames,
		       size_t frame_count)
{
	stack->frame_count = stack->languages = 0;
	stack->innermost_managed = nullptr;
	find_images(stack, frames, frame_count);
	size_t native_count = 0;
	for (size_t i = 0; i < frame_count && stack->frame_count < MAX_FRAME_COUNT; i++) {
		bool is_native = !frames[i].is_kernel && !frames[i].is_managed;
		if (is_native && ++native_count > MAX_NATIVE_FRAME_COUNT)
			continue;
		struct normalized_frame *frame = &stack->frames[stack->frame_count++];
		*frame = wait_frames_normalize(&frames[i]);
		stack->languages |= frame->language;
		if (!frames[i].is_managed)
			continue;
		if (!stack->innermost_managed)
			stack->innermost_managed = frame;
		if (!frame->is_in_standard_library)
			return;
	}
}

static bool has_caller(const struct wait_rule *rule, const struct wait_stack *stack, size_t index)
{
	size_t end = stack->frame_count;
	if (rule->max_distance)
		end = MIN(end, index + 1 + rule->max_distance);
	for (size_t i = index + 1; i < end; i++)
		if (wait_frames_match_set(&rule->caller, &stack->frames[i]))
			return true;
	return false;
}

static bool match_frames(const struct wait_rule *rule, const struct wait_stack *stack)
{
	if (!(rule->frame.languages & stack->languages))
		return false;
	if (rule->caller.languages && !(rule->caller.languages & stack->languages))
		return false;
	for (size_t i = 0; i < stack->frame_count; i++)
		if (wait_frames_match_set(&rule->frame, &stack->frames[i]) &&
		    (!rule->caller.languages || has_caller(rule, stack, i)))
			return true;
	return false;
}

static bool match_stack(const struct wait_rule *rule, const struct wait_stack *stack)
{
	if (rule->calling_images &&
	    !wait_frames_match_name(rule->calling_images, stack->calling_image))
		return false;
	if (rule->thread_images &&
	    !wait_frames_match_name(rule->thread_images, stack->thread_image))
		return false;
	if (rule->max_thread_depth && stack->thread_depth > rule->max_thread_depth)
		return false;
	if (rule->managed.languages &&
	    (!stack->innermost_managed ||
	     !wait_frames_match_set(&rule->managed, stack->innermost_managed)))
		return false;
	return !rule->frame.languages || match_frames(rule, stack);
}

enum thread_state wait_rules_classify(enum wait_kind kind, enum wait_object object,
				      const struct wait_frame *frames, size_t frame_count)
{
	if (kind >= WAIT_KIND_COUNT || object >= WAIT_OBJECT_COUNT)
		return STATE_OTHER;
	struct wait_stack stack;
	init_stack(&stack, frames, frame_count);
	for (const struct wait_rule *rule = rules; rule < rules + ARRAY_SIZE(rules); rule++) {
		if (!((rule->kinds ?: BIT(WAIT_INTERRUPTIBLE)) & BIT(kind)))
			continue;
		if (rule->objects && !(rule->objects & BIT(object)))
			continue;
		if (match_stack(rule, &stack))
			return rule->state;
	}
	return STATE_OTHER;
}
