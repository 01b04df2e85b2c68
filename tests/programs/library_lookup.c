/*
 * library_lookup FILE <ADDRESSES: look up ADDRESSES in one libsysreport batch, and print the
 * results in llvm-symbolizer's format. The CPU seconds used by the open and the lookup, including
 * those of the symbol workers, are printed to stderr.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/resource.h>
#include <sysreport.h>
#include <time.h>

static uint64_t addresses[1 << 20];

static double get_cpu_seconds(void)
{
	struct rusage children;
	getrusage(RUSAGE_CHILDREN, &children);
	return (double)(clock() + children.ru_utime.tv_usec + children.ru_stime.tv_usec) / 1e6 +
	       (double)(children.ru_utime.tv_sec + children.ru_stime.tv_sec);
}

int main(int argc, char **argv)
{
	static char buffer[1 << 16];
	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	__fsetlocking(stdin, FSETLOCKING_BYCALLER);
	__fsetlocking(stdout, FSETLOCKING_BYCALLER);
	size_t count = 0;
	for (char line[32]; count < 1 << 20 && fgets(line, sizeof(line), stdin);)
		addresses[count++] = strtoumax(line, NULL, 16);
	double start = get_cpu_seconds();
	struct sysreport_resolver *resolver = NULL;
	struct sysreport_list *results = NULL;
	if (sysreport_resolver_open_file(argv[argc - 1], &resolver) < 0 ||
	    sysreport_resolver_lookup(resolver, addresses, count,
				      SYSREPORT_LINES | SYSREPORT_INLINES, &results) < 0) {
		fprintf(stderr, "%s\n", sysreport_error());
		return 1;
	}
	fprintf(stderr, "%f\n", get_cpu_seconds() - start);
	sysreport_resolver_close(&resolver);
	for (size_t i = 0; i < count; i++) {
		/* Random addresses give cache misses, so prefetch the result 8 entries ahead. */
		const struct sysreport_place *prefetched =
			sysreport_list_place(results, (i + 8) % count);
		__builtin_prefetch(prefetched->frame);
		__builtin_prefetch(prefetched->raw_function);
		const struct sysreport_frame *frame = sysreport_list_place(results, i)->frame;
		for (; frame; frame = frame->caller) {
			puts(frame->raw_function ?: "??");
			fputs(frame->file ?: "??", stdout);
			frame->line ? printf(":%u\n", frame->line) : puts(":0");
		}
		putchar('\n');
	}
	sysreport_list_close(&results);
	return 0;
}
