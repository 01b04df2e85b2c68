/*
 * work user|zeros|hash|bpf MILLISECONDS [NAME]: use that much CPU time in in_user(), in reads of
 * /dev/zero, in the kernel's hash algorithm NAME, or in a BPF program called NAME.
 * work idle MILLISECONDS: make timer softirqs interrupt the idle task for about that long.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/if_alg.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define INSTRUCTION_COUNT 1000
#define THREAD_COUNT 256
#define RECEIVE_TIMEOUT_MS 20
#define CLOCKS_PER_MSEC (CLOCKS_PER_SEC / 1000)
#define ITERATION_TIME_MAX (2 * CLOCKS_PER_MSEC)

static char data[8 << 10];

/*
 * Return whether the iterations so far have used less than @milliseconds of CPU time. That time
 * includes intervals in which the host deschedules the guest, and which have almost no samples, so
 * each iteration counts as at most ITERATION_TIME_MAX.
 */
static bool should_continue(long milliseconds)
{
	static clock_t previous_time, used_time;
	clock_t now = clock();
	used_time += MIN(now - previous_time, ITERATION_TIME_MAX);
	previous_time = now;
	return used_time < milliseconds * CLOCKS_PER_MSEC;
}

__attribute__((noinline)) static void in_user(long milliseconds)
{
	while (should_continue(milliseconds))
		for (long i = 0; i < 100000; i++)
			__asm__ volatile("");
}

static void read_zeros(long milliseconds)
{
	int zero = open("/dev/zero", O_RDONLY);
	while (should_continue(milliseconds))
		for (long i = 0; i < 32; i++)
			if (read(zero, data, sizeof(data)) < 0)
				err(1, "cannot read /dev/zero");
}

static void run_hash(const char *name, long milliseconds)
{
	struct sockaddr_alg address = { .salg_family = AF_ALG, .salg_type = "hash" };
	snprintf((char *)address.salg_name, sizeof(address.salg_name), "%s", name);
	int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
	if (algorithm < 0 || bind(algorithm, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "cannot bind an AF_ALG socket to the algorithm %s", name);
	int hash = accept(algorithm, NULL, NULL);
	while (should_continue(milliseconds))
		if (write(hash, data, sizeof(data)) < 0)
			err(1, "cannot write to the AF_ALG socket of %s", name);
}

static void run_bpf(const char *name, long milliseconds)
{
	static struct bpf_insn code[INSTRUCTION_COUNT] = { { .code = BPF_ALU64 | BPF_MOV } };
	for (int i = 1; i < INSTRUCTION_COUNT - 1; i++)
		code[i] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_ADD, .imm = i };
	code[INSTRUCTION_COUNT - 1].code = BPF_JMP | BPF_EXIT;

	/* Before Linux 5.11, RLIMIT_MEMLOCK covers both this program and the daemon's maps. */
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });

	/* The kernel requires the unused bytes of these unions to be zero. */
	static union bpf_attr load, run;
	load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	load.insn_cnt = INSTRUCTION_COUNT;
	load.insns = (size_t)code;
	load.license = (size_t)"GPL";
	snprintf(load.prog_name, sizeof(load.prog_name), "%s", name);
	run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	run.test.data_in = (size_t)data;
	run.test.data_size_in = 64;
	run.test.repeat = 200;
	while (should_continue(milliseconds))
		if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)) < 0)
			err(1, "cannot run the BPF program");
}

static void *receive_forever(void *socket_fd)
{
	for (char byte;;)
		recv(*(int *)socket_fd, &byte, sizeof(byte), 0);
	return NULL;
}

/* Unlike a sleep, a socket timeout expires in a softirq, where the CPU can be sampled. */
static void interrupt_idle_task(long milliseconds)
{
	static int socket_fd;
	struct timeval timeout = { .tv_usec = RECEIVE_TIMEOUT_MS * 1000 };
	socket_fd = socket(AF_INET, SOCK_DGRAM, 0);
	if (setsockopt(socket_fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0)
		err(1, "cannot set SO_RCVTIMEO");
	for (int i = 0; i < THREAD_COUNT; i++)
		if (pthread_create(&(pthread_t){}, NULL, receive_forever, &socket_fd) != 0)
			errx(1, "cannot create thread %d", i);
	usleep(milliseconds * 1000);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: work user|zeros|idle|hash|bpf MILLISECONDS [NAME]");
	long milliseconds = atol(argv[2]);
	if (strcmp(argv[1], "user") == 0)
		in_user(milliseconds);
	else if (strcmp(argv[1], "zeros") == 0)
		read_zeros(milliseconds);
	else if (strcmp(argv[1], "idle") == 0)
		interrupt_idle_task(milliseconds);
	else
		(strcmp(argv[1], "bpf") ? run_hash : run_bpf)(argv[3] ?: "", milliseconds);
	return 0;
}
