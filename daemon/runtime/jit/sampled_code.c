#include "daemon/runtime/jit/sampled_code.h"

#include "daemon/runtime/code_quota.h"
#include "daemon/runtime/reader.h"
#include "daemon/runtime/runtime.h"
#include "libutil/cleanup.h"

#define DYNSYM_NAME "[jit]"
#define TOTAL_BYTES_MAX (12 << 20)
#define SOURCE_BYTES_MIN (512 << 10)
#define REFERENCE_SIZE_MAX 16384
#define COMPARE_SIZE 256

struct function_range {
	uint64_t frame;
	uint32_t offset, size, depth;
};

enum code_match {
	CODE_UNREADABLE,
	CODE_SAME,
	CODE_DIFFERENT
};

struct sampled_range {
	uint64_t record_offset, extension_offset;
	size_t memory_usage;

	uint32_t segment_generation; /* The segment in which the frames are valid. */
	/* Innermost first; empty if the code has no name. */
	ARRAY(struct function_range) function_ranges;
	struct buffer eh_frame;
	bool has_frame_pointer;

	/*
	 * The first bytes of the code: from the file, or else read from memory at the first sample.
	 */
	uint8_t *reference;
	uint32_t reference_size;
	bool is_reference_from_file;
	/* The last comparison with memory. */
	uint64_t poll_cycle;
	uint32_t compare_offset;
	enum code_match match;
	uint64_t first_mismatch_cycle; /* 1 + the first poll cycle with CODE_DIFFERENT, or 0 */
};

static size_t total_memory_usage;

static void set_memory_usage(struct sampled_code *sampled, struct sampled_range *code, size_t bytes)
{
	sampled->memory_usage += bytes - code->memory_usage;
	total_memory_usage += bytes - code->memory_usage;
	code->memory_usage = bytes;
}

static void destroy_range(struct sampled_code *sampled, struct sampled_range *code)
{
	set_memory_usage(sampled, code, 0);
	array_free(&code->function_ranges);
	buffer_free(&code->eh_frame);
	free(code->reference);
	free(code);
}

void sampled_code_free(struct sampled_code *sampled)
{
	map_for_each(slot, &sampled->ranges_by_start)
		destroy_range(sampled, slot->pointer);
	map_free(&sampled->ranges_by_start);
}

static void save_reference_bytes(struct sampled_range *code, const struct code_range *range,
				 const struct dynsym_entry *entry, struct process *process)
{
	size_t size = MIN(range->size, REFERENCE_SIZE_MAX);
	autofree uint8_t *reference = malloc(size);
	if (!reference)
		return;
	/* If the code was moved, it was also relocated and differs from the bytes in the file. */
	code->is_reference_from_file = entry->code && entry->address == range->start;
	if (code->is_reference_from_file)
		memcpy(reference, entry->code, size);
	else if (!process_read_memory(process, range->start, reference, size))
		return;
	code->reference = take_ptr(&reference);
	code->reference_size = size;
}

static int compare_depth(const void *a, const void *b)
{
	return COMPARE(((const struct function_range *)b)->depth,
		       ((const struct function_range *)a)->depth);
}

static void load_description(struct sampled_range *code, const struct jit_source *source,
			     const struct code_range *range, struct process *process)
{
	code->segment_generation = reader_get_segment_generation(process);
	code->extension_offset = range->extension_offset;
	code->function_ranges.count = code->eh_frame.size = 0;
	cleanup(jit_description_free) struct jit_description description = {};
	if (!jit_source_read_description(source, range, &description))
		return;
	array_for_each(function, &description.functions) {
		struct function_range function_range = {
			code_quota_add_entry(process, DYNSYM_NAME, &function->entry),
			function->offset, function->entry.size, function->depth
		};
		if (!function_range.frame || !array_push(&code->function_ranges, function_range)) {
			code->function_ranges.count = 0;
			return;
		}
	}
	array_sort(&code->function_ranges, compare_depth);
	code->has_frame_pointer = description.has_frame_pointer;
	if (description.eh_frame_size)
		buffer_add(&code->eh_frame, description.eh_frame, description.eh_frame_size);
	if (!code->reference)
		save_reference_bytes(code, range, &description.functions.items[0].entry, process);
}

static struct sampled_range *get_sampled_range(struct sampled_code *sampled,
					       const struct jit_source *source,
					       const struct code_range *range,
					       struct process *process)
{
	if (sampled->generation != source->generation)
		sampled_code_free(sampled);
	sampled->generation = source->generation;
	struct sampled_range *code = map_get_pointer(&sampled->ranges_by_start, range->start);
	if (code && code->record_offset != range->record_offset) {
		map_remove(&sampled->ranges_by_start, range->start);
		destroy_range(sampled, take_ptr(&code));
	}
	if (!code) {
		if (total_memory_usage > TOTAL_BYTES_MAX &&
		    sampled->memory_usage > SOURCE_BYTES_MIN)
			sampled_code_free(sampled);
		code = calloc(1, sizeof(*code));
		if (!code || !map_put_pointer(&sampled->ranges_by_start, range->start, code)) {
			free(code);
			return NULL;
		}
		code->record_offset = range->record_offset;
	}
	if (code->segment_generation != reader_get_segment_generation(process) ||
	    code->extension_offset != range->extension_offset) {
		load_description(code, source, range, process);
		set_memory_usage(sampled, code,
				 sizeof(*code) + code->reference_size + code->eh_frame.capacity +
					 code->function_ranges.capacity *
						 sizeof(struct function_range));
	}
	return code;
}

