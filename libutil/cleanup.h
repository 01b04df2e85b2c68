/* Automatic release of local variables at the end of their scope. */
#ifndef CLEANUP_H
#define CLEANUP_H
#include <stdlib.h>
#include <unistd.h>

#define cleanup(function) __attribute__((cleanup(function)))

/* Define `cleanup(FUNCTION_p)` for a pointer variable of @type that @function releases. */
#define DEFINE_CLEANUP(type, function)                                                             \
	static inline void function##_p(type *pointer)                                             \
	{                                                                                          \
		if (*pointer)                                                                      \
			function(*pointer);                                                        \
	}

static inline void free_pointee(void *pointer)
{
	free(*(void **)pointer);
}

/* Close *@fd unless it is negative, and set it to -1. */
static inline void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

#define autofree cleanup(free_pointee)
#define autoclose cleanup(close_fd)

/* Transfer ownership: return the descriptor or pointer, and reset the variable to -1 or NULL. */
static inline int take_fd(int *fd)
{
	int result = *fd;
	*fd = -1;
	return result;
}

#define take_ptr(pointer)                                                                          \
	({                                                                                         \
		typeof(*(pointer)) taken_ = *(pointer);                                            \
		*(pointer) = NULL;                                                                 \
		taken_;                                                                            \
	})

#endif
