#include "daemon/runtime/jit/code_history.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/runtime/reader.h"

#define CODE_BLOCK_SIZE 256
#define CODE_BLOCKS_MAX 16384
/* Minimum interval between two reads of a block, until a snapshot needs the block. */
#define OBSERVATION_INTERVAL_NS (250 * NSEC_PER_MSEC)

struct code_block {
	uint64_t hash;
	int64_t unchanged_since_ns; /* INT64_MAX while the block cannot be read */
	int64_t last_read_ns;	    /* Start time of the poll cycle of the last read. */
};

void code_history_free(struct code_history *history)
{
	map_free_pointers(&history->blocks);
	map_free(&history->verified_pcs);
}

size_t code_history_get_memory_usage(const struct code_history *history)
{
	return history->blocks.count * sizeof(struct code_block) +
	       map_get_memory_usage(&history->blocks) +
	       map_get_memory_usage(&history->verified_pcs);
}

static struct code_block *add_block(struct code_history *history, uint64_t address)
{
	if (history->blocks.count >= CODE_BLOCKS_MAX ||
	    history->verified_pcs.count >= CODE_BLOCKS_MAX)
		code_history_free(history);
	struct code_block *block = malloc(sizeof(*block));
	if (!block || !map_put_pointer(&history->blocks, address, block)) {
		free(block);
		return NULL;
	}
	*block = (struct code_block){ .unchanged_since_ns = INT64_MAX, .last_read_ns = INT64_MIN };
	return block;
}

/*
 * Return the time since which the block that contains @pc is unchanged. The block is re-read if the
 * last read is older than @max_age_ns.
 */
static int64_t update_block(struct code_history *history, struct process *process, uint64_t pc,
			    int64_t max_age_ns)
{
	uint64_t address = pc / CODE_BLOCK_SIZE * CODE_BLOCK_SIZE;
	struct code_block *block =
		map_get_pointer(&history->blocks, address) ?: add_block(history, address);
	if (!block)
		return INT64_MAX;
	if (block->last_read_ns >= reader_get_time_ns(process) - max_age_ns)
		return block->unchanged_since_ns;

	block->last_read_ns = reader_get_time_ns(process);
	uint8_t bytes[CODE_BLOCK_SIZE];
	if (!process_read_memory(process, address, bytes, sizeof(bytes)))
		return block->unchanged_since_ns = INT64_MAX;
	uint64_t hash = XXH3_64bits(bytes, sizeof(bytes));
	if (hash != block->hash || block->unchanged_since_ns == INT64_MAX)
		block->unchanged_since_ns = units_get_time_ns(CLOCK_MONOTONIC);
	block->hash = hash;
	return block->unchanged_since_ns;
}

void code_history_observe(struct code_history *history, struct process *process, uint64_t pc)
{
	update_block(history, process, pc, OBSERVATION_INTERVAL_NS);
}

bool code_history_is_unchanged(struct code_history *history, struct process *process,
			       const struct code_range *range, uint64_t pc, int64_t time)
{
	if (update_block(history, process, pc, 0) < time) {
		map_put(&history->verified_pcs, range->start, pc);
		return true;
	}
	/*
	 * A JIT replaces entire functions, so one unchanged block validates the function's range.
	 */
	uint64_t verified_pc = map_get(&history->verified_pcs, range->start);
	return verified_pc - range->start < range->size &&
	       update_block(history, process, verified_pc, 0) < time;
}
