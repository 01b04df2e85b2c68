#include "daemon/target/segment_output.h"

#include <stdarg.h>
#include <stdio.h>

#include "daemon/ipc/status.h"
#include "libdb/format/redact.h"

uint64_t segment_output_intern_image(struct segment_output *output, const struct image_info *image)
{
	long image_id = writer_intern_image(output->writer, image);
	return image_id < 0 ? 0 : frame_create(image_id, 0);
}

uint64_t segment_output_intern_dynsym(struct segment_output *output, const char *table_name,
				      const struct dynsym_entry *entry)
{
	uint64_t image = segment_output_intern_image(
		output, &(struct image_info){ IMAGE_DYNSYM, table_name, "", "" });
	return image ? writer_intern_dynsym_entry(output->writer, frame_get_image(image), entry)
		     : 0;
}

int segment_output_round_percent(double part, double total)
{
	static const int thresholds[] = { 30, 10, 3 };
	for (size_t i = 0; total > 0 && i < ARRAY_SIZE(thresholds); i++)
		if (100 * part > thresholds[i] * total)
			return thresholds[i];
	return 0;
}

void segment_output_add_diagnostic(struct segment_output *output, const char *format, ...)
{
	char text[STATUS_DIAGNOSTIC_SIZE];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	/* Diagnostics include process names, which a program can set to a URL. */
	cleanup(pool_free) struct pool storage = {};
	const char *redacted = redact_url(text, &storage);
	if (!redacted)
		return;
	writer_add_diagnostic(output->writer, redacted);
	if (output->status)
		status_add_diagnostic(output->status, redacted);
}
