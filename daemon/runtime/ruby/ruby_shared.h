/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Definitions shared by the CRuby BPF program and the daemon. Offsets are valid for 3.1 to 4.0. */
#ifndef RUBY_SHARED_H
#define RUBY_SHARED_H
#include <stdbool.h>

#include "daemon/bpf/fingerprint.h"
#include "daemon/bpf/shared.h"
#include "daemon/bpf/tls.h"

/* How a class stores its name, and how a singleton class stores its attached object. */
enum ruby_class_layout {
	RUBY_CLASS_TABLE, /* as hidden variables, in a hash table */
	/* as hidden variables, in an array indexed through the class's shape */
	RUBY_CLASS_SHAPE,
	RUBY_CLASS_FIELDS, /* as struct fields */
};

/*
 * Offsets in a class object, for each of the layouts above in order. The hash table pointer is the
 * second word of the class extension.
 */
#define RUBY_CLASS_EXTENSION 24
#define RUBY_CLASS_VARIABLES 32
#define RUBY_CLASS_NAME 152

/* The range of used entries of a hash table, at offset RUBY_TABLE_ENTRIES_OFFSET. */
struct ruby_table {
	__u64 start, end, entries;
};

#define RUBY_TABLE_ENTRIES_OFFSET 32

struct ruby_table_entry {
	__u64 hash; /* UINT64_MAX for a deleted entry */
	__u64 key, value;
};

struct ruby_config {
	struct tls_location current_context; /* ruby_current_ec */
	__u32 frame_size;		     /* sizeof(rb_control_frame_t) */
	__u32 has_length_in_flags; /* 3.1 stores the length of an embedded string in its flags */
	__u32 array_length_mask;   /* mask for an embedded array's length in its flags */
	__u32 class_layout;	   /* enum ruby_class_layout */
	__u16 singleton_flag;
	__u16 attached_object;	/* field offset, for RUBY_CLASS_FIELDS */
	__u16 line_table;	/* offset of insns_info in rb_iseq_constant_body */
	__u16 last_operator_id; /* IDs up to this value equal their serial numbers */

	/* The following fields are 0 until the VM has started. */
	__u64 symbols; /* address of the pointer to the ID-to-name table */
	/* start address of the interpreter image, which contains @symbols */
	__u64 image_start;
};

#define RUBY_CONFIG_MUTABLE_SIZE                                                                   \
	(sizeof(struct ruby_config) - __builtin_offsetof(struct ruby_config, symbols))

enum ruby_frame_flag {
	RUBY_FRAME_NATIVE = 1, /* a method implemented in C */
	RUBY_FRAME_ENTRY = 2,  /* called from C: the outermost frame of one rb_vm_exec() */
};

#define RUBY_NO_POSITION 0xffffffffU

struct ruby_frame {
	__u64 fingerprint; /* from ruby_compute_fingerprint(); 0 if the frame could not be read */
	__u64 digest;	   /* see ruby_digest.h; 0 if it is unknown */
	/* Address of the instruction sequence's body, or 0. Unlike the sequence, it never moves. */
	__u64 body;
	/* address of the method entry of this or the enclosing method, or 0 */
	__u64 method;
	__u32 position; /* offset of the next instruction, in words */
	__u32 flags : 2;
	/*
	 * ruby_hash_name() of the name of the method's class, or 0. A dead method keeps its
	 * fingerprint until the garbage collector sweeps it, and its class may be swept and
	 * replaced earlier.
	 */
	__u32 class_hash : 30;
};

enum ruby_stack_status {
	RUBY_STACK_COMPLETE,
	RUBY_STACK_TRUNCATED,
	RUBY_STACK_INVALID
};

/* The probe data is this header followed by the frames, innermost first. */
struct ruby_probe_header {
	__u64 context;
	__u64 status;
};

#define RUBY_FRAMES_MAX                                                                            \
	((PROBE_DATA_MAX - sizeof(struct ruby_probe_header)) / sizeof(struct ruby_frame))

/* Types and flags in the first word of an object. */
#define RUBY_TYPE_MASK 0x1f
#define RUBY_CLASS 0x02
#define RUBY_MODULE 0x03
#define RUBY_STRING 0x05
#define RUBY_ARRAY 0x07
#define RUBY_FROZEN 0x800
#define RUBY_INTERNAL_MASK 0xf01f
#define RUBY_SPECIAL_VARIABLES 0x201a
#define RUBY_METHOD_ENTRY 0x601a
#define RUBY_SEQUENCE 0x701a
#define RUBY_EMBEDDING 0x2000 /* set in an embedded array, clear in an embedded string */
#define RUBY_LITERAL (RUBY_EMBEDDING | 1 << 30) /* a string that does not own its bytes */

#define RUBY_NIL_MAX 8

