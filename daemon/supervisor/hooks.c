#include "daemon/supervisor/hooks.h"

#include <bpf/bpf.h>
#include <sys/param.h>

#include "daemon/bpf/objects.h"
#include "daemon/supervisor/bpf_objects.h"
#include "daemon/supervisor/kernel_version.h"
#include "libutil/array.h"
#include "libutil/error.h"

#define RING_SIZE_PER_CPU (256UL << 10)
#define RING_SIZE_MIN (4UL << 20)
#define RING_SIZE_MAX (64UL << 20)
#define TRACEPOINT_PROGRAM "handle_scheduler_exit"
#define KPROBE_PROGRAM "handle_finish_task_switch"

#define ROW(name) { #name, name##_hook_object, sizeof(name##_hook_object) },
static const struct embedded_object runtime_objects[] = { BPF_RUNTIMES(ROW) };

/*
 * The programs, except for the scheduler's resume hook, in the order of attachment. That is the
 * order in which those of one tracepoint run, and no page is sampled before its release would be
 * seen.
 */
static const struct hook_program {
	const char *name;
	enum hook_group group;
} programs[] = {
	{ "handle_switch", HOOKS_WAITS },     { "handle_waking", HOOKS_WAITS },
	{ "capture_waker", HOOKS_WAITS },     { "handle_fork", HOOKS_WAITS },
	{ "sweep_task", HOOKS_WAITS },	      { "capture_memory_request", HOOKS_MEMORY_SAMPLES },
	{ "handle_signal", HOOKS_MEMORY },    { "handle_oom_victim", HOOKS_MEMORY },
	{ "handle_free_area", HOOKS_MEMORY }, { "handle_mapping_change", HOOKS_MEMORY },
	{ "handle_tlb_flush", HOOKS_MEMORY }, { "handle_counter_change", HOOKS_MEMORY_COUNTERS },
	{ "handle_exit", HOOKS_MEMORY },      { "handle_page_allocation", HOOKS_MEMORY },
};

struct hooks {
	struct bpf_object *object;
	struct hook_config config;
	unsigned int groups;
	bool uses_kprobe;	     /* for the hook that runs in a task as it returns to a CPU */
	struct bpf_link *sweep_link; /* also in @links */
	ARRAY(struct bpf_link *) links;
	ARRAY(struct bpf_object *) runtimes;
	struct program_symbols symbols;
};

void hooks_destroy(struct hooks *hooks)
{
	if (!hooks)
		return;
	array_for_each(link, &hooks->links)
		bpf_link__destroy(*link);
	array_for_each(object, &hooks->runtimes)
		bpf_object__close(*object);
	array_free(&hooks->links);
	array_free(&hooks->runtimes);
	array_free(&hooks->symbols.entries);
	bpf_object__close(hooks->object);
	free(hooks);
}

DEFINE_CLEANUP(struct hooks *, hooks_destroy)

static struct bpf_map *get_map(const struct hooks *hooks, const char *name)
{
	return bpf_object__find_map_by_name(hooks->object, name);
}

static struct bpf_program *get_program(const struct hooks *hooks, const char *name)
{
	return bpf_object__find_program_by_name(hooks->object, name);
}

/* The kernel has no list of raw tracepoints, so attach a program that does nothing. */
static bool has_raw_tracepoint(const char *name)
{
	const struct bpf_insn instructions[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
						 { .code = BPF_JMP | BPF_EXIT } };
	autoclose int program_fd = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL, "GPL",
						 instructions, ARRAY_SIZE(instructions), NULL);
	autoclose int link_fd = bpf_raw_tracepoint_open(name, program_fd);
	return link_fd >= 0;
}

static void select_programs(struct hooks *hooks)
{
	bool has_waits = hooks->groups & HOOKS_WAITS;
	hooks->uses_kprobe = has_waits && !has_raw_tracepoint("sched_exit_tp");
	bpf_program__set_autoload(get_program(hooks, TRACEPOINT_PROGRAM),
				  has_waits && !hooks->uses_kprobe);
	bpf_program__set_autoload(get_program(hooks, KPROBE_PROGRAM), hooks->uses_kprobe);
	for (size_t i = 0; i < ARRAY_SIZE(programs); i++)
		bpf_program__set_autoload(get_program(hooks, programs[i].name),
					  hooks->groups & programs[i].group);
}

static int set_constants(const struct hooks *hooks, struct bpf_object *object)
{
	return bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"),
					  &hooks->config, sizeof(hooks->config));
}

static int load_hooks(struct hooks *hooks, const struct bpf_object *stack_capture)
{
	hooks->object = bpf_objects_open(
		&(struct embedded_object){ .bytes = hooks_object, .size = sizeof(hooks_object) });
	if (!hooks->object)
		return -errno;
	select_programs(hooks);

	size_t ring_size = hooks->groups & HOOKS_LARGE_RING ? RING_SIZE_MAX / 2 : RING_SIZE_MIN;
	while (ring_size < MIN(RING_SIZE_PER_CPU * sysconf(_SC_NPROCESSORS_ONLN), RING_SIZE_MAX))
		ring_size *= 2;
	int ret = bpf_map__set_max_entries(get_map(hooks, "hook_ring"), ring_size);
	if (ret == 0)
		ret = set_constants(hooks, hooks->object);
	if (ret == 0)
		ret = bpf_objects_share_maps(
			hooks->object, stack_capture,
			(const char *[]){ "settings", "wakeup_ringbuf", NULL });
	return ret < 0 ? ret : bpf_object__load(hooks->object);
}

/* Take ownership of @link, the result of a libbpf function. Returns 0 or -errno. */
static int add_link(struct hooks *hooks, struct bpf_link *link)
{
	if (!link)
		return -errno;
	if (array_push(&hooks->links, link))
		return 0;
	bpf_link__destroy(link);
	return -ENOMEM;
}

