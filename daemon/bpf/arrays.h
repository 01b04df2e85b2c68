/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* BPF array maps, for data that does not fit in a program's 512 bytes of stack. */
#ifndef BPF_ARRAYS_H
#define BPF_ARRAYS_H
#include "daemon/bpf/program.h"

/* Define an array that persists between samples and is shared by all CPUs. */
#define DEFINE_TABLE(name, item_type, item_count)                                                  \
	DEFINE_ARRAY(name, BPF_MAP_TYPE_ARRAY, item_type, item_count)

/*
 * Define per-CPU loop state. The verifier would track each of its values if it were on the stack.
 */
#define DEFINE_LOOP_STATE(state_type)                                                              \
	DEFINE_ARRAY(loop_states, BPF_MAP_TYPE_PERCPU_ARRAY, state_type, 1)
#define get_loop_state() loop_states_at(0)

#endif
