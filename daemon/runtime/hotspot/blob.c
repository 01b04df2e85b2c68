#include "daemon/runtime/hotspot/blob.h"

#include "libutil/cleanup.h"
#include "libutil/units.h"

#define SEGMENT_FREE 0xff
#define SEGMAP_HOPS_MAX 4096
#define FRAME_WORDS_MAX (1 << 17)
#define PC_DESCS_MAX (1 << 18)
#define ROUTINES_MAX 4096
#define BLOB_HINT_SHIFT 11

/* A copy of the first bytes of a code heap block. */
struct blob_header {
	const struct hotspot_layout *layout;
	uint64_t address; /* Address of the blob in the block. */
	uint8_t bytes[2 * HOTSPOT_STRUCT_SIZE_MAX];
	size_t size;
};

static void add_heap(struct jvm *jvm, uint64_t address)
{
	const struct hotspot_layout *layout = &jvm->layout;
	uint64_t memory = address + hotspot_get_offset(layout, CODE_HEAP_MEMORY);
	struct code_heap heap = {
		.start = hotspot_read_field(layout, memory, SPACE_START),
		.segmap = hotspot_read_field(layout,
					     address + hotspot_get_offset(layout, CODE_HEAP_SEGMAP),
					     SPACE_START),
		.shift = hotspot_read_field(layout, address, CODE_HEAP_SHIFT),
	};
	heap.size = hotspot_read_field(layout, memory, SPACE_END) - heap.start;
	if (heap.start && heap.segmap && heap.size <= UINT32_MAX && heap.shift < 16)
		jvm->heaps[jvm->heap_count++] = heap;
}

bool hotspot_find_code_cache(struct jvm *jvm)
{
	const struct hotspot_layout *layout = &jvm->layout;
	/* Starting a second thread runs Java code, so the interpreter is complete by then. */
	if (hotspot_read_field(layout, 0, VM_THREAD_COUNT) < 2)
		return false;
	uint64_t queue = hotspot_read_field(layout, 0, VM_INTERPRETER);
	jvm->has_exact_scopes = hotspot_read_field(layout, 0, VM_EXACT_SCOPES);
	jvm->call_stub_return_pc = hotspot_read_field(layout, 0, VM_CALL_RETURN);
	jvm->interpreter = hotspot_read_field(layout, queue, QUEUE_BUFFER);
	jvm->interpreter_size = hotspot_read_field(layout, queue, QUEUE_END);

	uint64_t heaps = hotspot_read_field(layout, 0, VM_CODE_HEAPS);
	if (!heaps) {
		add_heap(jvm, hotspot_read_field(layout, 0, VM_CODE_HEAP));
		return jvm->heap_count;
	}
	uint64_t count = hotspot_read_field(layout, heaps, ARRAY_LENGTH);
	uint64_t data = hotspot_read_field(layout, heaps, ARRAY_DATA);
	for (size_t i = 0; i < MIN(count, HOTSPOT_HEAPS_MAX); i++)
		add_heap(jvm, process_read_word(jvm->process, data + 8 * i));
	return jvm->heap_count;
}

/* Each byte of the segment map is a backward distance towards the first segment of the block. */
static uint64_t find_block(const struct jvm *jvm, const struct code_heap *heap, uint64_t pc)
{
	uint8_t map[512] = {};
	uint64_t segment = (pc - heap->start) >> heap->shift, first = UINT64_MAX;
	for (int hops = 0; hops < SEGMAP_HOPS_MAX; hops++) {
		if (segment < first) {
			first = segment - MIN(segment, sizeof(map) - 1);
			if (!process_read_memory(jvm->process, heap->segmap + first, map,
						 segment - first + 1))
				return 0;
		}
		uint8_t distance = map[segment - first];
		if (distance == SEGMENT_FREE || distance > segment)
			return 0;
		if (!distance)
			return heap->start + (segment << heap->shift);
		segment -= distance;
	}
	return 0;
}

