/* Unwinds the user stack of a sample into frames, innermost first. */
#ifndef WALK_H
#define WALK_H
#include "daemon/target/mapped_image.h"
#include "daemon/target/sample.h"

/*
 * The limit on unwind steps. Inlined and interpreted frames are additional, up to a total of
 * WALK_FRAMES_MAX.
 */
#define WALK_STEPS_MAX 4096
#define WALK_FRAMES_MAX (FRAME_DEPTH_MAX - 256)

struct walk_frame {
	uint64_t frame;
	/* The frame's registers. Its stack range is from @sp to the caller's @sp. */
	uint64_t pc, sp;
	struct mapping *mapping; /* contains @pc; NULL if unmapped or interpreted */
};

enum step {
	STEP_UNHANDLED, /* the walk is unchanged */
	STEP_CALLER,	/* the frame was pushed; the caller is now the current frame */
	STEP_ROOT,	/* the frame was pushed, and is the outermost */
	STEP_FAILED,	/* the frame was pushed, and its caller is unknown */
};

struct walk;

/* Callbacks for frames that native unwinding cannot handle. */
struct walk_hooks {
	void (*begin_walk)(struct walk *walk);
	/* Called for each frame, before the native unwinder. */
	enum step (*unwind_frame)(struct walk *walk);
	void (*finish_walk)(struct walk *walk);
};

struct walk {
	struct process *process;
	const struct sample *sample;
	const struct walk_hooks *hooks; /* NULL for a purely native process */
	bool leaf_only;			/* no stack was captured: resolve only the sampled PC */

	/*
	 * During a runtime's unwind and merge callbacks: the data that its BPF program sent with
	 * @sample.
	 */
	const struct probe_data *probe_data;

	/* The current frame. Its PC is a return address unless @is_pc_exact is set. */
	struct regs regs;
	bool is_pc_exact;
	struct mapping *mapping; /* contains walk_get_pc() */

	bool is_complete; /* the root frame was reached */

	/* Private to walk.c. */
	size_t step_count;
	struct memory_range current_range; /* the memory range that was last read */
	uint64_t prefetch_address;	   /* end of the prefetched part of the stack */
	struct mapping *cached_mapping;	   /* the ELF mapping of the last pushed native frame */
	uint64_t frame_bias;		   /* frame value minus address, within @cached_mapping */

	size_t frame_count;
	struct walk_frame frames[WALK_FRAMES_MAX];
};

/*
 * Unwind the stack given by the process, sample, hooks and leaf_only fields of @walk. Stores at
 * least one frame in @walk->frames, and sets @walk->is_complete.
 */
void walk_unwind_user_stack(struct walk *walk);

/* Return an address inside the current frame's instruction. */
static inline uint64_t walk_get_pc(const struct walk *walk)
{
	return walk->regs.value[REG_PC] - !walk->is_pc_exact;
}

/* Append @frame with the current registers. At WALK_FRAMES_MAX it is dropped and the walk ends. */
static inline void walk_push_frame(struct walk *walk, uint64_t frame)
{
	if (walk->frame_count < WALK_FRAMES_MAX)
		walk->frames[walk->frame_count++] =
			(struct walk_frame){ frame, walk->regs.value[REG_PC],
					     walk->regs.value[REG_SP], walk->mapping };
}

/* Append the current frame as native code. @flags is 0 or FRAME_INTERPRETER_INTERNAL. */
void walk_push_native_frame(struct walk *walk, uint64_t flags);

/*
 * Read *@word at @address from the sample's captured memory. Returns false if it was not captured.
 */
bool walk_read_word(struct walk *walk, uint64_t address, uint64_t *word);

/*
 * Make the caller with the return address @pc the current frame. Only @pc, @sp and @fp are then
 * valid. Returns STEP_CALLER.
 */
enum step walk_set_caller(struct walk *walk, uint64_t pc, uint64_t sp, uint64_t fp);

/*
 * The following functions unwind a frame that has already been pushed. None returns STEP_UNHANDLED.
 */

/* Unwind with the image's CFI, or else with the frame pointer if that is safe. */
enum step walk_step_native(struct walk *walk);
/* Unwind with the frame pointer. */
enum step walk_step_frame_pointer(struct walk *walk);
/* Unwind with the @size bytes of @eh_frame, whose address in the process is @address. */
enum step walk_step_eh_frame(struct walk *walk, const void *eh_frame, size_t size,
			     uint64_t address);

#endif
