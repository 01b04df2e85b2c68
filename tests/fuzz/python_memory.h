/*
 * A mock process whose memory is the fuzz input, and a mock dynamic symbol table that stores only
 * its latest entry.
 */
#ifndef FUZZ_PYTHON_MEMORY_H
#define FUZZ_PYTHON_MEMORY_H
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/target/process.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/mock_target.h"

#define MEMORY_BASE 0x10000000000ULL
#define ENTRY_FRAME (1ULL << FRAME_IMAGE_SHIFT)

static struct mock_target target;
static struct process process;
static char last_entry[256];

/* The harness is linked with --wrap=segment_output_intern_dynsym. */
typeof(segment_output_intern_dynsym) __wrap_segment_output_intern_dynsym;
uint64_t __wrap_segment_output_intern_dynsym(struct segment_output *output, const char *table_name,
					     const struct dynsym_entry *entry)
{
	fuzz_require(output == &target.output && !strcmp(table_name, "[python]"));
	fuzz_require(strlen(entry->name) < DYNSYM_NAME_MAX + 4);
	snprintf(last_entry, sizeof(last_entry), "%.100s %.100s:%u", entry->name, entry->file ?: "",
		 entry->first_line);
	return ENTRY_FRAME;
}

static void set_process_memory(const void *data, size_t size)
{
	if (!process.table) {
		mock_target_init(&target, NULL);
		process = mock_target_make_process(&target, memfd_create("memory", 0));
	}
	fuzz_require(!ftruncate(process.memory_fd, 0));
	fuzz_require(pwrite(process.memory_fd, data, size, MEMORY_BASE) == (ssize_t)size);
	last_entry[0] = 0;
}

#endif
