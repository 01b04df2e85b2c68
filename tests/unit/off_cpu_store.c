/*
 * Writes a small store with fixed waits.
 *
 * Usage: off_cpu_store DIR [THREADS SEGMENTS]
 *        off_cpu_store DIR COMMITS
 *
 * The session `pool` has SEGMENTS segments, each of which also has THREADS idle threads. The second
 * form writes only the first COMMITS commits of one long segment; see add_growing_segment().
 */
#include <stdio.h>

#include "libdb/writer.h"
#include "libutil/error.h"
#include "libutil/units.h"

/* 2027-01-02 03:10 UTC. */
#define START_SECONDS 1798859400LL
#define SEGMENT_SECONDS 10
#define PERIOD_NS 10000000
#define FIRST_POOL_TID 1000
/* The end of a wait that lasts to the end of its segment. */
#define OPEN (-1)

/* A stack is outermost first. A frame starts with `K` (kernel), `P` (interpreter) or `-`. */
#define LOCK_FRAMES "P", "Kfutex_wait", "Kschedule"

struct fixture_wait {
	uint32_t tid;
	int start_second, end_second;
	uint32_t milliseconds, sample_count;
	struct wait_info info; /* Without the tasks and the stacks. */
	const char *frames[7], *waker_frames[5];
};

static const struct fixture_wait lock_wait = {
	11,
	0,
	4,
	4000,
	400,
	{ .waker = { .kind = WAKER_TASK } },
	{ "-main", "-handle", LOCK_FRAMES },
	{ "-main", "-update", "P", "Ktry_to_wake_up" },
};

static const struct fixture_wait idle_wait = {
	12,
	0,
	OPEN,
	.info = { .object = WAIT_OBJECT_LISTENER },
	.frames = { "-main", "-serve", "P", "Kschedule" },
};

static const struct fixture_wait other_waits[] = {
	{ 11,
	  4,
	  6,
	  2000,
	  1,
	  { .cpu = 1, .object = WAIT_OBJECT_SOCKET },
	  { "-main", "-handle", "-fetch", "P", "Kschedule" },
	  {} },
	{ 11,
	  6,
	  7,
	  1000,
	  100,
	  { .kind = WAIT_IO, .waker = { .kind = WAKER_INTERRUPT } },
	  { "-main", "-handle", "P", "Kschedule" },
	  { "Kblk_complete_request" } },
	{ 11,
	  7,
	  8,
	  500,
	  50,
	  { .kind = WAIT_RUNNABLE, .waker = { .kind = WAKER_CPU_HOLDER } },
	  { "-main", "-handle", "Kschedule" },
	  {} },
	{ 11,
	  7,
	  8,
	  250,
	  25,
	  { .kind = WAIT_RUNNABLE, .waker = { .kind = WAKER_IDLE_CPU } },
	  { "-main", "-handle", "Kschedule" },
	  {} },
	{ 13,
	  0,
	  1,
	  250,
	  25,
	  { .object = WAIT_OBJECT_PIPE, .waker = { .kind = WAKER_TASK, .is_truncated = true } },
	  { "-main", "-read_log", "P", "Kschedule" },
	  { "-write_log", "Ktry_to_wake_up" } },
	{ 13, 7, OPEN, .info = { .is_truncated = true }, .frames = { "-deadlock", LOCK_FRAMES } },
};

struct fixture_segment {
	const char *session;
	int start_second;
	bool lacks_waits;
	const char *no_waits_reason;
	bool is_idle; /* It has only the idle wait, and no CPU samples. */
	/* Divides the time and the sample count of the lock wait, unless 0. */
	uint32_t lock_divisor;
	uint32_t pool_thread_count;
};

static uint32_t add_executable(struct writer *writer)
{
	return writer_intern_image(writer,
				   &(struct image_info){ IMAGE_ELF, "/gone/python3", "", "" });
}

static uint64_t add_frame(struct writer *writer, const char *text)
{
	if (*text == 'P')
		return frame_create(add_executable(writer), 0x10) | FRAME_INTERPRETER_INTERNAL;
	const struct image_info kernel = { IMAGE_KERNEL_DYNSYM, "[module]", "", "" };
	const struct image_info managed = { IMAGE_DYNSYM, "[python]", "", "" };
	const struct dynsym_entry entry = { .name = text + 1,
					    .file = *text == 'K' ? "" : "/src/web.py",
					    .first_line = strlen(text) };
	long image = writer_intern_image(writer, *text == 'K' ? &kernel : &managed);
	return dynsym_make_frame(writer_intern_dynsym_entry(writer, image, &entry),
				 strlen(text) + 1);
}

