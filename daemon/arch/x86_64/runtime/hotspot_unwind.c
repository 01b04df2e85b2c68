/*
 * Unwinds one frame in the code cache on x86-64. Compiled code has fixed-size frames and saves rbp,
 * but uses it as a general-purpose register. The interpreter chains its frames through rbp.
 */
#include "daemon/runtime/hotspot/method.h"
#include "daemon/runtime/hotspot/pc_info.h"

/* Maximum number of words that compiled code or a stub pushes beyond its known frame size. */
#define COMPILED_PUSHES_MAX 5
#define STUB_PUSHES_MAX 12
#define ARGUMENT_BYTES_MAX (8 * 260)

/* Slots of an interpreted frame, in words below rbp. JDK 8 has one slot fewer after the method. */
enum frame_slot {
	SLOT_SENDER_SP = 1,
	SLOT_METHOD = 3,
	SLOT_POOL_CACHE = 6,
	SLOT_BYTECODE = 8
};

struct caller_regs {
	uint64_t pc, sp, fp;
};

/* Return the value of @reg in the current frame, or 0 if it is unknown. */
static uint64_t get_register(const struct walk *walk, enum reg reg)
{
	return regs_is_valid(&walk->regs, reg) ? walk->regs.value[reg] : 0;
}

static uint64_t read_stack_word(struct walk *walk, uint64_t address)
{
	uint64_t value;
	return walk_read_word(walk, address, &value) ? value : 0;
}

static uint64_t get_slot_address(const struct jvm *jvm, uint64_t fp, enum frame_slot slot)
{
	return fp - 8 * (slot - (slot > SLOT_METHOD && jvm->layout.version == 8));
}

/* Read the caller's registers from a frame whose saved rbp and return address end at @end. */
static struct caller_regs read_caller(struct walk *walk, uint64_t end)
{
	return (struct caller_regs){ read_stack_word(walk, end - 8), end,
				     read_stack_word(walk, end - 16) };
}

/* Like read_caller(), for a frame that has not saved or modified rbp. */
static struct caller_regs read_caller_without_fp(struct walk *walk, uint64_t end)
{
	return (struct caller_regs){ read_stack_word(walk, end - 8), end,
				     get_register(walk, REG_BP) };
}

static enum step return_to_caller(struct walk *walk, struct caller_regs caller)
{
	return walk_set_caller(walk, caller.pc, caller.sp, caller.fp);
}

/*
 * Return the method of the interpreted frame at @fp and store its bytecode index in @bci. Returns
 * NULL if the frame's other pointers do not match the method.
 */
static struct method *find_frame_method(struct jvm *jvm, struct walk *walk, uint64_t fp,
					uint64_t *bci)
{
	uint64_t address = read_stack_word(walk, get_slot_address(jvm, fp, SLOT_METHOD));
	uint64_t pool_cache = read_stack_word(walk, get_slot_address(jvm, fp, SLOT_POOL_CACHE));
	uint64_t bytecode = read_stack_word(walk, get_slot_address(jvm, fp, SLOT_BYTECODE));
	for (int reread = 0; address && reread < 2; reread++) {
		struct method *method = hotspot_get_method(jvm, address, reread);
		if (!method)
			return NULL;
		*bci = bytecode - method->bytecodes;
		/* A native method has no bytecodes. */
		if (method->pool_cache == pool_cache &&
		    (*bci < method->code_size || !method->code_size))
			return method;
	}
	return NULL;
}

/* Return whether the candidate @caller is at a return address and has a valid frame. */
static bool is_plausible_caller(struct jvm *jvm, struct walk *walk, struct caller_regs caller)
{
	if (!jvm_find_heap(jvm, caller.pc) || caller.sp < get_register(walk, REG_SP))
		return false;
	if (jvm_is_interpreter_pc(jvm, caller.pc))
		return caller.fp >= caller.sp &&
		       jvm_find_heap(jvm, read_stack_word(walk, caller.fp + 8));
	const struct pc_info *info = hotspot_get_pc_info(jvm, caller.pc, false);
	if (!info || !info->is_return_target)
		return false;
	return info->kind == PC_STUB || info->frame_state != FRAME_STATE_FIXED_SIZE ||
	       jvm_find_heap(jvm, read_stack_word(walk, caller.sp + info->frame_size - 8));
}

