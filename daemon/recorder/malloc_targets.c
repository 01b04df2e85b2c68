#include "daemon/recorder/malloc_targets.h"

#include "daemon/ipc/channel.h"
#include "daemon/recorder/allocators.h"
#include "daemon/target/mapped_image.h"
#include "libutil/buffer.h"
#include "libutil/cursor.h"
#include "libutil/file.h"
#include "libutil/procfs.h"

#define LISTING_INTERVAL_NS (50 * NSEC_PER_MSEC)
/* A child that is not attached yet depends on the probes of its parent, which may have exited. */
#define DETACH_DELAY_NS NSEC_PER_SEC
#define INSPECTED_IMAGES_MAX 65536

struct malloc_target {
	int64_t start_ns, last_seen_ns;
	/* The state of the process at the last inspection of its mappings. */
	uint64_t address_space_id;
	size_t mapping_count;
};

static void report_warning(struct malloc_targets *targets, const struct error *warning)
{
	for (size_t i = 0; i < targets->warning_count; i++)
		if (strcmp(targets->warnings[i].message, warning->message) == 0)
			return;
	if (targets->warning_count < MALLOC_WARNINGS_MAX)
		targets->warnings[targets->warning_count++] = *warning;
}

/* Log the new warnings, and add to the current segment those that it lacks. */
static void publish_warnings(struct malloc_targets *targets)
{
	struct segment_output *output = targets->table->output;
	bool is_new_segment = targets->segment_generation != output->generation;
	for (size_t i = is_new_segment ? 0 : targets->logged_count; i < targets->warning_count; i++)
		segment_output_add_diagnostic(output, "%s", targets->warnings[i].message);
	targets->segment_generation = output->generation;
	while (targets->logged_count < targets->warning_count)
		channel_send_message(targets->setup->supervisor_fd,
				     &(struct channel_message){ .kind = CHANNEL_WARNING },
				     targets->warnings[targets->logged_count++].message, -1);
}

static int send_request(struct malloc_targets *targets, struct broker_request *request, int *fd)
{
	return targets->table->access->send_request(targets->table->access, request, "", fd);
}

/* Returns the result of BROKER_MALLOC_ADD_FILE. */
static int add_file(struct malloc_targets *targets, int fd, const struct probe_site_list *sites)
{
	struct broker_request request = { BROKER_MALLOC_ADD_FILE, .start = sites->entries.count };
	if (sites->entries.count > BROKER_MALLOC_SITES_MAX)
		return -E2BIG;
	return broker_client_send_file(targets->broker, &request, sites->entries.items,
				       sites->entries.count * sizeof(struct malloc_site), fd);
}

/* Fill @sites like allocators_find_sites(). The symbol tables are freed before this returns. */
static int find_sites(int fd, bool is_program, struct probe_site_list *sites, struct error *err)
{
	cleanup(elf_file_close) struct elf_file file = {};
	if (elf_file_open(&file, fd) < 0)
		return 0;
	return allocators_find_sites(&file, is_program, sites, err);
}

/* Probe the files that the targets may load later, so that their first allocations are seen. */
static void add_candidate_files(struct malloc_targets *targets)
{
	for (int index = 0, ret = 0; ret != -ERANGE && ret != -EPIPE; index++) {
		autoclose int fd = -1;
		cleanup(array_free) struct probe_site_list sites = {};
		ret = send_request(
			targets,
			&(struct broker_request){ BROKER_MALLOC_CANDIDATE, .start = index }, &fd);
		/* A failure is reported if a target maps the file. */
		if (ret == 0 && find_sites(fd, false, &sites, NULL) == 0 && sites.entries.count)
			add_file(targets, fd, &sites);
	}
}

static void inspect_file(struct malloc_targets *targets, struct process *process,
			 const struct mapping *mapping, int fd)
{
	const char *path = mapping->image->path;
	cleanup(array_free) struct probe_site_list sites = {};
	struct error err;
	if (find_sites(fd, mapping->start == process->program.start, &sites, &err) < 0) {
		error_set(&targets->allocator_error, ENOTSUP,
			  "--event malloc cannot record the allocator of %s: %s", path,
			  err.message);
		report_warning(targets, &targets->allocator_error);
		return;
	}
	if (!sites.entries.count)
		return;
	targets->has_allocator = true;
	int ret = add_file(targets, fd, &sites);
	if (ret == -ENOSPC)
		error_set(&targets->probe_error, ENOSPC,
			  "--event malloc probes at most %d files, so %s is omitted",
			  BROKER_MALLOC_FILES_MAX, path);
	else if (ret < 0)
		error_sys(&targets->probe_error, -ret, "--event malloc cannot probe %s", path);
	if (ret < 0) {
		report_warning(targets, &targets->probe_error);
	} else if (ret > 0 && targets->table->status->has_sampling_started) {
		error_set(&err, EAGAIN,
			  "the first allocations in %s may be missing: it was probed only after a "
			  "process had loaded it",
			  path);
		report_warning(targets, &err);
	}
}

