/*
 * The services that a runtime reader may use, in addition to the process_read_*() functions and
 * those of runtime.h. Readers use no other state of the recorder.
 */
#ifndef READER_H
#define READER_H
#include "daemon/target/mapped_image.h"

/* Return the start of the current poll cycle, in ns on CLOCK_MONOTONIC. */
static inline int64_t reader_get_time_ns(const struct process *process)
{
	return process->scheduler->now_ns;
}

/* Return the number of the current poll cycle, which limits how often memory is reread. */
static inline uint64_t reader_get_poll_cycle(const struct process *process)
{
	return process->scheduler->poll_cycle;
}

/* Return a nonzero value that changes whenever a new segment invalidates all frame values. */
static inline uint32_t reader_get_segment_generation(const struct process *process)
{
	return process->output->generation;
}

/* Request that the next poll cycle begin soon, while the code of @process is still readable. */
static inline void reader_request_fast_poll(struct process *process)
{
	scheduler_request_fast_poll(process->scheduler, 0);
}

/* Like reader_request_fast_poll(), for every poll cycle before @until_ns. */
static inline void reader_request_fast_poll_until(struct process *process, int64_t until_ns)
{
	scheduler_request_fast_poll(process->scheduler, until_ns);
}

/*
 * Add @entry to the dynamic symbol table @table_name, such as "[java]", and return the frame for
 * its position 0. Returns 0, the unknown frame, on failure.
 */
static inline uint64_t reader_add_symbol(struct process *process, const char *table_name,
					 const struct dynsym_entry *entry)
{
	return segment_output_intern_dynsym(process->output, table_name, entry);
}

/* Add a one-line diagnostic to --status and to the current segment only. */
#define reader_add_diagnostic(process, ...)                                                        \
	segment_output_add_diagnostic((process)->output, __VA_ARGS__)

#endif
