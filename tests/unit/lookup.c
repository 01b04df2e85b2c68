/*
 * test-lookup SYMBOLS_DIR KIND PATH KEY BUILD_ID [ROOT] <OFFSETS
 *
 * The first output line has the paths of the binary and the debug file and, if there are no
 * offsets, the name of the debug package. Then each hexadecimal offset produces one line of
 * tab-separated fields: the function's name and start and, for each frame from the innermost, the
 * raw name of the inlined function (or an empty field), the file and the line.
 *
 * test-lookup PATH BUILD_ID prints the KEY.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "libpp/symbols/populate.h"
#include "libpp/symbols/symtab_private.h"
#include "libsym/build_key.h"
#include "libutil/error.h"

static void print_warning(const char *text, void *context)
{
	fprintf(context, "%s\n", text);
}

static int print_offset(struct symtab *symtab, uint64_t offset)
{
	struct symbol symbol;
	if (symtab_find_symbol(symtab, offset, &symbol) < 0)
		return 1;
	printf("%s\t%" PRIx64, symbol.name, symbol.start);
	for (const struct source_line *source_line = symtab_get_line(symtab, offset); source_line;
	     source_line = source_line->inlined_into)
		printf("\t%s\t%s\t%u", source_line->raw_name ?: "", source_line->file,
		       source_line->line);
	putchar('\n');
	return 0;
}

int main(int argc, char **argv)
{
	char key[BUILD_KEY_SIZE];
	if (argc == 3)
		return build_key_compute(open(argv[1], O_RDONLY), argv[2], key) < 0 ||
		       puts(key) < 0;
	if (argc < 6)
		return 2;
	cleanup(array_free) ARRAY(uint64_t) offsets = {};
	for (char line[32]; fgets(line, sizeof(line), stdin);)
		if (!array_push(&offsets, strtoull(line, NULL, 16)))
			return 1;
	cleanup(populator_destroy_p) struct populator *populator =
		populator_create(&(struct populate_options){
			.root = argv[6], .warn = print_warning, .context = stderr });
	autoclose int dir = open(argv[1], O_RDONLY | O_DIRECTORY);
	struct image_info info = { strtol(argv[2], NULL, 10), argv[3], argv[4], argv[5] };
	struct symtab *symtab;
	struct symtab_files files;
	if (!populator || populate_for_build(populator, dir, &info, &symtab, NULL) < 0 ||
	    symtab_load_lines(symtab, offsets.items, offsets.count, NULL) < 0 ||
	    symtab_get_files(symtab, &files, NULL) < 0)
		return 1;
	const char *package = offsets.count ? NULL : symtab_get_debug_package(symtab);
	printf("%s\t%s\t%s\n", files.binary, files.debug, package ?: "");
	array_for_each(offset, &offsets)
		if (print_offset(symtab, *offset))
			return 1;
	return 0;
}