static bool read_header(const struct jvm *jvm, uint64_t address, struct blob_header *header)
{
	const struct hotspot_layout *layout = &jvm->layout;
	size_t block = hotspot_get_offset(layout, SIZEOF_BLOCK);
	header->layout = layout;
	header->address = address;
	header->size = hotspot_get_offset(layout, SIZEOF_NMETHOD);
	return process_read_memory(jvm->process, address - block, header->bytes,
				   block + header->size) &&
	       hotspot_extract_field(layout, header->bytes, block, BLOCK_USED);
}

static uint64_t get_field(const struct blob_header *header, enum hotspot_field field)
{
	return hotspot_extract_field(
		header->layout, header->bytes + hotspot_get_offset(header->layout, SIZEOF_BLOCK),
		header->size, field);
}

/*
 * Return the address in @field, which is a pointer in some releases and an offset from @base in
 * others.
 */
static uint64_t get_address_field(const struct blob_header *header, uint64_t base,
				  enum hotspot_field field)
{
	return get_field(header, field) + (header->layout->fields[field].width == 8 ? 0 : base);
}

static uint64_t compute_identity_hash(const struct blob_header *header, bool is_compiled)
{
	uint64_t identity =
		map_mix_hash(get_field(header, BLOB_NAME), get_field(header, BLOB_SIZE));
	if (!is_compiled)
		return identity;
	return map_mix_hash(identity, map_mix_hash(get_field(header, NMETHOD_METHOD),
						   get_field(header, NMETHOD_ID)));
}

static uint64_t find_metadata(const struct blob_header *header)
{
	if (hotspot_has_field(header->layout, BLOB_MUTABLE))
		return get_field(header, BLOB_MUTABLE) + get_field(header, BLOB_RELOCATION_SIZE);
	if (hotspot_has_field(header->layout, NMETHOD_IMMUTABLE))
		return get_address_field(header,
					 get_address_field(header, header->address, BLOB_DATA),
					 NMETHOD_METADATA);
	return get_address_field(header, header->address, NMETHOD_METADATA);
}

static struct blob *create_compiled_blob(const struct jvm *jvm, const struct blob_header *header)
{
	const struct hotspot_layout *layout = &jvm->layout;
	/* JDK 23 moved the tables out of the code cache, and changed their order. */
	bool has_separate_tables = hotspot_has_field(layout, NMETHOD_IMMUTABLE);
	uint64_t address = header->address;
	uint64_t tables = has_separate_tables ? get_field(header, NMETHOD_IMMUTABLE) : address;
	uint64_t pcs = get_address_field(header, tables, NMETHOD_PCS);
	uint64_t size =
		get_address_field(header, tables,
				  has_separate_tables ? NMETHOD_SCOPES : NMETHOD_DEPENDENCIES) -
		pcs;
	size_t stride = hotspot_get_offset(layout, SIZEOF_PC_DESC), count = size / stride;
	/* The sweeper clears the method pointer of dead code. */
	if (!get_field(header, NMETHOD_METHOD) || count > PC_DESCS_MAX || size > 16 * PC_DESCS_MAX)
		return NULL;

	autofree uint8_t *descs = malloc(size + 1);
	if (!descs || (size && !process_read_memory(jvm->process, pcs, descs, size)))
		return NULL;
	struct blob *blob = malloc(sizeof(*blob) + count * sizeof(*blob->pcs));
	if (!blob)
		return NULL;
	*blob = (struct blob){
		.method = get_field(header, NMETHOD_METHOD),
		.entry = get_address_field(header, get_address_field(header, address, BLOB_CODE),
					   NMETHOD_ENTRY),
		.stubs = get_address_field(header, address, NMETHOD_STUBS),
		.deopt_handlers = { get_address_field(header, address, NMETHOD_DEOPT),
				    get_address_field(header, address, NMETHOD_DEOPT_HANDLE) },
		.original_pc_offset = get_field(header, NMETHOD_ORIGINAL_PC),
		.scope_data = get_address_field(header, tables, NMETHOD_SCOPES),
		.metadata = find_metadata(header),
		.pc_count = count,
	};
	for (size_t i = 0; i < count; i++)
		blob->pcs[i] = (struct pc_scope){
			hotspot_extract_field(layout, descs + i * stride, stride, PC_DESC_PC),
			hotspot_extract_field(layout, descs + i * stride, stride, PC_DESC_SCOPE),
		};
	return blob;
}

