/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Definitions shared by the V8 BPF program and the daemon. */
#ifndef V8_SHARED_H
#define V8_SHARED_H
#include <linux/types.h>

#define V8_FRAME_IDENTITIES_MAX 512
#define V8_NO_FRAME 1 /* v8_frame_identity.frame of a closure that is in a register */
#define V8_SCRIPT_ID_OFFSET 64
/* distance between these two fields of a SharedFunctionInfo */
#define V8_SCRIPT_TO_LITERAL_ID 20
#define V8_CODE_BLOCK_SIZE 64

struct v8_config {
	/* Field offsets in JSFunction and in SharedFunctionInfo, respectively. */
	__u32 shared_info_offset, script_offset;
};

/*
 * The function that a JavaScript frame was running at sample time. The probe data is an array of
 * these, innermost frame first. The first frame may have two entries, because it is unknown whether
 * the sampled code belongs to it. They may be preceded by an entry for the closure register, which
 * identifies a function that has not set up its frame yet.
 */
struct v8_frame_identity {
	__u64 shared_info; /* address of the SharedFunctionInfo */
	__u64 function_id; /* 0 for a built-in function */
	__u32 code_hash;   /* a hash of the instructions around @pc; 0 if unknown */
	__u32 frame, pc;   /* the low 32 bits of each address */
	__u32 unused;
};

/* Return a unique function id. V8 numbers its scripts, and the function literals in each script. */
static inline __u64 v8_make_function_id(__u64 script, __u32 script_id, __u32 literal_id)
{
	return script * 0x9e3779b97f4a7c15ULL + ((__u64)script_id << 32 | literal_id);
}

/* Return the start of the aligned code block that contains @pc. */
static inline __u64 v8_get_code_block_start(__u64 pc)
{
	return pc & -(__u64)V8_CODE_BLOCK_SIZE;
}

/* Hash @words, the contents of the code block that contains @pc. */
static inline __u32 v8_hash_code_block(__u64 pc, const __u64 *words)
{
	__u64 hash = v8_get_code_block_start(pc);
	for (int i = 0; i < V8_CODE_BLOCK_SIZE / 8; i++)
		hash = ((hash ^ hash >> 32) + words[i]) * 0x9e3779b97f4a7c15ULL;
	return hash >> 32;
}

#endif
