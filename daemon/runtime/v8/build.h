/* Information read from a V8 binary: its object layout and its builtins. */
#ifndef V8_BUILD_H
#define V8_BUILD_H
#include "libutil/elf_file.h"
#include "libutil/error.h"
#include "libutil/pool.h"

/* Version-specific constants. Offsets are in bytes from the start of the object. */
struct v8_layout {
	int major, minor;
	/* The heap pointer is in the page's metadata instead of the page header. */
	bool has_page_metadata;
	uint8_t page_heap, heap_isolate;
	uint8_t closure_shared; /* The closure's context is the next field. */
	uint8_t shared_scope, shared_script;
	/* @scope_locals is the start of the variable-size part. */
	uint8_t scope_flags, scope_locals;
	uint8_t scope_position; /* 0 if the position follows the function's names. */
	uint8_t bytecode_positions, bytecode_start;
	uint8_t code_data, code_positions, code_flags, code_size;
	uint8_t code_start; /* 0 if the instructions are inside the Code object */
	/* Maglev and TurboFan are the two kinds after @baseline_kind. */
	uint8_t regexp_kind, baseline_kind;
	/* Number of flag bits below each offset delta in a position table. */
	uint8_t position_flag_bits;
	uint8_t deopt_literals, deopt_id, deopt_shared, deopt_inlinings; /* array indexes */
	/* Feedback vector slot of a baseline frame, in words below the frame pointer. */
	uint8_t vector_slot;
	uint8_t wasm_frame_type;
	uint8_t builtin_record_size; /* Record size in the embedded blob's builtin table. */
	uint8_t builtin_last_js_kind;
	bool has_maglev_safepoints; /* Safepoint tables have the format that maglev.c reads. */
	const char *last_builtin;
};

/* The object types that are read. Their instance type numbers vary between builds. */
enum v8_type {
	V8_MAP,
	V8_SCRIPT,
	V8_SCOPE_INFO,
	V8_SHARED_INFO,
	V8_BYTECODE_ARRAY,
	V8_BYTE_ARRAY,
	V8_FIXED_ARRAY,
	V8_WEAK_FIXED_ARRAY,
	V8_WEAK_ARRAY_LIST,
	V8_CODE,
	/* The following types do not exist in older versions. */
	V8_INSTRUCTION_STREAM,
	V8_SHARED_INFO_WRAPPER,
	V8_TRUSTED_BYTE_ARRAY,
	V8_TRUSTED_FIXED_ARRAY,
	V8_TRUSTED_WEAK_FIXED_ARRAY,
	V8_PROTECTED_FIXED_ARRAY,
	V8_TYPE_COUNT
};

enum v8_builtin_role {
	V8_STUB,    /* Internal code for calls, inline caches and allocation. */
	V8_LIBRARY, /* A function callable from JavaScript, such as Array.prototype.sort. */
	V8_HANDLER, /* The interpreter's handler for one bytecode. */
	/* The trampoline that builds the frames of interpreted functions. */
	V8_INTERPRETER,
};

struct v8_builtin {
	uint32_t start, size; /* Relative to the embedded blob. */
	enum v8_builtin_role role;
	const char *name;
};

#define V8_OPERAND_SCALES 3

struct v8_build {
	const struct v8_layout *layout;
	uint16_t types[V8_TYPE_COUNT]; /* 0 if the type does not exist in this version. */

	/* The code of all builtins is in one embedded blob. */
	uint64_t blob_address; /* Link-time address. */
	uint32_t blob_size;
	uint8_t blob_prefix[64];
	bool is_stripped;		   /* The file has no symbols for the builtins. */
	ARRAY(struct v8_builtin) builtins; /* Sorted by address. */
	struct pool names;

	uint8_t bytecode_sizes[V8_OPERAND_SCALES][256]; /* 0 for an unused opcode. */
};

/* Return the layout of V8 @major.@minor, or NULL if that version is not supported. */
const struct v8_layout *v8_layout_find(int major, int minor);

/*
 * Fill the zeroed @build from the ELF file @fd. Returns 0, or -errno with @err filled in. The
 * caller must free @build in either case.
 */
int v8_build_read(struct v8_build *build, int fd, struct error *err);
void v8_build_free(struct v8_build *build);

/* Return the builtin at @offset in the embedded blob, or NULL. */
const struct v8_builtin *v8_build_find_builtin(const struct v8_build *build, uint64_t offset);

#endif
