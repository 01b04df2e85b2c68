#include "daemon/runtime/python/pypy_stack.h"

/* All traces have the same frame layout. */
#define TRACE_FRAME_SIZE 192
#define TRACE_SAVED_BP 96

#define ENTRY_MISSES_MAX 8
#define SAVED_REGISTERS 6

/* Return the SP of the innermost trace at or above @sp, or 0 if there is none. */
static uint64_t find_enclosing_trace(const struct walk *walk, uint64_t sp)
{
	struct pypy_chain chain = pypy_get_chain(walk);
	for (size_t i = 0; i < chain.frame_count; i++)
		if (pypy_is_trace(&chain.frames[i]) && chain.frames[i].address >= sp)
			return chain.frames[i].address;
	return 0;
}

static enum step unwind_trace(struct walk *walk, uint64_t sp)
{
	uint64_t pc, bp;
	if (!walk_read_word(walk, sp + TRACE_FRAME_SIZE - sizeof(pc), &pc) ||
	    !walk_read_word(walk, sp + TRACE_SAVED_BP, &bp))
		return STEP_FAILED;
	return walk_set_caller(walk, pc, sp + TRACE_FRAME_SIZE, bp);
}

static bool is_jit_mapping(struct process *process, struct mapping *mapping)
{
	return mapping && mapping_is_anonymous(process, mapping);
}

enum step pypy_unwind_frame(void *, struct walk *walk)
{
	if (!walk->probe_data->bytes || !is_jit_mapping(walk->process, walk->mapping))
		return STEP_UNHANDLED;
	uint64_t pc, sp = walk->regs.value[REG_SP], trace = find_enclosing_trace(walk, sp);
	if (!trace || trace - sp > TRACE_FRAME_SIZE)
		return STEP_UNHANDLED;

	/*
	 * The code just below a trace's SP is either a routine that the trace called, such as the
	 * write barrier, or a trace that is not in the chain yet. Otherwise it is the trace itself,
	 * pushing words as it exits.
	 */
	walk_push_native_frame(walk, FRAME_INTERPRETER_INTERNAL);
	if (trace != sp && walk_read_word(walk, trace - sizeof(pc), &pc) &&
	    is_jit_mapping(walk->process, process_find_mapping(walk->process, pc)))
		return walk_set_caller(walk, pc, trace, 0);
	return unwind_trace(walk, trace);
}

/* Return the index of the outermost native frame below @limit that saved @value, or -1. */
static ssize_t find_saved_register(struct walk *walk, ssize_t limit, uint64_t value)
{
	for (ssize_t i = limit - 1; i >= 0; i--) {
		uint64_t word, end = walk->frames[i + 1].sp - sizeof(word);
		uint64_t start = MAX(walk->frames[i].sp, end - SAVED_REGISTERS * sizeof(word));
		for (uint64_t slot = start; slot < end && walk_read_word(walk, slot, &word);
		     slot += sizeof(word))
			if (word == value)
				return i;
	}
	return -1;
}

/*
 * The native function that created a chain entry keeps the entry's address in a callee-saved
 * register, which one of its first callees pushes. Copies in deeper frames may be stale values from
 * calls that have returned.
 */
void pypy_find_native_sps(struct walk *walk, struct pypy_chain chain, uint64_t *native_sps)
{
	ssize_t limit = (ssize_t)walk->frame_count - 1;
	for (size_t i = chain.frame_count, miss_count = 0; i-- && miss_count < ENTRY_MISSES_MAX;) {
		if (chain.frames[i].kind != PYPY_INTERPRETED)
			continue;
		ssize_t index = find_saved_register(walk, limit, chain.frames[i].address);
		if (index < 0) {
			miss_count++;
			continue;
		}
		native_sps[i] = walk->frames[index].sp;
		limit = index;
	}
}
