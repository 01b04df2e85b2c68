// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Captures the frames of a CPython thread, which are not on its stack and are reused immediately.
 */
#include "daemon/bpf/arrays.h"
#include "daemon/runtime/python/cpython_shared.h"

/*
 * glibc stores a thread's first pthread keys, as (sequence number, value) pairs, at this offset
 * from its FS base.
 */
#define KEYS_OFFSET 0x310
#define KEY_COUNT 32

#define SENT_CODE_SLOTS 32768
#define NEW_CODES_MAX 24

_Static_assert(sizeof(struct cpython_probe_data) +
			       CPYTHON_FRAMES_MAX * sizeof(struct cpython_frame) <=
		       PROBE_DATA_MAX,
	       "the frames must fit in the probe data");

struct loop_state {
	struct cpython_layout layout;
	__u64 frame, cframe; /* addresses of the next frame and CFrame to capture */
	__u32 frame_count, new_code_count;
	/* Adjacent frames often have the same source file, so its hash is cached. */
	__u64 last_file, last_file_hash;
	__u64 new_codes[NEW_CODES_MAX];
	__u64 keys[2 * KEY_COUNT];
	__u8 buffer[256 + 8]; /* large enough to read a word at any 8-bit layout offset */
};

DEFINE_LOOP_STATE(struct loop_state)
/* Fingerprints of the code objects that were already sent to the daemon. */
DEFINE_TABLE(sent_codes, __u64, SENT_CODE_SLOTS)

#define FIELD(loop, type, offset) (*(type *)((loop)->buffer + (offset)))

static __always_inline bool find_contents(struct loop_state *loop, __u64 object, __u32 attribute,
					  __u64 *offset, __u64 *size)
{
	struct cpython_string_header header = {};
	return bpf_probe_read_user(&header, CPYTHON_STRING_HEADER_SIZE, (void *)object) >= 0 &&
	       cpython_locate_contents(&loop->layout, &header, attribute, offset, size);
}

/* Returns the hash of @attribute at address @object, or 0 if it cannot be read. */
__noinline __u64 hash_attribute(__u64 object, __u32 attribute)
{
	struct loop_state *loop = get_loop_state();
	__u64 offset, size;
	if (!loop || !find_contents(loop, object, attribute, &offset, &size))
		return 0;
	return cpython_hash_attribute(attribute, object + offset + size, size);
}

static __always_inline bool compute_fingerprint(struct loop_state *loop,
						struct cpython_frame *frame)
{
	if (bpf_probe_read_user(loop->buffer, CPYTHON_CODE_HEADER_SIZE, (void *)frame->code) < 0)
		return false;
	__u64 hash =
		fingerprint_mix_word(frame->code, FIELD(loop, __u32, loop->layout.code_first_line));
#pragma unroll
	for (__u32 attribute = 0; attribute < CPYTHON_ATTRIBUTE_COUNT; attribute++) {
		__u64 object = FIELD(loop, __u64, loop->layout.code_parts[attribute]);
		__u64 contents = loop->last_file_hash;
		if (attribute != CPYTHON_FILE || object != loop->last_file)
			contents = hash_attribute(object, attribute);
		if (attribute == CPYTHON_FILE) {
			loop->last_file = object;
			loop->last_file_hash = contents;
		}
		frame->flags |= !contents << attribute;
		hash = fingerprint_mix_word(fingerprint_mix_word(hash, object), contents);
	}
	frame->fingerprint = hash;
	return true;
}

static __always_inline void queue_code_if_new(struct loop_state *loop,
					      const struct cpython_frame *frame)
{
	/* The daemon caches code objects per user. */
	__u64 key = fingerprint_mix_word(frame->fingerprint, bpf_get_current_uid_gid());
	__u32 index = loop->new_code_count;
	__u64 *slot = sent_codes_at(key % SENT_CODE_SLOTS);
	barrier_var(index);
	if (!slot || *slot == key || index >= NEW_CODES_MAX)
		return;
	*slot = key;
	loop->new_codes[index] = frame->code;
	loop->new_code_count = index + 1;
}

