#include "daemon/unwind/lookup.h"

#define CFI_CACHE_SIZE_MAX (24 << 20)

/*
 * JIT-compiled code can change, so its inferred rules are not cached and inference must be cheap.
 */
#define ANONYMOUS_INSTRUCTIONS_MAX 48

/*
 * Set @position for @pc, and create the image's rule cache if it has none. Returns false on
 * failure.
 */
static bool find_position(struct process *process, struct mapping *mapping, uint64_t pc,
			  bool is_exact, struct cfi_position *position)
{
	struct image *image = mapping->image;
	uint64_t offset = pc - mapping->start + mapping->offset;
	array_for_each(segment, &image->code_segments) {
		if (offset - !is_exact - segment->offset >= segment->size)
			continue;
		position->file = image_get_elf(process, mapping);
		position->fd = image_get_fd(process, mapping);
		if (!position->file || position->fd < 0)
			return false;
		position->segment = *segment;
		position->pc = offset - segment->offset + segment->address;
		position->is_exact = is_exact;
		if (!image->cfi)
			image->cfi = cfi_create(position->file, position->fd);
		image->destroy_cfi = cfi_destroy;
		return image->cfi;
	}
	return false;
}

const struct map_slot *lookup_compute_rule(struct process *process, struct mapping *mapping,
					   uint64_t pc, bool is_exact)
{
	struct cfi_position position;
	uint64_t key = cfi_make_key(pc - mapping->start + mapping->offset, is_exact);
	if (!find_position(process, mapping, pc, is_exact, &position) ||
	    !cfi_compute_rule(mapping->image->cfi, &position, key))
		return NULL;
	return map_find_slot(&mapping->image->cfi->rules, key);
}

static bool read_memory(void *process, uint64_t address, void *data, size_t size)
{
	return process_read_memory(process, address, data, size);
}

static void init_memory_code_reader(struct process *process, const struct mapping *mapping,
				    uint8_t word_size, struct code_reader *code)
{
	*code = (struct code_reader){ .read = read_memory,
				      .source = process,
				      .start = mapping->start,
				      .end = mapping->end,
				      .word_size = word_size };
}

enum call_kind lookup_get_call_kind(struct process *process, uint8_t word_size, uint64_t pc)
{
	struct mapping *mapping = process_find_mapping(process, pc - 1);
	if (!mapping)
		return CALL_NONE;
	struct code_reader code;
	uint64_t target;
	struct image *image = mapping_get_image(process, mapping);
	if (!image) {
		init_memory_code_reader(process, mapping, word_size, &code);
		return code_find_call_before(&code, pc, &target);
	}

	uint64_t offset = pc - mapping->start + mapping->offset;
	uint64_t cached = image->cfi ? map_get(&image->cfi->call_kinds, offset) : 0;
	if (cached)
		return cached - 1;
	struct cfi_position position;
	if (!find_position(process, mapping, pc, false, &position))
		return CALL_NONE;
	cfi_init_code_reader(&position, &code);
	enum call_kind kind = code_find_call_before(&code, position.pc, &target);
	struct rule stub;
	if (!kind && code_get_stub_rule(&code, position.pc, false, &stub) &&
	    stub.flags & RULE_TRAMPOLINE)
		kind = CALL_INDIRECT;
	map_put(&image->cfi->call_kinds, offset, 1 + kind);
	return kind;
}

const struct rule *lookup_get_callee_rule(struct process *process, struct mapping *mapping,
					  uint64_t return_address, uint64_t pc)
{
	if (return_address - mapping->start >= mapping->end - mapping->start)
		return NULL;
	/*
	 * The top bit separates caller-specific keys from the keys of rules that apply to any
	 * caller.
	 */
	uint64_t address_to_offset = mapping->offset - mapping->start;
	uint64_t key = map_mix_hash(return_address + address_to_offset, pc + address_to_offset) |
		       1ULL << 63;
	struct cfi *cfi = mapping->image->cfi;
	if (!cfi || !map_get(&cfi->rules, key)) {
		struct cfi_position position;
		if (!find_position(process, mapping, return_address, false, &position))
			return NULL;
		cfi = mapping->image->cfi;
		if (!cfi_compute_rule_from_call(cfi, &position, position.pc + pc - return_address,
						key))
			return NULL;
	}
	return lookup_get_unpacked_rule(map_find_slot(&cfi->rules, key));
}

bool lookup_infer_anonymous_rule(struct process *process, struct mapping *mapping,
				 uint8_t word_size, uint64_t pc, bool is_exact, struct rule *rule)
{
	struct code_reader code;
	init_memory_code_reader(process, mapping, word_size, &code);
	return code_infer_rule(&code, pc, is_exact, ANONYMOUS_INSTRUCTIONS_MAX, rule);
}

void lookup_enforce_cache_limit(struct image_table *table)
{
	for (;;) {
		struct image *largest = NULL;
		size_t total_size = 0, largest_size = 0;
		map_for_each(slot, &table->images) {
			size_t size = cfi_get_memory_usage(((struct image *)slot->pointer)->cfi);
			total_size += size;
			if (size > largest_size) {
				largest_size = size;
				largest = slot->pointer;
			}
		}
		if (!largest || total_size <= CFI_CACHE_SIZE_MAX)
			return;
		cfi_destroy(take_ptr(&largest->cfi));
	}
}
