/* A library in which a hot static function directly follows an unused exported function. */
#define KEEP __attribute__((noinline, noclone, no_reorder))

KEEP void exported_function(void)
{
	__asm__ volatile("");
}

__asm__(".text\n.globl sizeless\n.type sizeless, @function\nsizeless: ret\n");

KEEP static void hidden_work(unsigned long iterations)
{
	for (unsigned long i = 0; i < iterations; i++)
		__asm__ volatile("");
}

KEEP void run_workload(unsigned long iterations)
{
	hidden_work(iterations);
	__asm__ volatile("");
}
