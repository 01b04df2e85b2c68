#include "daemon/unwind/fde.h"

#include <dwarf.h>

#include "daemon/arch/arch.h"

/*
 * Each uncached PC executes its function's FDE from the start, so this limit also bounds the time.
 */
#define FDE_SIZE_MAX (256 << 10)
#define CIE_SIZE_MAX 1024

struct cfi_record {
	struct cursor body; /* starts at the CIE id or CIE pointer */
	uint64_t offset;    /* section offset of @body */
	uint64_t id, end;
	bool is_cie;
};

uint64_t fde_read_pointer(struct cursor *cursor, uint8_t encoding, uint64_t base, uint8_t word_size)
{
	uint64_t value = 0;
	if ((encoding & 0xf0) == DW_EH_PE_pcrel)
		value = base + cursor->offset;
	else if (encoding & 0xf0)
		cursor_set_failed(cursor);

	switch (encoding & 0x0f) {
	case DW_EH_PE_absptr:
		value += cursor_read_unsigned(cursor, word_size);
		break;
	case DW_EH_PE_uleb128:
	case DW_EH_PE_sleb128:
		value += cursor_read_leb(cursor, encoding & DW_EH_PE_signed);
		break;
	case DW_EH_PE_udata2:
		value += cursor_read_u16(cursor);
		break;
	case DW_EH_PE_sdata2:
		value += (int16_t)cursor_read_u16(cursor);
		break;
	case DW_EH_PE_udata4:
		value += cursor_read_u32(cursor);
		break;
	case DW_EH_PE_sdata4:
		value += (int32_t)cursor_read_u32(cursor);
		break;
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		value += cursor_read_u64(cursor);
		break;
	default:
		cursor_set_failed(cursor);
	}
	return word_size == 4 ? (uint32_t)value : value;
}

/* Return the value of the id field that distinguishes a CIE from an FDE. */
static uint64_t get_cie_id(const struct fde_section *section, bool is_64_bit)
{
	if (!section->is_debug)
		return 0;
	return is_64_bit ? UINT64_MAX : UINT32_MAX;
}

/* Sets record->end even on failure: to UINT64_MAX if no record can follow. */
static bool read_record(struct fde_section *section, uint64_t offset, size_t max_size,
			struct region_scratch *scratch, struct cfi_record *record)
{
	struct region *region = &section->region;
	record->end = UINT64_MAX;
	if (offset >= region->extent.size)
		return false;
	size_t size = MIN(12, region->extent.size - offset);
	const uint8_t *bytes = region_read_bytes(region, offset, size, scratch);
	struct cursor header = cursor_create(bytes, bytes ? size : 0);
	uint64_t length = cursor_read_u32(&header);
	bool is_64_bit = length == UINT32_MAX;
	if (is_64_bit)
		length = cursor_read_u64(&header);
	if (!length || length > REGION_SIZE_MAX)
		return false;

	record->offset = offset + header.offset;
	record->end = record->offset + length;
	bytes = length <= max_size ? region_read_bytes(region, record->offset, length, scratch)
				   : NULL;
	record->body = cursor_create(bytes, bytes ? length : 0);
	is_64_bit &= section->is_debug;
	record->id = is_64_bit ? cursor_read_u64(&record->body) : cursor_read_u32(&record->body);
	record->is_cie = record->id == get_cie_id(section, is_64_bit);
	return !record->body.failed;
}

static bool read_augmentation(const char *augmentation, struct cursor data, struct fde *fde)
{
	for (; *augmentation; augmentation++) {
		if (*augmentation == 'R')
			fde->encoding = cursor_read_u8(&data);
		else if (*augmentation == 'S')
			fde->is_signal = true;
		else if (*augmentation == 'L')
			cursor_read_bytes(&data, 1);
		else if (*augmentation == 'P')
			fde_read_pointer(&data, cursor_read_u8(&data) & 0x0f, 0, fde->word_size);
		else
			return false;
	}
	return !data.failed;
}

static bool read_cie(struct fde_section *section, uint64_t offset, struct fde *fde,
		     bool *has_augmentation_data)
{
	struct cfi_record cie;
	if (!read_record(section, offset, CIE_SIZE_MAX, &section->cie_scratch, &cie) || !cie.is_cie)
		return false;
	struct cursor *body = &cie.body;
	uint8_t version = cursor_read_u8(body);
	const char *augmentation = cursor_read_string(body);
	if (version != 1 && version != 3 && version != 4)
		return false;
	/* Version 4 adds the address size and the segment selector size. */
	if (version == 4 && (cursor_read_u8(body) != fde->word_size || cursor_read_u8(body)))
		return false;
	fde->code_factor = cursor_read_uleb(body);
	fde->data_factor = cursor_read_sleb(body);
	uint64_t return_column = version == 1 ? cursor_read_u8(body) : cursor_read_uleb(body);

	*has_augmentation_data = *augmentation == 'z';
	struct cursor data =
		cursor_read_slice(body, *has_augmentation_data ? cursor_read_uleb(body) : 0);
	fde->initial_instructions = cursor_read_slice(body, cursor_get_remaining(body));
	return read_augmentation(augmentation + *has_augmentation_data, data, fde) &&
	       !body->failed && abi_map_dwarf_register(fde->word_size, return_column) == REG_PC;
}

bool fde_read(struct fde_section *section, uint64_t *offset, struct fde *fde)
{
	struct cfi_record record;
	bool is_valid = read_record(section, *offset, FDE_SIZE_MAX, &section->fde_scratch, &record);
	*offset = record.end;
	if (!is_valid || record.is_cie)
		return false;

	bool has_augmentation_data;
	*fde = (struct fde){ .word_size = section->word_size, .encoding = DW_EH_PE_absptr };
	if (!read_cie(section, section->is_debug ? record.id : record.offset - record.id, fde,
		      &has_augmentation_data))
		return false;

	struct cursor *body = &record.body;
	uint64_t base = section->region.extent.address + record.offset;
	fde->start = fde_read_pointer(body, fde->encoding, base, fde->word_size);
	fde->size = fde_read_pointer(body, fde->encoding & 0x0f, 0, fde->word_size);
	if (has_augmentation_data)
		cursor_read_bytes(body, cursor_read_uleb(body));
	fde->program_address = base + body->offset;
	fde->program = cursor_read_slice(body, cursor_get_remaining(body));
	return !body->failed;
}

void fde_section_free(struct fde_section *section)
{
	region_free(&section->region);
	array_free(&section->fde_scratch.bytes);
	array_free(&section->cie_scratch.bytes);
}
