/* run_hash_loops() spends its time in an inlined function, partly in its .cold section. */
static volatile unsigned long sink;

static inline __attribute__((always_inline)) void update_hash(unsigned long iterations)
{
	while (iterations--)
		sink = sink * 31 + iterations; /* inside */
}

__attribute__((cold, noinline)) static void run_cold_path(void)
{
	sink++;
}

__attribute__((noipa)) void run_hash_loops(int cold)
{
	if (cold) {
		run_cold_path();
		update_hash(40000000); /* calls */
	}
	update_hash(30000000); /* calls */
}

int main(void)
{
	run_hash_loops(0);
	run_hash_loops(1);
	return 0;
}
