// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Captures CRuby's control frames, which are on a separate VM stack. */
#include "daemon/bpf/arrays.h"
#include "daemon/runtime/ruby/ruby_digest.h"

/* Frame kinds and flags in the flags word of an environment. */
#define KIND_MASK 0x7fff0001
#define KIND_METHOD 0x11110001
#define KIND_BLOCK 0x22220001
#define KIND_CLASS 0x33330001
#define KIND_TOP 0x44440001
#define KIND_C_METHOD 0x55550001
#define KIND_C_BLOCK 0x66660001
#define KIND_EVAL 0x77770001
#define KIND_RESCUE 0x78880001
#define KIND_DUMMY 0x79990001
#define FLAG_LOCAL 0x02
#define FLAG_FINISH 0x20

#define NESTING_MAX 16
#define CLASS_VARIABLES_MAX 32
#define HASH_CACHE_SLOTS 32768
/* entries expire after about a minute, as a class may be named later */
#define HASH_CACHE_TTL_SHIFT 36
/* longer than a page fault, which both timers of a CPU may interrupt */
#define HASH_CONFIRMATION_DELAY_NS 500000
#define SENT_METHODS_MAX 48
#define CONTROL_FRAMES_MAX 1024
#define MACHINE_STACK_MAX (16 << 20)
#define ABOVE_VM_STACK_MAX (64 << 10)

/* The leading fields of rb_execution_context_t. Frames grow down from the end of the VM stack. */
struct execution_context {
	__u64 stack, word_count, top_frame;
};

/* The leading fields of rb_control_frame_t. @sp and @self hold program data and are not used. */
struct control_frame {
	__u64 pc, sp, sequence, self, environment;
};

/* The three words that end at the address in an environment pointer. */
struct environment {
	__u64 method, outer, flags;
};

enum capture_result {
	FRAME_SKIPPED,
	FRAME_CAPTURED,
	FRAME_INVALID
};

static __always_inline bool ruby_read_memory(void *source, __u64 address, void *data, __u32 size)
{
	return bpf_probe_read_user(data, size, (void *)address) == 0;
}

static __always_inline __u64 ruby_hash_memory(void *source, __u64 address, __u64 size)
{
	return fingerprint_hash_bytes(address, size);
}

static __always_inline bool read_environment(__u64 pointer, struct environment *environment)
{
	return ruby_read_memory(0, pointer - 16, environment, sizeof(*environment));
}

/*
 * Return the method entry of the method that lexically encloses an environment, or 0 if there is
 * none. Code run by eval is not considered part of the calling method.
 */
__noinline __u64 find_enclosing_method(__u64 method, __u64 outer, __u64 flags)
{
	struct environment environment = { method, outer, flags };
	for (unsigned int i = 0; !(environment.flags & FLAG_LOCAL); i++)
		if (i == NESTING_MAX || (environment.flags & KIND_MASK) == KIND_EVAL ||
		    !read_environment(environment.outer & ~3ULL, &environment))
			return 0;
	__u64 kind = environment.flags & KIND_MASK;
	return kind == KIND_METHOD || kind == KIND_C_METHOD ? environment.method : 0;
}

static __always_inline struct ruby_frame *get_captured_frame(struct scratch *scratch, __u64 index)
{
	barrier_var(index);
	if (!scratch || index >= RUBY_FRAMES_MAX)
		return 0;
	return (struct ruby_frame *)(scratch->data + sizeof(struct ruby_probe_header)) + index;
}

/*
 * A global function, so that it is verified only once. capture_frame() does not call it, because
 * that would exceed the 512-byte BPF stack.
 */
__noinline int compute_frame_fingerprint(__u64 index)
{
	struct scratch *scratch = program_get_scratch();
	struct ruby_frame *frame = get_captured_frame(scratch, index);
	if (frame)
		ruby_compute_fingerprint(0, (void *)scratch->setting.config, frame,
					 frame->fingerprint);
	return 0;
}

/*
 * Fill frame @index of the probe data from the control frame at @address. The fingerprint field
 * temporarily holds the PC.
 */
