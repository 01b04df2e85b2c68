/* Decodes the machine code of the Ruby interpreter, to locate functions that have no symbol. */
#ifndef RUBY_MACHINE_CODE_H
#define RUBY_MACHINE_CODE_H
#include <stddef.h>
#include <stdint.h>

/*
 * Find the next unconditional direct jump from *@offset in the @size @bytes of a function. Set
 * *@target_offset to its target, relative to @bytes, and advance *@offset past the jump. Returns
 * false if there is none.
 */
bool ruby_find_next_jump(const uint8_t *bytes, size_t size, size_t *offset, int64_t *target_offset);

#endif
