/*
 * CRuby support: symbolizes the control frames that ruby.bpf.c captured, and merges them into
 * the native stack.
 */
#include "daemon/runtime/reader.h"
#include "daemon/runtime/ruby/shared_cache.h"
#include "daemon/runtime/ruby/stack.h"
#include "daemon/runtime/ruby/yjit.h"
#include "daemon/runtime/runtime.h"
#include "libutil/cleanup.h"

#define MEMORY_LIMIT (4 << 20) /* excluding the shared cache */
/*
 * Names cannot be read after a process exits. For this long after an exec the daemon polls quickly,
 * because this process or the next one may be short-lived.
 */
#define STARTUP_PERIOD_NS (500 * NSEC_PER_MSEC)

/* The checks can fail transiently, while the VM starts or the garbage collector moves objects. */
#define FAILED_CHECKS_MAX 20
#define INVALID_STACKS_MAX 200

struct ruby_state {
	struct ruby_names names;
	/* keyed by fingerprint, for frames without a usable digest */
	struct ruby_cache cache;
	bool is_verified, is_disabled;
	unsigned int failed_check_count, invalid_stack_count; /* consecutive failures */
	uint64_t last_check_cycle;
};

static const struct runtime_bpf_program bpf_program = {
	.name = "ruby",
	.feature = "Ruby frames",
	.flags = PROGRAM_COPIES_STACK | PROGRAM_APPLIES_TO_EXECUTABLE | PROGRAM_NEEDS_MM_ID,
	.config_size = sizeof(struct ruby_config),
	.mutable_size = RUBY_CONFIG_MUTABLE_SIZE,
};

static bool ruby_matches_file(const struct elf_file *file)
{
	/*
	 * A program that embeds libruby may have a copy of ruby_version, but not of the function.
	 */
	return elf_file_find_symbol(file, "ruby_version", false, NULL) &&
	       elf_file_find_symbol(file, "rb_thread_current", false, NULL);
}

static int ruby_attach(struct process *process, struct mapping *mapping, void **state,
		       struct error *err)
{
	reader_request_fast_poll_until(process, process->exec_ns + STARTUP_PERIOD_NS);

	struct binary binary;
	if (!binary_open(&binary, process, mapping))
		return -EAGAIN;
	autofree struct ruby_state *ruby = calloc(1, sizeof(*ruby));
	if (!ruby)
		return error_no_memory(err);
	ruby->names.process = process;
	struct ruby_build *build = &ruby->names.build;
	int status = ruby_build_read(build, &binary, err);
	if (status < 0)
		return status;
	/* If the VM has started, verifying now enables digests for the first samples. */
	ruby->is_verified = ruby_names_verify_layout(&ruby->names);
	status = runtime_set_bpf_program(process, &bpf_program, &build->config, err);
	if (status < 0)
		return status;
	*state = take_ptr(&ruby);
	return 0;
}

/* Verify the layout, at most once per poll cycle, and update the BPF configuration on success. */
static bool check_layout(struct ruby_state *ruby)
{
	struct process *process = ruby->names.process;
	if (ruby->is_verified || ruby->last_check_cycle == reader_get_poll_cycle(process))
		return ruby->is_verified;
	ruby->last_check_cycle = reader_get_poll_cycle(process);
	ruby->is_verified = ruby_names_verify_layout(&ruby->names);
	if (ruby->is_verified)
		runtime_set_bpf_program(process, &bpf_program, &ruby->names.build.config, NULL);
	return ruby->is_verified;
}

static void *ruby_inherit_state(void *parent_state, struct process *child)
{
	struct ruby_state *parent = parent_state, *ruby = malloc(sizeof(*ruby));
	if (!ruby)
		return NULL;
	if (!parent->is_disabled)
		check_layout(parent);
	*ruby = (struct ruby_state){ .names = parent->names, .is_verified = parent->is_verified };
	ruby->names.process = child;
	return ruby;
}

static void ruby_clear_cache(void *state)
{
	struct ruby_state *ruby = state;
	ruby_cache_free(&ruby->cache);
}

static size_t ruby_get_memory_usage(const void *state)
{
	return ruby_cache_get_memory_usage(&((const struct ruby_state *)state)->cache);
}

static void ruby_detach(void *state)
{
	ruby_clear_cache(state);
	free(state);
}

static bool read_probe_header(const struct probe_data *data, struct ruby_probe_header *header)
{
	if (data->size < sizeof(*header))
		return false;
	memcpy(header, data->bytes, sizeof(*header));
	return true;
}

