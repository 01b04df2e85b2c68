#include "daemon/unwind/walk.h"

#include "daemon/arch/arch.h"
#include "daemon/unwind/lookup.h"

/* The number of stack words to scan for the return address of a function that never returns. */
#define SEARCH_WORDS_MAX 512
#define PREFETCH_DISTANCE 1024

static bool read_word_slow(struct walk *walk, uint64_t address, uint64_t *word)
{
	const struct sample *sample = walk->sample;
	for (size_t i = 0; i < sample->range_count && sample->word_size == 8; i++) {
		const struct memory_range *range = &sample->ranges[i];
		if (address - range->address < range->size && range->size >= 8) {
			walk->current_range = *range;
			/* exclude offsets at which a word would not fit */
			walk->current_range.size -= 7;
			break;
		}
	}
	uint64_t value = 0;
	if (!sample_read_memory(sample, address, &value, sample->word_size))
		return false;
	*word = value;
	return true;
}

static inline bool read_word(struct walk *walk, uint64_t address, uint64_t *word)
{
	uint64_t offset = address - walk->current_range.address;
	if (__builtin_expect(offset >= walk->current_range.size, 0))
		return read_word_slow(walk, address, word);
	memcpy(word, walk->current_range.data + offset, sizeof(*word));
	return true;
}

bool walk_read_word(struct walk *walk, uint64_t address, uint64_t *word)
{
	return read_word(walk, address, word);
}

static inline void push_native_frame(struct walk *walk, uint64_t flags)
{
	struct mapping *mapping = walk->mapping;
	uint64_t address = walk_get_pc(walk), frame = address + walk->frame_bias;
	if (!mapping || mapping != walk->cached_mapping) {
		frame = mapping_get_frame(walk->process, mapping, address);
		if (mapping && frame_get_image(frame) &&
		    mapping_get_image(walk->process, mapping)) {
			walk->cached_mapping = mapping;
			walk->frame_bias = frame - address;
		}
	}
	walk_push_frame(walk,
			frame | flags |
				(walk->is_pc_exact && walk->step_count ? FRAME_INTERRUPTED : 0));
}

void walk_push_native_frame(struct walk *walk, uint64_t flags)
{
	push_native_frame(walk, flags);
}

enum step walk_set_caller(struct walk *walk, uint64_t pc, uint64_t sp, uint64_t fp)
{
	walk->regs.valid_mask = 0;
	regs_set(&walk->regs, REG_PC, pc);
	regs_set(&walk->regs, REG_SP, sp);
	regs_set(&walk->regs, ABI_FRAME_POINTER, fp);
	walk->is_pc_exact = false;
	return STEP_CALLER;
}

/*
 * Some thread and coroutine libraries end a stack with a null return address. In a leaf frame, a
 * null value more often indicates a wrong rule.
 */
static enum step handle_null_return_address(const struct walk *walk)
{
	return walk->is_pc_exact ? STEP_FAILED : STEP_ROOT;
}

/* The equivalent of rule_apply() for a packed rule. This is the unwinder's hot path. */
static inline enum step apply_packed_rule(struct walk *walk, uint64_t rule)
{
	static const uint8_t saved_regs[] = ABI_SAVED_REGS;
	struct regs *regs = &walk->regs;
	uint64_t sp = regs->value[REG_SP], cfa = sp, pc;
	if (rule & CFI_FROM_FRAME_POINTER) {
		if (!regs_is_valid(regs, ABI_FRAME_POINTER))
			return STEP_FAILED;
		cfa = regs->value[ABI_FRAME_POINTER];
	}
	cfa += rule >> CFI_OFFSET_SHIFT;
	if (cfa == sp || !read_word(walk, cfa - 8, &pc))
		return STEP_FAILED;
	if (!pc)
		return handle_null_return_address(walk);

	uint32_t valid_mask = regs->valid_mask & abi_get_callee_saved_mask(8);
	uint32_t slots = (uint32_t)rule >> CFI_SLOTS_SHIFT;
#pragma GCC unroll 8
	for (size_t i = 0; i < sizeof(saved_regs); i++, slots >>= CFI_SLOT_BITS) {
		uint64_t address = cfa - 8 * (slots & ((1 << CFI_SLOT_BITS) - 1));
		if (address == cfa)
			continue;
		if (read_word(walk, address, &regs->value[saved_regs[i]]))
			valid_mask |= 1U << saved_regs[i];
		else if (address >= sp) /* a slot below SP has already been popped */
			valid_mask &= ~(1U << saved_regs[i]);
	}
	regs->valid_mask = valid_mask;
	regs_set(regs, REG_PC, pc);
	regs_set(regs, REG_SP, cfa);
	walk->is_pc_exact = false;
	return STEP_CALLER;
}

