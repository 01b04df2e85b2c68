/* The architecture-specific parts of the V8 reader: instruction decoding and register roles. */
#ifndef V8_MACHINE_CODE_H
#define V8_MACHINE_CODE_H
#include <stddef.h>
#include <stdint.h>

/* The functions below need at most this many bytes of code. */
#define V8_ACCESSOR_SIZE_MAX 32
#define V8_PROLOGUE_SIZE_MAX 192
#define V8_EPILOGUE_SIZE_MAX 32

struct regs;

/* The values of the registers to which V8 assigns a fixed role. */
struct v8_registers {
	uint64_t closure;		    /* Valid at the entry of a function. */
	uint64_t bytecode, bytecode_offset; /* Valid in a bytecode handler. */
};

struct v8_registers v8_get_registers(const struct regs *regs);

/* The address of a table is the result of dereferencing @address @load_count times. */
struct v8_table_reference {
	uint64_t address; /* Link-time address; 0 if the accessor is not recognized. */
	unsigned int load_count;
};

/* Decode the @size @bytes of the accessor at @address, which returns a table or an element. */
struct v8_table_reference v8_decode_accessor(const uint8_t *bytes, size_t size, uint64_t address);

/*
 * Return the offset of the instruction that sets the frame pointer in the first @size @bytes of a
 * code object, or 0 if there is none. That instruction and earlier ones run without a frame.
 */
uint32_t v8_find_frame_start(const uint8_t *bytes, size_t size);

/*
 * Return whether the @size @bytes at a PC follow the frame teardown, in the code that pops the
 * arguments and returns.
 */
bool v8_is_after_frame_teardown(const uint8_t *bytes, size_t size);

#endif
