#include "daemon/supervisor/loader.h"

#include <bpf/bpf.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>

#include "daemon/bpf/objects.h"
#include "daemon/supervisor/bpf_objects.h"
#include "daemon/supervisor/events.h"
#include "daemon/supervisor/hooks.h"
#include "daemon/supervisor/log.h"
#include "daemon/supervisor/program_list.h"
#include "daemon/supervisor/usercopy.h"
#include "libutil/array.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"

#define ROW(name) { #name, name##_object, sizeof(name##_object) },

/* The stack capture program is first. An object's index is its slot in the program array. */
static const struct embedded_object objects[] = { BPF_OBJECTS(ROW) };

static_assert(ARRAY_SIZE(objects) <= PROGRAMS_MAX, "raise PROGRAMS_MAX");

struct loader {
	pthread_mutex_t lock;
	struct stack_capture_config config;
	struct bpf_link *blocked_samples_link; /* NULL if the tracepoint is missing */
	struct hooks *hooks;		       /* NULL unless off-CPU time or memory is sampled */
	struct bpf_object *loaded_objects[ARRAY_SIZE(objects)];
	int load_errors[ARRAY_SIZE(objects)];
};

static int get_map_fd(const struct loader *loader, const char *name)
{
	return bpf_object__find_map_fd_by_name(loader->loaded_objects[0], name);
}

static int get_program_fd(const struct bpf_object *object)
{
	struct bpf_program *program = bpf_object__next_program(object, NULL);
	while (bpf_program__type(program) != BPF_PROG_TYPE_PERF_EVENT)
		program = bpf_object__next_program(object, program);
	return bpf_program__fd(program);
}

static int configure_stack_capture(struct loader *loader, struct bpf_object *object)
{
	int cpu_count = libbpf_num_possible_cpus();
	if (cpu_count < 0)
		return cpu_count;
	int ret = bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "blocked_outputs"),
					   cpu_count * CLOCK_EVENTS_MAX);
	if (ret < 0)
		return ret;
	return bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"),
					  &loader->config, sizeof(loader->config));
}

static int load_stack_capture(struct loader *loader, struct bpf_object *object)
{
	int ret = configure_stack_capture(loader, object);
	return ret < 0 ? ret : bpf_object__load(object);
}

static int load_runtime(struct loader *loader, struct bpf_object *object, uint32_t slot)
{
	int ret = bpf_objects_share_maps(object, loader->loaded_objects[0],
					 (const char *[]){ "scratch_buffers", "rings", NULL });
	if (ret == 0)
		ret = bpf_objects_load_runtime(object, get_map_fd(loader, "runtime_programs"),
					       slot);
	if (ret < 0 || !loader->hooks)
		return ret;
	ret = hooks_load_runtime(loader->hooks, objects[slot].name, slot);
	if (ret < 0)
		log_warning("off-CPU and memory stacks are truncated: the kernel rejected the BPF "
			    "program %s: %s",
			    objects[slot].name, strerror(-ret));
	return 0;
}

static int load_object(struct loader *loader, uint32_t slot)
{
	cleanup(bpf_object__close_p) struct bpf_object *object = bpf_objects_open(&objects[slot]);
	if (!object)
		return -errno;
	int ret = slot ? load_runtime(loader, object, slot) : load_stack_capture(loader, object);
	if (ret == 0)
		loader->loaded_objects[slot] = take_ptr(&object);
	/* Return to the system the megabytes that libbpf used for the kernel's BTF. */
	malloc_trim(0);
	return ret;
}

/*
 * Before Linux 5.11, maps and programs count against RLIMIT_MEMLOCK, even with CAP_IPC_LOCK. libbpf
 * can lift that limit only with CAP_SYS_RESOURCE.
 */
