/* Exports the symbols of an unsupported future CPython version, or of PyPy with -DPYPY. */
#include <time.h>

#ifdef PYPY
#define ENTRY pypy_main_startup
#else
#define ENTRY PyEval_EvalFrameEx
const unsigned long Py_Version = 0x036300f0;
#endif

void ENTRY(void);

void ENTRY(void)
{
	while (clock() < CLOCKS_PER_SEC / 3)
		for (volatile int i = 0; i < 100000; i++)
			;
}

int main(void)
{
	ENTRY();
	return 0;
}
