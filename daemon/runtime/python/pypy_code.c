#include "daemon/runtime/python/pypy_code.h"

#include "daemon/runtime/python/symbols.h"
#include "daemon/runtime/reader.h"

#define SLOTS_MAX (1 << 20)
#define CHUNK_WORDS 2048
/* Reading a slot takes about 2 microseconds, so this limits full scans to 0.5% of a CPU. */
#define FULL_SCAN_DELAY_PER_SLOT_NS 400000

/* The most recently scanned cache. Slots are only hints, so a forked child can copy them. */
static const struct pypy_code_cache *last_scanned;

void pypy_code_cache_free(struct pypy_code_cache *codes)
{
	if (last_scanned == codes)
		last_scanned = NULL;
	array_free(&codes->slots);
	map_free(&codes->frames);
	codes->last_scan_ns = 0;
}

uint64_t pypy_code_read(struct process *process, const struct pypy_types *types, uint64_t reference,
			struct pypy_code *code)
{
	uint64_t address = process_read_word(process, reference + sizeof(struct pypy_header));
	if (!address || !process_read_memory(process, address, code, sizeof(*code)))
		return 0;
	return code->header.type == types->code ? address : 0;
}

bool pypy_string_read(struct process *process, const struct pypy_types *types, uint64_t address,
		      char *text, size_t size)
{
	struct pypy_string before, after;
	if (!process_read_memory(process, address, &before, sizeof(before)) ||
	    before.header.type != types->string)
		return false;
	size_t length = MIN(before.length, size - 1);
	text[length] = 0;
	return process_read_memory(process, address + sizeof(before), text, length) &&
	       process_read_memory(process, address, &after, sizeof(after)) &&
	       after.header.type == types->string && after.length == before.length;
}

static uint64_t get_references_address(const struct pypy_code_cache *codes)
{
	return process_read_word(codes->process, codes->code_list) + sizeof(struct pypy_array);
}

/* Update the slots: all of them if @is_full_scan, else those whose reference address changed. */
static void scan_slots(struct pypy_code_cache *codes, bool is_full_scan)
{
	uint64_t first = get_references_address(codes), references[CHUNK_WORDS];
	size_t slot_count = process_read_word(codes->process, first - sizeof(uint64_t));
	if (slot_count > SLOTS_MAX || !array_reserve(&codes->slots, slot_count))
		return;
	while (codes->slots.count < slot_count)
		codes->slots.items[codes->slots.count++] = (struct pypy_slot){};

	for (size_t i = 0; i < slot_count; i++) {
		if (i % CHUNK_WORDS == 0 &&
		    !process_read_memory(codes->process, first + i * sizeof(uint64_t), references,
					 MIN(slot_count - i, CHUNK_WORDS) * sizeof(uint64_t)))
			return;
		struct pypy_slot *slot = &codes->slots.items[i];
		uint64_t reference = references[i % CHUNK_WORDS];
		if (!is_full_scan && slot->reference == (uint32_t)(reference >> 3))
			continue;
		struct pypy_code code;
		bool is_alive = pypy_code_read(codes->process, &codes->types, reference, &code);
		*slot = (struct pypy_slot){ reference >> 3, is_alive ? code.id : 0 };
		codes->highest_id = MAX(codes->highest_id, slot->id);
	}
}

void pypy_code_cache_scan(struct pypy_code_cache *codes)
{
	scan_slots(codes, false);
}

static uint64_t read_function(struct pypy_code_cache *codes, size_t index, uint32_t id,
			      bool inlined)
{
	struct process *process = codes->process;
	uint64_t reference = process_read_word(process, get_references_address(codes) +
								index * sizeof(uint64_t));
	struct pypy_code code, reread;
	char name[DYNSYM_NAME_MAX], file[DYNSYM_NAME_MAX];
	uint64_t address = pypy_code_read(process, &codes->types, reference, &code);
	if (!address || code.id != id ||
	    !pypy_string_read(process, &codes->types, code.name, name, sizeof(name)) ||
	    !pypy_string_read(process, &codes->types, code.file, file, sizeof(file)))
		return 0;

	/* Meanwhile the garbage collector may have moved the strings and reused their memory. */
	if (pypy_code_read(process, &codes->types, reference, &reread) != address ||
	    reread.id != id || reread.name != code.name || reread.file != code.file)
		return 0;
	codes->highest_id = MAX(codes->highest_id, id);
	return python_add_function(process, name, file, code.first_line,
				   inlined ? DYNSYM_INLINED : 0);
}

static uint64_t find_frame(struct pypy_code_cache *codes, uint32_t id, bool inlined)
{
	for (size_t i = 0; i < codes->slots.count; i++)
		if (codes->slots.items[i].id == id)
			return read_function(codes, i, id, inlined)
				       ?: read_function(codes, i, id, inlined);
	return 0;
}

static uint64_t find_frame_or_scan(struct pypy_code_cache *codes, uint32_t id, bool inlined)
{
	struct process *process = codes->process;
	uint64_t frame = find_frame(codes, id, inlined);
	if (frame || codes->last_scan_ns == reader_get_time_ns(process))
		return frame;

	/* One scan per poll cycle is enough, because all samples of the cycle precede the scan. */
	if (!codes->slots.count && last_scanned && last_scanned->code_list == codes->code_list)
		array_for_each(slot, &last_scanned->slots)
			array_push(&codes->slots, *slot);
	last_scanned = codes;
	bool is_first_scan = !codes->slots.count;
	codes->last_scan_ns = reader_get_time_ns(process);
	scan_slots(codes, false);
	frame = find_frame(codes, id, inlined);
	if (frame || is_first_scan || reader_get_time_ns(process) < codes->next_full_scan_ns)
		return frame;

	/* A new weak reference may have reused both the slot and the address of a dead one. */
	scan_slots(codes, true);
	codes->next_full_scan_ns = reader_get_time_ns(process) +
				   (int64_t)codes->slots.count * FULL_SCAN_DELAY_PER_SLOT_NS;
	return find_frame(codes, id, inlined);
}

uint64_t pypy_code_cache_get_frame(struct pypy_code_cache *codes, uint32_t id, bool inlined)
{
	uint64_t key = (uint64_t)id + inlined, frame = map_get(&codes->frames, key);
	if (frame)
		return frame;

	frame = find_frame_or_scan(codes, id, inlined);
	if (!frame)
		return 0;
	/* More new code is likely to follow, and it must be read before it is freed. */
	reader_request_fast_poll(codes->process);
	map_put(&codes->frames, key, frame);
	return frame;
}
