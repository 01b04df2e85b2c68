/* The input of the wait rules. */
#ifndef WAIT_FRAME_H
#define WAIT_FRAME_H

/* One frame of a wait's stack. No string is NULL. */
struct wait_frame {
	const char *name;  /* demangled; "" if no symbol covers the frame */
	const char *image; /* the base name, such as libc.so.6, or a runtime's, such as [python] */
	const char *file;  /* the source file of a managed function; otherwise "" */
	bool is_kernel, is_managed;
};

#endif
