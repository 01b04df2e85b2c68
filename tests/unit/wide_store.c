/*
 * Writes a store with 200,000 distinct functions. Usage: wide_store DIR
 *
 * Function N has 1 + N % 3 samples, in second N % 300. Function 0 calls the even-numbered
 * functions. Each odd-numbered function is called by a pseudo-random earlier odd-numbered function.
 */
#include <stdio.h>

#include "libdb/writer.h"
#include "libutil/error.h"
#include "libutil/map.h"

#define FUNCTION_COUNT 200000
#define START_SECONDS 1792889400LL
#define DURATION_SECONDS 300
#define PERIOD_NS 1000000

static int add_samples(struct store *store, struct error *err)
{
	const struct run_info run = { .scope = SCOPE_MACHINE,
				      .target = "",
				      .host = "host",
				      .cpu_model = "Example CPU",
				      .cpu_count = 2,
				      .event_count = 1,
				      .events = { { "cpu-clock", "CPU time", PERIOD_NS, 0,
						    PERIOD_NS, UNIT_CPU_NANOSECONDS } } };
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create("current", &run, START_SECONDS * 1000, 1);
	autofree uint32_t *nodes = calloc(FUNCTION_COUNT, sizeof(*nodes));
	if (!writer || !nodes)
		return error_no_memory(err);
	long image =
		writer_intern_image(writer, &(struct image_info){ IMAGE_DYNSYM, "[java]", "", "" });
	long task = writer_intern_task(writer, &(struct task_info){ .tgid = 1,
								    .tid = 1,
								    .executable_image = image,
								    .uid = 0,
								    .comm = "wide",
								    .thread_name = "wide",
								    .cgroup = "" });

	for (uint32_t i = 0; i < FUNCTION_COUNT; i++) {
		char name[64];
		snprintf(name, sizeof(name), "org.example.Generated%u.method%u", i % 977, i);
		const struct dynsym_entry entry = { .name = name, .file = "Generated.java" };
		uint32_t caller = i % 2 && i > 1 ? map_mix_hash(i, 0) % (i / 2) * 2 + 1 : 0;
		const struct sample_row row = {
			.second = START_SECONDS + i % DURATION_SECONDS,
			.task = task,
			.sample_count = 1 + i % 3,
			.value = (1 + i % 3) * (uint64_t)PERIOD_NS,
			.caller_node = nodes[caller],
			.leaf_frame = dynsym_make_frame(
				writer_intern_dynsym_entry(writer, image, &entry), 1 + i % 50),
		};
		nodes[i] = writer_intern_node(writer, row.caller_node, row.leaf_frame);
		if (writer_add_row(writer, &row) < 0)
			return error_no_memory(err);
	}
	return writer_commit(writer, store, (START_SECONDS + DURATION_SECONDS) * 1000, &(int64_t){},
			     err);
}

int main(int argc, char **argv)
{
	struct error err = { .message = "usage: wide_store DIR" };
	cleanup(store_close_p) struct store *store = NULL;
	if (argc == 2 && store_open(argv[1], STORE_CREATE, &store, &err) == 0 &&
	    add_samples(store, &err) == 0)
		return 0;
	fprintf(stderr, "%s\n", err.message);
	return 1;
}
