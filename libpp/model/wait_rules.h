/* The rules that give a wait its state, and that select the function which flat views credit. */
#ifndef WAIT_RULES_H
#define WAIT_RULES_H
#include <stddef.h>

#include "libdb/format/wait.h"
#include "libpp/model/thread_state.h"
#include "libpp/model/wait_frame.h"

/*
 * Return the state of a wait of @kind on @object. @frames is its whole stack, innermost first, with
 * interpreter-internal frames and without frames for inlined native functions.
 */
enum thread_state wait_rules_classify(enum wait_kind kind, enum wait_object object,
				      const struct wait_frame *frames, size_t frame_count);

/*
 * Return the index of the frame that flat views credit. @frames is a wait's or a waker's stack,
 * innermost first, and is not empty.
 */
size_t wait_rules_find_credited_frame(const struct wait_frame *frames, size_t frame_count);

#endif