static enum call_kind get_call_kind(struct walk *walk, uint64_t pc)
{
	return lookup_get_call_kind(walk->process, walk->sample->word_size, pc);
}

static enum step apply_rule(struct walk *walk, const struct rule *rule)
{
	if (rule->flags & RULE_TRAMPOLINE && !walk->is_pc_exact && walk->frame_count &&
	    walk->frames[walk->frame_count - 1].frame == walk_get_pc(walk) + walk->frame_bias)
		walk->frames[walk->frame_count - 1].frame += 1 + FRAME_INTERRUPTED;
	if (rule_is_root(rule) || (rule->flags & RULE_CLONE && abi_is_clone_child(&walk->regs)))
		return STEP_ROOT;

	struct regs caller;
	if (!rule_apply(rule, walk->sample, &walk->regs, &caller))
		return STEP_FAILED;
	uint64_t pc = caller.value[REG_PC], sp = caller.value[REG_SP];
	if (pc == walk->regs.value[REG_PC] && sp == walk->regs.value[REG_SP])
		return STEP_FAILED;
	if (rule->flags & RULE_INFERRED &&
	    (sp < walk->regs.value[REG_SP] || !get_call_kind(walk, pc)))
		return STEP_FAILED;
	if (!pc && !(rule->flags & RULE_SIGNAL))
		return handle_null_return_address(walk);
	walk->regs = caller;
	walk->is_pc_exact = rule->flags & RULE_SIGNAL;
	return STEP_CALLER;
}

/* Read the saved frame pointer and the return address that the frame pointer points to. */
static bool read_frame_record(struct walk *walk, uint64_t *pc, uint64_t *saved_fp)
{
	uint64_t fp = walk->regs.value[ABI_FRAME_POINTER], size = walk->sample->word_size;
	return regs_is_valid(&walk->regs, ABI_FRAME_POINTER) && fp >= walk->regs.value[REG_SP] &&
	       !(fp & (size - 1)) && read_word(walk, fp, saved_fp) &&
	       read_word(walk, fp + size, pc);
}

enum step walk_step_frame_pointer(struct walk *walk)
{
	uint64_t pc, saved_fp, fp = walk->regs.value[ABI_FRAME_POINTER];
	if (!read_frame_record(walk, &pc, &saved_fp))
		return STEP_FAILED;
	return walk_set_caller(walk, pc, fp + 2 * walk->sample->word_size, saved_fp);
}

static bool is_root_return_address(struct walk *walk, uint64_t return_address)
{
	struct mapping *mapping = process_find_mapping(walk->process, return_address - 1);
	if (!mapping || !mapping_get_image(walk->process, mapping))
		return false;
	const struct rule *rule = lookup_get_unpacked_rule(
		lookup_get_rule(walk->process, mapping, return_address, false));
	return rule && rule_is_root(rule);
}

/*
 * Unwind a function that has no CFI and no traceable path to a return. Any return address above SP
 * may be stale, so a candidate is accepted only in two cases: its call reaches the current PC with
 * exactly this frame size; or it is the nearest candidate, and either matches the frame pointer or
 * returns to a root frame.
 */
static enum step scan_for_return_address(struct walk *walk)
{
	uint64_t size = walk->sample->word_size, address = walk->regs.value[REG_SP], word;
	bool is_nearest = true;
	for (size_t i = 0; i < SEARCH_WORDS_MAX && read_word(walk, address, &word);
	     i++, address += size) {
		if (!get_call_kind(walk, word))
			continue;
		const struct rule *rule = lookup_get_callee_rule(walk->process, walk->mapping, word,
								 walk->regs.value[REG_PC]);
		if (rule && regs_is_valid(&walk->regs, rule->cfa.reg) &&
		    walk->regs.value[rule->cfa.reg] + rule->cfa.offset == address + size)
			return apply_rule(walk, rule);
		if (is_nearest && walk->regs.value[ABI_FRAME_POINTER] + size == address)
			return walk_step_frame_pointer(walk);
		if (is_nearest && is_root_return_address(walk, word))
			return walk_set_caller(walk, word, address + size, 0);
		is_nearest = false;
	}
	return STEP_FAILED;
}

/*
 * JIT-compiled code without a frame pointer leaves an outer frame's value in the register. This is
 * detected if the resulting caller makes a direct call from an ELF image, which cannot target
 * JIT-compiled code.
 */
