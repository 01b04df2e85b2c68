/* Tests the rules on stacks that have the frames of real programs, with and without symbols. */
#include "libpp/model/wait_rules.h"
#include "tests/unit/test.h"

#define KERNEL(name) { name, "[kernel]", "", .is_kernel = true }
#define NATIVE(image, name) { name, image, "", .is_kernel = false }
#define LIBC(name) NATIVE("libc.so.6", name)
#define MANAGED(image, file, name) { name, image, file, .is_managed = true }
#define JAVA(name) MANAGED("[java]", "", name)
#define JVM(name) NATIVE("libjvm.so", name)
#define CPYTHON(name) NATIVE("python3.11", name)
#define PYTHON(name) MANAGED("[python]", "/srv/billing/main.py", name)
#define PYTHON_LIBRARY(file, name) MANAGED("[python]", "/usr/lib/python3.11/" file, name)
#define LIBRUBY(name) NATIVE("libruby-3.1.so.3.1.2", name)
#define RUBY(name) MANAGED("[ruby]", "/srv/billing/main.rb", name)
#define RUBY_METHOD(name) MANAGED("[ruby]", "", name)
#define APPLICATION(name) NATIVE("billing", name)
#define POSTGRES(name) NATIVE("postgres", name)

#define SCHEDULE KERNEL("__schedule"), KERNEL("schedule")
#define FUTEX SCHEDULE, KERNEL("futex_wait_queue"), KERNEL("do_futex"), KERNEL("__x64_sys_futex")
#define CONDITION FUTEX, LIBC(""), LIBC("pthread_cond_timedwait")
#define EPOLL SCHEDULE, KERNEL("ep_poll"), KERNEL("do_epoll_wait"), LIBC("epoll_wait")
#define POLL SCHEDULE, KERNEL("do_poll.constprop.0"), KERNEL("do_sys_poll"), LIBC("poll")
#define NANOSLEEP SCHEDULE, KERNEL("do_nanosleep"), KERNEL("hrtimer_nanosleep")
#define THREAD_START LIBC(""), LIBC("")
#define PYTHON_LOCK FUTEX, LIBC(""), LIBC(""), CPYTHON("PyThread_acquire_lock_timed"), CPYTHON("")
#define PYTHON_CONDITION PYTHON_LOCK, PYTHON_LIBRARY("threading.py", "Condition.wait")
#define LATCH EPOLL, POSTGRES("WaitEventSetWait"), POSTGRES("WaitLatch")
#define JAVA_PARK                                                                                  \
	CONDITION, JVM("Parker::park(bool, long)"), JAVA("jdk.internal.misc.Unsafe.park"),         \
		JAVA("java.util.concurrent.locks.LockSupport.park")
#define SYNCHRONIZER(member) JAVA("java.util.concurrent.locks.AbstractQueuedSynchronizer" member)

#define STACK(...)                                                                                 \
	(const struct wait_frame[]){ __VA_ARGS__ },                                                \
		sizeof((const struct wait_frame[]){ __VA_ARGS__ }) / sizeof(struct wait_frame)

#define assert_wait_state(state, kind, object, ...)                                                \
	assert_string_equal(                                                                       \
		thread_state_get_name(wait_rules_classify(kind, object, STACK(__VA_ARGS__))),      \
		state)
#define assert_state(state, ...)                                                                   \
	assert_wait_state(state, WAIT_INTERRUPTIBLE, WAIT_OBJECT_NONE, __VA_ARGS__)
#define assert_uninterruptible_state(state, ...)                                                   \
	assert_wait_state(state, WAIT_UNINTERRUPTIBLE, WAIT_OBJECT_NONE, __VA_ARGS__)
