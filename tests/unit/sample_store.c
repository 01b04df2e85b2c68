/*
 * Writes a small store with fixed sample counts.
 *
 * Usage: sample_store DIR [SEGMENTS [WEIGHT]]
 *
 * SEGMENTS is the number of segments in the session `long`. Each sample represents WEIGHT periods,
 * as under load shedding, in every row whose count is a multiple of WEIGHT.
 */
#include <stdio.h>

#include "libdb/writer.h"
#include "libutil/error.h"

/* 2026-10-25 00:50 UTC, ten minutes before daylight saving time ends in Europe. */
#define START_SECONDS 1792889400LL

static const struct {
	uint32_t task, count;
	bool is_truncated;
	/* The prefix is the frame type: `K` kernel, `I` inlined, `P` interpreter-internal. */
	const char *frames[6];
} stacks[] = {
	{ 0, 600, false, { "-main", "-walk", "-walk", "-walk", "-blend" } },
	{ 0, 200, false, { "-main", "-walk", "Iclamp" } },
	{ 0, 100, false, { "-main", "-save", "P", "Kwrite_page" } },
	{ 0, 60, false, { "-main", "-save", "P", "P" } },
	{ 0, 10, true, { "-blend" } },
	{ 1, 30, false, { "-a) b;<x>%s\n\033[2J\xc3" } },
};

static uint64_t weight = 1;

static uint64_t add_frame(struct writer *writer, const char *text, uint32_t program)
{
	if (*text == 'P')
		return frame_create(program, 0x10) | FRAME_INTERPRETER_INTERNAL;
	const struct image_info kernel = { IMAGE_KERNEL_DYNSYM, "[ext4]", "", "" };
	const struct image_info managed = { IMAGE_DYNSYM, "[python]", "", "" };
	const struct dynsym_entry entry = { .name = text + 1,
					    .file = "/src/mixer.py",
					    .first_line = strlen(text),
					    .flags = *text == 'I' ? DYNSYM_INLINED : 0 };
	long image = writer_intern_image(writer, *text == 'K' ? &kernel : &managed);
	return dynsym_make_frame(writer_intern_dynsym_entry(writer, image, &entry),
				 strlen(text) + 1);
}

/* Add functions that have long names and no samples, to increase the segment size. */
static void add_unsampled_functions(struct writer *writer)
{
	for (int i = 0; i < 200; i++) {
		char text[1000];
		snprintf(text, sizeof(text), "-%0900d", i);
		add_frame(writer, text, 0);
	}
}

/* Add a ten-second segment in which the first stack has @first_stack_count samples. */
static int add_segment(struct store *store, const char *session, int64_t start, uint64_t period,
		       uint32_t bucket_seconds, uint32_t first_stack_count, struct error *err)
{
	const struct run_info run = {
		.target = "",
		.host = "host",
		.cpu_model = "Example CPU",
		.mhz = 2000,
		.cpu_count = 2,
		.has_callgraph = true,
		.event_count = 1,
		.events = { { "cpu-clock", "CPU time", period, 0, period, UNIT_CPU_NANOSECONDS } },
	};
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(session, &run, start * 1000, bucket_seconds);
	if (!writer)
		return error_no_memory(err);
	uint32_t mixer = writer_intern_image(
		writer, &(struct image_info){ IMAGE_ELF, "/gone/mixer", "", "" });
	uint32_t sshd = writer_intern_image(
		writer, &(struct image_info){ IMAGE_ELF, "/gone/sshd", "", "" });
	const struct task_info tasks[] = {
		{ .tgid = 10,
		  .tid = 11,
		  .executable_image = mixer,
		  .uid = 0,
		  .comm = "mixer",
		  .thread_name = "mixer",
		  .cgroup = "/system.slice/mixer.service" },
		{ .tgid = 20,
		  .tid = 20,
		  .executable_image = sshd,
		  .uid = 54321,
		  .comm = "ss;h\td",
		  .thread_name = "sshd",
		  .cgroup = "/user.slice" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(stacks); i++) {
		struct sample_row row = { .second = start + (bucket_seconds == 1 ? i : 0),
					  .cpu = i % 2,
					  .sample_count = i ? stacks[i].count : first_stack_count,
					  .is_truncated = stacks[i].is_truncated,
					  .task = writer_intern_task(writer,
								     &tasks[stacks[i].task]) };
		row.value = row.sample_count * period;
		if (row.sample_count % weight == 0)
			row.sample_count /= weight;
		for (const char *const *frame = stacks[i].frames; *frame; frame++) {
			row.caller_node = row.leaf_frame
						  ? writer_intern_node(writer, row.caller_node,
								       row.leaf_frame)
						  : 0;
			row.leaf_frame = add_frame(writer, *frame, mixer);
		}
		writer_add_row(writer, &row);
	}
	if (strcmp(session, "long") == 0)
		add_unsampled_functions(writer);
	writer_add_loss(writer, start, LOSS_OVERRUN, 5);
	writer_add_diagnostic(writer, "a diagnostic from the recorder");
	return writer_commit(writer, store, (start + 10) * 1000, &(int64_t){}, err);
}

static int add_long_session(struct store *store, long segment_count, struct error *err)
{
	int ret = 0;
	for (long i = 0; i < segment_count && !ret; i++)
		ret = add_segment(store, "long", START_SECONDS + 10 * i, 10000000, 1, 600, err);
	return ret;
}

int main(int argc, char **argv)
{
	struct error err = { .message = "usage: sample_store DIR [SEGMENTS]" };
	cleanup(store_close_p) struct store *store = NULL;
	if (argc > 3)
		weight = strtoul(argv[3], NULL, 10);
	if (argc >= 2 && store_open(argv[1], STORE_CREATE, &store, &err) == 0 &&
	    add_segment(store, "current", START_SECONDS, 10000000, 1, 600, &err) == 0 &&
	    add_segment(store, "current", START_SECONDS + 3600, 10000000, 1, 600, &err) == 0 &&
	    add_segment(store, "previous", START_SECONDS - 600, 10000000, 1, 300, &err) == 0 &&
	    add_segment(store, "fast", START_SECONDS + 7200, 3000000, 10, 600, &err) == 0 &&
	    add_long_session(store, argc > 2 ? strtol(argv[2], NULL, 10) : 0, &err) == 0)
		return 0;
	fprintf(stderr, "%s\n", err.message);
	return 1;
}
