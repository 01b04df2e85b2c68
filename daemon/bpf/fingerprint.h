/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * An address does not identify code: after code is freed, new code often reuses its address and
 * those of its strings. A runtime BPF program therefore hashes the strings that form a function's
 * name at sample time. The daemon reads the strings later, and uses them only if the hash matches.
 */
#ifndef BPF_FINGERPRINT_H
#define BPF_FINGERPRINT_H
#include <linux/types.h>

/* bytes beyond this limit affect the hash only through the size */
#define FINGERPRINT_BYTES_MAX 4096
#define FINGERPRINT_CHUNK_SIZE 64

static inline __u64 fingerprint_mix_word(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

#ifdef CAPTURE_PROGRAM
#include "daemon/bpf/program.h"
#define FINGERPRINT_LINKAGE __noinline /* global, so that it is verified only once */
#define fingerprint_copy bpf_probe_read_user
#else
#define FINGERPRINT_LINKAGE static inline
#define fingerprint_copy(to, size, from) (__builtin_memcpy(to, from, size), 0)
#define barrier_var(variable) ((void)0)
#endif

/*
 * Mix up to FINGERPRINT_CHUNK_SIZE of the @size bytes at @address into @hash. Returns 0 if
 * unreadable.
 */
FINGERPRINT_LINKAGE __u64 fingerprint_hash_chunk(__u64 hash, __u64 address, __u64 size)
{
	__u64 chunk[FINGERPRINT_CHUNK_SIZE / 8] = { 0 };
	size = size < sizeof(chunk) ? size : sizeof(chunk);
	/* Linux 6.1's verifier tracks only the bounds of the register that was compared. */
	barrier_var(size);
	if (size > sizeof(chunk) || fingerprint_copy(chunk, size, (void *)address) < 0)
		return 0;
	for (unsigned int i = 0; i < FINGERPRINT_CHUNK_SIZE / 8; i++)
		hash = fingerprint_mix_word(hash, chunk[i]);
	return hash | 1;
}

/*
 * Hash the @size bytes at @address, which is in the sampled process for a BPF program and in the
 * daemon otherwise. Returns 0 only if the bytes are unreadable.
 */
FINGERPRINT_LINKAGE __u64 fingerprint_hash_bytes(__u64 address, __u64 size)
{
	__u64 hash = 2 * size + 1;
	for (__u64 offset = 0; hash && offset < FINGERPRINT_BYTES_MAX && offset < size;
	     offset += FINGERPRINT_CHUNK_SIZE)
		hash = fingerprint_hash_chunk(hash, address + offset, size - offset);
	return hash;
}

#endif
