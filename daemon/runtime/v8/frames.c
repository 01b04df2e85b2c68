/*
 * All V8 code preserves the frame pointer chain, but much of it is frameless, and none of it has
 * unwind data. The word below the frame pointer gives the frame type: it is a pointer in a
 * JavaScript function's frame, and a small integer in any other frame.
 */
#include "daemon/runtime/v8/frames.h"

#include "daemon/arch/arch.h"
#include "daemon/runtime/v8/machine_code.h"

/* Frame slots, in words below the frame pointer. */
enum frame_slot {
	SLOT_CONTEXT = 1,
	SLOT_CLOSURE = 2,
	SLOT_BYTECODE = 4,
	SLOT_OFFSET = 5,
	SLOT_COUNT = 7
};

#define PAGE_BYTES 4096
#define CALL_FRAMES_MAX (1 << 14)

static const char unknown_label[] = "(unknown JavaScript)";
static const char regexp_label[] = "(regular expression)";

/* The frame at the current frame pointer, which may belong to a caller. */
struct frame {
	struct v8_state *v8;
	struct walk *walk;
	uint64_t sp, fp;
	uint64_t slots[SLOT_COUNT];	   /* 0 for slots that have not been pushed yet. */
	struct v8_frame_identity identity; /* Zeroed if the BPF program captured none. */
};

static bool is_javascript(const struct frame *frame)
{
	return v8_is_pointer(frame->slots[SLOT_CONTEXT]) &&
	       v8_is_pointer(frame->slots[SLOT_CLOSURE]);
}

/*
 * Read the frame identity at @offset in the probe data. Its code hash is cleared unless it was
 * computed for the current PC.
 */
static bool read_identity(const struct frame *frame, size_t offset,
			  struct v8_frame_identity *identity)
{
	const struct probe_data *data = frame->walk->probe_data;
	if (offset + sizeof(*identity) > data->size)
		return false;
	memcpy(identity, data->bytes + offset, sizeof(*identity));
	if (identity->pc != (uint32_t)walk_get_pc(frame->walk))
		identity->code_hash = 0;
	return true;
}

/* The BPF program captures no identities for the callers of code that omits the frame pointer. */
static void find_identity(struct frame *frame)
{
	struct v8_frame_identity identity;
	for (size_t offset = frame->v8->probe_data_offset; read_identity(frame, offset, &identity);
	     offset += sizeof(identity)) {
		int32_t fp_distance =
			identity.frame == V8_NO_FRAME ? -1 : (int32_t)(identity.frame - frame->fp);
		if (fp_distance > 0)
			return;
		if (fp_distance < 0)
			frame->v8->probe_data_offset = offset + sizeof(identity);
		else if (!frame->identity.code_hash)
			frame->identity = identity;
	}
}

/* Return the context of a function that has not built its frame yet. */
static struct v8_frame_context get_context_from_registers(const struct frame *frame)
{
	const struct sample *sample = frame->walk->sample;
	struct v8_frame_context context = { .time = sample->time,
					    .closure = v8_get_registers(&sample->regs).closure };
	struct v8_frame_identity identity;
	if (read_identity(frame, 0, &identity) && identity.frame == V8_NO_FRAME)
		context.identity = identity;
	return context;
}

static void read_frame(struct frame *frame)
{
	const struct regs *regs = &frame->walk->regs;
	frame->sp = regs->value[REG_SP];
	frame->fp = regs_is_valid(regs, ABI_FRAME_POINTER) ? regs->value[ABI_FRAME_POINTER] : 0;
	if (frame->fp < frame->sp)
		return;
	uint64_t words[SLOT_COUNT - 1];
	size_t word_count = MIN((frame->fp - frame->sp) / 8, ARRAY_SIZE(words));
	if (word_count && sample_read_memory(frame->walk->sample, frame->fp - 8 * word_count, words,
					     8 * word_count))
		for (size_t i = 1; i <= word_count; i++)
			frame->slots[i] = words[word_count - i];
	if (is_javascript(frame))
		find_identity(frame);
}

