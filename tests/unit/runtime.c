/*
 * Tests the common runtime code with thousands of processes: the cache size limit, and the renewal
 * of diagnostics and BPF program settings.
 */
#include "daemon/runtime/runtime.h"

#include "daemon/bpf/shared.h"
#include "tests/unit/mock_target.h"
#include "tests/unit/test.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define PROCESS_COUNT 5000
#define BYTES_PER_SAMPLE 100   /* cache growth per sample */
#define CACHE_LIMIT_SAMPLES 50 /* the cache limit, as a number of samples */

static struct mock_target target;
static struct process processes[PROCESS_COUNT];
static struct {
	struct mapping mapping;
	size_t cache_size;
	unsigned int set_program_count;
	bool is_attached;
} mock_states[PROCESS_COUNT];
static bool is_in_exec;
static unsigned int diagnostic_count;

/* Stubs for the dependencies of runtime.c, which is linked without the rest of the daemon. */
void image_resolve(struct process *process, struct mapping *mapping)
{
}

const struct elf_file *image_get_elf(struct process *process, struct mapping *mapping)
{
	return NULL;
}

struct process *process_get_fork_parent(const struct process *process)
{
	return NULL;
}

struct mapping *process_find_mapping(struct process *process, uint64_t address)
{
	return NULL;
}

void segment_output_add_diagnostic(struct segment_output *output, const char *format, ...)
{
	diagnostic_count++;
}

int process_set_bpf_program(struct process *process, const char *name,
			    const struct program_setting *setting)
{
	assert_memory_equal(setting->config, &process->pid, sizeof(process->pid));
	mock_states[process->pid].set_program_count++;
	return is_in_exec ? -EAGAIN : 0;
}

static bool matches_mapping(struct process *process, struct mapping *mapping)
{
	return true;
}

static int attach_runtime(struct process *process, struct mapping *mapping, void **state,
			  struct error *err)
{
	static const struct runtime_bpf_program program = { .name = "mock",
							    .feature = "mock frames",
							    .config_size = sizeof(process->pid) };
	if (!process->pid)
		return error_set(err, ENOTSUP, "unsupported version");
	mock_states[process->pid].is_attached = true;
	*state = &process->pid;
	return runtime_set_bpf_program(process, &program, &process->pid, err);
}

#define MOCK_STATE(state) mock_states[*(const uint32_t *)(state)]

static void detach_runtime(void *state)
{
	MOCK_STATE(state).is_attached = false;
	MOCK_STATE(state).cache_size = 0;
}

static size_t get_memory_usage(const void *state)
{
	return MOCK_STATE(state).cache_size;
}

static void shrink_cache(void *state)
{
	assert_true(MOCK_STATE(state).is_attached);
	MOCK_STATE(state).cache_size = 0;
}

static void merge_frames(void *state, struct walk *walk)
{
	MOCK_STATE(state).cache_size += BYTES_PER_SAMPLE;
}

const struct runtime *const runtime_table[] = {
	&(const struct runtime){ .matches_mapping = matches_mapping,
				 .attach = attach_runtime,
				 .detach = detach_runtime,
				 .get_memory_usage = get_memory_usage,
				 .clear_cache = shrink_cache,
				 .memory_limit = (size_t)CACHE_LIMIT_SAMPLES * BYTES_PER_SAMPLE,
				 .merge_frames = merge_frames },
	NULL
};

static void simulate_sample(uint32_t pid)
{
	static struct walk walk;
	walk.process = &processes[pid];
	if (!walk.process->runtimes) {
		memset(&mock_states[pid], 0, sizeof(mock_states[pid]));
		*walk.process = (struct process){ .table = &target.table,
						  .scheduler = &target.scheduler,
						  .output = &target.output,
						  .pid = pid,
						  .mappings = { &mock_states[pid].mapping, 1, 1 },
						  .has_unchecked_mappings = true };
	}
	runtime_prepare_process(walk.process);
	runtime_walk_hooks.finish_walk(&walk);
}

static size_t get_total_cache_size(void)
{
	size_t bytes = 0;
	for (size_t pid = 0; pid < PROCESS_COUNT; pid++)
		bytes += mock_states[pid].cache_size;
	return bytes;
}

static int detach_all_processes(void **state)
{
	for (size_t pid = 0; pid < PROCESS_COUNT; pid++) {
		if (processes[pid].runtimes)
			processes[pid].detach_runtimes(&processes[pid]);
		assert_false(mock_states[pid].is_attached);
	}
	return 0;
}

static void test_least_recently_used_caches_are_evicted(void **state)
{
	for (uint32_t pid = 2; pid < PROCESS_COUNT; pid++) {
		if (pid % 20 == 0 && pid > PROCESS_COUNT - 200)
			simulate_sample(1);
		simulate_sample(pid);
		assert_true(get_total_cache_size() <=
			    (size_t)CACHE_LIMIT_SAMPLES * BYTES_PER_SAMPLE);
	}
	assert_int_equal(get_total_cache_size(), CACHE_LIMIT_SAMPLES * BYTES_PER_SAMPLE);
	assert_int_equal(mock_states[1].cache_size, 9 * BYTES_PER_SAMPLE);

	/* Detaching releases the cached bytes, and the same limit applies to a single process. */
	detach_all_processes(NULL);
	for (size_t i = 0; i < CACHE_LIMIT_SAMPLES; i++)
		simulate_sample(1);
	assert_int_equal(mock_states[1].cache_size, CACHE_LIMIT_SAMPLES * BYTES_PER_SAMPLE);
	simulate_sample(1);
	assert_int_equal(mock_states[1].cache_size, 0);
}

static void test_possibly_evicted_bpf_program_is_set_again(void **state)
{
	for (uint32_t pid = 1; pid < 100; pid++)
		simulate_sample(pid);
	simulate_sample(1);
	assert_int_equal(mock_states[1].set_program_count, 1);
	for (uint32_t pid = 100; pid < PROGRAM_SETTINGS_MAX / 2; pid++)
		simulate_sample(pid);
	simulate_sample(1);
	simulate_sample(1);
	assert_int_equal(mock_states[1].set_program_count, 2);
}

static void test_bpf_program_is_set_after_exec_completes(void **state)
{
	is_in_exec = true;
	simulate_sample(1);
	assert_true(mock_states[1].is_attached);
	is_in_exec = false;
	mock_states[1].set_program_count = 0;
	simulate_sample(1);
	simulate_sample(1);
	assert_int_equal(mock_states[1].set_program_count, 1);
}

static void test_attach_failure_is_reported_once_per_segment(void **state)
{
	for (unsigned int segment = 1; segment <= 3; segment++, target.output.generation++) {
		simulate_sample(0);
		simulate_sample(0);
		assert_int_equal(diagnostic_count, segment);
	}
}

int main(void)
{
	mock_target_init(&target, NULL);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(test_least_recently_used_caches_are_evicted,
					  detach_all_processes),
		cmocka_unit_test_teardown(test_possibly_evicted_bpf_program_is_set_again,
					  detach_all_processes),
		cmocka_unit_test_teardown(test_bpf_program_is_set_after_exec_completes,
					  detach_all_processes),
		cmocka_unit_test_teardown(test_attach_failure_is_reported_once_per_segment,
					  detach_all_processes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