static bool is_frame_pointer_valid(struct walk *walk)
{
	uint64_t pc, saved_fp;
	if (!read_frame_record(walk, &pc, &saved_fp))
		return false;
	struct mapping *caller = process_find_mapping(walk->process, pc - 1);
	return caller && (!mapping_get_image(walk->process, caller) ||
			  get_call_kind(walk, pc) == CALL_INDIRECT);
}

static enum step apply_inferred_rule(struct walk *walk)
{
	struct rule rule;
	if (!lookup_infer_anonymous_rule(walk->process, walk->mapping, walk->sample->word_size,
					 walk->regs.value[REG_PC], walk->is_pc_exact, &rule))
		return STEP_FAILED;
	return apply_rule(walk, &rule);
}

static enum step unwind_anonymous_frame(struct walk *walk)
{
	if (!walk->mapping || !mapping_is_anonymous(walk->process, walk->mapping))
		return STEP_FAILED;
	/* A leaf may be in its prologue or epilogue, where the frame pointer is the caller's. */
	if (walk->is_pc_exact && apply_inferred_rule(walk) == STEP_CALLER)
		return STEP_CALLER;
	if (is_frame_pointer_valid(walk))
		return walk_step_frame_pointer(walk);
	return walk->is_pc_exact ? STEP_FAILED : apply_inferred_rule(walk);
}

static inline enum step unwind_native_frame(struct walk *walk)
{
	struct mapping *mapping = walk->mapping;
	if (!mapping || !mapping_get_image(walk->process, mapping))
		return unwind_anonymous_frame(walk);
	const struct map_slot *slot = lookup_get_rule(walk->process, mapping,
						      walk->regs.value[REG_PC], walk->is_pc_exact);
	if (!slot)
		return STEP_FAILED;
	if (__builtin_expect(slot->value & CFI_PACKED, 1))
		return apply_packed_rule(walk, slot->value);
	return slot->value == CFI_NO_RULE ? scan_for_return_address(walk)
					  : apply_rule(walk, slot->pointer);
}

enum step walk_step_native(struct walk *walk)
{
	return unwind_native_frame(walk);
}

enum step walk_step_eh_frame(struct walk *walk, const void *eh_frame, size_t size, uint64_t address)
{
	struct rule rule;
	if (!fde_table_find_rule_in_memory(eh_frame, size, address, walk->sample->word_size,
					   walk_get_pc(walk), &rule))
		return STEP_FAILED;
	return apply_rule(walk, &rule);
}

/*
 * The stack copy is in another CPU's cache, so each unwind step would otherwise incur a cache miss.
 */
static inline void prefetch_stack(struct walk *walk)
{
	uint64_t sp = walk->regs.value[REG_SP], base = walk->current_range.address;
	if (sp - base >= walk->current_range.size)
		return;
	uint64_t address =
		walk->prefetch_address - sp < 2 * PREFETCH_DISTANCE ? walk->prefetch_address : sp;
	for (; address - sp < PREFETCH_DISTANCE && address - base < walk->current_range.size;
	     address += CACHE_LINE_SIZE)
		__builtin_prefetch(walk->current_range.data + (address - base));
	walk->prefetch_address = address;
}

void walk_unwind_user_stack(struct walk *walk)
{
	struct process *process = walk->process;
	const struct walk_hooks *hooks = walk->hooks;
	walk->regs = walk->sample->regs;
	walk->is_pc_exact = true;
	walk->mapping = walk->cached_mapping = NULL;
	walk->current_range = (struct memory_range){};
	walk->frame_bias = walk->prefetch_address = 0;
	walk->frame_count = 0;
	if (hooks)
		hooks->begin_walk(walk);

	enum step step = STEP_CALLER;
	for (walk->step_count = 0; step == STEP_CALLER && walk->step_count < WALK_STEPS_MAX;
	     walk->step_count++) {
		uint64_t pc = walk_get_pc(walk);
		prefetch_stack(walk);
		if (!walk->mapping || pc < walk->mapping->start || pc >= walk->mapping->end)
			walk->mapping = process_find_mapping(process, pc);
		/* A return address outside all executable mappings is invalid. */
		if (!walk->mapping && walk->frame_count)
			break;

		step = hooks ? hooks->unwind_frame(walk) : STEP_UNHANDLED;
		if (step == STEP_UNHANDLED) {
			push_native_frame(walk, 0);
			step = walk->leaf_only ? STEP_FAILED : unwind_native_frame(walk);
		}
		if (walk->leaf_only || walk->frame_count == WALK_FRAMES_MAX)
			step = STEP_FAILED;
	}
	walk->is_complete = step == STEP_ROOT;
	if (hooks)
		hooks->finish_walk(walk);
}
