/* Fuzzes the untrusted inputs of sysannotate: source paths and disassembly responses. */
#include "libpp/annotate/code.h"
#include "libpp/annotate/source_files.h"
#include "libutil/safe_path.h"
#include "tests/fuzz/fuzz.h"

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	static const char *const seeds[] = {
		"/../a/./b//../c.c",
		"../../x/../..//y/",
		"file:///a%20b/%2e%2e/%2E./c.mjs?x#y",
		"\x02\xeb\xfe\x10jmp 10",
	};
	for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
		add(seeds[i], strlen(seeds[i]) + 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor response = cursor_create(data, size);
	for (struct instruction instruction; code_read_instruction(&response, &instruction);)
		fuzz_require(instruction.bytes + instruction.length <
				     (const uint8_t *)instruction.text &&
			     (const uint8_t *)instruction.text + strlen(instruction.text) <
				     data + size);

	autofree char *recorded_path = strndup(size ? (const char *)data : "", size);
	cleanup(listing_free) struct listing listing = {};
	const char *path = source_files_get_file(&listing, recorded_path)->path;
	cleanup(buffer_free) struct buffer normalized = {}, delimited_path = {};
	safe_path_normalize(path, &normalized);
	fuzz_require(strcmp(path, buffer_get_text(&normalized)) == 0);

	/* `..` may occur only at the start of a relative path. */
	buffer_printf(&delimited_path, "/%s/", path + (*path == '/'));
	const char *remaining = buffer_get_text(&delimited_path);
	while (*path != '/' && strncmp(remaining, "/../", 4) == 0)
		remaining += 3;
	fuzz_require(!strstr(remaining, "/../") && !strstr(remaining, "/./") &&
		     !strstr(path, "//"));
	return 0;
}
