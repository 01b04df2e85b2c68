/*
 * Looks up addresses in the page tables of processes, through /proc/PID/pagemap. A read waits for
 * the process's mmap lock, so a thread of its own performs the reads.
 */
#ifndef PAGE_CHECK_H
#define PAGE_CHECK_H
#include <pthread.h>
#include <stdint.h>

#include "libutil/array.h"

struct page_query {
	uint32_t pid;
	uint64_t address_space_serial; /* for the caller */
	int pagemap_fd;		       /* the check closes it */
	/* Once the check is complete, only those that are neither resident nor in swap. */
	ARRAY(uint64_t) addresses;
};

/* A zeroed check is idle. The caller adds to @queries only while it is idle. */
struct page_check {
	ARRAY(struct page_query) queries;
	bool is_running;
	pthread_t thread;
};

/* Start the reads. If that fails, @check is reset. */
void page_check_start(struct page_check *check);

/* Clear @check->is_running if the reads are complete. Never blocks. */
void page_check_poll(struct page_check *check);

/* Wait for the reads if they are running, free the queries, and leave @check idle. */
void page_check_reset(struct page_check *check);

#endif
