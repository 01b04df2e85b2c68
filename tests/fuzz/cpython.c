/* The input is process memory: a CPython minor version number, followed by a code object. */
#include "daemon/runtime/python/cpython_build.h"
#include "daemon/runtime/python/cpython_code.h"
#include "tests/fuzz/python_memory.h"

#define CODE_OFFSET 8
#define CODE_TYPE 0x7000
#define PART_SIZE 96

static uint64_t read_word(uint64_t address, size_t size)
{
	uint64_t word = 0;
	process_read_memory(&process, address, &word, size);
	return word;
}

/* Return the frame record that the BPF program would capture from the current memory. */
static struct cpython_frame capture_frame(const struct cpython_layout *layout)
{
	struct cpython_frame frame = { .code = MEMORY_BASE + CODE_OFFSET, .position = 4 };
	uint64_t hash = fingerprint_mix_word(frame.code,
					     read_word(frame.code + layout->code_first_line, 4));
	for (enum cpython_attribute part = 0; part < CPYTHON_ATTRIBUTE_COUNT; part++) {
		__u64 object = read_word(frame.code + layout->code_parts[part], 8);
		__u64 offset, size;
		struct cpython_string_header head = {};
		process_read_memory(&process, object, &head, CPYTHON_STRING_HEADER_SIZE);
		cpython_locate_contents(layout, &head, part, &offset, &size);
		uint8_t contents[FINGERPRINT_BYTES_MAX] = {};
		size = MIN(size, sizeof(contents));
		process_read_memory(&process, object + offset, contents, size);
		hash = fingerprint_mix_word(
			fingerprint_mix_word(hash, object),
			cpython_hash_attribute(part, (uintptr_t)contents + size, size));
	}
	frame.fingerprint = hash;
	return frame;
}

/* Return the line number of @captured, or -1 if its code object can no longer be read. */
static int64_t resolve_line(const struct cpython_layout *layout,
			    const struct cpython_frame *captured)
{
	static const struct sample empty_sample;
	struct cpython_reader reader = { &process, layout, CODE_TYPE, 0 };
	uint64_t frame = ENTRY_FRAME;
	enum cpython_lookup_result result =
		cpython_code_resolve_frame(&reader, &empty_sample, captured, &frame);
	cpython_code_clear_cache();
	fuzz_require(frame - dynsym_get_position(frame) == ENTRY_FRAME);
	return result == CPYTHON_STALE ? -1 : (int64_t)dynsym_get_position(frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct cpython_layout *layout = cpython_build_get_layout(size ? data[0] : 0);
	if (!layout)
		return 0;
	set_process_memory(data, size);
	struct cpython_frame captured = capture_frame(layout);
	resolve_line(layout, &captured);
	captured.fingerprint++;
	fuzz_require(resolve_line(layout, &captured) < 0);
	return 0;
}

static uint8_t memory[CODE_OFFSET + CPYTHON_CODE_HEADER_SIZE + CPYTHON_ATTRIBUTE_COUNT * PART_SIZE];

static void write_word(size_t offset, uint64_t word)
{
	memcpy(memory + offset, &word, sizeof(word));
}

static void write_code_part(const struct cpython_layout *layout, enum cpython_attribute part,
			    uint8_t state, const char *contents, size_t length)
{
	size_t part_offset = CODE_OFFSET + CPYTHON_CODE_HEADER_SIZE + part * PART_SIZE;
	struct cpython_string_header head = { .length = length, .state = state };
	__u64 offset, size;
	cpython_locate_contents(layout, &head, part, &offset, &size);
	memcpy(memory + part_offset, &head, CPYTHON_STRING_HEADER_SIZE);
	memcpy(memory + part_offset + offset, contents, size);
	write_word(CODE_OFFSET + layout->code_parts[part], MEMORY_BASE + part_offset);
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	/* Each line table maps bytecode position 4 to the first line plus 2. */
	static const char *const tables[] = { "\0\1\4\1", "\4\1\4\1", "\xe9\2\xe9\2" };
	for (unsigned int minor = 9; minor <= 12; minor++) {
		const struct cpython_layout *layout = cpython_build_get_layout(minor);
		memory[0] = minor;
		write_word(CODE_OFFSET + CPYTHON_TYPE_OFFSET, CODE_TYPE);
		write_word(CODE_OFFSET + layout->code_first_line, 40);
		write_code_part(layout, CPYTHON_NAME, CPYTHON_COMPACT | CPYTHON_ASCII | 1 << 2,
				"old", 3);
		write_code_part(layout, CPYTHON_FILE, CPYTHON_COMPACT | 4 << 2,
				(const char *)U"\xe9\x95a2\x1f40d\xdcff", 4);
		write_code_part(layout, CPYTHON_LINES, 0, tables[MIN(minor - 9, 2)], 4);
		add(memory, sizeof(memory));

		set_process_memory(memory, sizeof(memory));
		struct cpython_frame captured = capture_frame(layout);
		fuzz_require(resolve_line(layout, &captured) == 42);
		fuzz_require(!strcmp(last_entry, "old é関🐍\xff:40"));

		/* Simulate another function that reuses all addresses of the sampled one. */
		write_code_part(layout, CPYTHON_NAME, CPYTHON_COMPACT | CPYTHON_ASCII | 1 << 2,
				"new", 3);
		set_process_memory(memory, sizeof(memory));
		fuzz_require(resolve_line(layout, &captured) < 0 && !last_entry[0]);
	}
}
