/*
 * Linked into a copy of sysprofd, this simulates 256 CPUs at 99 Hz for the recorder. The real CPUs
 * are sampled at the same total rate. A separate process distributes their samples over 256 ring
 * buffers, one ring per thread, and spaces the timestamps in each ring by the sampling period.
 */
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "daemon/recorder/recorder.h"
#include "daemon/recorder/ring.h"
#include "libutil/cleanup.h"
#include "libutil/units.h"

#define SIMULATED_CPU_COUNT 256
#define PERIOD_NS (NSEC_PER_SEC / 99)
#define RING_SIZE (1 << 20)
#define SAMPLE_TID_OFFSET 28
#define SAMPLE_TIME_OFFSET 32

/* The linker's --wrap option requires these names. */
int __real_recorder_main(const struct recorder_setup *setup);
int __wrap_recorder_main(const struct recorder_setup *setup);
int __real_poll(struct pollfd *poll_fds, nfds_t fd_count, int timeout_ms);
int __wrap_poll(struct pollfd *poll_fds, nfds_t fd_count, int timeout_ms);

static uint8_t *get_ring_pointer(const struct ring *ring, uint64_t position)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): every ring was mapped */
	return (uint8_t *)ring->data + (position & (ring->size - 1));
}

static struct ring *map_rings(const struct perf_events *perf_events)
{
	struct ring *rings = calloc(perf_events->cpus.count + 1, sizeof(*rings));
	for (size_t i = 0; i < perf_events->cpus.count; i++) {
		void *mapping =
			mmap(NULL, perf_events->ring_size + getpagesize(), PROT_READ | PROT_WRITE,
			     MAP_SHARED, perf_events->cpus.items[i].ring_fd, 0);
		if (!rings || mapping == MAP_FAILED)
			abort();
		ring_init(&rings[i], mapping, perf_events->ring_size, i, &perf_events->sources);
	}
	return rings;
}

/* Copy the peeked record and the stack chunks before it to @to. Drops them if @to is full. */
static void copy_record(const struct ring *from, uint64_t end, struct ring *to, bool is_sample)
{
	uint64_t position_delta = to->head - from->tail;
	if (end + position_delta - __atomic_load_n(&to->control->data_tail, __ATOMIC_ACQUIRE) >
	    to->size)
		return;
	for (uint64_t position = from->tail; position < end; position += 8)
		memcpy(get_ring_pointer(to, position + position_delta),
		       get_ring_pointer(from, position), 8);
	if (is_sample) {
		to->time = MAX(to->time + PERIOD_NS, from->time);
		memcpy(get_ring_pointer(to,
					from->next_record + position_delta + SAMPLE_TIME_OFFSET),
		       &to->time, 8);
	}
	to->head = end + position_delta;
	__atomic_store_n(&to->control->data_head, to->head, __ATOMIC_RELEASE);
}

/* Non-sample records go to one extra ring per real CPU, after the 256 simulated ones. */
static void distribute_records(const struct perf_events *real, const struct perf_events *simulated)
{
	struct ring *sources = map_rings(real), *rings = map_rings(simulated);
	close_range(0, ~0U, 0);
	struct map ring_by_tid = {};
	for (;; usleep(2000)) {
		for (struct ring *from = sources; from < sources + real->cpus.count; from++) {
			for (ring_update_head(from); ring_peek_record(from);
			     ring_release_record(from)) {
				const struct perf_event_header *header =
					(void *)get_ring_pointer(from, from->next_record);
				bool is_sample = header->type == PERF_RECORD_SAMPLE;
				uint64_t tid = *(uint32_t *)get_ring_pointer(
					from, from->next_record + SAMPLE_TID_OFFSET);
				if (is_sample && !map_get(&ring_by_tid, tid + 1))
					map_put(&ring_by_tid, tid + 1, ring_by_tid.count + 1);
				size_t ring_index = is_sample ? map_get(&ring_by_tid, tid + 1) %
									SIMULATED_CPU_COUNT
							      : SIMULATED_CPU_COUNT + from->cpu;
				copy_record(from, from->next_record + header->size,
					    &rings[ring_index], is_sample);
				from->tail = from->next_record + header->size;
			}
		}
	}
}

int __wrap_recorder_main(const struct recorder_setup *setup)
{
	struct perf_events simulated = { .ring_size = RING_SIZE,
					 .sources = setup->perf_events->sources };
	for (uint32_t cpu = 0; cpu < SIMULATED_CPU_COUNT + setup->perf_events->cpus.count; cpu++) {
		int fd = memfd_create("ring", 0);
		if (ftruncate(fd, RING_SIZE + getpagesize()) < 0 ||
		    !array_push(&simulated.cpus, (struct cpu_events){ .cpu = cpu, .ring_fd = fd }))
			abort();
	}
	if (fork() == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		distribute_records(setup->perf_events, &simulated);
	}
	struct run_info run = *setup->run;
	run.cpu_count = SIMULATED_CPU_COUNT;
	struct recorder_setup simulated_setup = *setup;
	simulated_setup.perf_events = &simulated;
	simulated_setup.wakeup_fd = -1;
	simulated_setup.run = &run;
	return __real_recorder_main(&simulated_setup);
}

/* A memfd is always readable, so poll only the first of the recorder's descriptors. */
int __wrap_poll(struct pollfd *poll_fds, nfds_t fd_count, int timeout_ms)
{
	return __real_poll(poll_fds, fd_count > SIMULATED_CPU_COUNT ? 1 : fd_count, timeout_ms);
}
