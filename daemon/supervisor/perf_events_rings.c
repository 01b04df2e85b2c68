/* Sizing, mapping and unmapping the ring buffer of each CPU. */
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/perf_events.h"
#include "daemon/supervisor/perf_events_private.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"

#define STACK_COPY_MAX 65528
#define RING_SIZE_MIN (64 << 10)
#define RING_SIZE_FLAT (512 << 10)
#define RING_SIZE_STACKS (1 << 20)
#define RING_SIZE_MAX (16 << 20)
#define TOTAL_RING_SIZE_MAX (512 << 20)
/* Estimated ring bytes per sample, and the rate in Hz assumed for events with no known interval. */
#define FLAT_SAMPLE_SIZE 256
#define COPIED_SAMPLE_SIZE (16 << 10)
#define ASSUMED_RATE 1000

void perf_events_close_on_cpu(struct cpu_events *cpu)
{
	array_for_each(handle, &cpu->handles)
		close(handle->fd);
	array_free(&cpu->handles);
}

void perf_events_close_rings(struct perf_events *perf_events)
{
	array_for_each(cpu, &perf_events->cpus) {
		perf_events_close_on_cpu(cpu);
		munmap(cpu->ring, perf_events->ring_size + getpagesize());
		close(cpu->ring_fd);
	}
	array_free(&perf_events->cpus);
}

/* Map the ring of @cpu_number unless it has one. Returns -ENOBUFS at the locked memory limit. */
static int add_ring(struct perf_events *perf_events, uint32_t cpu_number, struct error *err)
{
	array_for_each(cpu, &perf_events->cpus)
		if (cpu->cpu == cpu_number)
			return 0;
	struct perf_event_attr attr = perf_events_get_base_attr();
	attr.disabled = attr.watermark = 1;
	attr.wakeup_watermark = perf_events->ring_size / 4;
	autoclose int fd = event_open_fd(&attr, 0, cpu_number, 0);
	if (fd < 0)
		return perf_events_describe_error(perf_events, -fd, perf_events->events[0].name,
						  err);
	if (!array_reserve(&perf_events->cpus, perf_events->cpus.count + 1))
		return error_no_memory(err);
	void *ring = mmap(NULL, perf_events->ring_size + getpagesize(), PROT_READ | PROT_WRITE,
			  MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		return error_set(err, ENOBUFS,
				 "cannot lock %zu KB of memory for each CPU; raise `ulimit -l` or "
				 "kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK",
				 perf_events->ring_size >> 10);
	perf_events->cpus.items[perf_events->cpus.count++] =
		(struct cpu_events){ .cpu = cpu_number, .ring_fd = take_fd(&fd), .ring = ring };
	return 0;
}

int perf_events_add_rings(struct perf_events *perf_events, const struct cpu_list *list,
			  struct error *err)
{
	int ret = 0;
	for (uint32_t cpu = 0; ret == 0 && cpu < CPUS_MAX; cpu++)
		if (cpus_is_in_list(list, cpu))
			ret = add_ring(perf_events, cpu, err);
	return ret;
}

/* Size the ring for 250 ms of samples, the longest interval between two reads of a busy ring. */
static size_t choose_ring_size(const struct perf_events *perf_events)
{
	double required_size = 0;
	for (uint32_t i = 0; i < perf_events->event_count; i++) {
		const struct event *event = &perf_events->events[i];
		double rate = event->interval_ns ? 1e9 / event->interval_ns : ASSUMED_RATE;
		int sample_size = FLAT_SAMPLE_SIZE;
		if (perf_events->has_callgraph)
			sample_size = perf_events_uses_stack_capture(perf_events, event)
					      ? COPIED_SAMPLE_SIZE
					      : STACK_COPY_MAX;
		required_size += rate / 4 * sample_size;
	}
	size_t size = perf_events->has_callgraph ? RING_SIZE_STACKS : RING_SIZE_FLAT;
	size_t limit = MIN(RING_SIZE_MAX, TOTAL_RING_SIZE_MAX / sysconf(_SC_NPROCESSORS_ONLN));
	while (size < required_size && 2 * size <= limit)
		size *= 2;
	return size;
}

int perf_events_create_rings(struct perf_events *perf_events, const struct cpu_list *list,
			     struct error *err)
{
	for (perf_events->ring_size = choose_ring_size(perf_events);; perf_events->ring_size /= 2) {
		perf_events->stack_copy_size = MIN(STACK_COPY_MAX, perf_events->ring_size / 8);
		int ret = perf_events_add_rings(perf_events, list, err);
		if (ret != -ENOBUFS || perf_events->ring_size == RING_SIZE_MIN)
			return ret;
		perf_events_close_rings(perf_events);
	}
}
