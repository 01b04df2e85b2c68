/* Infers unwind rules from machine code that has no call frame information. */
#ifndef CODE_H
#define CODE_H
#include "daemon/unwind/rule.h"

#define CODE_CHUNK_SIZE 512

/* A buffered reader of code in a file or in process memory. Zero-initialize the chunk fields. */
struct code_reader {
	/* Fill @data with the @size bytes at @address, or return false. */
	bool (*read)(void *source, uint64_t address, void *data, size_t size);
	void *source;
	uint64_t start, end; /* the readable address range */
	uint8_t word_size;

	uint64_t chunk_address;
	size_t chunk_size;
	uint8_t chunk[CODE_CHUNK_SIZE];
};

enum call_kind {
	CALL_NONE,
	CALL_DIRECT,
	CALL_INDIRECT,
};

/*
 * Return the kind of the call instruction that ends at @pc, or CALL_NONE. For a direct call, set
 * *@target.
 */
enum call_kind code_find_call_before(struct code_reader *code, uint64_t pc, uint64_t *target);

/*
 * Set @rule and return true if @pc is in a C library's signal return, thread start or context start
 * stub.
 */
bool code_get_stub_rule(struct code_reader *code, uint64_t pc, bool is_exact, struct rule *rule);

/*
 * Infer @rule from the stack effects of a path from @pc to the function's return, decoding at most
 * @max_instructions. @pc is a return address unless @is_exact is set. Returns false if no path is
 * found.
 */
bool code_infer_rule(struct code_reader *code, uint64_t pc, bool is_exact,
		     unsigned int max_instructions, struct rule *rule);

/*
 * Infer @rule at @pc, in a function that never returns, from the instructions between @entry and
 * @pc. Returns false if no path is found.
 */
bool code_infer_rule_from_entry(struct code_reader *code, uint64_t entry, uint64_t pc,
				struct rule *rule);

/* Return true if @pc is in the short, branch-free instruction sequence that starts at @entry. */
bool code_is_in_entry_block(struct code_reader *code, uint64_t entry, uint64_t pc);

#endif
