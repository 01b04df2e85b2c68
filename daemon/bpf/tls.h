/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Access to thread-local variables from BPF. daemon/runtime/tls.h computes their locations. */
#ifndef BPF_TLS_H
#define BPF_TLS_H
#include <linux/types.h>

/*
 * The location of a TLS variable. Valid for all threads of a process and for its forked children.
 */
struct tls_location {
	/* from the FS base if @module is 0, else from the module's TLS block */
	__s32 offset;
	__u16 module;	 /* index in the dynamic thread vector (DTV) */
	__u16 slot_size; /* size of a DTV entry: TLS_SLOT_* */
};

#define TLS_SLOT_GLIBC 16
#define TLS_SLOT_MUSL 8

#ifdef CAPTURE_PROGRAM
#include "daemon/bpf/program.h"

/* Return the variable's address in the thread with @fs_base, or 0 if it is not allocated yet. */
static __always_inline __u64 tls_get_address(const struct tls_location *location, __u64 fs_base)
{
	if (!location->module)
		return fs_base ? fs_base + location->offset : 0;

	__u64 dtv = program_read_word(fs_base + 8);
	__u64 length = program_read_word(location->slot_size == TLS_SLOT_GLIBC ? dtv - 16 : dtv);
	if (location->module > length)
		return 0;
	__u64 block = program_read_word(dtv + (__u64)location->module * location->slot_size);
	/* glibc stores -1 until the thread first accesses the TLS of a dlopen()ed library. */
	return block && block != ~0ULL ? block + location->offset : 0;
}

/* Return the 64-bit value of the variable, or 0 if it cannot be read. */
static __always_inline __u64 tls_read_word(const struct tls_location *location, __u64 fs_base)
{
	return program_read_word(tls_get_address(location, fs_base));
}
#endif

#endif
