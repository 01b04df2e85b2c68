/* The Node.js runtime: detects V8 and manages the lifetime of per-build and per-process state. */
#include "daemon/runtime/build_cache.h"
#include "daemon/runtime/runtime.h"
#include "daemon/runtime/v8/frames.h"

#define IDLE_BUILDS_MAX 4
#define CACHE_SIZE_LIMIT (48 << 20)

/* Reading a build takes milliseconds, so it is cached and shared between processes. */
struct shared_build {
	struct v8_build build; /* The first field, so its address is that of the cache value. */
	bool was_read;
	struct error error; /* Set if the build is unsupported. */
};

static void free_shared_build(void *value)
{
	struct shared_build *shared = value;
	v8_build_free(&shared->build);
}

static struct build_cache builds = { .value_size = sizeof(struct shared_build),
				     .unreferenced_limit = IDLE_BUILDS_MAX,
				     .free_value = free_shared_build };

/* Return the cached or newly read build of @mapping, or NULL if its file cannot be opened now. */
static struct shared_build *find_build(struct process *process, struct mapping *mapping)
{
	struct build_cache_key key = build_cache_make_key(mapping->image->key, 0);
	struct shared_build *shared = build_cache_get_value(&builds, &key);
	if (!shared || shared->was_read)
		return shared;
	int fd = image_get_fd(process, mapping);
	if (fd < 0)
		return NULL;
	v8_build_read(&shared->build, fd, &shared->error);
	shared->was_read = true;
	return shared;
}

static bool matches_file(const struct elf_file *file)
{
	return file->header.e_machine == EM_X86_64 &&
	       elf_file_find_symbol(file, "v8dbg_HeapObjectTag", false, NULL);
}

static void enable_bpf_program(struct v8_state *v8)
{
	static const struct runtime_bpf_program program = { .name = "v8",
							    .feature = "V8 frame identities",
							    .config_size =
								    sizeof(struct v8_config) };
	struct process *process = v8->code_cache.heap.process;
	const struct v8_layout *layout = v8->code_cache.heap.build->layout;
	struct v8_config config = { layout->closure_shared, layout->shared_script };
	runtime_set_bpf_program(process, &program, &config, NULL);
}

static int attach_process(struct process *process, struct mapping *mapping, void **state,
			  struct error *err)
{
	struct shared_build *shared = find_build(process, mapping);
	if (!shared)
		return -EAGAIN;
	if (shared->error.code)
		return error_set(err, shared->error.code, "%s: %s; showing native frames",
				 mapping->image->path, shared->error.message);
	struct v8_state *v8 = calloc(1, sizeof(*v8));
	if (!v8)
		return error_no_memory(err);
	v8->code_cache.heap = (struct v8_heap){ .process = process, .build = &shared->build };
	memcpy(v8->image_key, mapping->image->key, sizeof(v8->image_key));
	build_cache_ref_value(shared);
	enable_bpf_program(v8);
	reader_request_fast_poll(process);
	*state = v8;
	return 0;
}

static size_t get_memory_usage(const void *state)
{
	const struct v8_state *v8 = state;
	return v8_code_cache_get_memory_usage(&v8->code_cache) +
	       map_get_memory_usage(&v8->call_frames);
}

static void clear_cache(void *state)
{
	struct v8_state *v8 = state;
	v8_code_cache_free(&v8->code_cache);
	v8_invalidate_frames(v8);
}

static void detach_process(void *state)
{
	struct v8_state *v8 = state;
	build_cache_unref_value(v8->code_cache.heap.build);
	clear_cache(v8);
	free(v8);
}

const struct runtime v8_runtime = {
	.matches_file = matches_file,
	.library_prefix = "libnode",
	.attach = attach_process,
	.detach = detach_process,
	.invalidate_cache = v8_invalidate_frames,
	.get_memory_usage = get_memory_usage,
	.clear_cache = clear_cache,
	.memory_limit = CACHE_SIZE_LIMIT,
	.unwind_frame = v8_unwind_frame,
};
