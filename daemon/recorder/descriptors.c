#include "daemon/recorder/descriptors.h"

#include <unistd.h>

#include "libutil/error.h"
#include "libutil/file.h"

static int compare_fds(const void *left, const void *right)
{
	return COMPARE(*(const int *)left, *(const int *)right);
}

int descriptors_close_inherited(const struct recorder_setup *setup, struct error *err)
{
	const int required_fds[] = { STDIN_FILENO,	  STDOUT_FILENO,	STDERR_FILENO,
				     setup->store_dir_fd, setup->supervisor_fd, setup->broker_fd };
	for (int fd = 0; fd < STDERR_FILENO + setup->should_close_stderr; fd++)
		file_replace_with_null(fd);
	cleanup(array_free) ARRAY(int) retained_fds = {};
	for (size_t i = 0; i < ARRAY_SIZE(required_fds); i++)
		if (!array_push(&retained_fds, required_fds[i]))
			return error_no_memory(err);
	if (setup->wakeup_fd >= 0 && !array_push(&retained_fds, setup->wakeup_fd))
		return error_no_memory(err);
	const struct hook_maps *hook_maps = &setup->hook_maps;
	if (hook_maps->ring_size && (!array_push(&retained_fds, hook_maps->ring_fd) ||
				     !array_push(&retained_fds, hook_maps->watermark_fd) ||
				     !array_push(&retained_fds, hook_maps->control_fd)))
		return error_no_memory(err);
	array_for_each(cpu, &setup->perf_events->cpus) {
		if (!array_push(&retained_fds, cpu->ring_fd))
			return error_no_memory(err);
		array_for_each(perf_event, &cpu->handles)
			if (perf_event->is_sampler && !array_push(&retained_fds, perf_event->fd))
				return error_no_memory(err);
	}
	array_sort(&retained_fds, compare_fds);

	unsigned int first = 0;
	array_for_each(fd, &retained_fds) {
		if (first < (unsigned int)*fd)
			close_range(first, *fd - 1, 0);
		first = *fd + 1;
	}
	return close_range(first, ~0U, 0) < 0
		       ? error_sys(err, errno, "cannot close the inherited file descriptors")
		       : 0;
}