/* Search @slot_count stack slots for the return address. The first slot ends at @end. */
static enum step scan_for_caller(struct jvm *jvm, struct walk *walk, uint64_t end,
				 size_t slot_count,
				 struct caller_regs (*read_candidate)(struct walk *, uint64_t))
{
	for (size_t i = 0; i < slot_count; i++) {
		struct caller_regs caller = read_candidate(walk, end + 8 * i);
		if (is_plausible_caller(jvm, walk, caller))
			return return_to_caller(walk, caller);
	}
	return STEP_FAILED;
}

/*
 * Adapters between the interpreted and the compiled calling convention move the return address
 * through rax. A compiled caller's sp is initially just above the return address, and later in r13.
 */
static enum step unwind_adapter(struct jvm *jvm, struct walk *walk, bool is_method_entry)
{
	uint64_t sp = get_register(walk, REG_SP), fp = get_register(walk, REG_BP),
		 sender_sp = get_register(walk, REG_13);
	uint64_t stack_top = read_stack_word(walk, sp), rax = get_register(walk, REG_AX);
	bool has_sender_sp =
		sender_sp >= sp && (is_method_entry || sender_sp - sp <= ARGUMENT_BYTES_MAX);
	const struct caller_regs candidates[] = {
		{ has_sender_sp && (is_method_entry || stack_top == rax) ? stack_top : 0, sender_sp,
		  fp },
		{ walk->is_pc_exact ? stack_top : 0, sp + 8, fp },
		{ has_sender_sp ? rax : 0, sender_sp, fp },
		{ rax, sp, fp },
		/* While the VM patches the call site, r13 holds the sp at adapter entry. */
		{ sender_sp >= sp ? read_stack_word(walk, sender_sp) : 0, sender_sp + 8, fp },
		{ stack_top, sp + 8, fp },
	};
	for (size_t i = 0; i < ARRAY_SIZE(candidates); i++)
		if (is_plausible_caller(jvm, walk, candidates[i]))
			return return_to_caller(walk, candidates[i]);
	return STEP_FAILED;
}

static void push_pc_frames(const struct jvm *jvm, struct walk *walk, const struct pc_info *info)
{
	if (!info || !info->frame_count || jvm->sample_time_ns < info->valid_from_ns) {
		walk_push_native_frame(walk, 0);
		return;
	}
	for (size_t i = 0; i < info->frame_count; i++)
		walk_push_frame(walk, info->frames[i]);
}

static void push_method(struct jvm *jvm, struct walk *walk, struct method *method, uint64_t bci)
{
	if (method && jvm->sample_time_ns >= method->valid_from_ns)
		walk_push_frame(walk, hotspot_get_method_frame(jvm, method, bci, false));
	else
		walk_push_native_frame(walk, 0);
}

static enum step return_from_interpreted_frame(struct jvm *jvm, struct walk *walk, uint64_t fp,
					       uint64_t sender_sp)
{
	struct caller_regs caller = read_caller(walk, fp + 16);
	/*
	 * The callee's locals extend the caller's frame, so the caller's original sp is above them.
	 */
	caller.sp = MAX(sender_sp, caller.sp);
	return jvm_find_heap(jvm, caller.pc) ? return_to_caller(walk, caller) : STEP_FAILED;
}

static enum step unwind_complete_interpreted_frame(struct jvm *jvm, struct walk *walk)
{
	uint64_t fp = get_register(walk, REG_BP), bci = 0;
	if (get_slot_address(jvm, fp, SLOT_BYTECODE) < get_register(walk, REG_SP) || !fp) {
		walk_push_native_frame(walk, 0);
		return STEP_FAILED;
	}
	struct method *method = find_frame_method(jvm, walk, fp, &bci);
	/* The bytecode slot is updated only before calls; r13 has the current value. */
	if (method && walk->is_pc_exact &&
	    get_register(walk, REG_13) - method->bytecodes < method->code_size)
		bci = get_register(walk, REG_13) - method->bytecodes;
	push_method(jvm, walk, method, bci);
	return return_from_interpreted_frame(
		jvm, walk, fp, read_stack_word(walk, get_slot_address(jvm, fp, SLOT_SENDER_SP)));
}

