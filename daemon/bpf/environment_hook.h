/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The environment of program.h for the hooks. Records go to the hook ring, which all CPUs
 * share. It is separate from the perf rings, because a CPU sample can interrupt a capture, and
 * because its events must not displace CPU samples. No function needs the program's context, so the
 * loader can give the same object the program type of any hook.
 */
#ifndef BPF_ENVIRONMENT_HOOK_H
#define BPF_ENVIRONMENT_HOOK_H
#include "daemon/bpf/environment_kernel.h"
#include "daemon/bpf/hook_shared.h"

#define PROGRAM_SECTION "raw_tp"
#define PROGRAM_ARGUMENT void *
#define PROGRAM_CONTEXT int
#define PROGRAM_GET_CONTEXT(argument) 0

/* The loader sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, PAGE_SIZE);
} hook_ring SEC(".maps");

/* The recorder always polls this ring buffer. A record in it says that the hook ring is filling. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, PAGE_SIZE);
} watermark_ringbuf SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct hook_control));
} hook_control SEC(".maps");

struct hook_capture {
	__u64 start_ns; /* 0 unless a capture is in progress on this CPU */
	struct copy_header header;
	struct hook_event event;
};

DEFINE_ARRAY(hook_captures, BPF_MAP_TYPE_PERCPU_ARRAY, struct hook_capture, 1)

static __always_inline struct hook_control *get_hook_control(void)
{
	__u32 zero = 0;
	return bpf_map_lookup_elem(&hook_control, &zero);
}

/* Return how many eighths of the ring are in use. */
static __always_inline __u64 get_hook_ring_usage(void)
{
	return bpf_ringbuf_query(&hook_ring, BPF_RB_AVAIL_DATA) * 8 /
	       bpf_ringbuf_query(&hook_ring, BPF_RB_RING_SIZE);
}

static __always_inline __u64 get_hook_event_size(const struct hook_event *event)
{
	/* The mask changes nothing, but gives the verifier a bound. */
	return HOOK_EVENT_FIXED_SIZE +
	       (event->kernel_depth & HOOK_KERNEL_DEPTH_MAX) * sizeof(__u64);
}

/*
 * The last quarter of the ring is reserved for events, so an overload drops stacks but no events.
 */
__noinline int update_memory_flag(void)
{
	struct hook_capture *capture = hook_captures_at(0);
	if (capture && get_hook_ring_usage() >= 6)
		capture->event.flags &= ~HOOK_HAS_MEMORY;
	return capture && capture->event.flags & HOOK_HAS_MEMORY;
}

static __always_inline void program_write_record(PROGRAM_CONTEXT context,
						 struct copy_header *record, __u64 size)
{
	/* Otherwise clang leaves the argument undefined, which the verifier rejects. */
	barrier_var(context);
	if (update_memory_flag())
		bpf_ringbuf_output(&hook_ring, record, size, BPF_RB_NO_WAKEUP);
}

/* Write an event record of @size bytes, header included, or count it as lost and return false. */
static __always_inline bool write_event_record(struct copy_header *record, __u64 size)
{
	struct hook_control *control = get_hook_control();
	bool is_written = bpf_ringbuf_output(&hook_ring, record, size, BPF_RB_NO_WAKEUP) >= 0;
	if (!is_written && control)
		__sync_fetch_and_add(&control->lost_count, 1);
	if (get_hook_ring_usage() >= 2 && !bpf_ringbuf_query(&watermark_ringbuf, BPF_RB_AVAIL_DATA))
		bpf_ringbuf_output(&watermark_ringbuf, record, sizeof(*record),
				   BPF_RB_FORCE_WAKEUP);
	return is_written;
}

static __always_inline int program_finish_capture(void)
{
	struct hook_capture *capture = hook_captures_at(0);
	struct hook_control *control = get_hook_control();
	if (!capture || !control)
		return 0;
	__u64 size = get_hook_event_size(&capture->event);
	capture->header.kind = COPY_HOOK_EVENT;
	capture->header.size = size;
	write_event_record(&capture->header, sizeof(capture->header) + size);
	__sync_fetch_and_add(&control->hook_ns, bpf_ktime_get_ns() - capture->start_ns);
	capture->start_ns = 0;
	return 0;
}

#endif