static void inspect_mappings(struct malloc_targets *targets, struct process *process)
{
	if (targets->inspected_images.count >= INSPECTED_IMAGES_MAX)
		map_free(&targets->inspected_images);
	array_for_each(mapping, &process->mappings) {
		struct image *image = mapping_get_image(process, mapping);
		if (!image || image->kind != IMAGE_ELF ||
		    map_get(&targets->inspected_images, image->hash))
			continue;
		int fd = image_get_fd(process, mapping);
		if (fd >= 0 && map_put(&targets->inspected_images, image->hash, 1))
			inspect_file(targets, process, mapping, fd);
	}
}

static void attach_process(struct malloc_targets *targets, const struct process *process)
{
	struct broker_request request = { BROKER_MALLOC_ATTACH, process->pid,
					  .start = process_get_latest_start(process) };
	int ret = send_request(targets, &request, NULL);
	if (ret >= 0 || ret == -ESRCH)
		return;
	if (ret == -ECHILD) {
		struct error warning;
		error_set(
			&warning, ECHILD,
			"allocations and frees of the process %s may be missing: its parent exited "
			"before it was attached. --cgroup has no such limit",
			process->comm);
		report_warning(targets, &warning);
		return;
	}
	error_sys(&targets->probe_error, -ret, "--event malloc cannot probe the process %s",
		  process->comm);
	report_warning(targets, &targets->probe_error);
}

static void update_process(struct malloc_targets *targets, struct process *process)
{
	struct malloc_target *target = map_get_pointer(&targets->processes, process->pid);
	bool is_new = !target || target->start_ns != process->origin.start_ns;
	if (!target) {
		target = calloc(1, sizeof(*target));
		if (!target || !map_put_pointer(&targets->processes, process->pid, target)) {
			free(target);
			return;
		}
	}
	target->start_ns = process->origin.start_ns;
	target->last_seen_ns = targets->table->scheduler->now_ns;
	if (is_new)
		attach_process(targets, process);
	if (target->address_space_id == process->address_space_id &&
	    target->mapping_count == process->mappings.count)
		return;
	target->address_space_id = process->address_space_id;
	target->mapping_count = process->mappings.count;
	status_begin_work(targets->table->status, process->pid);
	inspect_mappings(targets, process);
	status_end_work(targets->table->status);
}

static void update_cgroup_processes(struct malloc_targets *targets)
{
	autoclose int fd = -1;
	cleanup(buffer_free) struct buffer pids = {};
	if (send_request(targets, &(struct broker_request){ .kind = BROKER_MALLOC_CGROUP_PIDS },
			 &fd) < 0 ||
	    file_read_to_end(fd, &pids, PROCFS_SIZE_MAX) < 0)
		return;
	struct cursor cursor = cursor_create(pids.data, pids.size);
	for (size_t i = 0; i < pids.size / sizeof(uint32_t); i++) {
		uint32_t pid = cursor_read_u32(&cursor);
		/* A process outside the daemon's pid namespace is listed as 0. */
		status_begin_work(targets->table->status, pid);
		struct process *process = pid ? process_table_get(targets->table, pid) : NULL;
		status_end_work(targets->table->status);
		if (process)
			update_process(targets, process);
	}
}

static void detach_former_targets(struct malloc_targets *targets)
{
	cleanup(array_free) ARRAY(uint32_t) pids = {};
	map_for_each(slot, &targets->processes) {
		const struct malloc_target *target = slot->pointer;
		if (targets->table->scheduler->now_ns - target->last_seen_ns > DETACH_DELAY_NS &&
		    !array_push(&pids, slot->key))
			break;
	}
	array_for_each(pid, &pids) {
		free(map_get_pointer(&targets->processes, *pid));
		map_remove(&targets->processes, *pid);
		send_request(targets, &(struct broker_request){ BROKER_MALLOC_DETACH, .pid = *pid },
			     NULL);
	}
}

static void update_processes(struct malloc_targets *targets)
{
	struct process_table *table = targets->table;
	if (run_scope_is_per_task(targets->setup->run->scope)) {
		map_for_each(slot, &table->processes) {
			struct process *process = slot->pointer;
			if (!process->followed.detach_time)
				update_process(targets, process);
		}
	} else if (table->scheduler->now_ns - targets->last_listing_ns >= LISTING_INTERVAL_NS) {
		targets->last_listing_ns = table->scheduler->now_ns;
		update_cgroup_processes(targets);
	} else {
		return;
	}
	detach_former_targets(targets);
}

int malloc_targets_start(struct malloc_targets *targets, struct error *err)
{
	const struct recorder_setup *setup = targets->setup;
	if (!setup->has_malloc_probes)
		return 0;
	update_processes(targets);
	const struct error *failure = &targets->probe_error;
	if (!failure->code && setup->run->scope == SCOPE_PID && !targets->has_allocator)
		failure = &targets->allocator_error;
	if (failure->code && !setup->status->has_sampling_started)
		return error_set(err, failure->code, "%s", failure->message);
	add_candidate_files(targets);
	publish_warnings(targets);
	return 0;
}

void malloc_targets_update(struct malloc_targets *targets)
{
	if (!targets->setup->has_malloc_probes)
		return;
	update_processes(targets);
	publish_warnings(targets);
	scheduler_request_fast_poll(targets->table->scheduler, 0);
}