/* Push the method at @address, whose frame is not built yet, or else the interpreter stub. */
static void push_entered_method(struct jvm *jvm, struct walk *walk, uint64_t address)
{
	struct method *method = hotspot_get_verified_method(jvm, address);
	if (method)
		push_method(jvm, walk, method, 0);
	else
		push_pc_frames(
			jvm, walk,
			hotspot_get_pc_info(jvm, get_register(walk, REG_PC), walk->is_pc_exact));
}

static enum step unwind_interpreter(struct jvm *jvm, struct walk *walk, const struct pc_info *info)
{
	uint64_t sp = get_register(walk, REG_SP), fp = get_register(walk, REG_BP);
	if (info->frame_state == FRAME_STATE_INTERPRETER_ENTRY) {
		push_entered_method(jvm, walk, get_register(walk, REG_BX));
		if (read_stack_word(walk, sp) == fp) /* rbp was just pushed. */
			return return_from_interpreted_frame(jvm, walk, sp,
							     get_register(walk, REG_13));
		return unwind_adapter(jvm, walk, walk->is_pc_exact);
	}
	if (info->frame_state == FRAME_STATE_INTERPRETER_EXIT ||
	    info->frame_state == FRAME_STATE_INTERPRETER_EXIT_POPPED) {
		struct caller_regs caller = { info->frame_state == FRAME_STATE_INTERPRETER_EXIT
						      ? read_stack_word(walk, sp)
						      : get_register(walk, info->pc_register),
					      get_register(walk, info->sp_register), fp };
		push_pc_frames(jvm, walk, info);
		return is_plausible_caller(jvm, walk, caller) ? return_to_caller(walk, caller)
							      : STEP_FAILED;
	}
	if (info->frame_state == FRAME_STATE_INTERPRETER_SETUP &&
	    sp > get_slot_address(jvm, fp, SLOT_BYTECODE)) {
		uint64_t method = get_slot_address(jvm, fp, SLOT_METHOD);
		uint64_t sender_sp = get_slot_address(jvm, fp, SLOT_SENDER_SP);
		push_entered_method(jvm, walk,
				    sp <= method ? read_stack_word(walk, method)
						 : get_register(walk, REG_BX));
		return return_from_interpreted_frame(jvm, walk, fp,
						     sp <= sender_sp
							     ? read_stack_word(walk, sender_sp)
							     : get_register(walk, REG_13));
	}
	return unwind_complete_interpreted_frame(jvm, walk);
}

static struct caller_regs read_expected_caller(struct walk *walk, enum frame_state frame_state,
					       uint32_t frame_size)
{
	uint64_t sp = get_register(walk, REG_SP), fp = get_register(walk, REG_BP);
	switch (frame_state) {
	case FRAME_STATE_FIXED_SIZE:
		return read_caller(walk, sp + frame_size);
	case FRAME_STATE_FP_UNSAVED:
		return read_caller_without_fp(walk, sp + frame_size);
	case FRAME_STATE_FP_PUSHED:
		return read_caller(walk, sp + 16);
	case FRAME_STATE_FP_BASED:
		return read_caller(walk, fp + 16);
	case FRAME_STATE_FP_BASED_PADDED:
		return (struct caller_regs){ read_stack_word(walk, fp + 16), fp + 24,
					     read_stack_word(walk, fp) };
	default:
		return read_caller_without_fp(walk, sp + 8);
	}
}

static enum step unwind_compiled_frame(struct jvm *jvm, struct walk *walk,
				       enum frame_state frame_state, uint32_t frame_size)
{
	/* The String.indexOf() intrinsic lowers sp and pushes its previous value. */
	uint64_t sp = get_register(walk, REG_SP),
		 saved_sp = walk->is_pc_exact ? read_stack_word(walk, sp) : 0;
	if (saved_sp - sp - 1 < 8 * COMPILED_PUSHES_MAX &&
	    is_plausible_caller(jvm, walk, read_caller(walk, saved_sp + frame_size)))
		return return_to_caller(walk, read_caller(walk, saved_sp + frame_size));

