/* PyPy support: symbolizes the frame chain that pypy.bpf.c captured. */
#include "daemon/runtime/frame_merge.h"
#include "daemon/runtime/python/pypy_build.h"
#include "daemon/runtime/python/pypy_ids.h"
#include "daemon/runtime/python/pypy_stack.h"
#include "daemon/runtime/python/symbols.h"
#include "daemon/runtime/reader.h"
#include "daemon/runtime/runtime.h"

#define MEMORY_LIMIT (16 << 20)
#define MAP_MISSES_MAX 20
#define ID_SCAN_INTERVAL_NS NSEC_PER_SEC
#define CONFIG_RESEND_INTERVAL_NS NSEC_PER_SEC

extern const struct runtime pypy_runtime;

struct pypy_state {
	struct pypy_build build;
	struct pypy_code_cache codes;
	const struct image *image; /* used for comparison only, never dereferenced */
	unsigned int map_miss_count;
	uint64_t last_update_cycle; /* poll cycle of the last update_bpf_config() */
	int64_t last_resend_ns;

	struct pypy_id_history id_history;
	int64_t next_id_scan_ns;
	/* ids up to this value denote the same code in the fork parent */
	uint32_t inherited_id_limit;
};

static bool matches_file(const struct elf_file *file)
{
	return elf_file_find_symbol(file, "pypy_main_startup", false, NULL);
}

static int set_bpf_program(const struct pypy_build *build, struct error *err)
{
	static const struct runtime_bpf_program bpf_program = {
		.name = "pypy",
		.feature = PYTHON_FUNCTIONS,
		.config_size = sizeof(struct pypy_config),
		.mutable_size = sizeof(build->config.code_map)
	};
	return runtime_set_bpf_program(build->library.process, &bpf_program, &build->config, err);
}

static int pypy_attach(struct process *process, struct mapping *mapping, void **state,
		       struct error *err)
{
	struct binary binary;
	if (!binary_open(&binary, process, mapping))
		return -EAGAIN;
	struct pypy_build build = {};
	int ret = pypy_build_read(&binary, &build, err);
	if (ret < 0)
		return ret;
	ret = set_bpf_program(&build, err);
	if (ret < 0)
		return ret;

	struct pypy_state *pypy = malloc(sizeof(*pypy));
	if (!pypy)
		return error_no_memory(err);
	*pypy = (struct pypy_state){
		.build = build,
		.codes = { .process = process, .types = build.types, .code_list = build.code_list },
		.image = mapping->image,
	};
	*state = pypy;
	return 0;
}

/* Record the highest id read so far, for use by children that are forked later. */
static void update_id_history(struct pypy_state *pypy)
{
	uint32_t id = pypy->codes.highest_id;
	if (id > pypy_id_history_get_limit(&pypy->id_history, INT64_MAX))
		pypy_id_history_add(&pypy->id_history, units_get_time_ns(CLOCK_MONOTONIC), id);
}

static void *inherit_state(void *parent_state, struct process *child)
{
	struct pypy_state *parent = parent_state;
	if (reader_get_time_ns(child) >= parent->next_id_scan_ns) {
		parent->next_id_scan_ns = reader_get_time_ns(child) + ID_SCAN_INTERVAL_NS;
		pypy_code_cache_scan(&parent->codes);
		update_id_history(parent);
	}

	struct pypy_state *pypy = malloc(sizeof(*pypy));
	if (!pypy)
		return NULL;
	*pypy = (struct pypy_state){
		.build = parent->build,
		.codes = { .process = child,
			   .types = parent->build.types,
			   .code_list = parent->build.code_list },
		.image = parent->image,
		.last_resend_ns = parent->last_resend_ns,
		.inherited_id_limit =
			pypy_id_history_get_limit(&parent->id_history, child->fork_ns),
	};
	pypy->build.library.process = child;
	pypy_id_history_add(&pypy->id_history, child->fork_ns, pypy->inherited_id_limit);
	return pypy;
}

