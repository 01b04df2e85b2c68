/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Definitions shared by the allocation probes (malloc.bpf.c) and the daemon.
 * doc/internals/memory.md describes the method.
 */
#ifndef BPF_MALLOC_SHARED_H
#define BPF_MALLOC_SHARED_H
#include "daemon/bpf/shared.h"

#define MALLOC_SITES_MAX 16384	    /* in all files */
#define MALLOC_BLOCKS_MAX (1 << 19) /* sampled blocks that are live */
#define MALLOC_PAGE_SIZE 4096

/* The leading parameters of an allocator's function. */
enum malloc_signature : __u8 {
	SIGNATURE_NONE,
	SIGNATURE_MALLOC,	  /* (size) */
	SIGNATURE_CALLOC,	  /* (count, size) */
	SIGNATURE_MEMALIGN,	  /* (alignment, size) */
	SIGNATURE_POSIX_MEMALIGN, /* (&address, alignment, size), which returns an errno */
	SIGNATURE_REALLOC,	  /* (address, size) */
	SIGNATURE_FREE,		  /* (address) */
};

/* The value of a register at a probe, plus @addend. */
struct malloc_expression {
	__s16 addend;
	__u8 register_offset; /* in struct user_regs */
	__u8 is_known;
};

/* The result and the stack pointer with which a function is about to return. */
struct malloc_return {
	struct malloc_expression result, sp;
};

#define MALLOC_UNCONDITIONAL 16

/* A probed instruction, which may begin a call, end one, or both. */
struct malloc_site {
	__u32 file_offset;
	enum malloc_signature signature; /* of the function that is being entered */
	/* The condition code of a conditional jump, or MALLOC_UNCONDITIONAL. */
	__u8 condition;
	/* By whether @condition holds. If that path does not return, @result is not known. */
	struct malloc_return returns[2];
};

/*
 * Return the key of the site at @address, or at that file offset, in the uprobe event with
 * @event_index. A program does not know where a file is mapped, so the sites of one event must have
 * different offsets within their pages.
 */
static inline __u32 malloc_make_site_key(__u64 event_index, __u64 address)
{
	return event_index * MALLOC_PAGE_SIZE + address % MALLOC_PAGE_SIZE;
}

struct malloc_block_key {
	__u64 mm_id, address;
};

struct malloc_block {
	__u32 pid;	    /* in the daemon's namespace */
	__u32 resizing_tid; /* the last thread that passed the block to realloc(), or 0 */
};

#endif
