/* Per-JVM state. Everything except the layout and the history is a cache. */
#ifndef HOTSPOT_JVM_H
#define HOTSPOT_JVM_H
#include "daemon/runtime/hotspot/history.h"
#include "libutil/cursor.h"
#include "libutil/pool.h"

#define JAVA_DYNSYM "[java]"
#define HOTSPOT_HEAPS_MAX 4
/* The boot, platform and application class loaders come first, and are never unloaded. */
#define PERMANENT_LOADERS 3

struct code_heap {
	uint64_t start, size, segmap;
	unsigned int shift;
};

/* One stub in a blob that contains several, or an interpreter codelet. */
struct routine {
	uint64_t start, end;
	uint64_t name; /* Address of the name string in the JVM. */
};

/* One level of inlining at a PC in a compiled method. */
struct scope {
	uint64_t frame;
	uint32_t caller_offset; /* Offset of the caller's scope in the scope data; 0 if none. */
};

struct jvm {
	struct process *process;
	struct hotspot_layout layout;
	struct hotspot_history history;
	uint64_t poll_cycle;
	int64_t sample_time_ns; /* Timestamp of the current sample. */

	struct code_heap heaps[HOTSPOT_HEAPS_MAX];
	size_t heap_count;
	uint64_t interpreter, interpreter_size;
	uint64_t call_stub_return_pc; /* Return address of calls from C++ to Java code. */
	uint64_t uncommon_trap;	      /* The entry of UncommonTrapBlob; 0 until it is found. */
	bool has_exact_scopes;	      /* -XX:+DebugNonSafepoints */
	ARRAY(struct routine) codelets, stubs;
	uint64_t newest_stub;
	uint64_t permanent_loaders[PERMANENT_LOADERS];
	bool has_read_permanent_loaders;

	/* These caches contain no frames, so they remain valid across segments. */
	struct map methods;    /* Method address -> struct method */
	struct map loaders;    /* ClassLoaderData address -> address of one of its Methods */
	struct map blobs;      /* blob address -> struct blob */
	struct map blob_hints; /* address bucket -> address of the last blob found in it */
	uint32_t last_serial;
	size_t metadata_bytes;

	/* These caches contain frames, which are valid only in the current segment. */
	struct map pc_infos;	/* PC -> struct pc_info */
	struct map scope_index; /* (blob serial, scope offset) -> 1 + index in @scopes */
	ARRAY(struct scope) scopes;
	size_t pc_info_bytes;

	struct map threads; /* tid -> JavaThread address */
	int64_t thread_list_read_ns, next_thread_list_read_ns;
	struct map name_retry_times; /* tid -> earliest time at which to read the name again */
};

/* Return the code heap that contains @pc, or NULL. */
static inline const struct code_heap *jvm_find_heap(const struct jvm *jvm, uint64_t pc)
{
	for (size_t i = 0; i < jvm->heap_count; i++)
		if (pc - jvm->heaps[i].start < jvm->heaps[i].size)
			return &jvm->heaps[i];
	return NULL;
}

static inline bool jvm_is_interpreter_pc(const struct jvm *jvm, uint64_t pc)
{
	return pc - jvm->interpreter < jvm->interpreter_size;
}

/* Decode a number in HotSpot's UNSIGNED5 encoding, which excludes zero bytes since JDK 20. */
static inline uint32_t jvm_decode_unsigned5(const struct jvm *jvm, struct cursor *cursor)
{
	uint32_t sum = 0, excluded = jvm->layout.version >= 20;
	for (unsigned int i = 0; i < 5; i++) {
		uint32_t byte = cursor_read_u8(cursor);
		sum += (byte - excluded) << 6 * i;
		if (byte < 192)
			break;
	}
	return sum;
}

#endif
