/*
 * Accounts for followed processes whose perf events the kernel removed at a change of credentials.
 */
#ifndef DETACHED_H
#define DETACHED_H
#include "daemon/recorder/sample_processor.h"

/*
 * Store the CPU time that detached processes used since the previous call. Call it after each poll
 * cycle.
 */
void detached_record_time(struct sample_processor *processor, bool is_last);

#endif
