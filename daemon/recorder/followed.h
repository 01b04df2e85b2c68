/*
 * The followed set: the processes of a recorded command or of --pid. Its members are those of the
 * process table. A copy in struct shared_status lets a restarted recorder restore it.
 */
#ifndef FOLLOWED_H
#define FOLLOWED_H
#include "daemon/target/process_table.h"

struct perf_events;
struct sample;

/*
 * Fill the process table with the previous recorder's set or, if there is none, with the target
 * process of @perf_events.
 */
void followed_load_set(struct process_table *table, const struct perf_events *perf_events);

/*
 * Return true if @sample belongs to a followed process. If fork records were lost, this may add the
 * process to the set.
 */
bool followed_accept_sample(struct process_table *table, const struct sample *sample);

/*
 * Return true if the exit record for @pid and @tid is a detach: the kernel also writes one when it
 * removes a task's perf events at an exec that changes credentials. Call
 * process_table_handle_exit() only if the result is false.
 */
bool followed_detect_detach(struct process_table *table, uint32_t pid, uint32_t tid, int64_t time);

#endif
