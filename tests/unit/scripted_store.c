/*
 * Writes the session `current` of a store from the records on stdin. tests/e2e/incident_store.py
 * generates them.
 *
 * Usage: scripted_store DIR
 *
 * A record ends with a zero byte, and has one of the commands below with its fields. A stack lists
 * its frames, outermost first, each as an image, a name, a file and a line shift. Times are Unix
 * times.
 */
#include <stdio.h>

#include "libutil/error.h"
#include "libutil/units.h"
#include "tests/unit/fixture_stacks.h"

#define FIELD_SEPARATOR "\037"
#define FRAME_SEPARATOR "\036"
#define FIELD_COUNT_MAX 12
#define TASK_COUNT_MAX 64
#define PERIOD_NS 10000000
#define SAMPLE_BYTES (1 << 20)

struct script {
	struct store *store;
	struct writer *writer;
	struct {
		uint32_t index;
		const char *executable;
	} tasks[TASK_COUNT_MAX];
	struct pool strings;
	struct error err;
	/* The fields of the current record, after its command, and their values as numbers. */
	char *fields[FIELD_COUNT_MAX];
	int64_t numbers[FIELD_COUNT_MAX];
};

static void parse_frames(char *text, struct fixture_frame frames[static DEPTH_MAX])
{
	for (size_t i = 0; i < DEPTH_MAX && text && *text; i++) {
		const char *image = strsep(&text, FRAME_SEPARATOR);
		frames[i].name = strsep(&text, FRAME_SEPARATOR);
		frames[i].file = strsep(&text, FRAME_SEPARATOR);
		frames[i].line_shift = strtoul(strsep(&text, FRAME_SEPARATOR), NULL, 10);
		frames[i].image = *image ? image : NULL;
		frames[i].kind = *image == '[' ? IMAGE_DYNSYM : IMAGE_ELF;
		if (strcmp(image, "[module]") == 0)
			frames[i].kind = IMAGE_KERNEL_DYNSYM;
	}
}

static uint32_t add_stack(struct script *script, int64_t task, char *text)
{
	struct fixture_frame frames[DEPTH_MAX] = {};
	parse_frames(text, frames);
	return fixture_add_stack(script->writer, script->tasks[task].executable, frames);
}

/* begin START STEP CPU_COUNT */
static int begin_segment(struct script *script)
{
	const struct run_info run = {
		.target = "",
		.host = "host",
		.cpu_model = "Example CPU",
		.cpu_count = script->numbers[2],
		.has_callgraph = true,
		.has_waits = true,
		.has_memory = true,
		.event_count = 3,
		.events = { { "cpu-clock", "CPU time", PERIOD_NS, 0, PERIOD_NS,
			      UNIT_CPU_NANOSECONDS },
			    { EVENT_MEMORY_TOUCHED, "Bytes", SAMPLE_BYTES, .unit = UNIT_BYTES },
			    { EVENT_MEMORY_RELEASED, "Bytes", SAMPLE_BYTES, .unit = UNIT_BYTES } },
	};
	script->writer =
		writer_create(STORE_CURRENT, &run, script->numbers[0] * 1000, script->numbers[1]);
	return script->writer ? 0 : -ENOMEM;
}

/* commit END */
static int commit_segment(struct script *script)
{
	cleanup(writer_destroy_p) struct writer *writer = take_ptr(&script->writer);
	return writer_commit(writer, script->store, script->numbers[0] * 1000, &(int64_t){},
			     &script->err);
}

/* task TASK PID EXECUTABLE SERVICE COMM SCRIPT PARENT_PID PARENT_COMM START */
static int add_task(struct script *script)
{
	const struct task_info task = {
		.tgid = script->numbers[1],
		.tid = script->numbers[1],
		.executable_image = fixture_add_native_image(script->writer, script->fields[2]),
		.service = script->fields[3],
		.comm = script->fields[4],
		.thread_name = script->fields[4],
		.cgroup = "",
		.script = script->fields[5],
		.parent_tgid = script->numbers[6],
		.parent_comm = script->fields[7],
		.start_ms = script->numbers[8] * 1000,
	};
	auto entry = &script->tasks[script->numbers[0]];
	entry->index = writer_intern_task(script->writer, &task);
	entry->executable = pool_intern_string(&script->strings, script->fields[2]);
	return entry->executable ? 0 : -ENOMEM;
}

