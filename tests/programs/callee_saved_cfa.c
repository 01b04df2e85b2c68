/*
 * callee_saved_cfa COUNT: make the kernel write to WATCHED_ADDRESS COUNT times, from a stack of
 * five frames whose CFAs depend on rbx, r12, r13, r14 and r15.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "watched_address.h"

/* Define a function that aligns the stack and saves the old SP in @reg, as ld.so does. */
#define DEFINE_FRAME(reg, body)                                                                    \
	__asm__(".text\n.type through_" #reg ", @function\nthrough_" #reg ":\n.cfi_startproc\n"    \
		"push %" #reg "\n.cfi_def_cfa_offset 16\n.cfi_offset %" #reg ", -16\n"             \
		"mov %rsp, %" #reg "\n.cfi_def_cfa_register %" #reg "\nand $-64, %rsp\n" body "\n" \
		"mov %" #reg ", %rsp\n.cfi_def_cfa_register %rsp\npop %" #reg "\n"                 \
		".cfi_def_cfa_offset 8\n.cfi_restore %" #reg "\nret\n.cfi_endproc\n"               \
		".size through_" #reg ", . - through_" #reg "\n")

DEFINE_FRAME(r15, "mov %ecx, %eax\nsyscall");
DEFINE_FRAME(r14, "call through_r15");
DEFINE_FRAME(r13, "call through_r14");
DEFINE_FRAME(r12, "call through_r13");
DEFINE_FRAME(rbx, "call through_r12");

long through_rbx(int fd, void *data, size_t size, int system_call);

int main(int argc, char **argv)
{
	void *watched =
		mmap((void *)WATCHED_ADDRESS, getpagesize(), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_POPULATE, -1, 0);
	int zero = open("/dev/zero", O_RDONLY);
	if (argc != 2 || watched == MAP_FAILED || zero < 0)
		return 2;
	for (long count = atol(argv[1]); count > 0; count--) {
		if (through_rbx(zero, watched, 1, SYS_read) != 1)
			return 1;
		usleep(1000);
	}
	return 0;
}