static struct blob *create_blob(struct jvm *jvm, const struct blob_header *header)
{
	char name[BLOB_NAME_SIZE];
	if (get_field(header, BLOB_FRAME_SIZE) > FRAME_WORDS_MAX &&
	    (int32_t)get_field(header, BLOB_FRAME_SIZE) != -1)
		return NULL;
	if (!process_read_string(jvm->process, get_field(header, BLOB_NAME), name, sizeof(name)))
		return NULL;
	bool is_compiled = strcmp(name, "nmethod") == 0 || strcmp(name, "native nmethod") == 0;
	struct blob *blob =
		is_compiled ? create_compiled_blob(jvm, header) : calloc(1, sizeof(*blob));
	if (!blob)
		return NULL;

	memcpy(blob->name, name, sizeof(name));
	blob->address = header->address;
	blob->code = get_address_field(header, blob->address, BLOB_CODE);
	blob->end = get_address_field(header, blob->address, BLOB_SIZE);
	blob->identity_hash = compute_identity_hash(header, is_compiled);
	blob->serial = ++jvm->last_serial;
	blob->frame_size = 8 * MAX((int32_t)get_field(header, BLOB_FRAME_SIZE), 0);
	/* The offset is -1, as a 16-bit or 32-bit value, if the frame is never complete. */
	uint64_t frame_complete_pc = get_address_field(header, blob->code, BLOB_FRAME_COMPLETE);
	if (frame_complete_pc < blob->end && get_field(header, BLOB_FRAME_COMPLETE) != UINT16_MAX)
		blob->frame_complete_pc = frame_complete_pc;
	if (!is_compiled)
		return blob;

	uint32_t id = get_field(header, NMETHOD_ID);
	hotspot_history_update(&jvm->history);
	if (hotspot_history_may_have_replaced_code(&jvm->history, jvm->sample_time_ns, id))
		blob->valid_from_ns = units_get_time_ns(CLOCK_MONOTONIC);
	jvm->history.highest_id = MAX(jvm->history.highest_id, id);
	return blob;
}

static size_t get_blob_size(const struct blob *blob)
{
	return sizeof(*blob) + blob->pc_count * sizeof(*blob->pcs);
}

struct blob *hotspot_revalidate_blob(struct jvm *jvm, uint64_t address)
{
	uint32_t generation = jvm->history.code.number;
	struct blob *blob = map_get_pointer(&jvm->blobs, address);
	if (blob && blob->generation == generation)
		return blob;

	struct blob_header header;
	bool is_used = read_header(jvm, address, &header);
	if (blob && is_used &&
	    blob->identity_hash == compute_identity_hash(&header, blob->method)) {
		blob->generation = generation;
		return blob;
	}
	if (blob) {
		jvm->metadata_bytes -= get_blob_size(blob);
		map_remove(&jvm->blobs, address);
		free(blob);
	}
	return NULL;
}

/* Return the address of the blob whose block contains @pc, or 0. */
static uint64_t find_blob_address(const struct jvm *jvm, uint64_t pc)
{
	const struct code_heap *heap = jvm_find_heap(jvm, pc);
	uint64_t block = heap ? find_block(jvm, heap, pc) : 0;
	return block ? block + hotspot_get_offset(&jvm->layout, SIZEOF_BLOCK) : 0;
}

static struct blob *find_blob_by_segmap(struct jvm *jvm, uint64_t pc)
{
	uint64_t address = find_blob_address(jvm, pc);
	if (!address)
		return NULL;
	uint32_t generation = jvm->history.code.number;

	struct blob *blob =
		map_get(&jvm->blobs, address) ? hotspot_revalidate_blob(jvm, address) : NULL;
	if (!blob) {
		struct blob_header header;
		blob = read_header(jvm, address, &header) ? create_blob(jvm, &header) : NULL;
		if (!blob || !map_put_pointer(&jvm->blobs, address, blob)) {
			free(blob);
			return NULL;
		}
		blob->generation = generation;
		jvm->metadata_bytes += get_blob_size(blob);
	}
	return blob;
}

