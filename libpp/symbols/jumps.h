/*
 * The "jumps" request, which describes the calls and tail jumps between functions. The record for a
 * JUMPS_CALL key is one jump. The record for a JUMPS_ENTRY key lists the reachable functions of the
 * image, each as a uleb start, a uleb jump count and the jumps. The record for a JUMPS_EXPORT key
 * is one jump followed by such a list.
 *
 * A jump is a u8 kind, a uleb instruction offset and a uleb target. A JUMP_STUB also has the u64
 * JUMPS_EXPORT key of the imported function, or 0.
 */
#ifndef SYMBOLS_JUMPS_H
#define SYMBOLS_JUMPS_H
#include <stddef.h>
#include <stdint.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

/* A key is one of these tags combined with a 62-bit value. */
#define JUMPS_CALL (0ULL << 62)	  /* the call whose last byte is at this offset */
#define JUMPS_ENTRY (1ULL << 62)  /* the function that starts at this offset */
#define JUMPS_EXPORT (2ULL << 62) /* the exported function whose name has this hash */
#define JUMPS_VALUE_MASK ((1ULL << 62) - 1)

/* These values are stored in cache files and must not change. */
enum jump_kind {
	JUMP_UNKNOWN = 0,  /* the target is unknown */
	JUMP_FUNCTION = 1, /* to the function that starts at the target */
	/* To the PLT stub at the target, or through the GOT if the target is 0. */
	JUMP_STUB = 2,
	/* To another range of the same function, which may have no symbol. */
	JUMP_PART = 3,
};

/*
 * Instruction offset of an exit without an identified jump. Offset 0 is the ELF header, so it is
 * never code.
 */
#define JUMP_OFFSET_UNKNOWN 0

struct jump {
	enum jump_kind kind;
	uint64_t offset, target, import_key;
};

static inline uint64_t jumps_make_export_key(const char *name, size_t length)
{
	return JUMPS_EXPORT | (XXH3_64bits(name, length) & JUMPS_VALUE_MASK);
}

#endif
