/* Evaluates the DWARF expressions in call frame information. */
#ifndef EXPRESSION_H
#define EXPRESSION_H
#include "daemon/target/sample.h"

/*
 * Evaluate the @size bytes of @code into *@result, after pushing *@initial unless @initial is NULL.
 * Returns false if the expression is malformed, exceeds the operation limit, or needs a register or
 * memory that was not sampled.
 */
bool expression_evaluate(const uint8_t *code, size_t size, const struct sample *sample,
			 const struct regs *regs, const uint64_t *initial, uint64_t *result);

#endif
