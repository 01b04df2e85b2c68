/* Reads the names, source files and line numbers of Java methods. */
#ifndef HOTSPOT_METHOD_H
#define HOTSPOT_METHOD_H
#include "daemon/runtime/hotspot/jvm.h"

struct method_line {
	uint16_t bci, line;
};

struct method {
	/* Interpreted frames contain the same two pointers. */
	uint64_t bytecodes, pool_cache;
	uint32_t code_size;
	uint32_t generation; /* Class generation in which the method was last read. */
	/* Before this time, the address may have held another method. */
	int64_t valid_from_ns;
	int64_t first_read_ns, last_verified_ns;
	uint64_t identity_hash; /* Hash of the ConstMethod header. */
	/* Symbol entries (not inlined, inlined), valid in @segment_generation. */
	uint64_t entries[2];
	uint32_t segment_generation;
	uint32_t line_count, size;
	uint32_t signature_flags; /* From dynsym_encode_signature(), or 0 if it is unknown. */
	const char *name, *file;
	struct method_line lines[];
};

/*
 * Return the Method that is currently at @address, or NULL. @force_reread bypasses the cache. The
 * pointer is valid until the next call.
 */
struct method *hotspot_get_method(struct jvm *jvm, uint64_t address, bool force_reread);

/*
 * Like hotspot_get_method(), but periodically verifies the cached entry. For callers that cannot
 * validate the result themselves.
 */
struct method *hotspot_get_verified_method(struct jvm *jvm, uint64_t address);

/*
 * Return the frame for bytecode index @bci of @method, or 0 on failure. The frame has no line
 * number if @bci is out of range.
 */
uint64_t hotspot_get_method_frame(struct jvm *jvm, struct method *method, uint64_t bci,
				  bool inlined);

#endif
