#include "tests/fuzz/fuzz.h"
#include "tests/unit/jit_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_parser_invariants(&perf_map_format, data, size);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	static const char seed[] = "1000 20 JS:*f /a.js:3:9\n"
				   "0x0000000000002000 0x10 int a.B.c(int, long)\r\n"
				   "1010 40 py::A.b:/a.py\n"
				   "fffffffffffffff0 10 Lapp/Foo;run(I)V\n"
				   "3000 0 empty\n";
	add(seed, sizeof(seed) - 1);
}
