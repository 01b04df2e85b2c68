/* A code reader for instructions that have been copied into a local buffer. */
#ifndef X86_64_CODE_BUFFER_H
#define X86_64_CODE_BUFFER_H
#include <string.h>

#include "daemon/arch/x86_64/unwind/instructions.h"

static inline bool code_buffer_read_bytes(void *source, uint64_t offset, void *data, size_t size)
{
	memcpy(data, (const uint8_t *)source + offset, size);
	return true;
}

/* Return a reader whose addresses are offsets in the @size @bytes, which must outlive it. */
static inline struct code_reader code_buffer_create_reader(const uint8_t *bytes, size_t size)
{
	return (struct code_reader){
		.read = code_buffer_read_bytes, .source = (void *)bytes, .end = size, .word_size = 8
	};
}

/* Decode the instruction at *@offset and advance *@offset. Returns false if there is none. */
static inline bool code_buffer_decode_next(struct code_reader *code, size_t *offset,
					   struct instruction *instruction)
{
	if (!code_decode_instruction(code, *offset, instruction))
		return false;
	*offset += instruction->info.length;
	return true;
}

#endif
