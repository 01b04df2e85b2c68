#include "daemon/recorder/page_check.h"

#include "libutil/cleanup.h"
#include "libutil/file.h"

/* See Documentation/admin-guide/mm/pagemap.rst in the kernel. */
#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_SWAPPED (1ULL << 62)
#define PAGEMAP_GUARD_REGION (1ULL << 58) /* it has PAGEMAP_SWAPPED too */

static bool is_page_held(uint64_t entry)
{
	return entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) && !(entry & PAGEMAP_GUARD_REGION);
}

static void run_query(struct page_query *query)
{
	size_t released_count = 0, page_size = getpagesize();
	array_for_each(address, &query->addresses) {
		uint64_t entry;
		/* Reads fail once the address space has ended, which is not a release. */
		if (file_read_at(query->pagemap_fd, &entry, sizeof(entry),
				 *address / page_size * sizeof(entry)) < 0)
			break;
		if (!is_page_held(entry))
			query->addresses.items[released_count++] = *address;
	}
	query->addresses.count = released_count;
}

static void *run_queries(void *argument)
{
	struct page_check *check = argument;
	array_for_each(query, &check->queries)
		run_query(query);
	return NULL;
}

void page_check_start(struct page_check *check)
{
	check->is_running = pthread_create(&check->thread, NULL, run_queries, check) == 0;
	if (!check->is_running)
		page_check_reset(check);
}

void page_check_poll(struct page_check *check)
{
	if (check->is_running && pthread_tryjoin_np(check->thread, NULL) == 0)
		check->is_running = false;
}

void page_check_reset(struct page_check *check)
{
	if (check->is_running)
		pthread_join(check->thread, NULL);
	array_for_each(query, &check->queries) {
		close_fd(&query->pagemap_fd);
		array_free(&query->addresses);
	}
	array_free(&check->queries);
	*check = (struct page_check){};
}