static struct v8_frame_context get_frame_context(const struct frame *frame)
{
	return (struct v8_frame_context){
		.time = frame->walk->sample->time,
		.identity = frame->identity,
		.feedback_vector =
			frame->slots[frame->v8->code_cache.heap.build->layout->vector_slot],
		.closure = is_javascript(frame) ? frame->slots[SLOT_CLOSURE] : 0,
		.bytecode = frame->slots[SLOT_BYTECODE]
	};
}

/* V8 may copy the builtins into a separate mapping next to its JIT code. */
static bool is_blob_copy(struct v8_state *v8, const struct mapping *mapping)
{
	const struct v8_build *build = v8->code_cache.heap.build;
	if (mapping->end - mapping->start - build->blob_size >= 2ULL * PAGE_BYTES)
		return false;
	uint8_t prefix[sizeof(build->blob_prefix)];
	if (mapping->start != v8->blob_copy_address &&
	    (!process_read_memory(v8->code_cache.heap.process, mapping->start, prefix,
				  sizeof(prefix)) ||
	     memcmp(prefix, build->blob_prefix, sizeof(prefix)) != 0))
		return false;
	v8->blob_copy_address = mapping->start;
	return true;
}

/* V8 may also map the builtins a second time from the file, so look them up by file offset. */
static const struct v8_builtin *find_builtin(struct v8_state *v8, struct mapping *mapping,
					     uint64_t pc)
{
	const struct v8_build *build = v8->code_cache.heap.build;
	if (!mapping)
		return NULL;
	if (!mapping->image)
		return is_blob_copy(v8, mapping) ? v8_build_find_builtin(build, pc - mapping->start)
						 : NULL;
	const struct image *image = mapping_get_image(v8->code_cache.heap.process, mapping);
	uint64_t address;
	if (!image ||
	    !image_offset_to_address(image, pc - mapping->start + mapping->offset, &address) ||
	    address - build->blob_address >= build->blob_size ||
	    strcmp(image->key, v8->image_key) != 0)
		return NULL;
	return v8_build_find_builtin(build, address - build->blob_address);
}

/* A return address into V8 code at the top of the stack, optionally after a saved frame pointer. */
struct return_address {
	uint64_t pc, sp;
};

static bool find_return_address(const struct frame *frame, struct return_address *caller)
{
	struct walk *walk = frame->walk;
	caller->sp = frame->sp + 8;
	if (!walk_read_word(walk, frame->sp, &caller->pc))
		return false;
	if (caller->pc == frame->fp) {
		if (!walk_read_word(walk, caller->sp, &caller->pc))
			return false;
		caller->sp += 8;
	}
	struct mapping *mapping = process_find_mapping(walk->process, caller->pc);
	return mapping && (!mapping->image || find_builtin(frame->v8, mapping, caller->pc - 1));
}

static enum step return_to_caller(const struct frame *frame, const struct return_address *caller)
{
	return walk_set_caller(frame->walk, caller->pc, caller->sp, frame->fp);
}

static void push_label(const struct frame *frame, const char *name, uint64_t flags)
{
	uint64_t entry = map_get(&frame->v8->labels, (uintptr_t)name);
	if (!entry) {
		entry = reader_add_symbol(frame->walk->process, V8_DYNSYM,
					  &(struct dynsym_entry){ .name = name });
		if (entry)
			map_put(&frame->v8->labels, (uintptr_t)name, entry);
	}
	walk_push_frame(frame->walk, entry | flags);
}

/* Push a placeholder frame, so that the function's samples are not attributed to its caller. */
static void push_unknown_frame(const struct frame *frame)
{
	reader_request_fast_poll(frame->walk->process);
	push_label(frame, unknown_label, 0);
}

static void push_positions(const struct frame *frame, const struct v8_code *code,
			   struct v8_source_position position)
{
	struct walk *walk = frame->walk;
	if (!position.function)
		push_unknown_frame(frame);
	for (; position.function; position = v8_code_get_caller_position(code, position))
		walk_push_frame(walk, v8_function_get_frame(position.function, walk->process,
							    position.line, position.inlining));
	frame->v8->has_seen_function = true;
}