static void raise_memlock_limit(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
		setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static int describe_permission_error(struct error *err)
{
	struct rlimit limit;
	if (geteuid() == 0 && !kernel_version_is_at_least(kernel_version_read(), 5, 11, 0) &&
	    getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
		return error_set(
			err, EPERM,
			"before Linux 5.11, BPF needs more locked memory than %lu KB; raise "
			"`ulimit -l`",
			limit.rlim_cur >> 10);
	return error_set(err, EPERM, "BPF needs root, or CAP_BPF and CAP_PERFMON");
}

int loader_create(bool is_task_scope, struct loader **result, struct error *err)
{
	autofree struct loader *loader = calloc(1, sizeof(*loader));
	if (!loader)
		return error_no_memory(err);
	pthread_mutex_init(&loader->lock, NULL);
	loader->config.is_task_scope = is_task_scope;
	arc4random_buf(&loader->config.timer_cookie, sizeof(loader->config.timer_cookie));
	if (!getenv("SYSPROFD_BPF_LOG"))
		libbpf_set_print(NULL);
	raise_memlock_limit();
	int ret = load_object(loader, 0);
	if (ret == -EPERM)
		return describe_permission_error(err);
	if (ret < 0)
		return error_sys(err, -ret, "the kernel rejected the BPF stack capture program");
	/*
	 * Check after loading: an unattached program is safe, and the check needs the same
	 * privileges.
	 */
	ret = usercopy_check_kernel(err);
	if (ret < 0) {
		loader_destroy(take_ptr(&loader));
		return ret;
	}
	loader->blocked_samples_link = bpf_program__attach(
		bpf_object__find_program_by_name(loader->loaded_objects[0], "handle_hrtimer_exit"));
	*result = take_ptr(&loader);
	return 0;
}

int loader_attach_hooks(struct loader *loader, const struct hook_config *config,
			unsigned int groups, struct error *err)
{
	int ret = hooks_create(loader->loaded_objects[0], config, groups, &loader->hooks, err);
	malloc_trim(0);
	return ret;
}

struct hooks *loader_get_hooks(const struct loader *loader)
{
	return loader ? loader->hooks : NULL;
}

void loader_destroy(struct loader *loader)
{
	if (!loader)
		return;
	hooks_destroy(loader->hooks);
	bpf_link__destroy(loader->blocked_samples_link);
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		bpf_object__close(loader->loaded_objects[i]);
	free(loader);
}

int loader_get_program_fd(const struct loader *loader)
{
	return get_program_fd(loader->loaded_objects[0]);
}

int loader_get_wakeup_fd(const struct loader *loader)
{
	return get_map_fd(loader, "wakeup_ringbuf");
}

int loader_set_output(struct loader *loader, uint32_t cpu, int event_fd)
{
	return bpf_map_update_elem(get_map_fd(loader, "rings"), &cpu, &event_fd, BPF_ANY);
}

int loader_set_blocked_output(struct loader *loader, uint32_t cpu, int output_fd,
			      struct perf_event_attr *timer_attr)
{
	uint32_t index = cpu * CLOCK_EVENTS_MAX + (timer_attr->config == PERF_COUNT_SW_TASK_CLOCK);
	/* A software event makes no use of these two fields. */
	timer_attr->config1 = index;
	timer_attr->config2 = loader->config.timer_cookie;
	return bpf_map_update_elem(get_map_fd(loader, "blocked_outputs"), &index, &output_fd,
				   BPF_ANY);
}

bool loader_handles_blocked_samples(const struct loader *loader)
{
	return loader->blocked_samples_link != NULL;
}

/* Return the program list of @key, which is empty if the map has no such key. */
static struct program_list read_program_list(const struct loader *loader,
					     const struct address_space_key *key)
{
	struct program_list list = {};
	bpf_map_lookup_elem(get_map_fd(loader, "settings"), key, &list);
	return list;
}

static int write_program_list(const struct loader *loader, const struct address_space_key *key,
			      const struct program_list *list)
{
	return bpf_map_update_elem(get_map_fd(loader, "settings"), key, list, BPF_ANY);
}

int loader_set_runtime_program(struct loader *loader, const char *name,
			       const struct address_space_key *key, struct program_setting *setting)
{
	uint32_t slot = 1;
	while (slot < ARRAY_SIZE(objects) && strcmp(objects[slot].name, name) != 0)
		slot++;
	if (slot == ARRAY_SIZE(objects))
		return -ENOENT;

	pthread_mutex_lock(&loader->lock);
	if (!loader->loaded_objects[slot] && !loader->load_errors[slot])
		loader->load_errors[slot] = load_object(loader, slot);
	int ret = loader->load_errors[slot];
	if (ret == 0) {
		struct program_list list = read_program_list(loader, key);
		setting->slot = slot;
		program_list_insert(&list, setting);
		ret = write_program_list(loader, key, &list);
	}
	pthread_mutex_unlock(&loader->lock);
	return ret;
}

int loader_copy_executable_programs(struct loader *loader, const struct address_space_key *key,
				    const struct address_space_key *executable_key)
{
	struct program_list list = read_program_list(loader, key);
	list = program_list_filter(&list, PROGRAM_APPLIES_TO_EXECUTABLE);
	return list.count ? write_program_list(loader, executable_key, &list) : 0;
}
