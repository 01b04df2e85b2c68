/* Compiled once for each TLS access model, and also linked into the test program. */
#define EXPORTED __attribute__((visibility("default")))

EXPORTED __thread long tls_padding[5] __attribute__((aligned(64))) = { 1 };
EXPORTED __thread long tls_public;
static __thread long tls_private[2];

EXPORTED long *tls_get_public_address(void);
EXPORTED long *tls_get_private_address(void);
EXPORTED long tls_sum_variables(void);

long *tls_get_public_address(void)
{
	return &tls_public;
}

long *tls_get_private_address(void)
{
	return tls_private;
}

long tls_sum_variables(void)
{
	return tls_public + tls_padding[0];
}