__noinline int capture_frame(__u64 address, __u64 index)
{
	struct ruby_frame *frame = get_captured_frame(program_get_scratch(), index);
	struct control_frame control;
	struct environment environment;
	if (!frame || !ruby_read_memory(0, address, &control, sizeof(control)) ||
	    !read_environment(control.environment, &environment))
		return FRAME_INVALID;

	*frame = (struct ruby_frame){ .flags = RUBY_FRAME_NATIVE };
	__u64 kind = environment.flags & KIND_MASK;
	/* A top frame without a PC is a placeholder while an extension is initialized. */
	if (kind == KIND_DUMMY || kind == KIND_C_BLOCK || (kind == KIND_TOP && !control.pc))
		return FRAME_SKIPPED;
	if (kind != KIND_C_METHOD) {
		if (kind != KIND_METHOD && kind != KIND_BLOCK && kind != KIND_CLASS &&
		    kind != KIND_TOP && kind != KIND_EVAL && kind != KIND_RESCUE)
			return FRAME_INVALID;
		frame->flags = environment.flags & FLAG_FINISH ? RUBY_FRAME_ENTRY : 0;
		__u64 sequence[3];
		if (!ruby_read_memory(0, control.sequence, sequence, sizeof(sequence)) ||
		    (sequence[0] & RUBY_INTERNAL_MASK) != RUBY_SEQUENCE)
			return FRAME_CAPTURED;
		frame->body = sequence[2];
	}
	frame->method =
		find_enclosing_method(environment.method, environment.outer, environment.flags);
	frame->fingerprint = control.pc;
	return FRAME_CAPTURED;
}

/*
 * Return the name of @class or, if @attached is set, the object attached to a singleton class. Only
 * the daemon knows the IDs of hidden variables, so this uses a heuristic: the name is almost always
 * the first frozen string, and the attached object the first variable.
 */
__noinline __u64 read_class_field(__u64 class, __u64 attached)
{
	struct scratch *scratch = program_get_scratch();
	if (!scratch)
		return 0;
	const struct ruby_config *config = (void *)scratch->setting.config;
	if (config->class_layout == RUBY_CLASS_FIELDS)
		return program_read_word(class +
					 (attached ? config->attached_object : RUBY_CLASS_NAME));

	__u64 values = program_read_word(class + RUBY_CLASS_VARIABLES), stride = 8,
	      variable_count = CLASS_VARIABLES_MAX;
	if (config->class_layout == RUBY_CLASS_TABLE) {
		struct ruby_table table;
		ruby_read_memory(
			0,
			program_read_word(program_read_word(class + RUBY_CLASS_EXTENSION) + 8) +
				RUBY_TABLE_ENTRIES_OFFSET,
			&table, sizeof(table));
		stride = sizeof(struct ruby_table_entry);
		values = table.entries + stride * table.start +
			 offsetof(struct ruby_table_entry, value);
		variable_count = table.end - table.start;
	}
	for (__u64 i = 0; values && i < CLASS_VARIABLES_MAX && i < variable_count; i++) {
		__u64 value = program_read_word(values + i * stride);
		if (attached ||
		    (!(value & 7) && (program_read_word(value) & (RUBY_TYPE_MASK | RUBY_FROZEN)) ==
					     (RUBY_STRING | RUBY_FROZEN)))
			return value;
	}
	return 0;
}

struct loop_state {
	/* Set by find_class_name(). */
	__u64 class_name, singleton;
	/* The low 32 bits of the sample's time in ns; never 0. */
	__u64 sample_time;
	/* Addresses of the method entries to send with the sample. */
	__u64 method_count;
	__u64 methods[SENT_METHODS_MAX];
};

DEFINE_LOOP_STATE(struct loop_state)

/* Find the name of the class that owns the method entry at @address, which may be 0. */
__noinline int find_class_name(__u64 address)
{
	struct scratch *scratch = program_get_scratch();
	struct loop_state *loop = get_loop_state();
	struct ruby_method method;
	if (!scratch || !loop)
		return 0;
	loop->class_name = loop->singleton = 0;
	if (!address || !ruby_read_memory(0, address, &method, sizeof(method)))
		return 0;

	/*
	 * The VM copies the entry of a module's method on the first call. If a forked child made
	 * the copy, the parent has the definition and the owner but not the entry, so the entry is
	 * sent with the sample.
	 */
	__u64 index = loop->method_count;
	barrier_var(index);
	if (method.defined_class != method.owner && index < SENT_METHODS_MAX) {
		loop->methods[index] = address;
		loop->method_count = index + 1;
	}

	const struct ruby_config *config = (void *)scratch->setting.config;
	__u64 class = method.owner, flags = program_read_word(class);
	if ((flags & RUBY_TYPE_MASK) == RUBY_CLASS && flags & config->singleton_flag) {
		loop->singleton = true;
		class = read_class_field(class, true);
		flags = program_read_word(class);
	}
	__u64 type = flags & RUBY_TYPE_MASK;
	if (type == RUBY_CLASS || type == RUBY_MODULE)
		loop->class_name = read_class_field(class, false);
	return 0;
}

