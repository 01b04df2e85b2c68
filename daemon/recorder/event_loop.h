/* The state of the recorder's main thread, shared by recorder.c, segments.c and startup.c. */
#ifndef EVENT_LOOP_H
#define EVENT_LOOP_H
#include <poll.h>

#include "daemon/ipc/recorder_setup.h"
#include "daemon/recorder/clock_monitor.h"
#include "daemon/recorder/committer.h"
#include "daemon/recorder/count_audit.h"
#include "daemon/recorder/drain.h"
#include "daemon/recorder/index_audit.h"
#include "daemon/recorder/malloc_targets.h"
#include "daemon/recorder/ringbuf.h"
#include "daemon/recorder/steal_time.h"
#include "daemon/runtime/settings.h"
#include "daemon/target/broker_client.h"
#include "daemon/target/process_table.h"

enum {
	POLL_SUPERVISOR,
	POLL_CLOCK
};

struct event_loop {
	const struct recorder_setup *setup;
	struct scheduler scheduler;
	struct segment_output output;
	struct broker_client broker;
	struct image_table images;
	struct process_table table;
	struct kernel kernel;
	struct runtime_settings runtime_settings;
	struct drain drain;
	struct committer *committer;
	/*
	 * A perf ring wakes its reader only at its watermark. The stack capture program writes to
	 * this ring buffer, if it is empty, at each sample of a non-idle task, so that the recorder
	 * can sleep on an idle machine and still handle the next sample immediately. Zeroed without
	 * BPF.
	 */
	struct ringbuf wakeup;
	/* POLL_* entries, the ring buffers, then the wakeup fd */
	ARRAY(struct pollfd) poll_fds;

	int64_t segment_start_ns, last_flush_ns, last_maintenance_ns, last_eviction_ns,
		last_sweep_ns;
	uint64_t segment_sample_count, unflushed_sample_count;
	bool is_segment_new;		    /* no batch of the segment has been sealed yet */
	struct sample_counts sealed_counts; /* the counts when the last batch was sealed */
	int64_t flushed_until_ns;	    /* the end of the last sealed batch */
	int64_t last_gap_end;
	int64_t memory_since_ms; /* see struct run_info */
	struct index_audit index_audit;
	struct count_audit count_audit;
	struct steal_time steal_time;
	struct clock_monitor clock_monitor;
	struct malloc_targets malloc_targets;
};

#endif
