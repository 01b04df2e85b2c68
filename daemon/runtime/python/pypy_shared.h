/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Definitions shared by the PyPy BPF program and the daemon. */
#ifndef PYPY_SHARED_H
#define PYPY_SHARED_H
#include "daemon/bpf/tls.h"

/* Layout of PyPy's thread-local struct. */
#define PYPY_THREAD_SIZE 80
#define PYPY_THREAD_READY 42 /* value of the first int once the struct is initialized */
#define PYPY_THREAD_CHAIN 72

struct pypy_config {
	struct tls_location thread_tls;
	__u64 library_address; /* gives unrelated processes different cookies */
	__u64 code_map;	       /* head of the skip list of JIT traces; 0 until it is found */
};

/* Maximum height of a skip list node. A node allocates only the links for its own height. */
#define PYPY_MAP_HEIGHT 8

struct pypy_map_node {
	__u64 address, trace;
	__u64 next[PYPY_MAP_HEIGHT];
};

enum pypy_frame_kind {
	PYPY_INTERPRETED, /* @address is the address of the vmprof chain entry */
	PYPY_TRACE,	  /* a JIT trace; @address is its SP */
	PYPY_UNMAPPED,	  /* like PYPY_TRACE, but not found in the code map */
	PYPY_INLINED,	  /* inlined into the preceding trace, outermost first */
	PYPY_TRUNCATED,	  /* the outermost frames are missing */
};

/* The probe data is an array of these frames, innermost first. */
struct __attribute__((packed, aligned(4))) pypy_frame {
	__u32 kind;
	/* Id of the code object; 0 for a JIT loop that is not Python code, such as a regex. */
	__u32 id;
	__u64 address;
};

#define PYPY_FRAMES_MAX 1536

#endif