/*
 * Most frames are at a call site seen before, so the frame identity determines the line. Returns
 * the cache key, or 0 if the frame cannot be cached.
 */
static uint64_t get_call_key(const struct frame *frame)
{
	const struct v8_frame_identity *identity = &frame->identity;
	if (frame->walk->is_pc_exact || !identity->code_hash)
		return 0;
	return map_mix_hash(identity->function_id,
			    (uint64_t)identity->code_hash << 32 | identity->pc) |
	       1;
}

static bool push_cached_call(const struct frame *frame)
{
	uint64_t cached_frame = map_get(&frame->v8->call_frames, get_call_key(frame));
	if (cached_frame)
		walk_push_frame(frame->walk, cached_frame);
	frame->v8->has_seen_function |= cached_frame;
	return cached_frame;
}

/* Like push_positions(), but also caches the result. For machine code that has its own frame. */
static void push_call(const struct frame *frame, const struct v8_code *code,
		      struct v8_source_position position)
{
	struct map *calls = &frame->v8->call_frames;
	const struct walk *walk = frame->walk;
	push_positions(frame, code, position);
	if (calls->count >= CALL_FRAMES_MAX)
		map_free(calls);
	uint64_t key = get_call_key(frame),
		 pushed_frame = walk->frames[walk->frame_count - 1].frame;
	if (key && pushed_frame && position.function && !position.inlining &&
	    walk->frame_count < WALK_FRAMES_MAX)
		map_put(calls, key, pushed_frame);
}

/* The frame's offset slot is updated only for calls; a running handler has it in a register. */
static uint64_t get_interpreter_offset(const struct frame *frame, const struct v8_code *code)
{
	const struct walk *walk = frame->walk;
	struct v8_registers registers = v8_get_registers(&walk->sample->regs);
	uint64_t first = frame->v8->code_cache.heap.build->layout->bytecode_start - 1;
	if (walk->frame_count <= 2 && registers.bytecode == code->header.object &&
	    registers.bytecode_offset - first < code->header.size) {
		const struct v8_builtin *leaf =
			find_builtin(frame->v8, walk->frames[0].mapping, walk->frames[0].pc);
		if (leaf && leaf->role == V8_HANDLER)
			return registers.bytecode_offset - first;
	}
	return (frame->slots[SLOT_OFFSET] >> 32) - first;
}

/* Push a frame whose code is unknown, using only its identity. */
static void push_frame_by_identity(const struct frame *frame)
{
	struct v8_code_cache *cache = &frame->v8->code_cache;
	struct v8_source_position position = {};
	if (frame->identity.function_id)
		position.function = v8_function_find_by_identity(&cache->functions, &cache->heap,
								 &frame->identity);
	push_positions(frame, NULL, position);
}

/*
 * Symbolize an interpreted or baseline frame from its slots alone. Unless @is_unoptimised is set,
 * the frame may be optimised, and its slots may contain stale values from another function.
 */
static void push_frame_by_slots(const struct frame *frame, bool is_unoptimised)
{
	struct v8_code_cache *cache = &frame->v8->code_cache;
	struct v8_frame_context context = get_frame_context(frame);
	const struct v8_code *code = v8_code_find_bytecode(cache, &context);
	if (!code || (!is_unoptimised && !context.identity.function_id &&
		      v8_closure_read_shared_info(cache, context.closure) != code->header.shared)) {
		push_frame_by_identity(frame);
		return;
	}
	struct v8_source_position position = { .function = code->function };
	int64_t offset = get_interpreter_offset(frame, code);
	/* A baseline frame has a pointer in the offset slot. */
	if (!(uint32_t)frame->slots[SLOT_OFFSET] && offset >= -1 && offset < code->header.size)
		position = v8_code_get_position(cache, code, offset);
	push_positions(frame, code, position);
}

