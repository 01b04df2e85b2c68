#include "daemon/target/overlay.h"

#include "daemon/target/process.h"

static bool read_process_memory(void *process, uint64_t address, void *data, size_t size)
{
	return process_read_memory(process, address, data, size);
}

static const GElf_Phdr *find_code_segment(const struct elf_file *elf, const struct mapping *mapping)
{
	array_for_each(segment, &elf->segments)
		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) &&
		    mapping_overlaps_file_range(mapping, segment->p_offset, segment->p_filesz))
			return segment;
	return NULL;
}

enum content_comparison overlay_compare_contents(struct process *process,
						 const struct mapping *mapping,
						 const struct elf_file *elf, bool include_code)
{
	const GElf_Phdr *code_segment = find_code_segment(elf, mapping);
	if (!code_segment)
		return CONTENT_DIFFERENT;
	const struct memory_reader memory = { read_process_memory, process };
	uint64_t offset_to_address = mapping->start - mapping->offset;

	const GElf_Phdr *first_segment = elf_file_find_segment(elf, PT_LOAD);
	if (first_segment->p_offset < MAPPED_FILE_HEADER_SIZE && !(first_segment->p_flags & PF_W)) {
		uint64_t bias = offset_to_address + code_segment->p_offset - code_segment->p_vaddr;
		enum content_comparison header_result = mapped_file_compare_with_memory(
			elf->fd, 0, MAPPED_FILE_HEADER_SIZE, &memory,
			bias + first_segment->p_vaddr - first_segment->p_offset);
		if (header_result != CONTENT_EQUAL || !include_code)
			return header_result;
	}

	/* The dynamic loader's initial mapping of a library can extend beyond the segment. */
	uint64_t start = MAX(code_segment->p_offset, mapping->offset);
	uint64_t end = MIN(code_segment->p_offset + code_segment->p_filesz,
			   mapping->end - offset_to_address);
	return mapped_file_compare_with_memory(elf->fd, start, end - start, &memory,
					       start + offset_to_address);
}
