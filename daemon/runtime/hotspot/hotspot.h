/* The runtime that unwinds and symbolizes Java frames in HotSpot JVMs. */
#ifndef HOTSPOT_H
#define HOTSPOT_H
#include "daemon/runtime/hotspot/layout.h"
#include "daemon/runtime/runtime.h"

extern const struct runtime hotspot_runtime;

/*
 * Allocate the runtime state for a JVM with @layout and store it in @state. This is the part of
 * attaching that does not need the libjvm file. Returns 0 or -ENOMEM.
 */
int hotspot_create_state(const struct hotspot_layout *layout, void **state, struct error *err);

#endif