/* Library builtins have JavaScript-style frames, but their closures belong to no script. */
static bool is_library_frame(const struct frame *frame)
{
	struct v8_code_cache *cache = &frame->v8->code_cache;
	if (frame->identity.shared_info)
		return !frame->identity.function_id;
	struct v8_object shared;
	size_t number = cache->heap.build->layout->shared_script + V8_SCRIPT_TO_LITERAL_ID;
	return v8_heap_read_object(&cache->heap,
				   v8_closure_read_shared_info(cache, frame->slots[SLOT_CLOSURE]),
				   V8_SHARED_INFO, &shared) &&
	       (int32_t)v8_object_get_u32(&shared, number) < 0;
}

static enum step unwind_builtin(const struct frame *frame, const struct v8_builtin *builtin)
{
	struct walk *walk = frame->walk;
	uint64_t flags = builtin->role == V8_LIBRARY ? 0 : FRAME_INTERPRETER_INTERNAL;
	if (frame->v8->code_cache.heap.build->is_stripped || !walk->mapping->image)
		push_label(frame, builtin->name, flags);
	else
		walk_push_native_frame(walk, flags);

	struct return_address caller;
	if (builtin->role == V8_INTERPRETER) {
		/*
		 * An interpreted frame never contains stale words, so a return address on top is
		 * valid.
		 */
		if (walk->is_pc_exact && find_return_address(frame, &caller))
			return return_to_caller(frame, &caller);
		if (is_javascript(frame) && frame->slots[SLOT_OFFSET])
			push_frame_by_slots(frame, true);
	} else if (builtin->role == V8_LIBRARY) {
		if (walk->is_pc_exact && is_javascript(frame) &&
		    find_return_address(frame, &caller) && !is_library_frame(frame))
			return return_to_caller(frame, &caller);
	} else if (is_javascript(frame)) {
		/*
		 * A stub's own frame would have a type marker, so this frame belongs to its caller.
		 */
		if (find_return_address(frame, &caller))
			return return_to_caller(frame, &caller);
		if (!is_library_frame(frame))
			push_frame_by_slots(frame, false);
	}
	return walk_step_frame_pointer(walk);
}

static enum step unwind_baseline_frame(const struct frame *frame, const struct v8_code *baseline)
{
	struct v8_code_cache *cache = &frame->v8->code_cache;
	struct walk *walk = frame->walk;
	int64_t offset = v8_code_get_bytecode_offset(cache, baseline,
						     walk_get_pc(walk) - baseline->header.start);
	struct v8_frame_context context = get_frame_context(frame);
	struct return_address caller;
	bool is_frameless = offset < 0 && find_return_address(frame, &caller);
	if (is_frameless || walk->leaf_only) {
		context = get_context_from_registers(frame);
		context.bytecode = baseline->header.bytecode;
	}
	const struct v8_code *code = v8_code_find_bytecode(cache, &context);
	if (!code && is_frameless && context.identity.function_id) {
		context.identity.function_id = 0; /* The closure register has been reused. */
		code = v8_code_find_bytecode(cache, &context);
	}
	struct v8_source_position position = { .function = code ? code->function : NULL };
	bool has_lines =
		code && baseline->table_size && context.bytecode == baseline->header.bytecode;
	if (has_lines)
		position = v8_code_get_position(cache, code, offset);
	if (has_lines && offset >= 0)
		push_call(frame, code, position);
	else if (code || is_frameless)
		push_positions(frame, code, position);
	else
		push_frame_by_identity(frame);
	return is_frameless ? return_to_caller(frame, &caller) : walk_step_frame_pointer(walk);
}

/*
 * Optimised frames have uninitialized slots, so a return address on top of the stack is trusted
 * only in the prologue and the epilogue.
 */
