/* Reads the full names of Java threads, which the kernel truncates to 15 bytes. */
#ifndef HOTSPOT_THREADS_H
#define HOTSPOT_THREADS_H
#include "daemon/runtime/hotspot/jvm.h"

/*
 * Read the full name of thread @tid if its kernel name may be truncated. Attempts are rate-limited.
 */
void hotspot_resolve_thread_name(struct jvm *jvm, uint32_t tid);

#endif
