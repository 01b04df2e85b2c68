/* Locates code objects in V8's heap and reads their pointers to functions and tables. */
#ifndef V8_CODE_HEADER_H
#define V8_CODE_HEADER_H
#include "daemon/runtime/v8/heap.h"

enum v8_code_kind {
	V8_BYTECODE,
	V8_BASELINE,
	V8_OPTIMISED,
	V8_REGEXP,
	V8_WRAPPER
};

struct v8_code_header {
	enum v8_code_kind kind;
	uint32_t size;
	uint64_t start;
	uint64_t bytecode; /* The bytecode from which baseline code was compiled. */
	/* Pointer to the bytecode array, or to the object that contains the instructions. */
	uint64_t object;
	/* Distinguishes machine code from later code at the same address. */
	uint64_t identity_hash;
	uint64_t shared;    /* The SharedFunctionInfo of bytecode or optimised code. */
	uint64_t positions; /* Pointer to the position table. */
	uint64_t deopt_data, literals, inlinings;
	uint32_t first_deopt_exit; /* Code offset of the first deoptimisation exit. */
	bool is_maglev;
};

/* Return a pointer to the last instruction object between @mapping_start and @pc, or 0. */
uint64_t v8_code_header_find_object(struct v8_heap *heap, uint64_t pc, uint64_t mapping_start);

/*
 * Read @header from @pointer, which points to an InstructionStream, or to a Code object in V8 10.
 * Returns false if the object is invalid.
 */
bool v8_code_header_read(struct v8_heap *heap, uint64_t pointer, struct v8_code_header *header);

/*
 * Read @header from @bytecode. A bytecode array has no pointer to its function, so the caller
 * passes the SharedFunctionInfo in @shared.
 */
bool v8_code_header_read_bytecode(struct v8_heap *heap, uint64_t bytecode, uint64_t shared,
				  struct v8_code_header *header);
/* Return whether @bytecode belongs to the SharedFunctionInfo at @shared. */
bool v8_shared_info_has_bytecode(struct v8_heap *heap, uint64_t shared, uint64_t bytecode);

#endif
