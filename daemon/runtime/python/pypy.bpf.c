// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Captures the chain of frames that PyPy maintains for vmprof. JIT traces are looked up in the code
 * map at sample time, because their memory is reused after they are freed.
 */
#include "daemon/bpf/arrays.h"
#include "daemon/runtime/python/pypy_shared.h"

#define TAG_INTERPRETED 1
#define TAG_JITTED 3

#define GUARD_EXIT_PUSH_SIZE 16 /* bytes that a trace pushes when a guard fails */

#define MAP_STEPS_MAX 128
#define RANGES_MAX 512

_Static_assert(PYPY_FRAMES_MAX * sizeof(struct pypy_frame) <= PROBE_DATA_MAX,
	       "the frames must fit in the probe data");

struct chain_entry {
	__u64 next, value, tag;
};

struct trace {
	__u32 size, word_count;
	__u64 words;
};

/*
 * The code range of one function in a trace. The ranges of the functions inlined into it follow, up
 * to word @next_index.
 */
struct range {
	__u64 id, start, end, next_index;
};

struct loop_state {
	__u64 frame_count, entry;
	__u64 node, level;
	struct trace trace;
	__u64 word_index;
};

DEFINE_LOOP_STATE(struct loop_state)

/* Append a frame to the probe data. The last slot is reserved for PYPY_TRUNCATED. */
__noinline int add_frame(__u32 kind, __u32 id, __u64 address)
{
	struct scratch *scratch = program_get_scratch();
	struct loop_state *loop = get_loop_state();
	if (!scratch || !loop)
		return 0;
	__u64 index = loop->frame_count;
	if (index >= PYPY_FRAMES_MAX || (index == PYPY_FRAMES_MAX - 1 && kind != PYPY_TRUNCATED))
		return 0;
	((struct pypy_frame *)scratch->data)[index] = (struct pypy_frame){ kind, id, address };
	loop->frame_count = index + 1;
	return 1;
}

/* Take one skip list step towards the last node at or below @pc. Returns whether to continue. */
__noinline int advance_search(__u64 pc)
{
	struct loop_state *loop = get_loop_state();
	if (!loop)
		return 0;
	__u64 next = program_read_word(loop->node + offsetof(struct pypy_map_node, next) +
				       loop->level * sizeof(__u64));
	if (next && program_read_word(next) <= pc) {
		loop->node = next;
		return 1;
	}
	return loop->level-- != 0;
}

/* Capture the next range if it contains @offset. Returns whether to continue. */
__noinline int capture_next_range(__u64 offset, __u64 sp)
{
	struct loop_state *loop = get_loop_state();
	struct range range;
	if (!loop || loop->word_index >= loop->trace.word_count ||
	    bpf_probe_read_user(&range, sizeof(range),
				(void *)(loop->trace.words + loop->word_index * sizeof(__u64))) < 0)
		return 0;
	/* The first range is the trace's root function, which also owns the entry and exit code. */
	bool is_first = !loop->word_index;
	if (!is_first && range.start > offset)
		return 0;
	if (!is_first && range.end <= offset) {
		loop->word_index = range.next_index;
		return range.next_index != 0;
	}
	loop->word_index += sizeof(range) / sizeof(__u64);
	return add_frame(is_first ? PYPY_TRACE : PYPY_INLINED, range.id, sp);
}

/* Capture the frames of the trace at @pc. Returns whether @code_map contains such a trace. */
__noinline int capture_trace(__u64 code_map, __u64 pc, __u64 sp)
{
	struct loop_state *loop = get_loop_state();
	if (!loop || !code_map)
		return 0;
	loop->node = code_map;
	loop->level = PYPY_MAP_HEIGHT - 1;
	loop->word_index = 0;
	for (__u32 i = 0; i < MAP_STEPS_MAX && advance_search(pc); i++)
		;

	__u64 offset = pc - program_read_word(loop->node);
	__u64 trace = program_read_word(loop->node + offsetof(struct pypy_map_node, trace));
	if (bpf_probe_read_user(&loop->trace, sizeof(loop->trace), (void *)trace) >= 0 &&
	    offset < loop->trace.size)
		for (__u32 i = 0; i < RANGES_MAX && capture_next_range(offset, sp); i++)
			;
	return loop->word_index != 0;
}

/* Capture loop->entry and advance to the next chain entry. Returns whether to continue. */
__noinline int capture_entry(void)
{
	struct scratch *scratch = program_get_scratch();
	struct loop_state *loop = get_loop_state();
	struct chain_entry entry;
	if (!scratch || !loop || !loop->entry || loop->frame_count >= PYPY_FRAMES_MAX - 1 ||
	    bpf_probe_read_user(&entry, sizeof(entry), (void *)loop->entry) < 0)
		return 0;

	if (entry.tag == TAG_INTERPRETED) {
		add_frame(PYPY_INTERPRETED, entry.value, loop->entry);
	} else if (entry.tag == TAG_JITTED) {
		const struct pypy_config *config = (void *)scratch->setting.config;
		__u64 sp = entry.value, sp_distance = sp - scratch->thread.regs.sp;
		/* If the trace has made a call, the return address is just below its SP. */
		if (!(sp_distance &&
		      capture_trace(config->code_map, program_read_word(sp - 8) - 1, sp)) &&
		    !(sp_distance <= GUARD_EXIT_PUSH_SIZE &&
		      capture_trace(config->code_map, scratch->thread.regs.ip, sp)))
			add_frame(PYPY_UNMAPPED, 0, sp);
	} else {
		return 0;
	}
	loop->entry = entry.next;
	return 1;
}

RUNTIME_PROGRAM(context, scratch)
{
	const struct pypy_config *config = (void *)scratch->setting.config;
	struct loop_state *loop = get_loop_state();
	__u64 thread = tls_get_address(&config->thread_tls, scratch->thread.fs_base);
	if (!loop || (__u32)program_read_word(thread) != PYPY_THREAD_READY)
		return;

	loop->frame_count = 0;
	loop->entry = program_read_word(thread + PYPY_THREAD_CHAIN);
	for (__u32 i = 0; i < PYPY_FRAMES_MAX && capture_entry(); i++)
		;
	if (loop->entry)
		add_frame(PYPY_TRUNCATED, 0, 0);
	program_send_probe_data(context, scratch, loop->frame_count * sizeof(struct pypy_frame));
}
