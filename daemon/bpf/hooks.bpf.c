// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The scheduler and memory hooks. They are one object, so that libbpf parses the kernel's BTF once
 * for all of them. supervisor/hooks.c loads only the programs that a recording needs.
 */
#define PROGRAM_FOR_HOOKS
#include "daemon/bpf/memory_capture.h"
#include "daemon/bpf/oom_hooks.h"
#include "daemon/bpf/page_hooks.h"
#include "daemon/bpf/unmap_hooks.h"
#include "daemon/bpf/wait_hooks.h"