/* Capture loop->frame and advance to its caller. Returns whether to continue. */
__noinline int capture_frame(void)
{
	struct scratch *scratch = program_get_scratch();
	struct loop_state *loop = get_loop_state();
	if (!scratch || !loop)
		return 0;
	const struct cpython_layout *layout = &loop->layout;
	__u64 index = loop->frame_count;
	if (index >= CPYTHON_FRAMES_MAX || !loop->frame ||
	    bpf_probe_read_user(loop->buffer, layout->frame_size, (void *)loop->frame) < 0)
		return 0;

	struct cpython_frame *frame = &((struct cpython_probe_data *)scratch->data)->frames[index];
	__u64 previous = FIELD(loop, __u64, layout->frame_previous);
	bool is_entry = !layout->frame_marker ||
			FIELD(loop, __u8, layout->frame_marker) >= layout->entry_marker;
	if (is_entry && layout->minor >= 12) {
		*frame = (struct cpython_frame){ .code = loop->frame, .flags = CPYTHON_SHIM };
	} else {
		/* Since 3.14, the low bits of this pointer are tag bits. */
		frame->code = FIELD(loop, __u64, layout->frame_code) & ~7ULL;
		frame->flags = is_entry ? CPYTHON_ENTRY : 0;
		frame->position = FIELD(loop, __s32, layout->frame_position);
		if (layout->minor >= 11)
			frame->position -= frame->code + layout->code_bytecodes;
		else if (layout->minor == 10)
			frame->position *= 2;
		if (!compute_fingerprint(loop, frame))
			return 0;
		queue_code_if_new(loop, frame);
	}
	loop->frame_count = index + 1;
	loop->frame = previous;
	return 1;
}

/*
 * Send a code object and its attributes with the sample, because they may be freed before the
 * daemon can read them.
 */
__noinline int send_code_object(PROGRAM_CONTEXT context, __u64 code)
{
	struct loop_state *loop = get_loop_state();
	if (!loop || !program_send_chunk(context, code, CPYTHON_CODE_HEADER_SIZE))
		return 0;
#pragma unroll
	for (__u32 attribute = 0; attribute < CPYTHON_ATTRIBUTE_COUNT; attribute++) {
		__u64 offset, size,
			object = program_read_word(code + loop->layout.code_parts[attribute]);
		if (find_contents(loop, object, attribute, &offset, &size))
			program_send_chunk(context, object,
					   offset + size + (attribute == CPYTHON_LINES));
	}
	return 0;
}

/* Accept @state as the current PyThreadState if its thread id is @fs_base and it has frames. */
__noinline int try_thread_state(__u64 state, __u64 fs_base)
{
	struct loop_state *loop = get_loop_state();
	if (!loop || !state || program_read_word(state + loop->layout.thread_id) != fs_base)
		return 0;
	const struct cpython_layout *layout = &loop->layout;
	loop->cframe = layout->thread_cframe ? program_read_word(state + layout->thread_cframe) : 0;
	loop->frame = program_read_word(layout->thread_frame ? state + layout->thread_frame
							     : loop->cframe + layout->cframe_frame);
	return loop->frame != 0;
}

/*
 * A pthread key holds the thread state even while the GIL is released. Trying every key avoids
 * offsets deep inside _PyRuntime, which change in patch releases, and works without waiting for
 * Python to initialize.
 */
static __always_inline bool find_thread_state(struct loop_state *loop, __u64 fs_base)
{
	if (bpf_probe_read_user(loop->keys, sizeof(loop->keys), (void *)fs_base + KEYS_OFFSET) < 0)
		return false;
	for (__u32 key = 0; key < KEY_COUNT; key++)
		if (try_thread_state(loop->keys[2 * key + 1], fs_base))
			return true;
	return false;
}

RUNTIME_PROGRAM(context, scratch)
{
	struct loop_state *loop = get_loop_state();
	if (!loop)
		return;
	loop->layout = *(struct cpython_layout *)scratch->setting.config;
	loop->frame_count = loop->new_code_count = loop->last_file = loop->last_file_hash = 0;
	loop->frame = loop->cframe = 0;

	if (find_thread_state(loop, scratch->thread.fs_base))
		for (__u32 i = 0; i < CPYTHON_FRAMES_MAX && capture_frame(); i++)
			;
	struct cpython_probe_data *data = (void *)scratch->data;
	*data = (struct cpython_probe_data){ .cframe = loop->cframe,
					     .is_truncated = loop->frame != 0 };
	program_send_probe_data(context, scratch,
				sizeof(*data) + loop->frame_count * sizeof(data->frames[0]));

	for (__u32 i = 0; i < NEW_CODES_MAX && i < loop->new_code_count; i++)
		send_code_object(context, loop->new_codes[i]);
}