/*
 * Return the path hash of @body in the upper 32 bits and the class name hash in the lower 32 bits.
 * Call find_class_name() first.
 */
__noinline __u64 compute_name_hashes(__u64 body)
{
	struct scratch *scratch = program_get_scratch();
	struct loop_state *loop = get_loop_state();
	if (!scratch || !loop)
		return 0;
	const struct ruby_config *config = (void *)scratch->setting.config;
	__u64 path = body ? program_read_word(body + offsetof(struct ruby_body, path)) : 0;
	return (__u64)ruby_hash_name(0, config, path, false) << 32 |
	       ruby_hash_name(0, config, loop->class_name, loop->singleton);
}

__noinline __u64 digest_string(__u64 address)
{
	struct scratch *scratch = program_get_scratch();
	return scratch ? ruby_digest_string(0, (void *)scratch->setting.config, address) : 0;
}

static __always_inline __u64 ruby_call_digest_string(void *source, const struct ruby_config *config,
						     __u64 address)
{
	return digest_string(address);
}

/* Return the digest of the frame with @body and @method. Call find_class_name() first. */
__noinline __u64 compute_digest(__u64 body, __u64 method)
{
	struct scratch *scratch = program_get_scratch();
	struct loop_state *loop = get_loop_state();
	if (!scratch || !loop)
		return 0;
	const struct ruby_config *config = (void *)scratch->setting.config;
	if (!config->symbols)
		return 0;
	__u64 digest;
	if (body)
		digest = ruby_digest_body(0, config, body);
	else
		digest = ruby_digest_c_method(
			0, config,
			program_read_word(method + offsetof(struct ruby_method, definition)));
	return ruby_digest_frame(0, config, digest, loop->class_name, loop->singleton);
}

struct hash_cache_slot {
	/*
	 * XOR of the key, the other fields and, until the slot is confirmed, the time of the sample
	 * that wrote it. It detects a slot that two CPUs wrote concurrently.
	 */
	__u64 checksum;
	__u64 name_hashes;
	__u64 digest;
};

DEFINE_TABLE(hash_cache, struct hash_cache_slot, HASH_CACHE_SLOTS)

/*
 * Reads fail transiently, as when a sample interrupts a copy-on-write fault while the page is
 * unmapped. So a slot is valid only for the sample that wrote it, until a later sample confirms it
 * by computing the same values.
 */
__noinline int store_frame_hashes(__u64 key, __u64 name_hashes, __u64 digest)
{
	struct loop_state *loop = get_loop_state();
	volatile struct hash_cache_slot *slot = hash_cache_at(key % HASH_CACHE_SLOTS);
	if (!loop || !slot)
		return 0;
	__u64 checksum = key ^ name_hashes ^ digest;
	__u64 write_time = slot->checksum ^ checksum;
	if (write_time >> 32 || slot->name_hashes != name_hashes || slot->digest != digest) {
		slot->checksum = checksum ^ loop->sample_time;
		slot->name_hashes = name_hashes;
		slot->digest = digest;
	} else if ((__u32)(loop->sample_time - write_time) >= HASH_CONFIRMATION_DELAY_NS) {
		slot->checksum = checksum;
	}
	return 0;
}

/*
 * Add the name hashes and the digest to frame @index. They are cached, because they take many reads
 * and rarely change while the fingerprint is unchanged. @salt separates the entries of forked
 * processes.
 */
