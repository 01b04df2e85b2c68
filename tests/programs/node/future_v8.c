/* Exports the symbols that identify V8, with a nonexistent version. Link with -rdynamic. */
#include <time.h>

int tag __asm__("v8dbg_HeapObjectTag") = 1;
int major __asm__("_ZN2v88internal7Version6major_E") = 99;
int minor __asm__("_ZN2v88internal7Version6minor_E") = 1;

int main(void)
{
	while (clock() < CLOCKS_PER_SEC / 4)
		;
	return 0;
}
