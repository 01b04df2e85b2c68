/*
 * One parsed perf sample. Its pointers refer to a ring buffer and are valid until the next record
 * is read.
 */
#ifndef SAMPLE_H
#define SAMPLE_H
#include <stddef.h>
#include <string.h>

#include "daemon/arch/arch.h"
#include "daemon/bpf/shared.h"

#define SAMPLE_RANGES_MAX 192

#define CACHE_LINE_SIZE 64

/* A copy of a range of the process's memory, captured at the time of the sample. */
struct memory_range {
	uint64_t address;
	size_t size;
	const uint8_t *data;
};

/* The payload that one runtime BPF program sent with the sample (bpf/program.h). */
struct probe_data {
	uint64_t cookie;      /* identifies the program and its configuration */
	const uint8_t *bytes; /* 4-byte aligned; NULL if nothing was sent */
	size_t size;
};

struct sample {
	int64_t time; /* CLOCK_MONOTONIC */
	uint32_t pid, tid, cpu;
	uint32_t uid;	    /* effective; UINT32_MAX without BPF */
	uint64_t cgroup_id; /* in the perf_event cgroup hierarchy, or 0 */
	uint8_t event;
	uint8_t timer_index; /* below CLOCK_TIMER_COUNT; 0 unless the event is a clock */
	bool was_blocked;    /* written by the program of bpf/blocked_samples.h */
	bool in_kernel;
	/* In a KVM guest. @in_kernel is also set, but @ip is not a host address. */
	bool in_guest;
	uint64_t ip;
	const uint64_t *kernel_callchain; /* innermost first, starting at @ip */
	size_t kernel_depth;

	/*
	 * The user-space word size: 8, 4 in a 32-bit process, or 0 if the task has no user-space
	 * state.
	 */
	uint8_t word_size;
	struct regs regs;
	const void *callee_saved_regs; /* from BPF, for regs_parse_sample(); or NULL */
	/*
	 * The user stack and the memory that runtime BPF programs captured. Ranges may be adjacent,
	 * overlapping or disjoint.
	 */
	struct memory_range ranges[SAMPLE_RANGES_MAX];
	size_t range_count;

	/*
	 * A runtime receives its own entry as walk->probe_data, and must not use the other entries.
	 */
	struct probe_data probe_data[PROGRAM_LIST_MAX];
	size_t probe_data_count;
};

/*
 * Copy @size bytes at @address from the captured ranges to @data. Returns false if any byte was not
 * captured.
 */
bool sample_read_memory(const struct sample *sample, uint64_t address, void *data, size_t size);

/*
 * Add @data to @sample. It replaces any entry with the same cookie, which belongs to a lost sample.
 */
void sample_add_probe_data(struct sample *sample, struct probe_data data);

/* Add the @size bytes at @data, which may be NULL, as the process's memory at @address. */
void sample_add_memory_range(struct sample *sample, uint64_t address, const void *data,
			     size_t size);

/* Add the record of a BPF program that has @header and the payload @data, which may be NULL. */
void sample_add_record(struct sample *sample, const struct copy_header *header, const void *data);

#endif
