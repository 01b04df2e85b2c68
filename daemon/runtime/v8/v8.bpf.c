// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Records the function of each JavaScript frame at sample time. The stack holds only addresses,
 * which V8 may reuse for other functions before the daemon processes the sample.
 */
#include "daemon/runtime/v8/v8_shared.h"

#include "daemon/bpf/program.h"

#define FRAMES_MAX 1024
#define CODE_RANGE (128 << 20)

/* The stack slots around a frame pointer. */
struct frame {
	__u64 closure, context, caller_fp, return_address;
};

/* The layout of scratch->data. Only @identities is sent. */
struct walk_state {
	struct v8_frame_identity identities[V8_FRAME_IDENTITIES_MAX];
	__u64 identity_count, fp, pc;
	__u64 script, script_id; /* cached from the previous frame */
};

static __always_inline bool read_user_memory(__u64 address, void *data, __u32 size)
{
	return bpf_probe_read_user(data, size, (void *)address) == 0;
}

static __always_inline bool is_tagged_pointer(__u64 word)
{
	return (word & 7) == 1;
}

static __always_inline void record_frame_identity(const struct v8_config *config,
						  struct walk_state *state, __u64 closure)
{
	struct {
		__u64 script;
		__u8 unused[V8_SCRIPT_TO_LITERAL_ID - 8];
		__s32 literal_id;
	} fields;
	__u64 shared_info = program_read_word(closure - 1 + config->shared_info_offset),
	      index = state->identity_count;
	if (!is_tagged_pointer(shared_info) ||
	    !read_user_memory(shared_info - 1 + config->script_offset, &fields, sizeof(fields)))
		return;
	barrier_var(index);
	if (index >= V8_FRAME_IDENTITIES_MAX)
		return;
	struct v8_frame_identity *identity = &state->identities[index];
	*identity = (struct v8_frame_identity){ .shared_info = shared_info,
						.frame = state->fp,
						.pc = state->pc };
	state->identity_count++;
	if (fields.literal_id < 0)
		return;

	if (fields.script != state->script) {
		state->script = fields.script;
		state->script_id = program_read_word(fields.script - 1 + V8_SCRIPT_ID_OFFSET) >> 32;
	}
	identity->function_id =
		v8_make_function_id(fields.script, state->script_id, fields.literal_id);
	__u64 words[V8_CODE_BLOCK_SIZE / 8];
	if (read_user_memory(v8_get_code_block_start(state->pc), words, sizeof(words)))
		identity->code_hash = v8_hash_code_block(state->pc, words);
}

/*
 * Record the current frame and advance to its caller. Returns whether there is a caller. The
 * function is global so that it is verified only once.
 */
__noinline int unwind_frame(void)
{
	struct scratch *scratch = program_get_scratch();
	if (!scratch)
		return false;
	struct walk_state *state = (void *)scratch->data;
	struct frame frame;
	if (!read_user_memory(state->fp - 16, &frame, sizeof(frame)))
		return false;
	if (is_tagged_pointer(frame.context) && is_tagged_pointer(frame.closure))
		record_frame_identity((void *)scratch->setting.config, state, frame.closure);
	bool has_caller = frame.caller_fp > state->fp;
	state->fp = frame.caller_fp;
	state->pc = frame.return_address - 1;
	return has_caller;
}

RUNTIME_PROGRAM(context, scratch)
{
	struct walk_state *state = (void *)scratch->data;
	state->identity_count = state->script = 0;

	/*
	 * If the top of the stack is a return address, the sampled code has no frame, and the frame
	 * pointer is its caller's.
	 */
	__u64 top = program_read_word(scratch->thread.regs.sp);
	if (top == scratch->thread.regs.bp)
		top = program_read_word(scratch->thread.regs.sp + 8);
	if (top - program_read_word(scratch->thread.regs.bp + 8) + CODE_RANGE < 2ULL * CODE_RANGE) {
		state->fp = V8_NO_FRAME;
		state->pc = scratch->thread.regs.ip;
		if (is_tagged_pointer(scratch->thread.regs.di))
			record_frame_identity((void *)scratch->setting.config, state,
					      scratch->thread.regs.di);
		state->fp = scratch->thread.regs.bp;
		state->pc = top - 1;
		unwind_frame();
	}
	state->fp = scratch->thread.regs.bp;
	state->pc = scratch->thread.regs.ip;
	for (int i = 0; i < FRAMES_MAX && unwind_frame(); i++)
		;
	if (state->identity_count)
		program_send_probe_data(context, scratch,
					state->identity_count * sizeof(struct v8_frame_identity));
}
