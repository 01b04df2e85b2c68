#include "libpp/archive/archive_context.h"

#include <stdarg.h>
#include <stdio.h>

int archive_list_file(struct archive_context *archive, const char *format, ...)
{
	if (!archive->options->on_file)
		return 0;
	autofree char *path = NULL;
	va_list args;
	va_start(args, format);
	int length = vasprintf(&path, format, args);
	va_end(args);
	size_t old_path_count = archive->listed_paths.entries.count;
	if (length < 0 || !pool_intern_string(&archive->listed_paths, path))
		return error_no_memory(archive->err);
	if (archive->listed_paths.entries.count > old_path_count)
		archive->options->on_file(path, archive->options->context);
	return 0;
}
