/* Unwinds frames of code compiled by YJIT, which has no unwind data. */
#ifndef RUBY_YJIT_H
#define RUBY_YJIT_H
#include "daemon/unwind/walk.h"

/* Unwind a frame in anonymous memory. @context is the address of the thread's execution context. */
enum step ruby_unwind_yjit_frame(struct walk *walk, const struct image *interpreter,
				 uint64_t context);

#endif
