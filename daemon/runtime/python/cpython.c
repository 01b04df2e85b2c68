/* CPython support: merges the frames that cpython.bpf.c captured into the native stack. */
#include "daemon/bpf/shared.h"
#include "daemon/runtime/frame_merge.h"
#include "daemon/runtime/python/cpython_build.h"
#include "daemon/runtime/python/cpython_code.h"
#include "daemon/runtime/python/symbols.h"
#include "daemon/runtime/runtime.h"
#include "libutil/cursor.h"

/* If this many samples in the evaluator yield no function name, the layout is assumed wrong. */
#define FAILURES_MAX 50

struct cpython_state {
	struct cpython_reader reader;
	const struct image *image; /* used for comparison only, never dereferenced */
	uint64_t evaluator, evaluator_size;
	uint64_t evaluator_frame_size; /* 0 until an evaluator frame has been sampled */
	unsigned int failure_count;
	bool is_verified;
};

static int cpython_attach(struct process *process, struct mapping *mapping, void **state,
			  struct error *err)
{
	static const struct runtime_bpf_program bpf_program = {
		.name = "cpython",
		.feature = PYTHON_FUNCTIONS,
		.flags = PROGRAM_APPLIES_TO_EXECUTABLE,
		.config_size = sizeof(struct cpython_layout)
	};
	struct binary binary;
	struct cpython_build build;
	if (!binary_open(&binary, process, mapping))
		return -EAGAIN;
	int ret = cpython_build_read(&binary, &build, err);
	if (ret < 0)
		return ret;
	ret = runtime_set_bpf_program(process, &bpf_program, build.layout, err);
	if (ret < 0)
		return ret;

	struct cpython_state *python = calloc(1, sizeof(*python));
	if (!python)
		return error_no_memory(err);
	process_update_identity(process);
	python->reader =
		(struct cpython_reader){ process, build.layout, build.code_type, process->uid };
	python->image = mapping->image;
	python->evaluator = build.evaluator;
	python->evaluator_size = build.evaluator_size;
	*state = python;
	return 0;
}

static void *inherit_state(void *parent_state, struct process *child)
{
	struct cpython_state *python = malloc(sizeof(*python));
	if (!python)
		return NULL;
	*python = *(const struct cpython_state *)parent_state;
	process_update_identity(child);
	python->reader.process = child;
	python->reader.uid = child->uid;
	return python;
}

static bool is_in_evaluator(const struct cpython_state *python, const struct walk_frame *frame)
{
	return frame->pc - python->evaluator < python->evaluator_size;
}

/*
 * Python 3.9 stores no marker on the native stack, but it calls the evaluator once per frame. The
 * evaluator's cold section has no symbol, so it is recognized by its frame size. Frames are paired
 * from the root, because the innermost call may not have linked its frame yet.
 */
static void assign_evaluator_frames(struct cpython_state *python, const struct walk *walk,
				    struct managed_frame *managed, size_t managed_count,
				    bool is_truncated)
{
	static uint64_t calls[CPYTHON_FRAMES_MAX + 1];
	size_t call_count = 0;
	for (size_t i = 1; i + 1 < walk->frame_count && !python->evaluator_frame_size; i++)
		if (is_in_evaluator(python, &walk->frames[i]))
			python->evaluator_frame_size = walk->frames[i + 1].sp - walk->frames[i].sp;
	for (size_t i = 0; i + 1 < walk->frame_count && call_count < ARRAY_SIZE(calls); i++) {
		const struct walk_frame *frame = &walk->frames[i];
		if (is_in_evaluator(python, frame) ||
		    (frame_is_in_image(frame, python->image) &&
		     frame[1].sp - frame->sp == python->evaluator_frame_size))
			calls[call_count++] = frame->sp;
	}

	size_t unpaired_count = walk->is_complete && !is_truncated && call_count > managed_count
					? call_count - managed_count
					: 0;
	for (size_t i = 0; i < managed_count; i++)
		managed[i].native_sp =
			unpaired_count + i < call_count ? calls[unpaired_count + i] : UINT64_MAX;
}

static void count_failure(struct cpython_state *python, const struct walk *walk)
{
	for (size_t i = 0; i < walk->frame_count && !python->is_verified; i++) {
		if (!is_in_evaluator(python, &walk->frames[i]))
			continue;
		if (++python->failure_count == FAILURES_MAX)
			runtime_add_diagnostic(walk->process,
					       NO_PYTHON_PREFIX
					       "cannot find the frames of Python 3.%u in %s",
					       python->reader.layout->minor, walk->process->comm);
		return;
	}
}

static void merge_frames(void *state, struct walk *walk)
{
	static struct managed_frame managed[CPYTHON_FRAMES_MAX];
	struct cpython_state *python = state;
	const struct cpython_layout *layout = python->reader.layout;
	struct cursor data = cursor_create(walk->probe_data->bytes, walk->probe_data->size);
	uint64_t cframe = cursor_read_u64(&data);
	bool is_truncated = cursor_read_u64(&data), has_named_frame = false;
	if (data.failed)
		return;

	/*
	 * One evaluator call executes the frames from @call_start up to the next entry or shim
	 * frame.
	 */
	size_t managed_count = 0, call_start = 0;
	struct cpython_frame captured;
	while (managed_count < ARRAY_SIZE(managed) &&
	       cursor_get_remaining(&data) >= sizeof(captured)) {
		memcpy(&captured, cursor_read_bytes(&data, sizeof(captured)), sizeof(captured));
		if (!(captured.flags & CPYTHON_SHIM)) {
			uint64_t frame = 0;
			enum cpython_lookup_result result = cpython_code_resolve_frame(
				&python->reader, walk->sample, &captured, &frame);
			if (result == CPYTHON_STALE)
				frame = python_get_unknown_frame(walk->process);
			if (result != CPYTHON_INTERNAL)
				managed[managed_count++] = (struct managed_frame){ .frame = frame };
			has_named_frame |= result == CPYTHON_FUNCTION;
		}
		if (!(captured.flags & (CPYTHON_SHIM | CPYTHON_ENTRY)))
			continue;
		if (call_start < managed_count)
			managed[call_start].native_sp =
				captured.flags & CPYTHON_SHIM ? captured.code : cframe;
		call_start = managed_count;
		if (layout->cframe_previous &&
		    !walk_read_word(walk, cframe + layout->cframe_previous, &cframe))
			cframe = UINT64_MAX;
	}

	if (!has_named_frame) {
		count_failure(python, walk);
		return;
	}
	python->is_verified = true;
	if (layout->minor == 9)
		assign_evaluator_frames(python, walk, managed, managed_count, is_truncated);
	frame_merge_into_walk(walk, managed, managed_count, is_truncated, python->image);
}

const struct runtime cpython_runtime = {
	.matches_file = cpython_build_matches_file,
	.library_prefix = "libpython",
	.attach = cpython_attach,
	.detach = free,
	.inherit_state = inherit_state,
	.merge_frames = merge_frames,
};