static size_t get_memory_usage(const void *state)
{
	const struct pypy_code_cache *codes = &((const struct pypy_state *)state)->codes;
	return codes->slots.capacity * sizeof(struct pypy_slot) +
	       map_get_memory_usage(&codes->frames);
}

static void clear_cache(void *state)
{
	struct pypy_state *pypy = state;
	pypy_code_cache_free(&pypy->codes);
}

static void pypy_detach(void *state)
{
	clear_cache(state);
	free(state);
}

static void invalidate_cache(void *state)
{
	struct pypy_state *pypy = state;
	map_free(&pypy->codes.frames);
}

/*
 * The code map cannot be found before the first trace is compiled. Forked processes share one BPF
 * configuration, so an unmapped trace may also mean that a related process has set a configuration
 * without the code map.
 */
static void update_bpf_config(struct pypy_state *pypy, bool has_trace)
{
	struct process *process = pypy->codes.process;
	if (pypy->last_update_cycle == reader_get_poll_cycle(process) ||
	    pypy->map_miss_count >= MAP_MISSES_MAX)
		return;
	if (pypy->build.config.code_map) {
		if (reader_get_time_ns(process) - pypy->last_resend_ns < CONFIG_RESEND_INTERVAL_NS)
			return;
		pypy->last_resend_ns = reader_get_time_ns(process);
	}
	pypy->last_update_cycle = reader_get_poll_cycle(process);
	if (pypy->build.config.code_map || pypy_build_find_code_map(&pypy->build))
		set_bpf_program(&pypy->build, NULL);
	else if (has_trace && ++pypy->map_miss_count == MAP_MISSES_MAX)
		runtime_add_diagnostic(pypy->codes.process,
				       "cannot symbolize PyPy's JIT traces: the code map was not "
				       "found in %d attempts",
				       MAP_MISSES_MAX);
}

struct frame_list {
	struct pypy_state *pypy;
	size_t count;
	uint64_t next_native_sp; /* ->native_sp for the next frame */
	/* Id of a function that continued in a trace. Its interpreted frame is a duplicate. */
	uint32_t continued_id;
	bool has_named_frame;
	struct managed_frame frames[PYPY_FRAMES_MAX];
};

/*
 * Return the frame of the code object @id, or 0 if it cannot be read. Inherited code is read from
 * an ancestor, once for all of its descendants.
 */
static uint64_t find_frame(struct pypy_state *pypy, uint32_t id, bool inlined)
{
	struct process *process = pypy->codes.process;
	bool is_inherited = id <= pypy->inherited_id_limit;
	struct pypy_state *parent = runtime_get_parent_state(process, &pypy_runtime);
	uint64_t frame = parent && is_inherited ? find_frame(parent, id, inlined) : 0;
	if (!frame) {
		frame = pypy_code_cache_get_frame(&pypy->codes, id, inlined);
		update_id_history(pypy);
	}
	if (frame || !parent || is_inherited)
		return frame;

	/*
	 * The parent's result is unusable here, but the lookup raises the id limit for later forks.
	 */
	find_frame(parent, id, inlined);
	reader_request_fast_poll(process);
	return 0;
}

static void add_function(struct frame_list *list, uint32_t id, bool inlined)
{
	uint64_t frame = id ? find_frame(list->pypy, id, inlined) : 0;
	list->has_named_frame |= frame != 0;
	list->frames[list->count++] = (struct managed_frame){
		.frame = frame ?: python_get_unknown_frame(list->pypy->codes.process),
		.native_sp = list->next_native_sp,
	};
	list->next_native_sp = 0;
}

static void add_function_unless_continued(struct frame_list *list, uint32_t id, bool inlined)
{
	if (id && id != list->continued_id)
		add_function(list, id, inlined);
	list->continued_id = 0;
}

/*
 * Add the trace at @index and the functions inlined into it. Returns the index that follows them.
 */