/*
 * JITs patch calls and constants in live code, and some write the file before applying relocations.
 * Therefore zero bytes in @reference are ignored, and a quarter of the bytes, or at least one
 * address, may differ.
 */
static bool is_code_similar(const uint8_t *reference, const uint8_t *current, size_t size)
{
	size_t mismatch_count = 0;
	for (size_t i = 0; i < size; i++)
		mismatch_count += reference[i] && reference[i] != current[i];
	return mismatch_count <= MAX(size / 4, sizeof(uint64_t));
}

/*
 * Compare the reference bytes around @offset with process memory, once per poll cycle. Returns the
 * previous result if the memory cannot be read.
 */
static enum code_match compare_with_memory(struct sampled_range *code, uint64_t start,
					   uint64_t offset, struct process *process)
{
	if (!code->reference)
		return CODE_UNREADABLE;
	size_t size = MIN(code->reference_size, COMPARE_SIZE);
	uint32_t compare_offset =
		MIN(offset / COMPARE_SIZE * COMPARE_SIZE, code->reference_size - size);
	if (code->poll_cycle != reader_get_poll_cycle(process) + 1 ||
	    code->compare_offset != compare_offset) {
		uint8_t current[COMPARE_SIZE];
		code->poll_cycle = reader_get_poll_cycle(process) + 1;
		code->compare_offset = compare_offset;
		if (process_read_memory(process, start + compare_offset, current, size))
			code->match =
				is_code_similar(code->reference + compare_offset, current, size)
					? CODE_SAME
					: CODE_DIFFERENT;
	}
	return code->match;
}

static bool is_range_valid(struct sampled_range *code, const struct code_range *range,
			   enum trust_level trust, struct walk *walk)
{
	if (trust == TRUST_FULLY)
		return true;
	enum code_match match = compare_with_memory(
		code, range->start, walk_get_pc(walk) - range->start, walk->process);
	if (trust == TRUST_UNLESS_CHANGED)
		return match != CODE_DIFFERENT;
	return match == CODE_SAME && code->is_reference_from_file;
}

/*
 * A mismatch that outlasts a poll cycle is not caused by a record that has yet to be read. Without
 * code bytes in the file, a replacement before the first sample cannot be detected.
 */
static void report_unlisted_replacement(struct sampled_range *code, const struct jit_source *source,
					struct process *process)
{
	if (code->match != CODE_DIFFERENT || code->is_reference_from_file || source->has_backlog)
		return;
	if (!code->first_mismatch_cycle)
		code->first_mismatch_cycle = code->poll_cycle;
	if (code->first_mismatch_cycle != code->poll_cycle)
		runtime_add_diagnostic(
			process,
			"the %s of %s omits replaced code: such code has no name, or its "
			"predecessor's name if the predecessor was never sampled",
			source->format->name, process->comm);
}

static enum step unwind_to_caller(const struct sampled_range *code, const struct code_range *range,
				  struct walk *walk)
{
	/*
	 * V8's builtins tail-call the code, so the native unwinder would reject the frame pointer:
	 * the caller's call instruction has a different target. Only the innermost frame can be
	 * incomplete.
	 */
	if (code->has_frame_pointer && !walk->is_pc_exact)
		return walk_step_frame_pointer(walk);
	if (code->eh_frame.size)
		return walk_step_eh_frame(walk, code->eh_frame.data, code->eh_frame.size,
					  range->start + roundup((uint64_t)range->size, 8));
	enum step step = walk_step_native(walk);
	return step == STEP_FAILED && code->has_frame_pointer ? walk_step_frame_pointer(walk)
							      : step;
}

enum step sampled_code_unwind_frame(struct sampled_code *sampled, const struct jit_source *source,
				    const struct code_range *range, enum trust_level trust,
				    struct walk *walk)
{
	struct sampled_range *code = get_sampled_range(sampled, source, range, walk->process);
	if (!code || !code->function_ranges.count)
		return STEP_UNHANDLED;
	if (!is_range_valid(code, range, trust, walk)) {
		report_unlisted_replacement(code, source, walk->process);
		return STEP_UNHANDLED;
	}

	uint64_t offset = walk_get_pc(walk) - range->start;
	array_for_each(function_range, &code->function_ranges)
		if (offset - function_range->offset < function_range->size)
			walk_push_frame(walk, dynsym_make_frame(function_range->frame,
								offset - function_range->offset));
	return walk->leaf_only ? STEP_FAILED : unwind_to_caller(code, range, walk);
}
