// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The program of every allocation probe. It samples the blocks that an allocator returns by their
 * size, and reports when a sampled block is freed. It only reads the state of the process.
 */
#define PROGRAM_FOR_HOOKS
#include "daemon/bpf/malloc_calls.h"
#include "daemon/bpf/memory_output.h"
#include "daemon/bpf/wait_sampling.h"

#define THREADS_MAX 16384
#define STRATA_MAX 16384
#define SAMPLER_COUNT 16
#define LOST_FREES_MAX (1 << 17)
#define RESEND_BATCH_SIZE 64
/* In eighths of the ring. The remainder is left for new events. */
#define RESEND_RING_USAGE_MAX 6
/* Samples per second of one stratum, while the ring is nearly empty. */
#define STRATUM_RATE 1024
#define HASH_MULTIPLIER 0x9e3779b97f4a7c15ULL

#define DEFINE_HASH(name, kind, key_type, value_type, entry_count, flags)                          \
	struct {                                                                                   \
		__uint(type, kind);                                                                \
		__uint(map_flags, flags);                                                          \
		__uint(max_entries, entry_count);                                                  \
		__uint(key_size, sizeof(key_type));                                                \
		__uint(value_size, sizeof(value_type));                                            \
	} name SEC(".maps");

struct malloc_thread {
	struct malloc_call_stack stack;
	/* A call site that has a sampler to itself gets a nearly exact total. */
	struct wait_sampler samplers[SAMPLER_COUNT];
};

/* The calls of one process that have the same return address and a similar size. */
struct stratum_key {
	__u64 return_address;
	__u32 tgid, size_class;
};

DEFINE_HASH(sites, BPF_MAP_TYPE_HASH, __u32, struct malloc_site, MALLOC_SITES_MAX, 0)
/* Preallocated, because otherwise an insertion fails when the kernel's per-CPU cache is empty. */
DEFINE_HASH(blocks, BPF_MAP_TYPE_HASH, struct malloc_block_key, struct malloc_block,
	    MALLOC_BLOCKS_MAX, 0)
DEFINE_HASH(threads, BPF_MAP_TYPE_LRU_HASH, __u32, struct malloc_thread, THREADS_MAX, 0)
DEFINE_HASH(strata, BPF_MAP_TYPE_LRU_HASH, struct stratum_key, struct wait_stratum, STRATA_MAX, 0)
/* The sampling period in bytes, or 0 once the recording has stopped. */
DEFINE_ARRAY(periods, BPF_MAP_TYPE_ARRAY, __u64, 1)
DEFINE_ARRAY(zeroed_threads, BPF_MAP_TYPE_ARRAY, struct malloc_thread, 1)

/* The records of the frees that did not fit in the ring. */
struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, LOST_FREES_MAX);
	__uint(value_size, sizeof(struct memory_record));
} lost_frees SEC(".maps");

static __u32 wait_get_random(void)
{
	return bpf_get_prandom_u32();
}

static __always_inline __u32 get_current_tid(void)
{
	return bpf_get_current_pid_tgid();
}

static __always_inline struct malloc_thread *get_thread(void)
{
	__u32 tid = get_current_tid();
	struct malloc_thread *thread = bpf_map_lookup_elem(&threads, &tid);
	if (thread)
		return thread;
	thread = zeroed_threads_at(0);
	if (thread)
		bpf_map_update_elem(&threads, &tid, thread, BPF_NOEXIST);
	return bpf_map_lookup_elem(&threads, &tid);
}

static __always_inline struct malloc_block_key make_block_key(__u64 address)
{
	struct task_struct *task = bpf_get_current_task_btf();
	return (struct malloc_block_key){ BPF_CORE_READ(task, mm, context.ctx_id), address };
}

static __always_inline struct malloc_block *find_block(__u64 address)
{
	struct malloc_block_key key = make_block_key(address);
	return bpf_map_lookup_elem(&blocks, &key);
}

/* Report that the block at @address is freed, if it was sampled. */
__noinline int release_block(__u64 address)
{
	struct malloc_block_key key = make_block_key(address);
	/* Unlike a deletion, a lookup takes no lock. */
	if (!bpf_map_lookup_elem(&blocks, &key))
		return 0;
	struct memory_record record = { .event = { .type = MEMORY_EVENT_FREED,
						   .address = address } };
	complete_memory_record(&record);
	/* If the queue is full too, the next allocation at @address releases the block. */
	if (write_event_record(&record.header, sizeof(record)) ||
	    (int)bpf_map_push_elem(&lost_frees, &record, BPF_ANY) == 0)
		bpf_map_delete_elem(&blocks, &key);
	return 0;
}

/* Return the base-4 logarithm of @size, which must be below 2^48. */
static __always_inline __u32 get_size_class(__u64 size)
{
	__u32 size_class = 0;
	for (__u32 shift = 0; shift < 48; shift += 2)
		size_class += -(size >> shift) >> 63;
	return size_class;
}

/* Keep a limited number of samples per second of the stratum. Returns the new @weight, or 0. */
__noinline __u64 limit_sample_rate(__u64 return_address, __u64 size_class, __u64 weight)
{
	struct stratum_key key = { return_address, bpf_get_current_pid_tgid() >> 32, size_class };
	struct wait_stratum *stratum = bpf_map_lookup_elem(&strata, &key);
	if (!stratum) {
		bpf_map_update_elem(&strata, &key, &(struct wait_stratum){}, BPF_NOEXIST);
		stratum = bpf_map_lookup_elem(&strata, &key);
	}
	if (!stratum)
		return weight;
	__u64 rate = STRATUM_RATE >> 2 * get_hook_ring_usage() ?: 1;
	return wait_stratum_thin(stratum, bpf_ktime_get_ns(), weight, rate, 1);
}

