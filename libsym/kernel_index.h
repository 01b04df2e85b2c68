/* The symbol index of a kernel, from kallsyms or System.map. */
#ifndef KERNEL_INDEX_H
#define KERNEL_INDEX_H
#include "libsym/symbol_index.h"

/*
 * Parse the kallsyms lines in @text, which may be in any order, and append the symbol index of the
 * core kernel to @out. Offsets are relative to _stext. Region 0 is the kernel text, at the address
 * of _stext; regions of other kinds follow. Returns 0, -EPERM if the addresses are hidden
 * (kptr_restrict), -EINVAL if _stext or _etext is missing, or -ENOMEM.
 */
int kernel_index_encode(const void *text, size_t size, struct buffer *out, struct error *err);

#endif
