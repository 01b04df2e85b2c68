/* The inputs of the usercopy check: a version, a command line, kallsyms and machine code. */
#include "daemon/supervisor/usercopy.h"

#include "libutil/array.h"
#include "libutil/cleanup.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	autofree char *text = strndup((const char *)data, size);
	/* The build and signature strings can only supply a patch level that the release lacks. */
	struct kernel_version version = kernel_version_parse("6.1.0-9", text, text);
	fuzz_require(version.major == 6 && version.minor == 1);
	fuzz_require(kernel_version_parse("6.1.35", text, text).patch == 35);

	struct usercopy_kernel_info kernel_info = {
		.version = kernel_version_parse(text, text, text),
		.is_disabled_at_boot = usercopy_is_disabled(text),
		.symbols = usercopy_parse_symbols(cursor_create(data, size)),
	};
	fuzz_require(!kernel_info.is_disabled_at_boot || strstr(text, "hardened_usercopy="));
	fuzz_require(kernel_info.symbols.function_count <= USERCOPY_FUNCTIONS_MAX);
	for (size_t i = 0; i < kernel_info.symbols.function_count; i++)
		fuzz_require(kernel_info.symbols.functions[i].size <=
			     UINT64_MAX - kernel_info.symbols.functions[i].address);

	usercopy_scan_code(&kernel_info, data, size, 0xffffffff81300000, 0xa88);
	fuzz_require(!kernel_info.tests_pagefault_disabled || memmem(data, size, "\x88\x0a\0", 4));
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	static const char *const seeds[] = {
		"6.1.0-9-amd64 #1 SMP Debian 6.1.27-1 (2023-05-08)",
		"Ubuntu 6.1.0-1036.36-oem 6.1.73\n",
		"ro a=\"b c\" hardened_usercopy=off -- single\n",
		("ffffffff81200000 T find_vmap_area\nffffffff81300000 T __check_object_size\n"
		 "ffffffff81300100 t check_heap_object.part.0\nffffffff81300200 t next\n"),
	};
	for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
		add(seeds[i], strlen(seeds[i]));
	static const uint8_t code[] = {
		0xe8, 0xfb, 0xff, 0xef, 0xff, 0x8b, 0x80, 0x88, 0x0a, 0, 0
	};
	add(code, sizeof(code));
}
