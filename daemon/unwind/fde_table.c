#include "daemon/unwind/fde_table.h"

#include <dwarf.h>
#include <errno.h>

#include "libutil/file.h"

/* Limits for sections without a search table, which must be read completely. */
#define INDEXED_SIZE_MAX (32 << 20)
#define INDEXED_RECORDS_MAX (1 << 20)

#define SEARCH_ENTRY_SIZE 8

static uint8_t get_word_size(const struct elf_file *file)
{
	return file->header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
}

/*
 * Return the extent from @address to the end of its segment. No program header gives the size of
 * .eh_frame.
 */
static struct elf_extent get_segment_tail(const struct elf_file *file, uint64_t address)
{
	array_for_each(segment, &file->segments) {
		uint64_t offset = address - segment->p_vaddr;
		if (segment->p_type == PT_LOAD && offset < segment->p_filesz)
			return (struct elf_extent){ address, segment->p_offset + offset,
						    segment->p_filesz - offset };
	}
	return (struct elf_extent){};
}

static void read_header(struct fde_table *table, const struct elf_file *file, int fd)
{
	const GElf_Phdr *segment = elf_file_find_segment(file, PT_GNU_EH_FRAME);
	uint8_t bytes[32], word_size = get_word_size(file);
	size_t size = segment ? MIN(sizeof(bytes), segment->p_filesz) : 0;
	if (!size || file_read_at(fd, bytes, size, segment->p_offset) < 0)
		return;

	struct cursor header = cursor_create(bytes, size);
	uint8_t version = cursor_read_u8(&header), pointer_encoding = cursor_read_u8(&header);
	uint8_t count_encoding = cursor_read_u8(&header), table_encoding = cursor_read_u8(&header);
	uint64_t address = fde_read_pointer(&header, pointer_encoding, segment->p_vaddr, word_size);
	if (version != 1 || header.failed)
		return;
	table->section.region.extent = get_segment_tail(file, address);

	uint64_t count = fde_read_pointer(&header, count_encoding, segment->p_vaddr, word_size);
	if (header.failed || table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) ||
	    count > (segment->p_filesz - header.offset) / SEARCH_ENTRY_SIZE)
		return;
	table->base = segment->p_vaddr;
	table->search_table.extent.offset = segment->p_offset + header.offset;
	table->search_table.extent.size = count * SEARCH_ENTRY_SIZE;
}

void fde_table_open_eh_frame(struct fde_table *table, const struct elf_file *file, int fd)
{
	*table = (struct fde_table){ .section.word_size = get_word_size(file) };
	read_header(table, file, fd);
	if (!table->search_table.extent.size)
		elf_file_find_section(file, ".eh_frame", &table->section.region.extent);
}

void fde_table_open_debug_frame(struct fde_table *table, const struct elf_file *file)
{
	*table = (struct fde_table){ .section = { .word_size = get_word_size(file),
						  .is_debug = true } };
	struct elf_extent extent;
	Elf_Scn *section = elf_file_find_section(file, ".debug_frame", &extent);
	if (!section || extent.size > INDEXED_SIZE_MAX)
		return;
	GElf_Chdr compressed;
	if (gelf_getchdr(section, &compressed) &&
	    (compressed.ch_size > INDEXED_SIZE_MAX || elf_compress(section, 0, 0) < 0))
		return;

	/* Copy the data, because the file is closed when it is idle. */
	Elf_Data *data = elf_getdata(section, NULL);
	if (!data || !data->d_buf || !(table->section_data = malloc(data->d_size)))
		return;
	table->section.region = (struct region){
		.extent.size = data->d_size,
		.memory = memcpy(table->section_data, data->d_buf, data->d_size),
		.memory_usage = data->d_size,
	};
}

void fde_table_close(struct fde_table *table)
{
	fde_section_free(&table->section);
	region_free(&table->search_table);
	array_free(&table->index);
	free(table->section_data);
	*table = (struct fde_table){};
}

static int compare_entries(const void *a, const void *b)
{
	return COMPARE(((const struct fde_entry *)a)->start, ((const struct fde_entry *)b)->start);
}

static void build_index(struct fde_table *table)
{
	struct region *region = &table->section.region;
	table->index.count = 0;
	uint64_t next = 0;
	for (size_t i = 0; i < INDEXED_RECORDS_MAX && next < INDEXED_SIZE_MAX; i++) {
		struct fde fde;
		uint64_t offset = next;
		/*
		 * Linkers leave the FDEs of discarded functions in .debug_frame, with the start
		 * address 0.
		 */
		if (fde_read(&table->section, &next, &fde) && fde.start && fde.size &&
		    !array_push(&table->index, (struct fde_entry){ fde.start, offset }))
			region->is_out_of_memory = true;
	}
	array_sort(&table->index, compare_entries);
	table->is_indexed = !region->is_out_of_memory;
}

static struct fde_entry get_entry(struct fde_table *table, size_t index)
{
	if (!table->search_table.extent.size)
		return table->index.items[index];

	/* Entries never span two blocks, so no scratch buffer is needed. */
	const uint8_t *bytes = region_read_bytes(&table->search_table, index * SEARCH_ENTRY_SIZE,
						 SEARCH_ENTRY_SIZE, NULL);
	struct cursor entry = cursor_create(bytes, bytes ? SEARCH_ENTRY_SIZE : 0);
	uint64_t start = table->base + (int32_t)cursor_read_u32(&entry);
	uint64_t address = table->base + (int32_t)cursor_read_u32(&entry);
	return (struct fde_entry){ start, address - table->section.region.extent.address };
}

int fde_table_find(struct fde_table *table, int fd, uint64_t address, struct fde *fde)
{
	struct region *region = &table->section.region;
	region->fd = table->search_table.fd = fd;
	region->is_out_of_memory = table->search_table.is_out_of_memory = false;
	if (!table->search_table.extent.size && !table->is_indexed)
		build_index(table);

	size_t entry_count =
		table->search_table.extent.size / SEARCH_ENTRY_SIZE + table->index.count;
	size_t upper_bound = bisect(i, entry_count, get_entry(table, i).start <= address);
	uint64_t offset = upper_bound ? get_entry(table, upper_bound - 1).offset : UINT64_MAX;
	if (fde_read(&table->section, &offset, fde) && address - fde->start < fde->size)
		return 0;
	return region->is_out_of_memory || table->search_table.is_out_of_memory ? -ENOMEM : -ENOENT;
}

size_t fde_table_get_memory_usage(const struct fde_table *table)
{
	return table->section.region.memory_usage + table->search_table.memory_usage +
	       table->section.fde_scratch.bytes.capacity +
	       table->index.capacity * sizeof(struct fde_entry);
}

bool fde_table_find_rule_in_memory(const void *eh_frame, size_t size, uint64_t address,
				   uint8_t word_size, uint64_t pc, struct rule *rule)
{
	struct fde_section section = {
		.region = { .extent = { .address = address, .size = size }, .memory = eh_frame },
		.word_size = word_size,
	};
	struct fde fde;
	for (uint64_t offset = 0; offset < size;)
		if (fde_read(&section, &offset, &fde) && pc - fde.start < fde.size)
			return fde_compute_rule(&fde, pc, rule);
	return false;
}
