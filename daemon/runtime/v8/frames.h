/* Unwinds the frames of V8's builtins and generated code. */
#ifndef V8_FRAMES_H
#define V8_FRAMES_H
#include "daemon/runtime/v8/code.h"
#include "daemon/unwind/walk.h"

/* Per-process state. */
struct v8_state {
	struct v8_code_cache code_cache;
	char image_key[BUILD_KEY_SIZE];
	/* Address of the last copy of the embedded blob that was found. */
	uint64_t blob_copy_address;
	struct map labels; /* Name address -> dynamic symbol entry. */
	/* Hash of a frame identity -> frame, for calls outside inlined functions. */
	struct map call_frames;

	/* State of the current stack walk. */
	bool has_seen_function;
	size_t probe_data_offset; /* Offset of the first unconsumed frame identity. */
};

/* Callbacks for struct runtime. */
void v8_invalidate_frames(void *state);
enum step v8_unwind_frame(void *state, struct walk *walk);

#endif