static enum step unwind_compiled_frame(const struct frame *frame, const struct v8_code *code)
{
	struct walk *walk = frame->walk;
	struct return_address caller;
	if (!walk->is_pc_exact || !find_return_address(frame, &caller))
		return walk_step_frame_pointer(walk);
	/* A regular expression has subroutines, which return within its own frame. */
	bool is_in_subroutine = code->header.kind == V8_REGEXP &&
				caller.pc - code->header.start < code->header.size;
	if (!is_in_subroutine && v8_code_is_outside_frame(&frame->v8->code_cache, code,
							  walk_get_pc(walk) - code->header.start))
		return return_to_caller(frame, &caller);
	return walk_step_frame_pointer(walk);
}

/*
 * Code that was first read after the sample may have replaced the sampled code, with identical
 * instructions but different inlined functions. In that case only the outermost function is
 * certain.
 */
static void push_optimised_frames(const struct frame *frame, const struct v8_code *code,
				  uint64_t pc)
{
	struct v8_source_position position =
		v8_code_get_position(&frame->v8->code_cache, code, pc - code->header.start);
	if (position.inlining && frame->walk->sample->time <= code->first_seen_ns)
		push_positions(frame, code,
			       (struct v8_source_position){ .function = code->function });
	else
		push_call(frame, code, position);
}

static enum step unwind_generated_code(const struct frame *frame)
{
	struct v8_code_cache *cache = &frame->v8->code_cache;
	struct walk *walk = frame->walk;
	/* WebAssembly code is outside the heap, and ordinary frame pointer unwinding handles it. */
	if (frame->slots[SLOT_CONTEXT] == 2U * cache->heap.build->layout->wasm_frame_type)
		return STEP_UNHANDLED;
	if (push_cached_call(frame))
		return walk_step_frame_pointer(walk);
	struct v8_frame_context context = get_frame_context(frame);
	struct return_address caller;
	/* If the code is frameless, the frame belongs to the caller. */
	bool may_be_caller_frame =
		!frame->v8->has_seen_function && find_return_address(frame, &caller);
	uint64_t pc = walk_get_pc(walk);
	const struct v8_code *code =
		v8_code_find_machine_code(cache, pc, walk->mapping->start, &context);
	/* Code that has made a call has its own frame, so it must match the frame identity. */
	if (code && code->function && !walk->is_pc_exact && frame->identity.function_id &&
	    code->function !=
		    v8_function_find_by_identity(&cache->functions, &cache->heap, &frame->identity))
		code = NULL;
	if (!code && may_be_caller_frame) {
		context = get_context_from_registers(frame);
		code = v8_code_find_machine_code(cache, pc, walk->mapping->start, &context);
	}
	if (!code) {
		if (!is_javascript(frame))
			return STEP_UNHANDLED;
		if (may_be_caller_frame)
			push_unknown_frame(frame);
		else
			push_frame_by_slots(frame, false);
		return walk_step_frame_pointer(walk);
	}
	if (code->header.kind == V8_BASELINE)
		return unwind_baseline_frame(frame, code);
	if (code->header.kind == V8_OPTIMISED)
		push_optimised_frames(frame, code, pc);
	else if (code->header.kind == V8_REGEXP)
		push_label(frame, regexp_label, 0);
	else
		walk_push_native_frame(walk, FRAME_INTERPRETER_INTERNAL);
	return unwind_compiled_frame(frame, code);
}

void v8_invalidate_frames(void *state)
{
	struct v8_state *v8 = state;
	map_free(&v8->labels);
	map_free(&v8->call_frames);
}

enum step v8_unwind_frame(void *state, struct walk *walk)
{
	struct v8_state *v8 = state;
	if (!walk->frame_count) {
		v8_code_cache_begin_sample(&v8->code_cache);
		v8->has_seen_function = false;
		v8->probe_data_offset = 0;
	}
	const struct v8_builtin *builtin = find_builtin(v8, walk->mapping, walk_get_pc(walk));
	if (!builtin && (!walk->mapping || walk->mapping->image))
		return STEP_UNHANDLED;
	struct frame frame = { .v8 = v8, .walk = walk };
	read_frame(&frame);
	return builtin ? unwind_builtin(&frame, builtin) : unwind_generated_code(&frame);
}