	/*
	 * Callers of Java code are always in the code cache. Other intrinsics also push temporary
	 * words.
	 */
	struct caller_regs caller = read_expected_caller(walk, frame_state, frame_size);
	if (walk->is_pc_exact ? is_plausible_caller(jvm, walk, caller)
			      : jvm_find_heap(jvm, caller.pc) != NULL)
		return return_to_caller(walk, caller);
	/* Do not scan if the captured stack ends here or the caller's code has been freed. */
	if (!walk_read_word(walk, caller.sp - 8, &caller.pc) ||
	    (jvm_find_heap(jvm, caller.pc) && !hotspot_get_pc_info(jvm, caller.pc, false)))
		return STEP_FAILED;

	enum step step =
		scan_for_caller(jvm, walk, sp + frame_size, COMPILED_PUSHES_MAX + 1, read_caller);
	return step == STEP_FAILED && walk->is_pc_exact
		       ? scan_for_caller(jvm, walk, sp + 8, 1, read_caller_without_fp)
		       : step;
}

static enum step unwind_stub(struct jvm *jvm, struct walk *walk, enum frame_state frame_state,
			     uint32_t frame_size)
{
	if (frame_state == FRAME_STATE_ADAPTER)
		return unwind_adapter(jvm, walk, false);

	struct caller_regs caller = read_expected_caller(walk, frame_state, frame_size);
	if (is_plausible_caller(jvm, walk, caller))
		return return_to_caller(walk, caller);
	/* C++ code also calls stubs, in particular the call stub that enters Java. */
	struct mapping *mapping = process_find_mapping(jvm->process, caller.pc);
	if (mapping && mapping_get_image(jvm->process, mapping))
		return return_to_caller(walk, caller);
	if (jvm_find_heap(jvm, caller.pc) && frame_state != FRAME_STATE_UNKNOWN)
		return STEP_FAILED;

	enum step step = scan_for_caller(jvm, walk, get_register(walk, REG_SP) + 8, STUB_PUSHES_MAX,
					 read_caller_without_fp);
	if (step == STEP_FAILED && frame_state == FRAME_STATE_UNKNOWN)
		return scan_for_caller(jvm, walk, get_register(walk, REG_BP) + 16, 1, read_caller);
	return step;
}

enum step hotspot_unwind_frame(struct jvm *jvm, struct walk *walk)
{
	uint64_t pc = get_register(walk, REG_PC);
	if (!walk->is_pc_exact && jvm_is_interpreter_pc(jvm, pc) && walk->frame_count > 1)
		return unwind_complete_interpreted_frame(jvm, walk);

	const struct pc_info *info = hotspot_get_pc_info(jvm, pc, walk->is_pc_exact);
	if (info && info->kind == PC_DEOPTIMISED && !walk->is_pc_exact) {
		uint32_t serial = info->serial;
		uint64_t original_pc = read_stack_word(walk, get_register(walk, REG_SP) +
								     info->original_pc_offset);
		info = hotspot_get_pc_info(jvm, original_pc, false);
		if (!info || info->serial != serial)
			info = hotspot_get_pc_info(jvm, pc, false);
	}
	if (!info || (!walk->is_pc_exact && !info->is_return_target)) {
		walk_push_native_frame(walk, 0);
		return STEP_FAILED;
	}
	/* Without registers, the method being interpreted cannot be determined. */
	if (info->kind == PC_INTERPRETER && !walk->leaf_only)
		return unwind_interpreter(jvm, walk, info);

	push_pc_frames(jvm, walk, info);
	if (walk->leaf_only || info->kind == PC_RETURN_BARRIER)
		return STEP_FAILED;
	if (info->kind == PC_STUB)
		return unwind_stub(jvm, walk, info->frame_state, info->frame_size);
	return unwind_compiled_frame(jvm, walk, info->frame_state, info->frame_size);
}