static uint32_t add_stack(struct writer *writer, const char *const *frames)
{
	uint32_t node = 0;
	for (; *frames; frames++)
		node = writer_intern_node(writer, node, add_frame(writer, *frames));
	return node;
}

static uint32_t add_task(struct writer *writer, uint32_t tgid, uint32_t tid, const char *comm)
{
	const struct task_info task = { .tgid = tgid,
					.tid = tid,
					.executable_image = add_executable(writer),
					.comm = comm,
					.thread_name = comm,
					.cgroup = "/system.slice/web.service" };
	return writer_intern_task(writer, &task);
}

static struct wait_info make_wait_info(struct writer *writer, const struct fixture_wait *wait)
{
	struct wait_info info = wait->info;
	info.task = add_task(writer, 10, wait->tid, "web");
	info.stack = add_stack(writer, wait->frames);
	info.waker.stack = add_stack(writer, wait->waker_frames);
	if (info.waker.kind == WAKER_TASK || info.waker.kind == WAKER_CPU_HOLDER)
		info.waker.task = add_task(writer, 20, 20, "bat;ch\033");
	return info;
}

static int add_wait(struct writer *writer, int64_t segment_start, const struct fixture_wait *wait)
{
	struct wait_info info = make_wait_info(writer, wait);
	int64_t start_ns = (segment_start + wait->start_second) * NSEC_PER_SEC;
	if (wait->end_second == OPEN)
		return MIN(writer_open_wait(writer, &info, start_ns), 0);

	int64_t end_ns = (segment_start + wait->end_second) * NSEC_PER_SEC;
	int64_t interval_ns = (end_ns - start_ns) / wait->sample_count;
	uint64_t weight_ns = wait->milliseconds * NSEC_PER_MSEC / wait->sample_count;
	int ret = 0;
	for (uint32_t i = 0; i < wait->sample_count && !ret; i++, start_ns += interval_ns)
		ret = writer_add_wait(writer, &info, start_ns, start_ns + interval_ns, weight_ns);
	return ret;
}

static int add_waits(struct writer *writer, int64_t start, const struct fixture_segment *segment)
{
	int ret = add_wait(writer, start, &idle_wait);
	if (ret < 0 || segment->is_idle)
		return ret;
	struct fixture_wait wait = lock_wait;
	wait.milliseconds /= segment->lock_divisor ?: 1;
	wait.sample_count /= segment->lock_divisor ?: 1;
	ret = add_wait(writer, start, &wait);
	for (size_t i = 0; i < ARRAY_SIZE(other_waits) && !ret; i++)
		ret = add_wait(writer, start, &other_waits[i]);
	wait = idle_wait;
	for (uint32_t i = 0; i < segment->pool_thread_count && !ret; i++) {
		wait.tid = FIRST_POOL_TID + i;
		ret = add_wait(writer, start, &wait);
	}
	return ret;
}

/* Add two seconds of CPU time, in the last two seconds of the segment. */
static int add_cpu_samples(struct writer *writer, int64_t start)
{
	struct sample_row row = {
		.second = start + SEGMENT_SECONDS - 2,
		.leaf_frame = add_frame(writer, "P"),
		.sample_count = NSEC_PER_SEC / PERIOD_NS,
		.value = NSEC_PER_SEC,
		.caller_node = add_stack(writer, (const char *[]){ "-main", "-handle", NULL }),
		.task = add_task(writer, 10, 11, "web"),
	};
	int ret = writer_add_row(writer, &row);
	if (ret < 0)
		return ret;
	row.second++;
	ret = writer_add_row(writer, &row);
	return ret < 0 ? ret : writer_add_loss(writer, start, LOSS_OVERRUN, 50);
}

static struct writer *create_writer(const struct fixture_segment *segment)
{
	const struct run_info run = {
		.target = "",
		.host = "host",
		.cpu_model = "Example CPU",
		.cpu_count = 2,
		.has_callgraph = true,
		.has_waits = !segment->lacks_waits,
		.no_waits_reason = segment->no_waits_reason,
		.event_count = 1,
		.events = { { "cpu-clock", "CPU time", PERIOD_NS, 0, PERIOD_NS,
			      UNIT_CPU_NANOSECONDS } },
	};
	return writer_create(segment->session, &run, (START_SECONDS + segment->start_second) * 1000,
			     1);
}

