/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The arithmetic that selects and weights pages.
 *
 * Each aligned block of one period has one sample point: a page that is chosen by a hash of the
 * block's address and of a seed, which identifies the address space. A page is sampled, with the
 * weight of one period, if it is a sample point. This is unbiased, and a contiguous range is off by
 * less than two periods. The point of a block is also the point of one of its halves, so the hooks
 * can recognize a copy of a sampled page, whatever the period is by then.
 */
#ifndef BPF_PAGE_SAMPLING_H
#define BPF_PAGE_SAMPLING_H
#include "daemon/bpf/memory_shared.h"

#define PAGE_PERIOD_MIN (1ULL << PAGE_PERIOD_SHIFT_MIN)
#define PAGE_PERIOD_SHIFT_MAX 32
/* The recently touched bytes of a stratum are one to two times this many periods. */
#define PAGE_STRATUM_PERIOD_COUNT 1024
#define PAGE_STRATUM_HALF_LIFE_NS (1ULL << 34)

/* Return 32 pseudorandom bits for the block of 2^@shift bytes that contains @address. */
static inline __u64 page_hash_block(__u64 seed, __u64 address, __u64 shift)
{
	__u64 hash = (address >> shift << 6 | shift) + seed * 0x9e3779b97f4a7c15;
	hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
	return (hash ^ hash >> 27) * 0x94d049bb133111eb >> 32;
}

/* Return the sample point, for the shortest period, of the block that contains @address. */
static inline __u64 page_find_base_point(__u64 seed, __u64 address)
{
	__u64 offset = page_hash_block(seed, address, PAGE_PERIOD_SHIFT_MIN) << MEMORY_PAGE_SHIFT;
	return (address & -PAGE_PERIOD_MIN) + offset % PAGE_PERIOD_MIN;
}

/* Return the sample point of the block of 2^@period_shift bytes that contains @address. */
static inline __u64 page_find_point(__u64 seed, __u64 address, __u64 period_shift)
{
	address = address >> period_shift << period_shift;
	for (__u64 shift = PAGE_PERIOD_SHIFT_MAX; shift > PAGE_PERIOD_SHIFT_MIN; shift--) {
		/* 1 if shift <= period_shift. A branch would multiply the verifier's states. */
		__u64 is_in_period = (shift - period_shift - 1) >> 63;
		address |= (page_hash_block(seed, address, shift) & is_in_period) << (shift - 1);
	}
	return page_find_base_point(seed, address);
}

/* Return whether the @size bytes at @address contain a sample point of any period. */
static inline bool page_range_has_point(__u64 seed, __u64 address, __u64 size)
{
	return size > PAGE_PERIOD_MIN || page_find_base_point(seed, address) - address < size ||
	       page_find_base_point(seed, address + size - 1) - address < size;
}

/* The pages of one process, or of all new processes of one executable. */
struct page_stratum {
	__u64 recent_bytes; /* an estimate, which halves in each PAGE_STRATUM_HALF_LIFE_NS */
	__u64 decay_ns;	    /* when it last did so */
};

/* Add @size bytes at the time @now to @stratum, and return its recent bytes. */
static inline __u64 page_stratum_add_bytes(struct page_stratum *stratum, __u64 size, __u64 now)
{
	__s64 age_ns = now - stratum->decay_ns;
	if (age_ns >= (__s64)PAGE_STRATUM_HALF_LIFE_NS) {
		__u64 half_life_count = (__u64)age_ns / PAGE_STRATUM_HALF_LIFE_NS;
		stratum->recent_bytes =
			half_life_count < 64 ? stratum->recent_bytes >> half_life_count : 0;
		stratum->decay_ns = now;
	}
	return stratum->recent_bytes += size;
}

/* Return the base-2 logarithm of the longest valid period of at most @period, or the shortest. */
static inline __u64 page_get_period_shift(__u64 period)
{
	__u64 shift = PAGE_PERIOD_SHIFT_MIN;
	for (__u64 next = PAGE_PERIOD_SHIFT_MIN + 1; next <= PAGE_PERIOD_SHIFT_MAX; next++)
		shift += -(period >> next) >> 63;
	return shift;
}

#endif