__noinline int add_frame_hashes(__u64 index, __u64 salt)
{
	struct ruby_frame *frame = get_captured_frame(program_get_scratch(), index);
	struct loop_state *loop = get_loop_state();
	if (!frame || !loop || !frame->fingerprint)
		return 0;
	__u64 key = fingerprint_mix_word(frame->fingerprint, salt);
	volatile struct hash_cache_slot *slot = hash_cache_at(key % HASH_CACHE_SLOTS);
	if (!slot)
		return 0;
	__u64 digest = slot->digest, name_hashes = slot->name_hashes;
	__u64 write_time = slot->checksum ^ name_hashes ^ digest ^ key;
	if (write_time && write_time != loop->sample_time) {
		find_class_name(frame->method);
		name_hashes = compute_name_hashes(frame->body);
		digest = compute_digest(frame->body, frame->method);
		if (!frame->body || name_hashes >> 32)
			store_frame_hashes(key, name_hashes, digest);
	}
	frame->digest = digest;
	ruby_add_path_hash(frame, name_hashes >> 32);
	frame->class_hash = name_hashes;
	return 0;
}

/*
 * The VM stack of a fiber (and, before 3.3, of a thread) is allocated at the top of its machine
 * stack. That megabyte must not be copied, and it is the only indication of where a fiber's stack
 * ends.
 */
static __always_inline void copy_stack(PROGRAM_CONTEXT event, struct scratch *scratch,
				       __u64 vm_start, __u64 vm_end)
{
	__u64 sp = scratch->thread.regs.sp, end = scratch->stack_end;
	if (vm_start - sp < MACHINE_STACK_MAX && vm_start - sp < scratch->thread.fs_base - sp) {
		program_send_range(event, sp - RED_ZONE_SIZE, vm_start);
		/* A thread's control block is at the top of its stack. */
		if (scratch->thread.fs_base - vm_end < ABOVE_VM_STACK_MAX)
			program_send_range(event, vm_end, scratch->thread.fs_base);
	} else {
		program_send_range(event, sp - RED_ZONE_SIZE,
				   end - sp < MACHINE_STACK_MAX ? end : sp + COPY_CHUNK_MAX);
	}
}

/*
 * Capture the control frame at @address. Returns the new frame count, with RUBY_STACK_INVALID in
 * the upper 32 bits if the frame is invalid.
 */
__noinline __u64 capture_next_frame(__u64 address, __u64 frame_count, __u64 is_top, __u64 salt)
{
	int result = capture_frame(address, frame_count);
	/* The top frame may be only partially initialized. */
	if (result == FRAME_INVALID && !is_top)
		return (__u64)RUBY_STACK_INVALID << 32 | frame_count;
	if (result != FRAME_CAPTURED)
		return frame_count;
	compute_frame_fingerprint(frame_count);
	add_frame_hashes(frame_count, salt);
	return frame_count + 1;
}

RUNTIME_PROGRAM(event, scratch)
{
	const struct ruby_config *config = (void *)scratch->setting.config;
	__u64 address = tls_read_word(&config->current_context, scratch->thread.fs_base);
	struct execution_context context = { 0 };
	ruby_read_memory(0, address, &context, sizeof(context));
	__u64 end = context.stack + 8 * context.word_count;
	copy_stack(event, scratch, context.stack, end);
	struct loop_state *loop = get_loop_state();
	if (!loop || !context.stack || !context.top_frame)
		return;
	loop->sample_time = (__u32)bpf_ktime_get_ns() | 1;

	loop->method_count = 0;
	__u64 salt =
		fingerprint_mix_word(fingerprint_mix_word(scratch->thread.mm_id, config->symbols),
				     bpf_ktime_get_ns() >> HASH_CACHE_TTL_SHIFT);
	__u64 frame_address = context.top_frame, progress = 0;
	for (unsigned int i = 0;
	     i < CONTROL_FRAMES_MAX && frame_address < end && progress < RUBY_FRAMES_MAX;
	     i++, frame_address += config->frame_size)
		progress = capture_next_frame(frame_address, progress, !i, salt);

	struct ruby_probe_header *header = (void *)scratch->data;
	header->context = address;
	if (progress >> 32 || frame_address > end)
		header->status = RUBY_STACK_INVALID;
	else
		header->status = frame_address < end ? RUBY_STACK_TRUNCATED : RUBY_STACK_COMPLETE;
	program_send_probe_data(event, scratch,
				sizeof(*header) + (__u32)progress * sizeof(struct ruby_frame));
	for (__u32 i = 0; i < SENT_METHODS_MAX && i < loop->method_count; i++)
		program_send_chunk(event, loop->methods[i], sizeof(struct ruby_method));
}
