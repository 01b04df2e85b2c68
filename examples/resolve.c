/*
 * Resolve a live process's addresses in both directions: resolve PID 0xADDRESS|NAME|GLOB...
 *
 *	cc -o resolve resolve.c $(pkg-config --cflags --libs libsysreport)
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysreport.h>

static void print_symbolized_address(const struct sysreport_place *result)
{
	printf("%#" PRIx64 " %s%+" PRId64 " in %s\n", result->address,
	       result->function ? result->function : "??", result->offset,
	       result->image ? result->image : "??");
	for (const struct sysreport_frame *frame = result->frame; frame; frame = frame->caller)
		if (frame->file)
			printf("\t%s at %s:%" PRIu32 "\n", frame->function ? frame->function : "??",
			       frame->file, frame->line);
}

int main(int argc, char **argv)
{
	if (argc < 3) {
		fputs("usage: resolve PID 0xADDRESS|NAME|GLOB...\n", stderr);
		return 2;
	}
	const unsigned int flags = SYSREPORT_LINES | SYSREPORT_INLINES;
	struct sysreport_resolver *resolver = NULL;
	int ret = sysreport_resolver_open_pid(strtol(argv[1], NULL, 10), &resolver);
	for (int i = 2; i < argc && ret == 0; i++) {
		struct sysreport_list *results = NULL;
		uint64_t address = strtoull(argv[i], NULL, 16);
		if (strncmp(argv[i], "0x", 2) == 0)
			ret = sysreport_resolver_lookup(resolver, &address, 1, flags, &results);
		else
			ret = sysreport_resolver_find(resolver, argv[i], flags, &results);
		for (size_t j = 0; j < sysreport_list_size(results); j++)
			print_symbolized_address(sysreport_list_place(results, j));
		sysreport_list_close(&results);
	}
	if (ret < 0)
		fprintf(stderr, "resolve: %s\n", sysreport_error());
	sysreport_resolver_close(&resolver);
	return ret < 0;
}
