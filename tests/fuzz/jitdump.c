#include "libutil/cleanup.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/jit_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_parser_invariants(&jitdump_format, data, size);
	return 0;
}

static void write_agent_records(struct buffer *out)
{
	size_t late_lines_offset = out->size;
	append_lines_record(out, 4, 0x2000, 0x2000);
	memcpy(out->data + late_lines_offset, &(uint32_t){ JITDUMP_LATE_LINES }, 4);

	cleanup(buffer_free) struct buffer name = {};
	buffer_add_string(&name, "inner");
	struct jitdump_inline inner = { { { JITDUMP_INLINE, 0, 5 }, 0x2004, 0 }, 4, 1 };
	append_jitdump_record(out, &inner, sizeof(inner), &name);
	struct jitdump_unload unload = { { JITDUMP_UNLOAD, 0, 6 }, 0x4000, 0 };
	append_jitdump_record(out, &unload, sizeof(unload), NULL);
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	for (int flags = 0; flags <= JITDUMP_FLAG_TSC; flags++) {
		cleanup(buffer_free) struct buffer seed = {};
		append_jitdump_header(&seed, flags);
		append_lines_record(&seed, 1, 0x1000, 0x1000);
		append_unwind_record(&seed, 1, "frame");
		append_load_record(&seed, 1, 0x1000, 16, "JS:*f /a.js:3:9");
		append_load_record(&seed, 2, 0x2000, 16, "g");
		append_move_record(&seed, 3, 0x1000, 0x3000, 16);
		write_agent_records(&seed);
		add(seed.data, seed.size);
	}
}
