#include "daemon/recorder/page_audit.h"

#include "daemon/ipc/status.h"

/*
 * The longest expected time between a change of the page tables and its event, in either order. A
 * page that is absent may not be mapped yet, or may have been moved by mremap().
 */
#define EVENT_DELAY_MAX_NS NSEC_PER_SEC
#define PROCESS_INTERVAL_MIN_NS (10 * NSEC_PER_SEC)
#define PROCESSES_PER_CHECK_MAX 16
/* The pause after a check, for each address in it. A read takes about 1 us. */
#define PAUSE_PER_ADDRESS_NS (2 * NSEC_PER_MSEC)

struct process_list {
	ARRAY(struct process *) entries;
};

/* The OOM reaper frees the pages of a killed process, which must stay in its profile. */
static bool is_address_space_intact(const struct process *process)
{
	return !process->memory->usage.is_final && !process->pending_exec_ns &&
	       !process_has_exited(process) && !process->is_quarantined;
}

static bool is_due(const struct page_audit *audit, const struct process *process)
{
	const struct memory_state *state = process->memory;
	if (!state || !state->samples[MEMORY_PAGES].count || !is_address_space_intact(process) ||
	    audit->table->scheduler->now_ns - state->audited_ns < PROCESS_INTERVAL_MIN_NS)
		return false;
	return MAX(audit->last_loss_ns, state->last_touch_ns) >=
		       state->audited_ns - EVENT_DELAY_MAX_NS ||
	       memcmp(&state->audited_sizes, &state->usage.stored, sizeof(state->audited_sizes)) !=
		       0;
}

static int compare_audit_times(const void *left, const void *right)
{
	const struct process *a = *(struct process *const *)left;
	const struct process *b = *(struct process *const *)right;
	return COMPARE(a->memory->audited_ns, b->memory->audited_ns);
}

/* Returns the number of addresses in the query. */
static size_t add_query(struct page_audit *audit, struct process *process)
{
	struct memory_state *state = process->memory;
	state->audited_ns = audit->start_ns;
	state->audited_sizes = state->usage.stored;
	status_begin_work(audit->table->status, process->pid);
	autoclose int fd =
		access_open_file(audit->table->access, BROKER_PAGEMAP, process->proc_tid);
	status_end_work(audit->table->status);
	struct page_query *query = fd < 0 ? NULL : array_add(&audit->check.queries);
	if (!query)
		return 0;
	*query = (struct page_query){ process->pid, state->serial, take_fd(&fd), {} };
	live_samples_for_each(sample, &state->samples[MEMORY_PAGES])
		if (!array_push(&query->addresses, sample->address))
			return 0;
	return query->addresses.count;
}

static void start_check(struct page_audit *audit)
{
	cleanup(array_free) struct process_list list = {};
	map_for_each(slot, &audit->table->processes)
		if (is_due(audit, slot->pointer) && !array_push(&list.entries, slot->pointer))
			break;
	array_sort(&list.entries, compare_audit_times);

	audit->start_ns = audit->table->scheduler->now_ns;
	audit->end_ns = 0;
	size_t address_count = 0;
	for (size_t i = 0; i < MIN(list.entries.count, PROCESSES_PER_CHECK_MAX); i++)
		address_count += add_query(audit, list.entries.items[i]);
	audit->next_start_ns =
		audit->start_ns + NSEC_PER_SEC + (int64_t)address_count * PAUSE_PER_ADDRESS_NS;
	if (audit->check.queries.count)
		page_check_start(&audit->check);
}

static void apply_query(struct page_audit *audit, const struct page_query *query)
{
	struct process *process = map_get_pointer(&audit->table->processes, query->pid);
	if (!process || !process->memory ||
	    process->memory->serial != query->address_space_serial ||
	    !is_address_space_intact(process))
		return;
	array_for_each(address, &query->addresses) {
		const struct live_sample *sample =
			live_samples_find(&process->memory->samples[MEMORY_PAGES], *address);
		if (sample && sample->placed_ns < audit->start_ns - EVENT_DELAY_MAX_NS)
			audit->release_page(audit->context, process, *address);
	}
}

void page_audit_run(struct page_audit *audit)
{
	int64_t now_ns = audit->table->scheduler->now_ns;
	if (!audit->check.queries.count) {
		if (now_ns >= audit->next_start_ns)
			start_check(audit);
		return;
	}
	if (audit->check.is_running) {
		page_check_poll(&audit->check);
		return;
	}
	/* This cycle began after the last read. The events up to that read must be handled first.
	 */
	audit->end_ns = audit->end_ns ?: now_ns;
	if (now_ns < audit->end_ns + EVENT_DELAY_MAX_NS)
		return;
	array_for_each(query, &audit->check.queries)
		apply_query(audit, query);
	page_check_reset(&audit->check);
}

void page_audit_free(struct page_audit *audit)
{
	page_check_reset(&audit->check);
}
