/* Cached symbolization and unwind information for each PC, computed on first use. */
#ifndef HOTSPOT_PC_INFO_H
#define HOTSPOT_PC_INFO_H
#include "daemon/runtime/hotspot/blob.h"
#include "daemon/unwind/walk.h"

enum pc_kind {
	PC_COMPILED,
	PC_DEOPTIMISED, /* A deopt handler; the original PC is saved in the frame. */
	PC_INTERPRETER,
	PC_STUB,
	PC_RETURN_BARRIER, /* The older frames of this virtual thread are frozen in the heap. */
};

/* How much of the stack frame exists at a PC. */
enum frame_state {
	FRAME_STATE_UNKNOWN,
	FRAME_STATE_RETURN_ADDRESS_ONLY, /* Only the return address is on the stack. */
	FRAME_STATE_FP_PUSHED,	/* The return address and the caller's rbp are on the stack. */
	FRAME_STATE_FP_UNSAVED, /* @frame_size bytes, but the caller's rbp is not saved. */
	FRAME_STATE_FIXED_SIZE, /* @frame_size bytes */
	FRAME_STATE_FP_BASED,	/* rbp points to the frame. */
	/* rbp points to the frame, with one word between the saved rbp and the return address. */
	FRAME_STATE_FP_BASED_PADDED,
	/* No frame: an adapter is converting arguments between calling conventions. */
	FRAME_STATE_ADAPTER,
	FRAME_STATE_INTERPRETER_ENTRY, /* No frame yet; rbx points to the interpreted method. */
	FRAME_STATE_INTERPRETER_SETUP, /* rbp is set, but some frame slots are uninitialized. */
	/* The interpreted frame was removed; the caller's sp is in a register. */
	FRAME_STATE_INTERPRETER_EXIT,
	/* The caller's sp and the return address are both in registers. */
	FRAME_STATE_INTERPRETER_EXIT_POPPED
};

struct pc_info {
	uint64_t blob;
	int64_t valid_from_ns;
	uint32_t serial, generation;
	uint32_t frame_size, original_pc_offset;
	uint8_t kind, frame_state;
	uint8_t sp_register, pc_register; /* Used by the two interpreter exit states. */
	bool is_return_target;		  /* A return address can point to this PC. */
	uint8_t frame_count;
	uint64_t frames[]; /* Innermost first; empty if the code could not be symbolized. */
};

/*
 * Return the information for @pc, which is a return address unless @is_exact is set, or NULL if
 * there is no code at @pc. The pointer is valid until the next call for the same PC.
 */
const struct pc_info *hotspot_get_pc_info(struct jvm *jvm, uint64_t pc, bool is_exact);

/* Free all cached PC information and scopes, and therefore all cached frames. */
void hotspot_free_pc_infos(struct jvm *jvm);

/* Architecture-specific functions. */

/*
 * Return the scope of the first call, safepoint poll or branch to an uncommon trap on the likely
 * path from the instruction at @pc in the compiled method @blob, or 0 if none is found.
 */
uint32_t hotspot_find_reached_scope(struct jvm *jvm, const struct blob *blob, uint64_t pc);

/* Set the frame state of @info from the instructions around @pc. @routine may be NULL. */
void hotspot_find_frame_state(const struct jvm *jvm, const struct blob *blob,
			      const struct routine *routine, uint64_t pc, struct pc_info *info);

/*
 * Push the frames for the current PC of @walk, which is in the code cache, and unwind to the
 * caller.
 */
enum step hotspot_unwind_frame(struct jvm *jvm, struct walk *walk);

#endif
