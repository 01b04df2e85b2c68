/* dnnl_gemm SECONDS: multiply matrices with oneDNN's JIT kernels for SECONDS of CPU time. */
#include <dnnl.h>
#include <stdlib.h>
#include <time.h>

#define N 384

static float a[N * N], b[N * N], c[N * N];

static void multiply_matrices(void)
{
	if (dnnl_sgemm('N', 'N', N, N, N, 1, a, N, b, N, 0, c, N) != dnnl_success)
		abort();
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	/* The first call generates the kernels. */
	multiply_matrices();
	for (clock_t start = clock(); clock() - start < atof(argv[1]) * CLOCKS_PER_SEC;)
		multiply_matrices();
	return 0;
}
