/* The steps that `--event malloc` adds to the opening of a recording. */
#ifndef RECORDING_MALLOC_H
#define RECORDING_MALLOC_H
#include "daemon/supervisor/recording_state.h"

/*
 * If the specification @text names the event, set @recording->malloc_period_bytes and return 1.
 * Returns 0 for another event, and -errno if @text is invalid or the options forbid the event.
 */
[[nodiscard]] int recording_malloc_parse_event(struct recording *recording, const char *text,
					       struct error *err);

/*
 * Create @recording->malloc_probes if the event was given. Call it after recording_hooks_attach(),
 * with the same @bpf_error. Returns 0 or -errno.
 */
[[nodiscard]] int recording_malloc_create_probes(struct recording *recording,
						 const struct error *bpf_error, struct error *err);

/* Append the events of the probes, if there are any, to @recording->run. */
void recording_malloc_add_events(struct recording *recording);

#endif
