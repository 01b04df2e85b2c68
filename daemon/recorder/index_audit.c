#include "daemon/recorder/index_audit.h"

#include <sys/stat.h>

#include "daemon/ipc/status.h"
#include "daemon/target/mapped_image.h"
#include "daemon/target/process_table_state.h"
#include "libsym/symbol_index.h"
#include "libutil/pool.h"

#define AUDIT_INTERVAL_NS (60 * NSEC_PER_SEC)
/* File times are coarse, so a directory can change again without a newer mtime. */
#define MTIME_RESOLUTION_NS NSEC_PER_SEC

static bool is_audit_due(struct index_audit *audit, const struct process_table *table)
{
	struct stat st;
	if (fstat(table->images->symbols_dir_fd, &st) < 0)
		return false;
	int64_t mtime = st.st_mtim.tv_sec * NSEC_PER_SEC + st.st_mtim.tv_nsec;
	if (mtime == audit->directory_mtime &&
	    table->scheduler->now_ns - audit->last_run_ns < AUDIT_INTERVAL_NS)
		return false;
	bool is_recent = llabs(table->scheduler->now_ns + table->scheduler->realtime_offset_ns -
			       mtime) < MTIME_RESOLUTION_NS;
	*audit = (struct index_audit){ table->scheduler->now_ns, is_recent ? 0 : mtime };
	return true;
}

/* Request the index of each of the @unindexed_images that @process maps, once per build key. */
static void request_mapped_indexes(struct process *process, const struct map *unindexed_images,
				   struct pool *requested_keys)
{
	struct process_table *table = process->table;
	array_for_each(mapping, &process->mappings) {
		if (!mapping->is_resolved || !map_get(unindexed_images, (uintptr_t)mapping->image))
			continue;
		/*
		 * Retention deletes indexes that no segment uses. Avoid requesting those
		 * repeatedly.
		 */
		if (mapping->image->segment_generation != table->output->generation)
			mapping->image->segment_generation = 0;
		size_t key_count = requested_keys->entries.count;
		if (!pool_intern_string(requested_keys, mapping->image->key) ||
		    requested_keys->entries.count == key_count)
			continue;
		status_begin_work(table->status, process->pid);
		image_request_index(process, mapping);
		image_close_idle_files(table->images, INT64_MAX);
		status_end_work(table->status);
	}
}

void index_audit_run(struct index_audit *audit, struct process_table *table)
{
	if (!is_audit_due(audit, table))
		return;
	cleanup(map_free) struct map unindexed_images = {};
	map_for_each(slot, &table->images->images) {
		const struct image *image = slot->pointer;
		/* A segment generation of 0 means that the image was never sampled. */
		if (image->segment_generation && image->reference_count &&
		    image->state == IMAGE_READY &&
		    !symbol_index_exists(table->images->symbols_dir_fd, image->key))
			map_put(&unindexed_images, (uintptr_t)image, 1);
	}
	if (!unindexed_images.count)
		return;
	cleanup(pool_free) struct pool requested_keys = {};
	map_for_each(slot, &table->processes) {
		struct process *process = slot->pointer;
		if (!process->exit_ns && !process->is_quarantined)
			request_mapped_indexes(process, &unindexed_images, &requested_keys);
	}
}
