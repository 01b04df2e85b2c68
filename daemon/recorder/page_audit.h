/*
 * Finds sampled pages whose release had no event: the event was lost, or the cause has no hook,
 * such as process_madvise() or the truncation of a shared file by another process.
 */
#ifndef PAGE_AUDIT_H
#define PAGE_AUDIT_H
#include "daemon/recorder/memory_state.h"
#include "daemon/recorder/page_check.h"

/* Set the first group of fields, and zero the rest. */
struct page_audit {
	struct process_table *table;
	/* Release the live page sample of @process at @address. */
	void (*release_page)(void *context, struct process *process, uint64_t address);
	void *context;

	struct page_check check;
	int64_t start_ns;      /* of the running check */
	int64_t end_ns;	       /* an upper bound on the end of its reads, or 0 */
	int64_t next_start_ns; /* the earliest start of the next check */
	int64_t last_loss_ns;  /* when events were last lost, or 0 */
};

/* Apply the results of a complete check, or start the next one. Call it after each poll cycle. */
void page_audit_run(struct page_audit *audit);

void page_audit_free(struct page_audit *audit);

#endif
