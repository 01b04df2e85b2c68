#include "libsym/build_hash.h"

#include <errno.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libutil/elf_file.h"
#include "libutil/file.h"

#define CHUNK_SIZE 65536
#define RANGE_END_SIZE (4 << 20)
#define RANGE_CHUNK_COUNT 256
#define SECTION_SAMPLE_SIZE (4 << 20)

enum section_class {
	SECTION_CODE,
	SECTION_TABLE, /* symbol, relocation or unwind tables */
	SECTION_DWARF,
	SECTION_DATA,
	SECTION_CLASS_COUNT
};

struct hasher {
	XXH3_state_t state;
	/* read limit that remains, by section class */
	uint64_t remaining_bytes[SECTION_CLASS_COUNT];
	uint64_t file_size;
	int fd;
};

static void hasher_init(struct hasher *hasher, int fd, uint64_t file_size)
{
	*hasher = (struct hasher){ .remaining_bytes = { [SECTION_CODE] = 256 << 20,
							[SECTION_TABLE] = 256 << 20,
							[SECTION_DWARF] = 64 << 20,
							[SECTION_DATA] = 16 << 20 },
				   .file_size = file_size,
				   .fd = fd };
	XXH3_128bits_reset(&hasher->state);
}

static struct build_hash get_digest(const struct hasher *hasher)
{
	XXH128_hash_t digest = XXH3_128bits_digest(&hasher->state);
	return (struct build_hash){ digest.high64, digest.low64 };
}

/* Hash a chunk every @stride bytes of a range, and all of the @end_size bytes at each end. */
static int hash_chunks(struct hasher *hasher, uint64_t offset, uint64_t size, uint64_t stride,
		       uint64_t end_size)
{
	char chunk[CHUNK_SIZE];
	stride = MAX(stride, sizeof(chunk));
	for (uint64_t position = 0; position < size;) {
		size_t length = MIN(sizeof(chunk), size - position);
		int ret = file_read_at(hasher->fd, chunk, length, offset + position);
		if (ret < 0)
			return ret;
		XXH3_128bits_update(&hasher->state, chunk, length);
		bool between_ends = position >= end_size && size - position > end_size + length;
		position =
			between_ends ? MIN(position + stride, size - end_size) : position + length;
	}
	return 0;
}

int build_hash_range(int fd, uint64_t offset, uint64_t size, struct build_hash *hash)
{
	struct hasher hasher;
	hasher_init(&hasher, fd, 0);
	int ret = hash_chunks(&hasher, offset, size, size / RANGE_CHUNK_COUNT, RANGE_END_SIZE);
	if (ret == 0)
		*hash = get_digest(&hasher);
	return ret;
}

/* Hash the part of a section or segment that is in the file, within the limit of @class. */
static int hash_contents(struct hasher *hasher, enum section_class class, uint64_t offset,
			 uint64_t size)
{
	size = offset < hasher->file_size ? MIN(size, hasher->file_size - offset) : 0;
	uint64_t *remaining = &hasher->remaining_bytes[class];
	if (size <= *remaining) {
		*remaining -= size;
		return hash_chunks(hasher, offset, size, 0, 0);
	}
	/* Reserve half of the remaining limit for subsequent smaller sections. */
	uint64_t chunk_count = MIN(*remaining / 2, SECTION_SAMPLE_SIZE) / CHUNK_SIZE;
	*remaining -= chunk_count * CHUNK_SIZE;
	return chunk_count ? hash_chunks(hasher, offset, size, size / chunk_count, 0) : 0;
}

static enum section_class classify_section(const GElf_Shdr *header, const char *name)
{
	/* Go's function table is in .gopclntab, or merged into .data.rel.ro. */
	static const char *const tables[] = { ".eh_frame",  ".debug_frame", ".zdebug_frame",
					      ".gopclntab", ".data.rel.ro", ".gnu_debug" };
	if (header->sh_flags & SHF_EXECINSTR)
		return SECTION_CODE;
	if (header->sh_type != SHT_PROGBITS)
		return SECTION_TABLE;
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		if (strncmp(name, tables[i], strlen(tables[i])) == 0)
			return SECTION_TABLE;
	return strstr(name, "debug_") ? SECTION_DWARF : SECTION_DATA;
}

/* Hash the headers and contents of all sections. Sets *@has_code if any is executable. */
static int hash_sections(struct hasher *hasher, Elf *elf, bool *has_code)
{
	size_t names_index;
	if (elf_getshdrstrndx(elf, &names_index) < 0)
		return 0;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		if (!gelf_getshdr(section, &header))
			continue;
		XXH3_128bits_update(&hasher->state, &header, sizeof(header));
		if (header.sh_type == SHT_NOBITS)
			continue;
		enum section_class class = classify_section(
			&header, elf_strptr(elf, names_index, header.sh_name) ?: "");
		*has_code |= class == SECTION_CODE;
		int ret = hash_contents(hasher, class, header.sh_offset, header.sh_size);
		if (ret < 0)
			return ret;
	}
	return 0;
}

int build_hash_file(int fd, uint64_t size, struct build_hash *hash)
{
	cleanup(elf_file_close) struct elf_file file = {};
	if (size <= BUILD_HASH_COMPLETE_MAX || elf_file_open(&file, fd) < 0)
		return build_hash_range(fd, 0, size, hash);

	struct hasher hasher;
	hasher_init(&hasher, fd, size);
	XXH3_128bits_update(&hasher.state, &file.header, sizeof(file.header));
	bool has_code_section = false;
	int ret = hash_sections(&hasher, file.elf, &has_code_section);
	if (ret < 0)
		return ret;
	array_for_each(segment, &file.segments) {
		XXH3_128bits_update(&hasher.state, segment, sizeof(*segment));
		/* Without section headers, the tables can be in any loaded segment. */
		if (has_code_section || segment->p_type != PT_LOAD)
			continue;
		ret = hash_contents(&hasher, segment->p_flags & PF_X ? SECTION_CODE : SECTION_TABLE,
				    segment->p_offset, segment->p_filesz);
		if (ret < 0)
			return ret;
	}
	*hash = get_digest(&hasher);
	return 0;
}
