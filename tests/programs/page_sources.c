/*
 * Acquires and releases pages in each way that the memory hooks distinguish. Each function works on
 * SIZE bytes. At the end, those of a keep_* function are resident, and those of a drop_* function
 * are released. An ignore_* function acquires no anonymous or shared memory through a mapping.
 *
 * Usage: page_sources all FILE     FILE is created, and must not be on tmpfs
 *        page_sources swap         pages are swapped out and in; this needs a swap device
 *        page_sources churn MB_PER_SECOND SECONDS
 *        page_sources grow         until the process is killed
 */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MEGABYTE (1L << 20)
#define SIZE (8 * MEGABYTE)
#define PAGE_SIZE 4096
#define HUGE_PAGE_SIZE (2 * MEGABYTE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define CASE [[gnu::noipa]] static
#define REQUIRE(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static char *map_pages(void *address, size_t size, int flags, int fd)
{
	char *pages = mmap(address, size, PROT_READ | PROT_WRITE, flags, fd, 0);
	REQUIRE(pages != MAP_FAILED);
	return pages;
}

[[gnu::always_inline]] static inline char *write_pages(char *pages, size_t size)
{
	for (size_t offset = 0; offset < size; offset += PAGE_SIZE)
		((volatile char *)pages)[offset] = 1;
	return pages;
}

[[gnu::always_inline]] static inline char *read_pages(char *pages)
{
	for (size_t offset = 0; offset < SIZE; offset += PAGE_SIZE)
		((volatile char *)pages)[offset];
	return pages;
}

[[gnu::always_inline]] static inline char *acquire_pages(void)
{
	return write_pages(map_pages(NULL, SIZE, PRIVATE, -1), SIZE);
}

/* Grow the mapping at @pages to @size. The change of protection at its end forces a move. */
static char *move_pages(char *pages, size_t size)
{
	REQUIRE(mprotect(pages + SIZE - PAGE_SIZE, PAGE_SIZE, PROT_NONE) == 0);
	char *moved = mremap(pages, SIZE - PAGE_SIZE, size, MREMAP_MAYMOVE);
	REQUIRE(moved != MAP_FAILED && moved != pages);
	return moved;
}

CASE void keep_written(void)
{
	acquire_pages();
}

CASE void keep_written_after_read(void)
{
	write_pages(read_pages(map_pages(NULL, SIZE, PRIVATE, -1)), SIZE);
}

CASE void keep_populated(void)
{
	map_pages(NULL, SIZE, PRIVATE | MAP_POPULATE, -1);
}

CASE void keep_populated_at_fixed_address(void)
{
	map_pages(map_pages(NULL, SIZE, PRIVATE, -1), SIZE, PRIVATE | MAP_FIXED | MAP_POPULATE, -1);
}

CASE void keep_locked(void)
{
	REQUIRE(mlock(map_pages(NULL, SIZE, PRIVATE, -1), SIZE) == 0);
}

CASE void keep_written_by_kernel(int fd)
{
	REQUIRE(pread(fd, map_pages(NULL, SIZE, PRIVATE, -1), SIZE, 0) == SIZE);
}

CASE void keep_huge_pages(void)
{
	char *pages = map_pages(NULL, SIZE + HUGE_PAGE_SIZE, PRIVATE, -1);
	pages += -(uintptr_t)pages % HUGE_PAGE_SIZE;
	REQUIRE(madvise(pages, SIZE, MADV_HUGEPAGE) == 0);
	write_pages(pages, SIZE);
}

CASE void keep_shared(void)
{
	write_pages(map_pages(NULL, SIZE, MAP_SHARED | MAP_ANONYMOUS, -1), SIZE);
}

CASE void keep_tmpfs_file(void)
{
	int fd = memfd_create("mapped", 0);
	REQUIRE(ftruncate(fd, SIZE) == 0);
	write_pages(map_pages(NULL, SIZE, MAP_SHARED, fd), SIZE);
}

CASE void keep_private_file_copy(int fd)
{
	write_pages(map_pages(NULL, SIZE, MAP_PRIVATE, fd), SIZE);
}

CASE void keep_moved(void)
{
	move_pages(acquire_pages(), 2 * SIZE + PAGE_SIZE);
}

CASE void keep_moved_to_huge_page_boundary(void)
{
	move_pages(acquire_pages(), 2 * SIZE);
}

CASE void keep_moved_to_fixed_address(void)
{
	char *target = map_pages(NULL, SIZE, PRIVATE, -1);
	REQUIRE(mremap(acquire_pages(), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, target) ==
		target);
}

CASE void keep_after_shrinking(void)
{
	char *pages = write_pages(map_pages(NULL, 2 * SIZE, PRIVATE, -1), 2 * SIZE);
	REQUIRE(mremap(pages, 2 * SIZE, SIZE, 0) == pages);
}

CASE void keep_after_protection_change(void)
{
	REQUIRE(mprotect(acquire_pages(), SIZE / 2, PROT_READ) == 0);
}

CASE void keep_after_failed_calls(void)
{
	char *pages = acquire_pages();
	REQUIRE(munmap(pages + 1, SIZE) < 0 && madvise(pages + 1, SIZE, MADV_DONTNEED) < 0);
}

CASE char *drop_replaced_by_copy(void)
{
	return acquire_pages();
}

CASE void keep_copy_in_parent(char *pages)
{
	write_pages(pages, SIZE);
}

CASE void keep_copy_in_child(char *pages)
{
	write_pages(pages, SIZE);
}