/* The five words that every object has at least. */
struct ruby_object {
	__u64 flags, class, word[3];
};

/* rb_method_entry_t */
struct ruby_method {
	__u64 flags, defined_class, definition, called_id, owner;
};

/* rb_method_definition_t */
struct ruby_definition {
	__u64 type;
	__u64 code; /* an instruction sequence or a C function */
	__u64 unused[2];
	__u64 original_id;
	__u64 serial; /* unique for the lifetime of the process */
};

/* The leading fields of rb_iseq_constant_body. */
struct ruby_body {
	__u32 type, size;
	__u64 instructions;
	__u64 parameters[6];
	__u64 path, base_label, label;
	__u64 first_line;
	__u64 extent[2];
};

/* The insns_info field of rb_iseq_constant_body. */
struct ruby_line_table {
	__u64 entries, positions;
	__u32 entry_count;
	__u64 index;
};

#define RUBY_LINE_ENTRY_SIZE 12ULL
#define RUBY_IDS_PER_PAGE 512

/* Read or hash memory of the Ruby process. The BPF program and the daemon each define these. */
static inline bool ruby_read_memory(void *source, __u64 address, void *data, __u32 size);
static inline __u64 ruby_hash_memory(void *source, __u64 address, __u64 size);

#define RUBY_INLINE static inline __attribute__((always_inline))

RUBY_INLINE bool ruby_read_object(void *source, __u64 address, struct ruby_object *object)
{
	return address && !(address & 7) &&
	       ruby_read_memory(source, address, object, sizeof(*object));
}

/*
 * Return the address of the bytes of the string @object, which was read from @address, and set
 * *@length. Returns 0 if @object is not a string.
 */
RUBY_INLINE __u64 ruby_get_string_data(const struct ruby_config *config, __u64 address,
				       const struct ruby_object *object, __u64 *length)
{
	*length = object->word[0];
	if ((object->flags & RUBY_TYPE_MASK) != RUBY_STRING)
		return 0;
	if (object->flags & RUBY_EMBEDDING)
		return object->word[1];
	if (!config->has_length_in_flags)
		return address + 24;
	*length = object->flags >> 14 & 31;
	return address + 16;
}

/* Return item @index of the array @object, which was read from @address; 0 if there is none. */
RUBY_INLINE __u64 ruby_get_array_item(void *source, const struct ruby_config *config, __u64 address,
				      const struct ruby_object *object, __u64 index)
{
	__u64 length = object->word[0], items = object->word[2], item;
	if (object->flags & RUBY_EMBEDDING) {
		length = object->flags >> 15 & config->array_length_mask;
		items = address + 16;
		if (!index && length)
			items = 0;
	}
	if ((object->flags & RUBY_TYPE_MASK) != RUBY_ARRAY || index >= length)
		return 0;
	if (!items)
		return object->word[0];
	return ruby_read_memory(source, items + 8 * index, &item, sizeof(item)) ? item : 0;
}

/* Read item @index of the array at @address. Returns 0 if there is no such item. */
RUBY_INLINE __u64 ruby_read_array_item(void *source, const struct ruby_config *config,
				       __u64 address, __u64 index)
{
	struct ruby_object object;
	if (!ruby_read_object(source, address, &object))
		return 0;
	return ruby_get_array_item(source, config, address, &object, index);
}

/*
 * Return the address of the string that names @id, or 0 if there is none. @symbols points to the
 * symbol table: an array of pages, each of which is an array of (name, symbol) pairs.
 */
RUBY_INLINE __u64 ruby_find_id_name(void *source, const struct ruby_config *config, __u64 symbols,
				    __u64 id)
{
	__u64 serial = id > config->last_operator_id ? id >> 4 : id, table;
	if (!ruby_read_memory(source, symbols, &table, sizeof(table)))
		return 0;
	__u64 page = ruby_read_array_item(source, config, table, serial / RUBY_IDS_PER_PAGE);
	return ruby_read_array_item(source, config, page, serial % RUBY_IDS_PER_PAGE * 2);
}

struct ruby_string {
	__u64 bytes, length;
	bool is_literal; /* the bytes are a C literal in the interpreter or an extension */
};

/*
 * Locate the bytes of the string at @address. The object may also be a (path, real path) pair, in
 * which case the real path is used unless it is nil.
 */
RUBY_INLINE bool ruby_find_string(void *source, const struct ruby_config *config, __u64 address,
				  struct ruby_string *string)
{
	struct ruby_object object;
	if (!ruby_read_object(source, address, &object))
		return false;
	if ((object.flags & RUBY_TYPE_MASK) == RUBY_ARRAY) {
		__u64 original_path = ruby_get_array_item(source, config, address, &object, 0);
		address = ruby_get_array_item(source, config, address, &object, 1);
		address = address > RUBY_NIL_MAX ? address : original_path;
		if (!ruby_read_object(source, address, &object))
			return false;
	}
	string->bytes = ruby_get_string_data(config, address, &object, &string->length);
	string->is_literal = (object.flags & RUBY_LITERAL) == RUBY_LITERAL;
	return string->bytes;
}