static bool blob_contains(const struct blob *blob, uint64_t pc)
{
	return blob && pc >= blob->code && pc < blob->end;
}

struct blob *hotspot_find_blob(struct jvm *jvm, uint64_t pc)
{
	/*
	 * A new PC is usually close to an earlier one, so the hint avoids reading the segment map.
	 */
	uint64_t hint_address = map_get(&jvm->blob_hints, pc >> BLOB_HINT_SHIFT);
	struct blob *blob = blob_contains(map_get_pointer(&jvm->blobs, hint_address), pc)
				    ? hotspot_revalidate_blob(jvm, hint_address)
				    : NULL;
	if (blob)
		return blob;
	blob = find_blob_by_segmap(jvm, pc);
	if (!blob_contains(blob, pc))
		return NULL;
	map_put(&jvm->blob_hints, pc >> BLOB_HINT_SHIFT, blob->address);
	return blob;
}

size_t hotspot_count_pc_descs_up_to(const struct blob *blob, uint64_t pc)
{
	return bisect(i, blob->pc_count, blob->pcs[i].offset <= (int64_t)(pc - blob->code));
}

uint32_t hotspot_get_scope_at(const struct blob *blob, uint64_t pc)
{
	size_t count = hotspot_count_pc_descs_up_to(blob, pc);
	bool is_found = count && blob->pcs[count - 1].offset == (int64_t)(pc - blob->code);
	return is_found ? blob->pcs[count - 1].scope : 0;
}

bool hotspot_is_uncommon_trap(struct jvm *jvm, uint64_t address)
{
	if (jvm->uncommon_trap)
		return address == jvm->uncommon_trap;
	uint64_t blob_address = find_blob_address(jvm, address);
	char name[BLOB_NAME_SIZE];
	if (!blob_address ||
	    !process_read_string(jvm->process,
				 hotspot_read_field(&jvm->layout, blob_address, BLOB_NAME), name,
				 sizeof(name)) ||
	    strcmp(name, "UncommonTrapBlob") != 0)
		return false;
	jvm->uncommon_trap = address;
	return true;
}

static void read_codelets(struct jvm *jvm)
{
	const struct hotspot_layout *layout = &jvm->layout;
	for (uint64_t address = jvm->interpreter;
	     jvm_is_interpreter_pc(jvm, address) && jvm->codelets.count < ROUTINES_MAX;) {
		struct routine codelet = {
			address, address + hotspot_read_field(layout, address, CODELET_SIZE),
			hotspot_read_field(layout, address, CODELET_NAME)
		};
		if (codelet.end == address || !array_push(&jvm->codelets, codelet))
			return;
		address = codelet.end;
	}
}

/* Stubs are prepended to a linked list of StubCodeDesc, whose layout VMStructs does not export. */
static void read_stubs(struct jvm *jvm)
{
	enum {
		NEXT,
		GROUP,
		NAME,
		BEGIN,
		END,
		WORD_COUNT
	};
	/* JDK 8 has an index field after the name. */
	size_t extra_words = jvm->layout.version == 8;
	uint64_t newest = hotspot_read_field(&jvm->layout, 0, VM_STUBS), words[WORD_COUNT + 1];
	if (newest == jvm->newest_stub)
		return;
	jvm->newest_stub = newest;
	jvm->stubs.count = 0;
	for (uint64_t address = newest; address && jvm->stubs.count < ROUTINES_MAX;
	     address = words[NEXT]) {
		if (!process_read_memory(jvm->process, address, words,
					 8 * (WORD_COUNT + extra_words)))
			return;
		struct routine stub = { words[BEGIN + extra_words], words[END + extra_words],
					words[NAME] };
		if (!array_push(&jvm->stubs, stub))
			return;
	}
}

const struct routine *hotspot_find_routine(struct jvm *jvm, uint64_t pc)
{
	bool is_interpreted = jvm_is_interpreter_pc(jvm, pc);
	if (!is_interpreted)
		read_stubs(jvm);
	else if (!jvm->codelets.count)
		read_codelets(jvm);
	array_for_each(routine, is_interpreted ? &jvm->codelets : &jvm->stubs)
		if (pc >= routine->start && pc < routine->end)
			return routine;
	return NULL;
}