static size_t add_trace(struct frame_list *list, struct pypy_chain chain, size_t index)
{
	const struct pypy_frame *trace = &chain.frames[index];
	size_t end = index + 1;
	while (end < chain.frame_count && chain.frames[end].kind == PYPY_INLINED)
		end++;

	list->next_native_sp = trace->address;
	for (size_t i = end - 1; i > index; i--)
		add_function_unless_continued(list, chain.frames[i].id, true);
	if (trace->kind == PYPY_UNMAPPED) {
		update_bpf_config(list->pypy, true);
		add_function(list, 0, false);
	} else if (trace->id) {
		add_function(list, trace->id, false);
	}
	list->continued_id = trace->id;
	return end;
}

/* Return the SP of the outermost trace in @chain, or 0 if there is none. */
static uint64_t find_outermost_trace(struct pypy_chain chain)
{
	for (size_t i = chain.frame_count; i--;)
		if (pypy_is_trace(&chain.frames[i]))
			return chain.frames[i].address;
	return 0;
}

/*
 * Whether @walk has frames of other code between those of the interpreter. Sets *@outermost_sp to
 * the SP of the interpreter's outermost frame.
 */
static bool has_foreign_frames(const struct pypy_state *pypy, const struct walk *walk,
			       uint64_t *outermost_sp)
{
	bool has_foreign = false, is_in_gap = false;
	uint64_t outermost_trace = find_outermost_trace(pypy_get_chain(walk));
	*outermost_sp = 0;
	for (size_t i = 0; i < walk->frame_count; i++) {
		const struct walk_frame *frame = &walk->frames[i];
		/* Other runtimes in the process also set FRAME_INTERPRETER_INTERNAL. */
		bool is_trace = frame->frame & FRAME_INTERPRETER_INTERNAL &&
				frame->sp <= outermost_trace && frame->mapping &&
				!frame->mapping->image;
		if (frame_is_in_image(frame, pypy->image) || is_trace) {
			has_foreign |= is_in_gap;
			*outermost_sp = frame->sp;
		} else {
			is_in_gap = *outermost_sp;
		}
	}
	return has_foreign;
}

static void merge_frames(void *state, struct walk *walk)
{
	static struct frame_list list;
	struct pypy_chain chain = pypy_get_chain(walk);
	if (!walk->probe_data->bytes) {
		update_bpf_config(state, false);
		return;
	}
	list.pypy = state;
	list.count = list.next_native_sp = list.continued_id = list.has_named_frame = 0;

	/*
	 * Exact positions are needed only to order interpreted frames relative to foreign frames.
	 */
	static uint64_t native_sps[PYPY_FRAMES_MAX];
	uint64_t outermost_sp;
	memset(native_sps, 0, chain.frame_count * sizeof(native_sps[0]));
	if (has_foreign_frames(state, walk, &outermost_sp))
		pypy_find_native_sps(walk, chain, native_sps);

	size_t i = 0;
	while (i < chain.frame_count && chain.frames[i].kind != PYPY_TRUNCATED) {
		if (pypy_is_trace(&chain.frames[i])) {
			i = add_trace(&list, chain, i);
		} else {
			list.next_native_sp = native_sps[i];
			add_function_unless_continued(&list, chain.frames[i++].id, false);
		}
	}
	if (!list.has_named_frame)
		return;

	bool is_truncated = i < chain.frame_count;
	if (!is_truncated)
		list.frames[list.count - 1].native_sp = outermost_sp;
	frame_merge_into_walk(walk, list.frames, list.count, is_truncated, list.pypy->image);
}

const struct runtime pypy_runtime = {
	.matches_file = matches_file,
	.library_prefix = "libpypy",
	.attach = pypy_attach,
	.detach = pypy_detach,
	.inherit_state = inherit_state,
	.invalidate_cache = invalidate_cache,
	.get_memory_usage = get_memory_usage,
	.clear_cache = clear_cache,
	.memory_limit = MEMORY_LIMIT,
	.unwind_frame = pypy_unwind_frame,
	.merge_frames = merge_frames,
};
