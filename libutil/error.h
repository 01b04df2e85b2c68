/* Error codes with messages. Libraries fill them in; only programs print them. */
#ifndef ERROR_H
#define ERROR_H
#include <errno.h>

struct error {
	int code;	   /* a positive errno */
	char message[512]; /* one line: the cause, and the remedy if one is known */
};

__attribute__((format(printf, 4, 5))) void
error_format_message(struct error *err, int code, int add_strerror, const char *format, ...);

static inline int error_negate_code(int code)
{
	return code > 0 ? -code : -EIO;
}

#define error_make(err, code, add_strerror, ...)                                                   \
	({                                                                                         \
		int code_ = (code);                                                                \
		error_format_message(err, code_, add_strerror, __VA_ARGS__);                       \
		error_negate_code(code_);                                                          \
	})

/* Record a printf-style message in @err, which may be NULL, and return -@code. */
#define error_set(err, code, ...) error_make(err, code, 0, __VA_ARGS__)
/* Like error_set(), but append ": " and strerror(@code) to the message. */
#define error_sys(err, code, ...) error_make(err, code, 1, __VA_ARGS__)
#define error_no_memory(err) error_set(err, ENOMEM, "out of memory")

#endif