static enum step ruby_unwind_frame(void *state, struct walk *walk)
{
	const struct ruby_state *ruby = state;
	struct ruby_probe_header header;
	if (!walk->mapping || walk->mapping->image || !read_probe_header(walk->probe_data, &header))
		return STEP_UNHANDLED;
	return ruby_unwind_yjit_frame(walk, ruby->names.build.image, header.context);
}

static void disable_runtime(struct ruby_state *ruby, const char *component)
{
	ruby->is_disabled = true;
	runtime_add_diagnostic(
		ruby->names.process,
		"no Ruby frames for a build of Ruby %s: its %s are not laid out as expected",
		ruby->names.build.name, component);
}

static bool validate_sample(struct ruby_state *ruby, const struct ruby_probe_header *header,
			    size_t frame_count)
{
	struct process *process = ruby->names.process;
	if (ruby->is_disabled)
		return false;
	if (header->status == RUBY_STACK_INVALID) {
		if (++ruby->invalid_stack_count == INVALID_STACKS_MAX && !ruby->is_verified)
			disable_runtime(ruby, "frames");
		return false;
	}
	ruby->invalid_stack_count = 0;
	if (ruby->is_verified || !frame_count ||
	    ruby->last_check_cycle == reader_get_poll_cycle(process))
		return ruby->is_verified;

	/* Do not count a failure if the process has exited. */
	if (!check_layout(ruby) && process_read_word(process, header->context) &&
	    ++ruby->failed_check_count == FAILED_CHECKS_MAX)
		disable_runtime(ruby, "symbols or classes");
	return ruby->is_verified;
}

static struct ruby_resolved_frame
resolve_frame(struct ruby_state *ruby, const struct sample *sample, const struct ruby_frame *frame)
{
	struct ruby_resolved_frame result =
		ruby_shared_cache_find_frame(&ruby->names, sample, frame);
	if (!result.frame)
		result = ruby_cache_find_frame(&ruby->cache, frame->fingerprint, frame);
	if (!result.frame)
		result = ruby_shared_cache_read_frame(&ruby->names, sample, frame);
	if (!result.frame)
		result = ruby_cache_read_frame(&ruby->cache, frame->fingerprint, &ruby->names,
					       frame);
	if (!result.frame)
		result.frame = ruby_cache_get_unknown_frame(ruby->names.process);
	return result;
}

static void ruby_merge_frames(void *state, struct walk *walk)
{
	struct ruby_state *ruby = state;
	struct ruby_probe_header header;
	if (!read_probe_header(walk->probe_data, &header))
		return;
	struct ruby_stack stack;
	stack.frame_count =
		MIN((walk->probe_data->size - sizeof(header)) / sizeof(struct ruby_frame),
		    RUBY_FRAMES_MAX);
	if (!validate_sample(ruby, &header, stack.frame_count) || !stack.frame_count)
		return;

	for (size_t i = 0; i < stack.frame_count; i++) {
		struct ruby_frame frame;
		memcpy(&frame, walk->probe_data->bytes + sizeof(header) + i * sizeof(frame),
		       sizeof(frame));
		/*
		 * JIT code stores its PC before calling a method, but not before every helper call.
		 */
		if (!i && frame.body && ruby_is_in_compiled_code(&ruby->names.build, walk))
			frame.position = RUBY_NO_POSITION;
		struct ruby_resolved_frame resolved = resolve_frame(ruby, walk->sample, &frame);
		stack.managed[i].frame = resolved.frame;
		stack.info[i].flags = frame.flags;
		stack.info[i].c_function = resolved.c_function;
	}
	bool is_truncated = header.status != RUBY_STACK_COMPLETE;
	ruby_find_native_sps(&ruby->names.build, walk, &stack, is_truncated);
	frame_merge_into_walk(walk, stack.managed, stack.frame_count, is_truncated,
			      ruby->names.build.image);
}

const struct runtime ruby_runtime = {
	.matches_file = ruby_matches_file,
	.library_prefix = "libruby",
	.attach = ruby_attach,
	.detach = ruby_detach,
	.inherit_state = ruby_inherit_state,
	.invalidate_cache = ruby_clear_cache,
	.get_memory_usage = ruby_get_memory_usage,
	.clear_cache = ruby_clear_cache,
	.memory_limit = MEMORY_LIMIT,
	.unwind_frame = ruby_unwind_frame,
	.merge_frames = ruby_merge_frames,
};
