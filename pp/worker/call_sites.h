/* Compares the call sites in a debug file with the call instructions of a binary. */
#ifndef WORKER_CALL_SITES_H
#define WORKER_CALL_SITES_H
#include "pp/worker/object.h"

/*
 * Return true if the call instructions of @binary show that its functions are in another order than
 * those of @debug. Returns false if @debug has no usable DWARF.
 */
bool call_sites_have_conflict(const struct object *binary, const struct object *debug);

#endif
