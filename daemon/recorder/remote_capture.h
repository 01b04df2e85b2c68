/*
 * Captures a blocked thread by reading its process's memory. It runs the native builds of the BPF
 * programs (bpf/environment_native.h), so the result is what a CPU sample would contain.
 */
#ifndef REMOTE_CAPTURE_H
#define REMOTE_CAPTURE_H

struct process;
struct sample;
struct thread_context;

/*
 * Add the user stack and the probe data of @thread to @sample, which identifies a thread of
 * @process, after runtime_prepare_process(). They are valid until the next call. The result is
 * meaningful only if the thread does not run meanwhile. Not thread-safe.
 */
void remote_capture_run(struct process *process, const struct thread_context *thread,
			struct sample *sample);

#endif
