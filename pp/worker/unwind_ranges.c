/* Reads the address ranges of functions from .eh_frame. The unwind rules are ignored. */
#include <dwarf.h>

#include "pp/worker/object.h"
#include "pp/worker/readers.h"

#define FORMAT_MASK 0x0f

/*
 * Read a pointer in @encoding. @address is the address of the first byte of @in. Encodings other
 * than absolute and PC-relative put @in in the failed state.
 */
static uint64_t read_pointer(struct cursor *in, uint8_t encoding, uint64_t address,
			     size_t pointer_size)
{
	uint64_t base = (encoding & ~FORMAT_MASK) == DW_EH_PE_pcrel ? address + in->offset : 0;
	if (encoding & ~(FORMAT_MASK | DW_EH_PE_pcrel))
		cursor_set_failed(in);
	switch (encoding & FORMAT_MASK) {
	case DW_EH_PE_absptr:
		return base + cursor_read_unsigned(in, pointer_size);
	case DW_EH_PE_udata4:
		return base + cursor_read_u32(in);
	case DW_EH_PE_sdata4:
		return base + (int32_t)cursor_read_u32(in);
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return base + cursor_read_u64(in);
	default:
		cursor_set_failed(in);
		return 0;
	}
}

/* Return the FDE pointer encoding of the CIE at @offset, or DW_EH_PE_omit if it is invalid. */
static uint8_t read_address_encoding(struct cursor section, uint64_t offset, size_t pointer_size)
{
	cursor_read_bytes(&section, offset);
	struct cursor cie = cursor_read_slice(&section, cursor_read_u32(&section));
	if (cursor_read_u32(&cie) != 0)
		return DW_EH_PE_omit;
	uint8_t version = cursor_read_u8(&cie), encoding = DW_EH_PE_absptr;
	const char *augmentation = cursor_read_string(&cie);
	/* Skip the code and data alignment factors and the return address column. */
	cursor_read_uleb(&cie);
	cursor_read_sleb(&cie);
	if (version == 1)
		cursor_read_bytes(&cie, 1);
	else
		cursor_read_uleb(&cie);
	for (size_t i = 0; i < 8 && augmentation[i]; i++) {
		if (augmentation[i] == 'z')
			cursor_read_uleb(&cie);
		else if (augmentation[i] == 'L')
			cursor_read_bytes(&cie, 1);
		else if (augmentation[i] == 'P')
			read_pointer(&cie, cursor_read_u8(&cie) & FORMAT_MASK, 0, pointer_size);
		else if (augmentation[i] == 'R')
			encoding = cursor_read_u8(&cie);
	}
	return cie.failed ? DW_EH_PE_omit : encoding;
}

/* Read the next FDE from @records, an .eh_frame at @address. Returns false at the end. */
static bool read_next_fde(struct cursor *records, uint64_t address, size_t pointer_size,
			  struct symbol_candidate *candidate)
{
	struct cursor eh_frame = cursor_create(records->data, records->size);
	for (uint32_t length; (length = cursor_read_u32(records));) {
		size_t start = records->offset;
		struct cursor record = cursor_read_slice(records, length);
		uint32_t cie_distance = cursor_read_u32(&record);
		if (!cie_distance || cie_distance > start)
			continue;
		uint8_t encoding =
			read_address_encoding(eh_frame, start - cie_distance, pointer_size);
		*candidate = (struct symbol_candidate){ .name = "", .kind = CANDIDATE_UNWIND };
		candidate->address = read_pointer(&record, encoding, address + start, pointer_size);
		candidate->size = read_pointer(&record, encoding & FORMAT_MASK, 0, pointer_size);
		if (pointer_size == 4)
			candidate->address = (uint32_t)candidate->address;
		if (!record.failed)
			return true;
	}
	return false;
}

void read_unwind_ranges(struct candidate_list *candidates, struct cursor eh_frame, uint64_t address,
			size_t pointer_size)
{
	for (struct symbol_candidate candidate;
	     read_next_fde(&eh_frame, address, pointer_size, &candidate);)
		candidates_add_symbol(candidates, &candidate);
}

/* Column 0 of the search table holds the address of a function, and column 1 that of its FDE. */
static uint64_t read_table_cell(struct cursor table, uint64_t base, size_t row, size_t column)
{
	cursor_read_bytes(&table, 8 * row + 4 * column);
	return base + (int32_t)cursor_read_u32(&table);
}

bool read_next_function_fde(const struct object *binary, uint64_t address,
			    struct symbol_candidate *next_fde)
{
	static const uint8_t encodings[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					     DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	size_t pointer_size = binary->file.header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
	const GElf_Phdr *segment = elf_file_find_segment(&binary->file, PT_GNU_EH_FRAME);
	if (!segment)
		return false;
	uint64_t base = segment->p_vaddr;
	struct cursor table = object_get_bytes_at(binary, base);
	uint64_t eh_frame = read_unwind_header(table, base, pointer_size);
	const void *head = cursor_read_bytes(&table, 8);
	size_t row_count = cursor_read_u32(&table);
	if (table.failed || memcmp(head, encodings, sizeof(encodings)) != 0)
		return false;

	*next_fde = (struct symbol_candidate){};
	size_t row = bisect(i, row_count, read_table_cell(table, base, i, 0) < address);
	if (row == row_count || read_table_cell(table, base, row, 0) != address)
		return true;
	struct cursor records = object_get_bytes_at(binary, eh_frame);
	cursor_read_bytes(&records, read_table_cell(table, base, row, 1) - eh_frame);
	cursor_read_bytes(&records, cursor_read_u32(&records));
	if (!read_next_fde(&records, eh_frame, pointer_size, next_fde))
		*next_fde = (struct symbol_candidate){};
	return true;
}

uint64_t read_unwind_header(struct cursor header, uint64_t address, size_t pointer_size)
{
	uint8_t version = cursor_read_u8(&header), encoding = cursor_read_u8(&header);
	cursor_read_bytes(&header, 2);
	uint64_t eh_frame = read_pointer(&header, encoding, address, pointer_size);
	return version == 1 && !header.failed ? eh_frame : 0;
}
