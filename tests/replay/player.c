#include "tests/replay/player.h"

#include "daemon/runtime/runtime.h"
#include "tests/replay/captured_target.h"
#include "tests/replay/stack_printer.h"
#include "tests/unit/replay.h"

/* Holds the records of any one poll cycle. */
#define RING_SIZE (16 << 20)
/* In a chunk's body, the data follows the common sample fields, the raw size and a header. */
#define CHUNK_DATA_OFFSET (3 * sizeof(uint64_t) + sizeof(uint32_t) + sizeof(struct copy_header))
#define OPEN_FILES_MAX 512
#define STORE_SIZE_MAX (1 << 30)
#define TIMEOUT_S 60

/* The records of all CPUs go to one additional ring buffer, whose index is REPLAY_CPU_COUNT. */
static struct replay *create_recorder(void)
{
	struct replay *replay = replay_create();
	replay->target.table.access->send_request = captured_target_send_request;
	replay->target.runtime_settings.code_quota.max_size = STORE_SIZE_MAX;
	replay->drain.open_files_max = OPEN_FILES_MAX;
	map_free(&replay->sources.by_id);
	ring_init(array_add(&replay->drain.rings), calloc(1, getpagesize() + RING_SIZE), RING_SIZE,
		  0, &replay->sources);
	return replay;
}

static void run_cycle(struct replay *replay, const struct capture_entry *entry)
{
	struct capture_cycle cycle;
	memcpy(&cycle, entry->payload.data, sizeof(cycle));
	captured_target_set_clocks(&cycle);
	replay->sources.sample_types[0] = cycle.sample_type;
	replay->target.scheduler.poll_cycle = cycle.poll_cycle;
	replay->target.scheduler.now_ns = cycle.now_ns;
	replay->target.scheduler.realtime_offset_ns = cycle.realtime_offset_ns;
	if (entry->type == CAPTURE_CYCLE) {
		drain_process_records(&replay->drain, replay->target.scheduler.now_ns);
		return;
	}
	struct process *process = process_table_get(&replay->target.table, cycle.target_pid);
	if (process && cycle.scope == SCOPE_PID)
		runtime_prepare_process(process);
}

/* Corrupt the data that BPF programs copied: that of each record in @records but the last. */
static void corrupt_chunks(struct cursor records)
{
	while (cursor_get_remaining(&records)) {
		struct perf_event_header header;
		memcpy(&header, cursor_read_bytes(&records, sizeof(header)), sizeof(header));
		struct cursor body = cursor_read_slice(&records, header.size - sizeof(header));
		cursor_read_bytes(&body, CHUNK_DATA_OFFSET);
		if (cursor_get_remaining(&records))
			captured_target_corrupt_bytes((uint8_t *)body.data + body.offset,
						      cursor_get_remaining(&body));
	}
}

static void apply_entry(struct replay *replay, const struct capture_entry *entry)
{
	struct cursor payload = entry->payload;
	switch (entry->type) {
	case CAPTURE_EVENT_ID:
		uint64_t id = cursor_read_u64(&payload);
		map_put(&replay->sources.by_id, id, cursor_read_u64(&payload));
		break;
	case CAPTURE_START:
	case CAPTURE_CYCLE:
		run_cycle(replay, entry);
		break;
	case CAPTURE_RECORD:
		corrupt_chunks(payload);
		replay_write_ring(replay, REPLAY_CPU_COUNT, payload.data, payload.size);
		break;
	case CAPTURE_RESPONSE:
	case CAPTURE_PAGE:
	case CAPTURE_STAT:
		captured_target_set_version(entry->key, payload);
		break;
	case CAPTURE_SYMBOL:
		stack_printer_add_symbol(payload);
		break;
	default:
		break;
	}
}

void player_replay_capture(const struct capture *capture)
{
	alarm(TIMEOUT_S);
	/* A changed reader may read a page in an earlier poll cycle than the captured one did. */
	array_for_each(entry, &capture->entries)
		if (entry->type == CAPTURE_PAGE && !captured_target_has_version(entry->key))
			captured_target_set_version(entry->key, entry->payload);

	struct replay *replay = create_recorder();
	array_for_each(entry, &capture->entries)
		apply_entry(replay, entry);
	replay_destroy(replay);
}
