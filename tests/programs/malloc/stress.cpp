// Allocates in several threads, with exceptions and in coroutines, and verifies every block. For
// each line on stdin, it waits until every thread has made progress and then echoes the line.
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <pthread.h>
#include <ucontext.h>
#include <unistd.h>

constexpr int THREAD_COUNT = 3, BLOCK_COUNT = 64, ROUND_COUNT = 3;
static std::atomic<long> round_counts[THREAD_COUNT];
static volatile size_t excessive_size = SIZE_MAX / 4;
static thread_local ucontext_t thread_context, coroutine_context;

static void allocate_and_verify()
{
	char *blocks[BLOCK_COUNT];
	for (int i = 0; i < BLOCK_COUNT; i++)
		blocks[i] = static_cast<char *>(memset(calloc(i + 1, 64), i, 64 * i + 1));
	for (int i = 0; i < BLOCK_COUNT; i++) {
		char *volatile block = static_cast<char *>(realloc(blocks[i], 128 * (i + 1)));
		if (block[64 * i] != i)
			abort();
		free(block);
	}
	try {
		void *volatile block = operator new(excessive_size);
		abort();
	} catch (std::bad_alloc &) {
	}
}

static void run_coroutine()
{
	for (;; swapcontext(&coroutine_context, &thread_context))
		allocate_and_verify();
}

static void *run_thread(void *round_count)
{
	getcontext(&coroutine_context);
	coroutine_context.uc_stack = { malloc(1 << 18), 0, 1 << 18 };
	makecontext(&coroutine_context, run_coroutine, 0);
	for (;; ++*static_cast<std::atomic<long> *>(round_count)) {
		allocate_and_verify();
		swapcontext(&thread_context, &coroutine_context);
		usleep(1000);
	}
}

int main()
{
	pthread_t thread;
	for (auto &round_count : round_counts)
		pthread_create(&thread, nullptr, run_thread, &round_count);
	for (char line[32]; fgets(line, sizeof(line), stdin); fflush(stdout)) {
		for (auto &round_count : round_counts)
			for (long start = round_count; round_count < start + ROUND_COUNT;)
				usleep(1000);
		fputs(line, stdout);
	}
	_exit(0);
}
