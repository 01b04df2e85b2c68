#include "libutil/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format_message(struct error *err, int code, int add_strerror, const char *format, ...)
{
	if (!err)
		return;

	/* The arguments may point into the message that they replace. */
	char text[sizeof(err->message)];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	size_t length = strlen(text);
	if (add_strerror)
		snprintf(text + length, sizeof(text) - length, ": %s", strerror(code));
	err->code = code;
	memcpy(err->message, text, sizeof(text));
}
