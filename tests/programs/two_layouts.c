/*
 * two_layouts a|b: runs only hot_a() or hot_b(), which have the same size. -DSWAP changes their
 * order, -DPADDING=N adds N bytes of code and N of data, and -DDIRECT_CALLS avoids the function
 * pointer.
 */
static volatile long sink;

#define DEFINE_HOT(name, factor)                                                                   \
	__attribute__((noipa, no_reorder)) static void name(void)                                  \
	{                                                                                          \
		for (long i = 0; i < 1000000; i++)                                                 \
			sink = sink * (factor) + i;                                                \
	}

#ifndef SWAP
DEFINE_HOT(hot_a, 1234567)
#endif
DEFINE_HOT(hot_b, 7654321)
#ifdef SWAP
DEFINE_HOT(hot_a, 1234567)
#endif

#ifdef PADDING
#define STRING(value) #value
#define FILL(section, size) ".pushsection " section "\n.fill " STRING(size) ", 1, 0x90\n.popsection"
__asm__(FILL(".text", PADDING));
__asm__(FILL(".rodata", PADDING));
#endif

int main(int argc, char **argv)
{
#ifdef DIRECT_CALLS
	if (argc > 1 && argv[1][0] == 'a')
		hot_a();
	else
		hot_b();
#else
	void (*volatile hot)(void) = argc > 1 && argv[1][0] == 'a' ? hot_a : hot_b;
	for (int i = 0; i < 50; i++)
		hot();
#endif
	return 0;
}
