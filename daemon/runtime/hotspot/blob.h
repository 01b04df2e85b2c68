/* Maps addresses in HotSpot's code cache to compiled methods and stubs. */
#ifndef HOTSPOT_BLOB_H
#define HOTSPOT_BLOB_H
#include "daemon/runtime/hotspot/jvm.h"

#define BLOB_NAME_SIZE 64

/* The scope of the instructions that end at @offset from the start of a compiled method. */
struct pc_scope {
	int32_t offset;
	uint32_t scope;
};

struct blob {
	uint64_t address, code, end;
	uint64_t identity_hash;
	uint32_t serial;       /* Unique among the blobs of a JVM. */
	uint32_t generation;   /* Code generation in which the blob was last validated. */
	int64_t valid_from_ns; /* Before this time, the address may have held other code. */
	uint32_t frame_size;   /* In bytes, including the return address. */
	/* The PC at which the prologue has built the frame; 0 if unknown. */
	uint64_t frame_complete_pc;
	char name[BLOB_NAME_SIZE];

	/* The remaining fields are set only for compiled methods and native method wrappers. */
	uint64_t method;
	uint64_t entry, stubs, deopt_handlers[2];
	uint32_t original_pc_offset; /* Frame offset at which a deoptimised method saves its PC. */
	uint64_t scope_data, metadata;
	uint32_t pc_count;
	struct pc_scope pcs[];
};

/* Locate the code heaps and the interpreter. Returns false while the JVM is still starting. */
bool hotspot_find_code_cache(struct jvm *jvm);

/* Return the blob that currently contains @pc, or NULL. Valid until the next call. */
struct blob *hotspot_find_blob(struct jvm *jvm, uint64_t pc);

/* Return the cached blob at @address if it still exists, or NULL. Valid until the next call. */
struct blob *hotspot_revalidate_blob(struct jvm *jvm, uint64_t address);

/* Return the number of PC descriptors of @blob that are at or before @pc. */
size_t hotspot_count_pc_descs_up_to(const struct blob *blob, uint64_t pc);

/* Return the scope of the PC descriptor of @blob that is exactly at @pc, or 0 if there is none. */
uint32_t hotspot_get_scope_at(const struct blob *blob, uint64_t pc);

/* Return whether compiled code calls @address to deoptimize itself. All blobs remain valid. */
bool hotspot_is_uncommon_trap(struct jvm *jvm, uint64_t address);

/* Return the interpreter codelet or the stub routine that contains @pc, or NULL if unknown. */
const struct routine *hotspot_find_routine(struct jvm *jvm, uint64_t pc);

#endif
