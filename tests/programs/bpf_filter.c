/* bpf_filter MILLISECONDS: use that much CPU time in test runs of an unattached BPF program. */
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define INSTRUCTION_COUNT 4000

int main(int argc, char **argv)
{
	static struct bpf_insn code[INSTRUCTION_COUNT] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K,
							     .imm = 1 } };
	for (int i = 1; i < INSTRUCTION_COUNT - 1; i++)
		code[i] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 77 };
	code[INSTRUCTION_COUNT - 1].code = BPF_JMP | BPF_EXIT;

	/* The kernel requires the unused fields to be zero. */
	static union bpf_attr load = { .prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
				       .insn_cnt = INSTRUCTION_COUNT,
				       .prog_name = "multiply" };
	static union bpf_attr test_run;
	static char packet[64];
	load.insns = (unsigned long)code;
	load.license = (unsigned long)"GPL";
	test_run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	test_run.test.data_in = (unsigned long)packet;
	test_run.test.data_size_in = sizeof(packet);
	test_run.test.repeat = 1000;
	long ticks = argc > 1 ? strtol(argv[1], NULL, 10) * (CLOCKS_PER_SEC / 1000) : 0;
	while (clock() < ticks) {
		if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &test_run, sizeof(test_run)) < 0) {
			perror("bpf(BPF_PROG_TEST_RUN)");
			return 1;
		}
	}
	return 0;
}