static int add_segment(struct store *store, const struct fixture_segment *segment,
		       struct error *err)
{
	int64_t start = START_SECONDS + segment->start_second;
	cleanup(writer_destroy_p) struct writer *writer = create_writer(segment);
	if (!writer)
		return error_no_memory(err);
	int ret = segment->is_idle ? 0 : add_cpu_samples(writer, start);
	if (ret == 0 && !segment->lacks_waits)
		ret = add_waits(writer, start, segment);
	if (ret < 0)
		return error_sys(err, -ret, "cannot fill session %s", segment->session);
	return writer_commit(writer, store, (start + SEGMENT_SECONDS) * 1000, &(int64_t){}, err);
}

static int add_segments(struct store *store, uint32_t pool_thread_count, int pool_segment_count,
			struct error *err)
{
	static const struct fixture_segment segments[] = {
		{ .session = "current" },
		{ "previous", -600, .lock_divisor = 4 },
		{ "idle", 600, .is_idle = true },
		{ "disabled", 1200, .lacks_waits = true, .no_waits_reason = "--no-off-cpu is set" },
		{ "older", 1800, .lacks_waits = true },
	};
	int ret = 0;
	for (size_t i = 0; i < ARRAY_SIZE(segments) && !ret; i++)
		ret = add_segment(store, &segments[i], err);
	for (int i = 0; i < pool_segment_count && !ret; i++) {
		const struct fixture_segment segment = { "pool", 3600 + i * SEGMENT_SECONDS,
							 .pool_thread_count = pool_thread_count };
		ret = add_segment(store, &segment, err);
	}
	return ret;
}

/*
 * The commits are at 190 s, 250 s and 400 s. Besides the usual waits and 2,000 idle threads, the
 * first has two open waits. The second ends one of them at 110 s, cancels the other, and adds a
 * wait that began at 30 s. The third only extends the waits that are still open.
 */
static int add_growing_segment(struct store *store, int commit_count, struct error *err)
{
	static const int commit_seconds[] = { 190, 250, 400 };
	const struct fixture_segment segment = { "current", .pool_thread_count = 2000 };
	cleanup(writer_destroy_p) struct writer *writer = create_writer(&segment);
	if (!writer)
		return error_no_memory(err);
	const struct wait_info lock = make_wait_info(writer, &lock_wait);
	struct wait_info pending = lock;
	pending.waker = (struct waker){};
	const int64_t start_ns = START_SECONDS * NSEC_PER_SEC;
	long ended = writer_open_wait(writer, &pending, start_ns + 10 * NSEC_PER_SEC);
	long cancelled = writer_open_wait(writer, &pending, start_ns + 70 * NSEC_PER_SEC);
	if (ended < 0 || cancelled < 0 || add_cpu_samples(writer, START_SECONDS) < 0 ||
	    add_waits(writer, START_SECONDS, &segment) < 0)
		return error_no_memory(err);

	struct fixture_wait late_wait = other_waits[0];
	late_wait.start_second = 30;
	late_wait.end_second = 230;
	late_wait.milliseconds = 200000;
	int64_t id = 0;
	int ret = 0;
	for (int i = 0; i < MIN(commit_count, (int)ARRAY_SIZE(commit_seconds)) && ret == 0; i++) {
		if (i == 1 && (writer_close_wait(writer, ended, start_ns + 110 * NSEC_PER_SEC,
						 &lock.waker) < 0 ||
			       writer_close_wait(writer, cancelled, start_ns, &pending.waker) < 0 ||
			       add_wait(writer, START_SECONDS, &late_wait) < 0))
			return error_no_memory(err);
		ret = writer_commit(writer, store, (START_SECONDS + commit_seconds[i]) * 1000, &id,
				    err);
	}
	return ret;
}

int main(int argc, char **argv)
{
	struct error err = { .message = "usage: off_cpu_store DIR [THREADS SEGMENTS | COMMITS]" };
	cleanup(store_close_p) struct store *store = NULL;
	uint32_t thread_count = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
	int segment_count = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
	int ret =
		argc >= 2 && argc <= 4 ? store_open(argv[1], STORE_CREATE, &store, &err) : -EINVAL;
	if (ret == 0 && argc == 3)
		ret = add_growing_segment(store, strtol(argv[2], NULL, 10), &err);
	else if (ret == 0)
		ret = add_segments(store, thread_count, segment_count, &err);
	if (ret == 0)
		return 0;
	fprintf(stderr, "%s\n", err.message);
	return 1;
}
