/* Defines runtime_table from the list of runtimes. */
#include "daemon/ipc/runtime_list.h"
#include "daemon/runtime/runtime.h"

#define DECLARE_RUNTIME(identifier, name) extern const struct runtime identifier##_runtime;
#define RUNTIME_ADDRESS(identifier, name) &identifier##_runtime,

RUNTIME_LIST(DECLARE_RUNTIME)

const struct runtime *const runtime_table[] = { RUNTIME_LIST(RUNTIME_ADDRESS) NULL };
