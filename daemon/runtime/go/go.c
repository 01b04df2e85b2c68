/*
 * Unwinder for Go frames. Go's function table gives the frame size at every PC, so leaf functions
 * and prologues unwind correctly, and it is present even in binaries linked with -s -w. A BPF
 * program copies the stacks.
 */
#include "daemon/arch/arch.h"
#include "daemon/bpf/shared.h"
#include "daemon/runtime/binary.h"
#include "daemon/runtime/build_cache.h"
#include "daemon/runtime/go/go_table.h"
#include "daemon/runtime/runtime.h"
#include "libutil/elf_go.h"

#define MEMORY_LIMIT (16 << 20)
#define PROCESS_MEMORY_LIMIT (2 << 20) /* cache size limit for one process */
#define TABLE_CACHE_SIZE 16

struct go_state {
	struct go_table table;
	const struct image *image;
	uint64_t text_start; /* run-time start address of the Go code */
	/* Frame cache. Key: PC offset << 1 | is exact. Value: 1 | kind << 8 | size << 32. */
	struct map frames;
};

static const struct runtime_bpf_program bpf_program = { .name = "go",
							.feature = "complete Go stacks",
							.flags = PROGRAM_COPIES_STACK |
								 PROGRAM_APPLIES_TO_EXECUTABLE };

/* The search may read megabytes, so results are cached for bursts of short-lived processes. */
static struct build_cache table_cache = { .value_size = sizeof(struct elf_go),
					  .unreferenced_limit = TABLE_CACHE_SIZE };

/* Return the table location, whose ->text_start is 0 if the search fails; NULL if out of memory. */
static const struct elf_go *find_table(const struct binary *binary)
{
	struct build_cache_key key = build_cache_make_key(binary->image->key, 0);
	struct elf_go *location = build_cache_get_value(&table_cache, &key);
	if (location && !location->text_start) {
		*location = (struct elf_go){};
		elf_go_find_table(binary->file, location);
	}
	return location;
}

static void go_detach(void *state)
{
	struct go_state *go = state;
	go_table_close(&go->table);
	map_free(&go->frames);
	free(go);
}

static int go_attach(struct process *process, struct mapping *mapping, void **state,
		     struct error *err)
{
	struct binary binary;
	if (!binary_open(&binary, process, mapping))
		return -EAGAIN;
	const struct elf_go *location = find_table(&binary);
	if (!location)
		return -ENOMEM;
	struct go_state *go = calloc(1, sizeof(*go));
	if (!go)
		return -ENOMEM;
	go->table.region = (struct region){ .extent = location->table, .fd = binary.file->fd };
	go->image = mapping->image;
	go->text_start = location->text_start + binary.bias;
	if (!location->text_start || !go_table_open(&go->table)) {
		go_detach(go);
		return error_set(err, ENOTSUP,
				 "%s: unsupported format of the Go function table (pclntab)",
				 mapping->image->base_name);
	}
	runtime_set_bpf_program(process, &bpf_program, NULL, NULL);
	*state = go;
	return 0;
}

static size_t go_get_memory_usage(const void *state)
{
	const struct go_state *go = state;
	return go->table.region.memory_usage + map_get_memory_usage(&go->frames);
}

static void go_clear_cache(void *state)
{
	struct go_state *go = state;
	struct elf_extent extent = go->table.region.extent;
	region_free(&go->table.region);
	go->table.region.extent = extent;
	map_free(&go->frames);
}

static struct go_frame get_current_frame(struct go_state *go, struct walk *walk)
{
	uint64_t offset = walk->regs.value[REG_PC] - go->text_start,
		 key = offset << 1 | walk->is_pc_exact;
	uint64_t cached = map_get(&go->frames, key);
	if (cached)
		return (struct go_frame){ .size = cached >> 32, .kind = (uint8_t)(cached >> 8) };

	if (go_get_memory_usage(go) > PROCESS_MEMORY_LIMIT)
		go_clear_cache(go);
	if ((go->table.region.fd = image_get_fd(walk->process, walk->mapping)) < 0)
		return (struct go_frame){ .kind = GO_NOT_GO_CODE };
	struct go_frame frame = go_table_find_frame(&go->table, offset - !walk->is_pc_exact);
	/* Only a signal handler returns to the start of a function. */
	if (!walk->is_pc_exact && go_table_find_frame(&go->table, offset).is_entry)
		frame.kind = GO_NOT_GO_CODE;
	map_put(&go->frames, key, 1 | frame.kind << 8 | (uint64_t)frame.size << 32);
	return frame;
}

static enum step unwind_frame(struct walk *walk, uint64_t sp, struct go_frame frame)
{
	uint64_t top = sp + frame.size, pc, fp = walk->regs.value[ABI_FRAME_POINTER];
	if (!walk_read_word(walk, top, &pc) ||
	    (frame.size && fp == top - 8 && !walk_read_word(walk, top - 8, &fp)))
		return STEP_FAILED;
	walk_set_caller(walk, pc, top + 8, fp);
	walk->is_pc_exact = frame.kind == GO_INJECTED;
	return STEP_CALLER;
}

/* Unwind from the system stack to the stack of the goroutine that switched to it. */
static enum step unwind_stack_switch(struct walk *walk, struct go_frame frame)
{
	uint64_t sp = walk->regs.value[REG_SP], fp = walk->regs.value[ABI_FRAME_POINTER], saved_sp;
	if (!regs_is_valid(&walk->regs, ABI_FRAME_POINTER))
		return STEP_FAILED;
	if (frame.size)
		return unwind_frame(walk, fp + 8 - frame.size, frame);
	/* Before Go 1.21 these functions have no frame, so use the saved SP from the probe data. */
	if (walk->probe_data->size < sizeof(saved_sp))
		return STEP_FAILED;
	memcpy(&saved_sp, walk->probe_data->bytes, sizeof(saved_sp));
	/*
	 * The register still has the goroutine's frame pointer, unless this call did not switch
	 * stacks.
	 */
	if (fp - saved_sp > fp - sp || fp - saved_sp > COPY_STACK_MAX)
		return STEP_FAILED;
	return unwind_frame(walk, saved_sp, frame);
}

static enum step go_unwind_frame(void *state, struct walk *walk)
{
	struct go_state *go = state;
	if (walk->leaf_only || !walk->mapping || walk->mapping->image != go->image)
		return STEP_UNHANDLED;
	struct go_frame frame = get_current_frame(go, walk);
	if (frame.kind == GO_NOT_GO_CODE)
		return STEP_UNHANDLED;

	walk_push_native_frame(walk, 0);
	if (frame.kind == GO_REGULAR || frame.kind == GO_INJECTED)
		return unwind_frame(walk, walk->regs.value[REG_SP], frame);
	/* Inside a function of any other kind, SP may point into either stack. */
	if (walk->is_pc_exact || frame.kind == GO_WRITES_SP)
		return STEP_FAILED;
	return frame.kind == GO_ROOT ? STEP_ROOT : unwind_stack_switch(walk, frame);
}

const struct runtime go_runtime = {
	.matches_file = elf_go_is_go_program,
	.attach = go_attach,
	.detach = go_detach,
	.get_memory_usage = go_get_memory_usage,
	.clear_cache = go_clear_cache,
	.memory_limit = MEMORY_LIMIT,
	.unwind_frame = go_unwind_frame,
};