/* row TASK SECOND EVENT SAMPLE_COUNT STACK */
static int add_row(struct script *script)
{
	struct sample_row row = {
		.task = script->tasks[script->numbers[0]].index,
		.second = script->numbers[1],
		.event = script->numbers[2],
		.sample_count = script->numbers[3],
		.value = script->numbers[3] * (script->numbers[2] ? SAMPLE_BYTES : PERIOD_NS),
	};
	struct fixture_frame frames[DEPTH_MAX] = {};
	parse_frames(script->fields[4], frames);
	fixture_set_row_stack(script->writer, script->tasks[script->numbers[0]].executable, frames,
			      &row);
	return writer_add_row(script->writer, &row);
}

/* wait TASK START END SAMPLE_COUNT SAMPLE_MS KIND OBJECT STACK WAKER_KIND WAKER_TASK WAKER_STACK */
static int add_waits(struct script *script)
{
	const int64_t *numbers = script->numbers;
	const struct wait_info info = {
		.task = script->tasks[numbers[0]].index,
		.kind = numbers[5],
		.object = numbers[6],
		.stack = add_stack(script, numbers[0], script->fields[7]),
		.waker = { .kind = numbers[8],
			   .task = script->tasks[numbers[9]].index,
			   .stack = add_stack(script, numbers[9], script->fields[10]) },
	};
	int ret = 0;
	for (int64_t i = 0; i < numbers[3] && ret == 0; i++)
		ret = writer_add_wait(script->writer, &info, numbers[1] * NSEC_PER_SEC,
				      numbers[2] * NSEC_PER_SEC, numbers[4] * NSEC_PER_MSEC);
	return ret;
}

/* usage TASK SECOND BYTES */
static int add_usage(struct script *script)
{
	const struct memory_usage usage = { script->numbers[1],
					    { .anon_bytes = script->numbers[2] },
					    script->tasks[script->numbers[0]].index };
	return writer_add_memory_usage(script->writer, &usage);
}

/* oom TASK SECOND BYTES CGROUP */
static int add_oom_kill(struct script *script)
{
	const struct oom_kill kill = { .time_ms = script->numbers[1] * 1000,
				       .sizes = { .anon_bytes = script->numbers[2] },
				       .task = script->tasks[script->numbers[0]].index,
				       .limit_cgroup = script->fields[3],
				       .limit_bytes = script->numbers[2] };
	return writer_add_oom_kill(script->writer, &kill);
}

static int run_record(struct script *script, char *record)
{
	static const struct {
		const char *name;
		int (*run)(struct script *script);
	} commands[] = {
		{ "begin", begin_segment }, { "commit", commit_segment }, { "task", add_task },
		{ "row", add_row },	    { "wait", add_waits },	  { "usage", add_usage },
		{ "oom", add_oom_kill },
	};
	const char *name = strsep(&record, FIELD_SEPARATOR);
	for (size_t i = 0; i < FIELD_COUNT_MAX; i++) {
		script->fields[i] = strsep(&record, FIELD_SEPARATOR);
		script->numbers[i] = strtoll(script->fields[i] ?: "", NULL, 10);
	}
	error_format_message(&script->err, EINVAL, 0, "the record '%.20s' is invalid", name);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (strcmp(name, commands[i].name) == 0)
			return commands[i].run(script);
	return -EINVAL;
}

int main(int argc, char **argv)
{
	struct script script = { .err.message = "usage: scripted_store DIR" };
	int ret =
		argc == 2 ? store_open(argv[1], STORE_CREATE, &script.store, &script.err) : -EINVAL;
	autofree char *record = NULL;
	for (size_t capacity = 0; ret == 0 && getdelim(&record, &capacity, 0, stdin) > 0;)
		ret = run_record(&script, record);
	if (ret == 0)
		ret = fixture_write_symbol_indexes(script.store, &script.err);
	if (script.store)
		store_close(script.store);
	pool_free(&script.strings);
	if (ret == 0)
		return 0;
	fprintf(stderr, "%s\n", script.err.message);
	return 1;
}
