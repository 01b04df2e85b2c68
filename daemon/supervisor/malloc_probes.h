/*
 * The uprobes of `--event malloc`: those of every added file, in every attached process and its
 * later descendants. The offsets come from the recorder, which parses the files. All functions
 * except malloc_probes_create() and malloc_probes_destroy() are thread-safe.
 */
#ifndef MALLOC_PROBES_H
#define MALLOC_PROBES_H
#include <stddef.h>
#include <stdint.h>

#include "daemon/bpf/malloc_shared.h"

struct error;
struct hooks;
struct malloc_probes;

/*
 * Prepare to sample allocations every @period_bytes into the ring of @hooks, and set *@probes. The
 * caller must have only one thread. Returns 0 or -errno.
 */
[[nodiscard]] int malloc_probes_create(const struct hooks *hooks, uint64_t period_bytes,
				       struct malloc_probes **probes, struct error *err);
/* Remove all breakpoints, and free @probes, which may be NULL. */
void malloc_probes_destroy(struct malloc_probes *probes);

/*
 * Probe the @site_count @sites of the file @fd. Returns 1, 0 if the file is already probed, or
 * -errno: -ENOSPC for more than BROKER_MALLOC_FILES_MAX files.
 */
int malloc_probes_add_file(struct malloc_probes *probes, int fd, const struct malloc_site *sites,
			   size_t site_count);

/*
 * Probe the process @pid that started at @start_ticks, in place of any earlier process with that
 * pid. Returns 0 or -errno.
 */
int malloc_probes_attach_process(struct malloc_probes *probes, uint32_t pid, uint64_t start_ticks);
/* Return whether the process @pid that started at @start_ticks is attached. */
bool malloc_probes_is_attached(struct malloc_probes *probes, uint32_t pid, uint64_t start_ticks);
/* Stop probing the process @pid, and those of its descendants that are not attached themselves. */
void malloc_probes_detach_process(struct malloc_probes *probes, uint32_t pid);

/* Detach all processes. Later attachments fail with -ESRCH. @probes may be NULL. */
void malloc_probes_stop_sampling(struct malloc_probes *probes);

/*
 * Resend lost frees, and remove the probes of files that are being overwritten and the blocks of
 * exited processes. Call it every second. @probes may be NULL.
 */
void malloc_probes_run_maintenance(struct malloc_probes *probes);

#endif