#define assert_object_state(state, object, ...)                                                    \
	assert_wait_state(state, WAIT_INTERRUPTIBLE, WAIT_OBJECT_##object, __VA_ARGS__)
#define assert_credited(name, ...) assert_string_equal(get_credited_name(STACK(__VA_ARGS__)), name)

static const char *get_credited_name(const struct wait_frame *frames, size_t frame_count)
{
	return frames[wait_rules_find_credited_frame(frames, frame_count)].name;
}

TEST(test_scheduler_flags_override_the_stack)
{
	static const enum thread_state expected_states[WAIT_KIND_COUNT] = {
		[WAIT_INTERRUPTIBLE] = STATE_IDLE,
		[WAIT_UNINTERRUPTIBLE] = STATE_OTHER,
		[WAIT_IO] = STATE_DISK,
		[WAIT_MEMORY_STALL] = STATE_RECLAIM,
		[WAIT_RUNNABLE] = STATE_RUNNABLE,
		[WAIT_THROTTLED] = STATE_CPU_QUOTA,
		[WAIT_STOPPED] = STATE_OTHER,
	};
	for (enum wait_kind kind = 0; kind < WAIT_KIND_COUNT; kind++)
		assert_int_equal(wait_rules_classify(kind, WAIT_OBJECT_LISTENER, STACK(EPOLL)),
				 expected_states[kind]);
	assert_wait_state("cpu-quota", WAIT_RUNNABLE, WAIT_OBJECT_NONE, SCHEDULE,
			  KERNEL("throttle_cfs_rq_work"));
}

TEST(test_empty_stack_and_unknown_values_are_other)
{
	assert_int_equal(wait_rules_classify(WAIT_INTERRUPTIBLE, WAIT_OBJECT_NONE, nullptr, 0),
			 STATE_OTHER);
	assert_int_equal(wait_rules_classify(200, WAIT_OBJECT_NONE, STACK(EPOLL)), STATE_OTHER);
	assert_int_equal(wait_rules_classify(WAIT_INTERRUPTIBLE, 200, STACK(EPOLL)), STATE_OTHER);
}

TEST(test_kernel_frames_give_the_state)
{
	assert_uninterruptible_state("disk", SCHEDULE, KERNEL("jbd2_log_wait_commit"),
				     KERNEL("ext4_sync_file"));
	assert_uninterruptible_state("lock", SCHEDULE, KERNEL("rwsem_down_write_slowpath"),
				     KERNEL("ext4_buffered_write_iter"));
	assert_uninterruptible_state("lock", SCHEDULE, KERNEL("__mutex_lock.isra.0"));
	assert_uninterruptible_state("reclaim", SCHEDULE, KERNEL("__mem_cgroup_handle_over_high"));
	assert_wait_state("reclaim", WAIT_IO, WAIT_OBJECT_NONE, SCHEDULE, KERNEL("do_swap_page"));
	assert_wait_state("other", WAIT_IO, WAIT_OBJECT_NONE, SCHEDULE, KERNEL("io_cqring_wait"));
	assert_state("lock", SCHEDULE, KERNEL("locks_lock_inode_wait"), KERNEL("__do_sys_flock"));
	assert_state("network", SCHEDULE, KERNEL("__inet_stream_connect"), KERNEL("__sys_connect"));
	assert_state("pipe", SCHEDULE, KERNEL("anon_pipe_read"), KERNEL("vfs_read"));
	assert_state("child", SCHEDULE, KERNEL("do_wait"), KERNEL("kernel_wait4"));
	assert_state("sleep", SCHEDULE, KERNEL("__arm64_sys_clock_nanosleep"));
	assert_state("idle", SCHEDULE, KERNEL("inet_csk_accept"));
	assert_state("idle", SCHEDULE, KERNEL("kjournald2"), KERNEL("kthread"));
	assert_uninterruptible_state("other", SCHEDULE, KERNEL("msleep"), KERNEL("kthread"));
	assert_state("other", SCHEDULE, KERNEL("do_wait_intr"));
}

TEST(test_libc_gives_the_state_if_the_kernel_has_no_names)
{
	assert_state("idle", KERNEL(""), LIBC("epoll_pwait"), APPLICATION("main"));
	assert_state("sleep", KERNEL(""), LIBC("clock_nanosleep"), APPLICATION("main"));
	assert_state("child", KERNEL(""), LIBC("wait4"), APPLICATION("main"));
	assert_state("lock", KERNEL(""), LIBC(""), LIBC("pthread_mutex_lock"), APPLICATION("main"));
	assert_uninterruptible_state("disk", KERNEL(""), LIBC("fdatasync"), APPLICATION("main"));
	assert_state("other", KERNEL(""), LIBC("read"), APPLICATION("main"));
}

TEST(test_descriptor_gives_the_state_of_a_poll)
{
	assert_object_state("network", SOCKET, POLL, APPLICATION("main"));
	assert_object_state("idle", LISTENER, POLL, APPLICATION("main"));
	assert_object_state("idle", CLIENT_INPUT, POLL, APPLICATION("main"));
	assert_object_state("pipe", PIPE, POLL, APPLICATION("main"));
	assert_object_state("sleep", TIMER, POLL, APPLICATION("main"));
	assert_object_state("other", NONE, POLL, APPLICATION("main"));
	assert_object_state("idle", SOCKET, POLL, NATIVE("libglib-2.0.so.0", ""),
			    NATIVE("libglib-2.0.so.0", "g_main_loop_run"));
	assert_state("other", POLL, APPLICATION("handle_event"),
		     NATIVE("libglib-2.0.so.0", "g_main_loop_run"));
}

TEST(test_native_futex_needs_a_known_caller)
{
	assert_state("lock", FUTEX, LIBC("__GI___lll_lock_wait"), APPLICATION("main"));
	assert_state("lock", FUTEX, LIBC("pthread_rwlock_wrlock@@GLIBC_2.34"), APPLICATION("main"));
	assert_state("lock", FUTEX, APPLICATION("std::sys::sync::mutex::Mutex::lock_contended"));
	assert_state("child", FUTEX, LIBC("__pthread_clockjoin_ex"), APPLICATION("main"));
	assert_state("other", CONDITION, APPLICATION("worker"), THREAD_START);
	assert_state("idle", CONDITION, NATIVE("nginx", "ngx_thread_cond_wait"), THREAD_START);
	assert_state("idle", CONDITION, NATIVE("libjemalloc.so.2", ""), THREAD_START);
}

TEST(test_java_states)
{
	assert_state("lock", CONDITION, JVM("ObjectMonitor::EnterI(JavaThread*)"), JAVA("a.B.c"));
	assert_state("lock", JAVA_PARK, SYNCHRONIZER(".acquire"),
		     JAVA("java.util.concurrent.locks.ReentrantLock$Sync.lock"), JAVA("a.B.c"));
	assert_state("lock", JAVA_PARK, SYNCHRONIZER(".acquire"),
		     SYNCHRONIZER("$ConditionObject.await"), JAVA("a.B.c"));
	assert_state("other", JAVA_PARK, SYNCHRONIZER("$ConditionObject.await"), JAVA("a.B.c"));
	assert_state("other", JAVA_PARK, SYNCHRONIZER(".acquire"),
		     JAVA("java.util.concurrent.CountDownLatch.await"), JAVA("a.B.c"));
	assert_state("idle", JAVA_PARK, JAVA("java.util.concurrent.LinkedBlockingQueue.take"),
		     JAVA("a.B.c"));
	assert_state("other", JAVA_PARK, JAVA("java.util.concurrent.SynchronousQueue.poll"),
		     JAVA("com.zaxxer.hikari.util.ConcurrentBag.borrow"));
	assert_state("other", CONDITION, JVM("SafepointSynchronize::block(JavaThread*)"),
		     JAVA("java.lang.Thread.sleep"), JAVA("a.B.c"));
}

TEST(test_only_a_complete_stack_in_the_jvm_is_one_of_its_threads)
{
	assert_state("idle", CONDITION, JVM(""), JVM(""), THREAD_START);
	assert_state("other", CONDITION, JVM(""), JVM(""));
	assert_state("other", CONDITION, JVM(""), NATIVE("anon", ""), JVM(""), THREAD_START);
}

TEST(test_python_states)
{
	assert_state("lock", PYTHON_LOCK, PYTHON("read_settings"));
	assert_state("other", PYTHON_LOCK, CPYTHON("_PyEval_EvalFrameDefault"), THREAD_START);
	assert_state("other", PYTHON_LOCK, MANAGED("[python]", "", "[unknown Python function]"));
	assert_state("other", PYTHON_CONDITION, PYTHON_LIBRARY("threading.py", "Event.wait"),
		     PYTHON("wait_for_event"));
	assert_state("idle", PYTHON_CONDITION, PYTHON_LIBRARY("queue.py", "Queue.get"),
		     PYTHON("take_job"));
	assert_state("other", PYTHON_CONDITION,
		     PYTHON_LIBRARY("site-packages/sqlalchemy/util/queue.py", "Queue.get"));
	assert_state("other", PYTHON_CONDITION, PYTHON_LIBRARY("queue.py", "Queue.get"),
		     PYTHON_LIBRARY("site-packages/urllib3/connectionpool.py", "Pool._get_conn"));
	assert_state("other", CONDITION, NATIVE("libtorch.so", ""), CPYTHON(""), PYTHON("train"));
	assert_object_state("idle", PIPE, POLL,
			    PYTHON_LIBRARY("site-packages/gunicorn/arbiter.py", "Arbiter.sleep"));
	assert_state("idle", PYTHON_CONDITION, PYTHON_LIBRARY("threading.py", "acquire"),
		     PYTHON_LIBRARY("queue.py", "get"));
	/* The thread has its job, and waits for the GIL. */
	assert_state("lock", CONDITION, CPYTHON(""), PYTHON_LIBRARY("queue.py", "Queue.get"));
}

TEST(test_outer_event_loop_does_not_make_a_wait_idle)
{
	assert_state("idle", PYTHON_LOCK,
		     PYTHON_LIBRARY("concurrent/futures/thread.py", "_worker"));
	assert_state("sleep", NANOSLEEP,
		     PYTHON_LIBRARY("concurrent/futures/thread.py", "_WorkItem.run"),
		     PYTHON_LIBRARY("concurrent/futures/thread.py", "_worker"));
	assert_object_state("network", SOCKET, POLL,
			    PYTHON_LIBRARY("selectors.py", "PollSelector.select"), PYTHON("query"),
			    PYTHON_LIBRARY("asyncio/base_events.py", "BaseEventLoop._run_once"));
	assert_state("child", EPOLL, NATIVE("node", "uv_run"),
		     NATIVE("node", "node::SyncProcessRunner::Run(v8::Local<v8::Value>)"));
}

TEST(test_ruby_states)
{
	assert_state("idle", CONDITION, LIBRUBY(""), RUBY_METHOD("Thread::Queue#pop"),
		     RUBY("Object#take_job"), RUBY_METHOD("Thread::Mutex#synchronize"));
	assert_state("lock", POLL, LIBRUBY(""), RUBY_METHOD("Thread::Mutex#synchronize"));
	assert_state("idle", POLL, RUBY_METHOD("IO.select"), RUBY("Puma::Server#handle_servers"));
	assert_state("lock", CONDITION, LIBRUBY(""), RUBY("Object#compute_checksum"));
	assert_state("other", CONDITION, LIBRUBY(""), RUBY_METHOD("Thread::Mutex#sleep"));
	assert_state("idle", CONDITION, LIBRUBY(""), LIBRUBY(""), THREAD_START);
	assert_state("other", CONDITION, LIBRUBY(""), LIBRUBY(""), LIBRUBY(""), THREAD_START);
}

TEST(test_go_states)
{
	assert_state("idle", FUTEX, APPLICATION("runtime.futex"), APPLICATION("runtime.stopm"));
	assert_state("idle", NANOSLEEP, APPLICATION("runtime.usleep"),
		     APPLICATION("runtime.sysmon"));
	assert_state("idle", FUTEX, APPLICATION("runtime.stopm"), APPLICATION("runtime.gcstopm"));
	assert_state("other", FUTEX, APPLICATION("runtime.stoplockedm"));
}

TEST(test_postgresql_states)
{
	assert_state("idle", LATCH, POSTGRES("CheckpointerMain"));
	assert_state("idle", LATCH, POSTGRES(""), POSTGRES("StartAutoVacLauncher"));
	assert_state("idle", EPOLL, POSTGRES("WaitEventSetWait"), POSTGRES("secure_read"));
	assert_state("network", EPOLL, POSTGRES("WaitEventSetWait"), POSTGRES("secure_write"));
	assert_state("lock", LATCH, POSTGRES("ProcSleep"), POSTGRES("PostgresMain"));
	assert_state("lock", FUTEX, POSTGRES("PGSemaphoreLock"), POSTGRES("LWLockAcquire"));
	assert_state("sleep", LATCH, POSTGRES("CheckpointWriteDelay"),
		     POSTGRES("CheckpointerMain"));
	assert_state("other", LATCH, POSTGRES("ConditionVariableTimedSleep"), POSTGRES(""),
		     POSTGRES("CheckpointerMain"));
}

TEST(test_application_function_is_credited)
{
	assert_credited("a.B.c", JAVA_PARK, JAVA("java.util.concurrent.FutureTask.get"),
			JAVA("a.B.c"), JAVA("a.B.main"));
	assert_credited("query", POLL, CPYTHON(""),
			PYTHON_LIBRARY("socket.py", "SocketIO.readinto"),
			PYTHON_LIBRARY("http/client.py", "HTTPResponse.begin"), PYTHON("query"));
	assert_credited("Pool.get", PYTHON_CONDITION,
			PYTHON_LIBRARY("site-packages/pool.py", "Pool.get"), PYTHON("query"));
	assert_credited("Object#query", POLL, RUBY_METHOD("IO#wait_readable"),
			MANAGED("[ruby]", "/usr/lib/ruby/3.1.0/net/http.rb", "Net::HTTP#request"),
			RUBY("Object#query"));
	assert_credited("query", POLL, MANAGED("[javascript]", "node:fs", "readSync"),
			MANAGED("[javascript]", "/srv/main.js", "query"));
	assert_credited("main.query", SCHEDULE, APPLICATION("syscall.Syscall"),
			APPLICATION("internal/poll.(*FD).Read"), APPLICATION("os.(*File).Read"),
			APPLICATION("main.query"), APPLICATION("runtime.main"));
	assert_credited("Ledger::flush()", CONDITION,
			NATIVE("libstdc++.so.6.0.30", "std::condition_variable::wait()"),
			APPLICATION("Ledger::flush()"), APPLICATION("main"));
	assert_credited("", CONDITION, APPLICATION(""), APPLICATION("main"));
	assert_credited("XactLockTableWait", EPOLL, POSTGRES("WaitLatch"), POSTGRES("ProcSleep"),
			POSTGRES(""), POSTGRES("LockAcquireExtended"),
			POSTGRES("XactLockTableWait"), POSTGRES("heap_update"));
}

TEST(test_caller_of_an_allocator_is_credited)
{
	assert_credited("grow", KERNEL("do_anonymous_page"), LIBC("__memset_avx2_erms"),
			APPLICATION("grow"));
	assert_credited("grow", APPLICATION("_int_malloc"), APPLICATION("__libc_malloc"),
			APPLICATION("operator new(unsigned long)"), APPLICATION("grow"));
	assert_credited("grow", { "", "libjemalloc.so.2", "", false, false },
			APPLICATION("xmalloc"), APPLICATION("grow"));
	assert_credited("app::grow", LIBC("realloc"), APPLICATION("alloc::raw_vec::finish_grow"),
			APPLICATION("app::grow"));
	assert_credited("malloc_stats_report", LIBC("malloc"), APPLICATION("malloc_stats_report"),
			APPLICATION("main"));
}

TEST(test_stack_without_application_frames_credits_a_library_or_the_kernel)
{
	assert_credited("_worker", PYTHON_LOCK,
			PYTHON_LIBRARY("concurrent/futures/thread.py", "_worker"),
			PYTHON_LIBRARY("threading.py", "Thread.run"));
	assert_credited("ep_poll", EPOLL);
	assert_credited("hrtimer_wakeup", KERNEL("try_to_wake_up"), KERNEL("hrtimer_wakeup"));
	assert_credited("read", KERNEL(""), LIBC("read"));
	assert_credited("__schedule", SCHEDULE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_scheduler_flags_override_the_stack),
		cmocka_unit_test(test_empty_stack_and_unknown_values_are_other),
		cmocka_unit_test(test_kernel_frames_give_the_state),
		cmocka_unit_test(test_libc_gives_the_state_if_the_kernel_has_no_names),
		cmocka_unit_test(test_descriptor_gives_the_state_of_a_poll),
		cmocka_unit_test(test_native_futex_needs_a_known_caller),
		cmocka_unit_test(test_java_states),
		cmocka_unit_test(test_only_a_complete_stack_in_the_jvm_is_one_of_its_threads),
		cmocka_unit_test(test_python_states),
		cmocka_unit_test(test_outer_event_loop_does_not_make_a_wait_idle),
		cmocka_unit_test(test_ruby_states),
		cmocka_unit_test(test_go_states),
		cmocka_unit_test(test_postgresql_states),
		cmocka_unit_test(test_application_function_is_credited),
		cmocka_unit_test(test_caller_of_an_allocator_is_credited),
		cmocka_unit_test(
			test_stack_without_application_frames_credits_a_library_or_the_kernel),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
