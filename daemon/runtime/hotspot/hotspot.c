/* Reads HotSpot's memory externally, without an agent, the attach API or JVM flags. */
#include "daemon/runtime/hotspot/hotspot.h"

#include "daemon/runtime/hotspot/pc_info.h"
#include "daemon/runtime/hotspot/threads.h"
#include "daemon/runtime/reader.h"

/* Total limit for the caches of all JVMs. A large server needs about a third of this. */
#define CACHE_SIZE_LIMIT (24 << 20)
#define MALLOC_OVERHEAD 16

static size_t get_memory_usage(const void *state)
{
	const struct jvm *jvm = state;
	size_t slots = jvm->methods.capacity + jvm->loaders.capacity + jvm->blobs.capacity +
		       jvm->blob_hints.capacity + jvm->pc_infos.capacity +
		       jvm->scope_index.capacity + jvm->threads.capacity +
		       jvm->name_retry_times.capacity;
	return jvm->metadata_bytes + jvm->pc_info_bytes + slots * sizeof(struct map_slot) +
	       jvm->scopes.capacity * sizeof(struct scope) +
	       (jvm->codelets.capacity + jvm->stubs.capacity) * sizeof(struct routine) +
	       (jvm->methods.count + jvm->blobs.count + jvm->pc_infos.count) * MALLOC_OVERHEAD;
}

static void clear_cache(void *state)
{
	struct jvm *jvm = state;
	hotspot_free_pc_infos(jvm);
	map_free_pointers(&jvm->methods);
	map_free_pointers(&jvm->blobs);
	map_free(&jvm->blob_hints);
	map_free(&jvm->loaders);
	map_free(&jvm->threads);
	map_free(&jvm->name_retry_times);
	array_free(&jvm->codelets);
	array_free(&jvm->stubs);
	jvm->metadata_bytes = jvm->newest_stub = 0;
}

static bool matches_file(const struct elf_file *file)
{
	return file->header.e_machine == EM_X86_64 &&
	       elf_file_find_symbol(file, "gHotSpotVMStructs", false, NULL);
}

int hotspot_create_state(const struct hotspot_layout *layout, void **state, struct error *err)
{
	struct jvm *jvm = calloc(1, sizeof(*jvm));
	if (!jvm)
		return error_no_memory(err);
	jvm->process = layout->process;
	jvm->layout = *layout;
	jvm->poll_cycle = UINT64_MAX;
	*state = jvm;
	return 0;
}

static int attach_process(struct process *process, struct mapping *mapping, void **state,
			  struct error *err)
{
	struct binary binary;
	if (!binary_open(&binary, process, mapping))
		return -EAGAIN;

	struct hotspot_exports exports;
	struct hotspot_layout layout = {};
	int ret = hotspot_exports_read(&binary, &exports, err);
	if (ret == 0)
		ret = hotspot_layout_read(&layout, process, &exports, err);
	if (ret < 0)
		return ret;
	hotspot_layout_add_symbols(&layout, &binary);
	return hotspot_create_state(&layout, state, err);
}

static void detach_process(void *state)
{
	clear_cache(state);
	free(state);
}

static void invalidate_frames(void *state)
{
	hotspot_free_pc_infos(state);
}

static void begin_poll_cycle(struct jvm *jvm)
{
	jvm->poll_cycle = reader_get_poll_cycle(jvm->process);
	if (jvm->heap_count)
		hotspot_history_update(&jvm->history);
	else if (hotspot_find_code_cache(jvm))
		hotspot_history_init(&jvm->history, &jvm->layout);
}

static enum step unwind_frame(void *state, struct walk *walk)
{
	struct jvm *jvm = state;
	if (jvm->poll_cycle != reader_get_poll_cycle(jvm->process))
		begin_poll_cycle(jvm);
	jvm->sample_time_ns = walk->sample->time;
	if (!walk->frame_count)
		hotspot_resolve_thread_name(jvm, walk->sample->tid);
	return jvm_find_heap(jvm, walk_get_pc(walk)) ? hotspot_unwind_frame(jvm, walk)
						     : STEP_UNHANDLED;
}

const struct runtime hotspot_runtime = {
	.matches_file = matches_file,
	.library_prefix = "libjvm",
	.attach = attach_process,
	.detach = detach_process,
	.invalidate_cache = invalidate_frames,
	.get_memory_usage = get_memory_usage,
	.clear_cache = clear_cache,
	.memory_limit = CACHE_SIZE_LIMIT,
	.unwind_frame = unwind_frame,
};