static int attach_resume_hook(struct hooks *hooks)
{
	if (!hooks->uses_kprobe)
		return add_link(hooks, bpf_program__attach(get_program(hooks, TRACEPOINT_PROGRAM)));
	struct bpf_program *program = get_program(hooks, KPROBE_PROGRAM);
	return add_link(
		hooks, bpf_program__attach_kprobe(program, false, "finish_task_switch.isra.0")
			       ?: bpf_program__attach_kprobe(program, false, "finish_task_switch"));
}

static int attach_other_hooks(struct hooks *hooks, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
		if (!(hooks->groups & programs[i].group))
			continue;
		struct bpf_program *program = get_program(hooks, programs[i].name);
		struct bpf_link *link = bpf_program__attach(program);
		int ret = add_link(hooks, link);
		if (ret < 0)
			return error_sys(err, -ret, "cannot attach a BPF program to %s",
					 bpf_program__section_name(program));
		if (bpf_program__expected_attach_type(program) == BPF_TRACE_ITER)
			hooks->sweep_link = link;
	}
	return 0;
}

int hooks_create(const struct bpf_object *stack_capture, const struct hook_config *config,
		 unsigned int groups, struct hooks **result, struct error *err)
{
	cleanup(hooks_destroy_p) struct hooks *hooks = calloc(1, sizeof(*hooks));
	if (!hooks)
		return error_no_memory(err);
	hooks->config = *config;
	hooks->groups = groups;
	const char *name = groups == HOOKS_WAITS ? "scheduler" : "memory";
	int ret = load_hooks(hooks, stack_capture);
	if (ret < 0 && !kernel_version_is_at_least(kernel_version_read(), 5, 15, 0))
		return error_set(err, ENOTSUP, "the %s hooks need Linux 5.15 or later", name);
	if (ret < 0)
		return error_sys(err, -ret, "the kernel rejected the %s hooks", name);
	if (groups & HOOKS_WAITS && attach_resume_hook(hooks) < 0)
		return error_set(
			err, ENOTSUP,
			"the kernel has neither the tracepoint sched_exit_tp nor a kprobe for "
			"finish_task_switch");
	bpf_objects_list_symbols(hooks->object, &hooks->symbols);
	ret = attach_other_hooks(hooks, err);
	if (ret == 0)
		*result = take_ptr(&hooks);
	return ret;
}

/* Make @object, which is compiled for bpf/environment_hook.h, write to the ring of @hooks. */
static int share_environment(const struct hooks *hooks, struct bpf_object *object)
{
	return bpf_objects_share_maps(object, hooks->object,
				      (const char *[]){ "scratch_buffers", "hook_ring",
							"watermark_ringbuf", "hook_control",
							"hook_captures", NULL });
}

int hooks_share_maps(const struct hooks *hooks, struct bpf_object *object)
{
	int ret = share_environment(hooks, object);
	if (ret == 0)
		ret = bpf_objects_share_maps(object, hooks->object,
					     (const char *[]){ "memory_requests", NULL });
	return ret < 0 ? ret : set_constants(hooks, object);
}

/* Load @embedded as a program of @type, into the program array @programs_name. */
static int load_runtime_for_hook(struct hooks *hooks, const struct embedded_object *embedded,
				 uint32_t slot, const char *programs_name, enum bpf_prog_type type)
{
	cleanup(bpf_object__close_p) struct bpf_object *object = bpf_objects_open(embedded);
	if (!object)
		return -errno;
	bpf_program__set_type(bpf_object__next_program(object, NULL), type);
	int ret = share_environment(hooks, object);
	if (ret == 0)
		ret = bpf_objects_load_runtime(object, bpf_map__fd(get_map(hooks, programs_name)),
					       slot);
	if (ret < 0)
		return ret;
	if (!array_push(&hooks->runtimes, object))
		return -ENOMEM;
	object = NULL;
	return 0;
}

int hooks_load_runtime(struct hooks *hooks, const char *name, uint32_t slot)
{
	const struct embedded_object *embedded = runtime_objects;
	while (strcmp(embedded->name, name) != 0)
		if (++embedded == runtime_objects + ARRAY_SIZE(runtime_objects))
			return -ENOENT;
	int ret = load_runtime_for_hook(hooks, embedded, slot, "tracepoint_programs",
					BPF_PROG_TYPE_RAW_TRACEPOINT);
	if (ret < 0)
		return ret;
	if (hooks->uses_kprobe)
		return load_runtime_for_hook(hooks, embedded, slot, "runtime_programs",
					     BPF_PROG_TYPE_KPROBE);
	return bpf_objects_store_program(hooks->runtimes.items[hooks->runtimes.count - 1],
					 bpf_map__fd(get_map(hooks, "runtime_programs")), slot);
}

struct hook_maps hooks_get_maps(const struct hooks *hooks)
{
	if (!hooks)
		return (struct hook_maps){};
	struct bpf_map *ring = get_map(hooks, "hook_ring");
	return (struct hook_maps){ .ring_size = bpf_map__max_entries(ring),
				   .ring_fd = bpf_map__fd(ring),
				   .watermark_fd = bpf_map__fd(get_map(hooks, "watermark_ringbuf")),
				   .control_fd = bpf_map__fd(get_map(hooks, "hook_control")) };
}

struct program_symbols hooks_get_symbols(const struct hooks *hooks)
{
	return hooks ? hooks->symbols : (struct program_symbols){};
}

int hooks_open_sweep(const struct hooks *hooks)
{
	return hooks && hooks->sweep_link ? bpf_iter_create(bpf_link__fd(hooks->sweep_link))
					  : -ENOTSUP;
}
