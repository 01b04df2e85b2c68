/*
 * Tracks how long the machine code at sampled addresses has been unchanged. A snapshot, such as
 * HotSpot's perf map, is accurate only at the time it is written. It is used to symbolize a sample
 * only if the bytes at the code's address were the same before the snapshot and after the sample.
 */
#ifndef JIT_CODE_HISTORY_H
#define JIT_CODE_HISTORY_H
#include "daemon/runtime/jit/code_map.h"
#include "libutil/map.h"

struct process;

/* A zeroed history is empty. */
struct code_history {
	struct map blocks; /* struct code_block, by address */
	/* Range start address -> the last PC that verified the range as unchanged. */
	struct map verified_pcs;
};

void code_history_free(struct code_history *history);
size_t code_history_get_memory_usage(const struct code_history *history);

/* Record the bytes around @pc in @process, so that a future snapshot can be validated. */
void code_history_observe(struct code_history *history, struct process *process, uint64_t pc);

/*
 * Return whether the code of @range, which contains @pc, has been unchanged from @time
 * (CLOCK_MONOTONIC) until the current poll cycle.
 */
bool code_history_is_unchanged(struct code_history *history, struct process *process,
			       const struct code_range *range, uint64_t pc, int64_t time);

#endif