/* Return the hash of the string at @address, or 0 if it cannot be read. */
RUBY_INLINE __u64 ruby_hash_string(void *source, const struct ruby_config *config, __u64 address)
{
	struct ruby_string string;
	if (!ruby_find_string(source, config, address, &string))
		return 0;
	/*
	 * Hash a literal by address: it is immutable, and in a forked child its page may not be
	 * mapped yet. BPF programs cannot fault pages in.
	 */
	if (string.is_literal)
		return fingerprint_mix_word(string.length, string.bytes) | 1;
	return ruby_hash_memory(source, string.bytes, string.length);
}

/*
 * Like ruby_hash_string(), but 30 bits wide. @singleton distinguishes a class from its singleton
 * class, which has the same name.
 */
RUBY_INLINE __u32 ruby_hash_name(void *source, const struct ruby_config *config, __u64 address,
				 bool singleton)
{
	__u64 hash = ruby_hash_string(source, config, address);
	return hash ? 1 + (hash + singleton) % 0x3fffffff : 0;
}

RUBY_INLINE bool ruby_fingerprint_string(void *source, const struct ruby_config *config,
					 __u64 address, __u64 *fingerprint)
{
	__u64 hash = ruby_hash_string(source, config, address);
	*fingerprint = fingerprint_mix_word(*fingerprint, hash);
	return hash;
}

RUBY_INLINE bool ruby_fingerprint_body(void *source, const struct ruby_config *config,
				       struct ruby_frame *frame, __u64 pc, __u64 *fingerprint)
{
	struct ruby_body body;
	if (!ruby_read_memory(source, frame->body, &body, sizeof(body)))
		return false;
	__u64 position = (pc - body.instructions) / 8;
	frame->position = position <= body.size ? position : RUBY_NO_POSITION;
	*fingerprint = fingerprint_mix_word(fingerprint_mix_word(*fingerprint, body.instructions),
					    body.size);
	*fingerprint = fingerprint_mix_word(fingerprint_mix_word(*fingerprint, body.first_line),
					    body.extent[0]);
	*fingerprint = fingerprint_mix_word(*fingerprint, body.extent[1]);
	/* Reads are expensive, so ruby_add_path_hash() adds a method's path from a cache. */
	__u64 path = body.path;
	return ruby_fingerprint_string(source, config, body.label, fingerprint) &&
	       (frame->method || ruby_fingerprint_string(source, config, path, fingerprint));
}

/* Mix @frame->method into *@fingerprint, or clear that field if it is not a method entry. */
RUBY_INLINE void ruby_fingerprint_method(void *source, struct ruby_frame *frame, __u64 *fingerprint)
{
	struct ruby_method method;
	bool is_valid =
		frame->method && ruby_read_memory(source, frame->method, &method, sizeof(method));
	/* The object that holds $~ and $_ replaces the method entry, and points to it. */
	if (is_valid && (method.flags & RUBY_INTERNAL_MASK) == RUBY_SPECIAL_VARIABLES) {
		frame->method = method.defined_class;
		is_valid = ruby_read_memory(source, frame->method, &method, sizeof(method));
	}
	__u64 serial, offset = __builtin_offsetof(struct ruby_definition, serial);
	if (!is_valid || (method.flags & RUBY_INTERNAL_MASK) != RUBY_METHOD_ENTRY ||
	    !ruby_read_memory(source, method.definition + offset, &serial, sizeof(serial))) {
		frame->method = 0;
		return;
	}
	*fingerprint =
		fingerprint_mix_word(fingerprint_mix_word(*fingerprint, serial), method.owner);
}

/*
 * Set the fingerprint of @frame, and its position from @pc. The fingerprint covers everything that
 * determines the frame's name. The daemon trusts the memory at the frame's addresses only if it
 * computes the same fingerprint.
 */
RUBY_INLINE void ruby_compute_fingerprint(void *source, const struct ruby_config *config,
					  struct ruby_frame *frame, __u64 pc)
{
	__u64 fingerprint = frame->body;
	ruby_fingerprint_method(source, frame, &fingerprint);
	bool is_valid = frame->body ? ruby_fingerprint_body(source, config, frame, pc, &fingerprint)
				    : frame->method;
	frame->fingerprint = is_valid ? fingerprint | 1 : 0;
}

/* Complete the fingerprint of @frame with @path_hash from ruby_hash_name(); 0 for a C method. */
RUBY_INLINE void ruby_add_path_hash(struct ruby_frame *frame, __u32 path_hash)
{
	frame->fingerprint ^= (__u64)path_hash << 32;
}

#endif