/* Return the bytes that a block of @size represents, or 0 if it is not sampled. */
__noinline __u64 sample_block(__u64 size, __u64 return_address)
{
	struct malloc_thread *thread = get_thread();
	struct hook_control *control = get_hook_control();
	__u64 *base_period = periods_at(0);
	if (!thread || !control || !base_period || !*base_period || !size)
		return 0;
	__u64 period = *base_period * (control->allocation_period_factor ?: 1);
	__u64 size_class = get_size_class(size), weight = size;
	if (size < period) {
		/* The sampler sums probabilities, so a change of the period causes no bias. */
		__u64 probability = size * WAIT_PROBABILITY_ONE / period ?: 1;
		__u64 index = (return_address + size_class) * HASH_MULTIPLIER >> 32;
		barrier_var(index);
		__u64 point_count = wait_sampler_advance(&thread->samplers[index % SAMPLER_COUNT],
							 probability, WAIT_PROBABILITY_ONE);
		weight = point_count * size * WAIT_PROBABILITY_ONE / probability;
	}
	return weight ? limit_sample_rate(return_address, size_class, weight) : 0;
}

__noinline int add_block(__u64 address, __u64 size, __u64 weight)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct hook_control *control = get_hook_control();
	if (!control || !should_record_task(task, control))
		return 0;
	struct malloc_block_key key = make_block_key(address);
	struct malloc_block block = { .pid = get_task_pid(task) };
	/* Before Linux 6.4, only the lower half of the result of a map operation is valid. */
	if ((int)bpf_map_update_elem(&blocks, &key, &block, BPF_ANY) < 0) {
		__sync_fetch_and_add(&control->lost_count, 1);
		return 0;
	}
	capture_memory_sample(&(struct memory_event){ .type = MEMORY_EVENT_ALLOCATED,
						      .address = address,
						      .size = size,
						      .weight_bytes = weight });
	return 0;
}

/* Handle a function that is about to return @result with the stack pointer @sp. */
__noinline int handle_return(__u64 result, __u64 sp)
{
	struct malloc_thread *thread = get_thread();
	struct malloc_call call;
	if (!thread || !malloc_end_call(&thread->stack, sp, &call))
		return 0;
	if (call.signature == SIGNATURE_POSIX_MEMALIGN)
		result = (__u32)result ? 0 : program_read_word(call.pointer);
	bool is_new_block = malloc_claim_result(&thread->stack, &call, result);

	/*
	 * A realloc() that fails keeps its block. After one that succeeds, another thread may
	 * already have a sampled block at the old address.
	 */
	if (call.signature == SIGNATURE_REALLOC && (result || !call.size)) {
		struct malloc_block *block = find_block(call.pointer);
		if (block && block->resizing_tid == get_current_tid())
			release_block(call.pointer);
	}
	if (!is_new_block)
		return 0;
	/* Any earlier block at this address is free, even if no probe has seen that. */
	release_block(result);
	__u64 weight = sample_block(call.size, program_read_word(sp));
	return weight ? add_block(result, call.size, weight) : 0;
}

static __always_inline void begin_call(enum malloc_signature signature,
				       const struct user_regs *regs)
{
	struct malloc_block *block = signature == SIGNATURE_REALLOC ? find_block(regs->di) : NULL;
	if (block)
		block->resizing_tid = get_current_tid();
	struct malloc_thread *thread = get_thread();
	if (thread)
		malloc_begin_call(&thread->stack, signature, regs);
}

/* What remains to be done for a probe. Fields that do not apply are 0. */
struct probe_actions {
	__u64 freed_address;
	__u64 result, return_sp;
};

/*
 * Read the registers at @context, begin any call, and fill @actions. This is a separate frame,
 * because the verifier of Linux 6.1 allows 512 bytes of stack for a whole call chain.
 */
static __noinline void decode_probe(const void *context, __u64 event_index,
				    struct probe_actions *actions)
{
	struct user_regs regs;
	if (bpf_probe_read_kernel(&regs, sizeof(regs), context) < 0)
		return;
	__u32 key = malloc_make_site_key(event_index, regs.ip);
	const struct malloc_site *site = bpf_map_lookup_elem(&sites, &key);
	if (!site)
		return;
	struct malloc_return path = site->returns[false];
	if (malloc_test_condition(site->condition, regs.flags))
		path = site->returns[true];
	if (path.result.is_known) {
		actions->result = malloc_evaluate_expression(path.result, &regs);
		actions->return_sp = malloc_evaluate_expression(path.sp, &regs);
	}
	if (site->signature == SIGNATURE_FREE)
		actions->freed_address = regs.di;
	else if (site->signature)
		begin_call(site->signature, &regs);
}

SEC("uprobe") int handle_probe(void *context)
{
	struct probe_actions actions = {};
	decode_probe(context, bpf_get_attach_cookie(context), &actions);
	if (actions.freed_address)
		release_block(actions.freed_address);
	if (actions.return_sp)
		handle_return(actions.result, actions.return_sp);
	return 0;
}

/* Move the oldest record of lost_frees to the ring. Returns whether one was moved. */
__noinline int resend_lost_free(void)
{
	struct memory_record record = {};
	if (get_hook_ring_usage() >= RESEND_RING_USAGE_MAX ||
	    (int)bpf_map_peek_elem(&lost_frees, &record) < 0 ||
	    !write_event_record(&record.header, sizeof(record)))
		return false;
	bpf_map_pop_elem(&lost_frees, &record);
	return true;
}

/* The supervisor runs this program directly. It returns whether it should be run again. */
SEC("raw_tp") int resend_lost_frees(void *context)
{
	for (int i = 0; i < RESEND_BATCH_SIZE; i++)
		if (!resend_lost_free())
			return false;
	return true;
}
