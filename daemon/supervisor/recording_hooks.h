/* Chooses the BPF hooks of a recording, and describes the result in its run_info. */
#ifndef RECORDING_HOOKS_H
#define RECORDING_HOOKS_H
#include "daemon/supervisor/recording_state.h"

/*
 * Attach the hooks that the options of @recording allow and that the kernel accepts. For the
 * others, store the reason in @recording->run. @bpf_error says why there is no loader, if that is
 * so.
 */
void recording_hooks_attach(struct recording *recording, const struct error *bpf_error);

/* Append the events of the attached hooks to @recording->run, which has its perf events. */
void recording_hooks_add_events(struct recording *recording);

#endif
