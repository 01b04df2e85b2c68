/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Capturing the current task's user state, for a CPU sample or in a hook. */
#ifndef BPF_CAPTURE_H
#define BPF_CAPTURE_H
#include "daemon/bpf/task.h"
#include "daemon/bpf/user_stack.h"

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, PROGRAM_SETTINGS_MAX);
	__uint(key_size, sizeof(struct address_space_key));
	__uint(value_size, sizeof(struct program_list));
} settings SEC(".maps");

/* Notifies the recorder of new samples; see wakeup.h. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, PAGE_SIZE);
} wakeup_ringbuf SEC(".maps");

/* bpf_ringbuf_query() takes no lock, so checking first avoids contention between CPUs. */
static __always_inline void notify_recorder(void)
{
	__u64 id = bpf_get_current_pid_tgid();
	if (id && !bpf_ringbuf_query(&wakeup_ringbuf, BPF_RB_AVAIL_DATA))
		bpf_ringbuf_output(&wakeup_ringbuf, &id, sizeof(id), BPF_RB_FORCE_WAKEUP);
}

/*
 * Send the user stack of @task, which is the current task and runs as @uid, and tail-call its
 * runtime programs in @programs. @scratch->thread must be filled. Returns true if there is no
 * program, and false if the call fails.
 */
static __always_inline bool capture_user_state(PROGRAM_ARGUMENT argument, struct scratch *scratch,
					       struct task_struct *task, __u32 uid,
					       struct program_array *programs)
{
	struct mm_struct *mm = BPF_CORE_READ(task, mm);
	struct address_space_key key = { scratch->thread.start_stack,
					 BPF_CORE_READ(mm, start_code) };
	struct program_list *list = bpf_map_lookup_elem(&settings, &key);
	if (!list) {
		struct address_space_key program_key = program_make_executable_key(
			uid, key.start_code, BPF_CORE_READ(mm, end_code));
		list = bpf_map_lookup_elem(&settings, &program_key);
	}
	send_user_stack(PROGRAM_GET_CONTEXT(argument), scratch, list ? list->flags : 0);
	if (!list)
		return true;
	if (list->flags & PROGRAM_NEEDS_MM_ID)
		scratch->thread.mm_id = BPF_CORE_READ(mm, context.ctx_id);
	program_run_list(argument, scratch, programs, list);
	return false;
}

#endif