CASE char *keep_inherited_by_child(void)
{
	return acquire_pages();
}

static void copy_pages_after_fork(void)
{
	char *parent_pages = drop_replaced_by_copy(), *child_pages = keep_inherited_by_child();
	int pipe_fds[2];
	REQUIRE(pipe(pipe_fds) == 0);
	if (fork() == 0) {
		keep_copy_in_child(child_pages);
		_exit(read(pipe_fds[0], &(char){}, 1) != 1);
	}
	keep_copy_in_parent(parent_pages);
	REQUIRE(write(pipe_fds[1], "", 1) == 1 && wait(NULL) > 0);
}

CASE void ignore_zero_page(void)
{
	read_pages(map_pages(NULL, SIZE, PRIVATE, -1));
}

CASE void ignore_file_pages(int fd)
{
	write_pages(read_pages(map_pages(NULL, SIZE, MAP_SHARED, fd)), SIZE);
}

CASE void ignore_write_to_tmpfs(void)
{
	REQUIRE(write(memfd_create("written", 0), map_pages(NULL, SIZE, PRIVATE, -1), SIZE) ==
		SIZE);
}

/* The drop_* functions get their addresses in advance, so that no later touch hides a missed
 * release. */
CASE void drop_unmapped(char *pages)
{
	REQUIRE(munmap(write_pages(pages, SIZE), SIZE) == 0);
}

CASE void drop_discarded(char *pages)
{
	REQUIRE(madvise(write_pages(pages, SIZE), SIZE, MADV_DONTNEED) == 0);
}

CASE void drop_lazily_freed(char *pages)
{
	REQUIRE(madvise(write_pages(pages, SIZE), SIZE, MADV_FREE) == 0);
}

CASE void drop_overmapped(char *pages)
{
	map_pages(write_pages(pages, SIZE), SIZE, PRIVATE | MAP_FIXED, -1);
}

CASE void drop_detached(char *pages)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	REQUIRE(shmat(id, pages, SHM_REMAP) == pages && shmctl(id, IPC_RMID, NULL) == 0);
	REQUIRE(shmdt(write_pages(pages, SIZE)) == 0);
}

CASE void drop_moved(char *pages)
{
	REQUIRE(munmap(move_pages(write_pages(pages, SIZE), 2 * SIZE), 2 * SIZE) == 0);
}

CASE void drop_heap(void)
{
	write_pages(sbrk(SIZE), SIZE);
	REQUIRE(sbrk(-SIZE) != (void *)-1);
}

static void run_all_cases(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
	REQUIRE(ftruncate(fd, SIZE) == 0);
	copy_pages_after_fork();
	keep_written();
	keep_written_after_read();
	keep_populated();
	keep_populated_at_fixed_address();
	keep_locked();
	keep_huge_pages();
	keep_shared();
	keep_tmpfs_file();
	ignore_zero_page();
	ignore_file_pages(fd);
	ignore_write_to_tmpfs();
	keep_written_by_kernel(fd);
	keep_private_file_copy(fd);
	keep_moved();
	keep_moved_to_huge_page_boundary();
	keep_moved_to_fixed_address();
	keep_after_shrinking();
	keep_after_protection_change();
	keep_after_failed_calls();
	char *pages = map_pages(NULL, 6 * SIZE, PRIVATE, -1);
	drop_moved(pages);
	drop_unmapped(pages + SIZE);
	drop_discarded(pages + 2 * SIZE);
	drop_lazily_freed(pages + 3 * SIZE);
	drop_overmapped(pages + 4 * SIZE);
	drop_detached(pages + 5 * SIZE);
	drop_heap();
}

CASE char *keep_swapped(void)
{
	char *pages = acquire_pages();
	REQUIRE(madvise(pages, SIZE, MADV_PAGEOUT) == 0);
	return pages;
}

CASE void ignore_swap_in(char *pages)
{
	write_pages(pages, SIZE);
}

static double read_clock(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Fault in and release pages at @rate bytes per second at most. Print the bytes and the CPU time.
 */
CASE void churn_pages(double rate, double seconds)
{
	double start = read_clock(CLOCK_MONOTONIC), size = 0, elapsed;
	while ((elapsed = read_clock(CLOCK_MONOTONIC) - start) < seconds) {
		if (size / rate > elapsed)
			usleep((size / rate - elapsed) * 1e6);
		REQUIRE(munmap(acquire_pages(), SIZE) == 0);
		size += SIZE;
	}
	printf("{\"bytes\": %.0f, \"cpu\": %f}\n", size, read_clock(CLOCK_PROCESS_CPUTIME_ID));
}

CASE void grow_until_killed(void)
{
	for (int i = 0; i < 64; i++)
		acquire_pages();
	errx(1, "the process was not killed at %ld MB", 64 * SIZE / MEGABYTE);
}

int main(int argc, char **argv)
{
	if (argc == 3 && strcmp(argv[1], "all") == 0)
		run_all_cases(argv[2]);
	else if (argc == 2 && strcmp(argv[1], "swap") == 0)
		ignore_swap_in(keep_swapped());
	else if (argc == 4 && strcmp(argv[1], "churn") == 0)
		churn_pages(atof(argv[2]) * MEGABYTE, atof(argv[3]));
	else if (argc == 2 && strcmp(argv[1], "grow") == 0)
		grow_until_killed();
	else
		errx(2, "usage: page_sources all FILE | swap | churn MB_PER_SECOND SECONDS | grow");
	return 0;
}
