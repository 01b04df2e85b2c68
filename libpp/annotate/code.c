/*
 * The "assembly" request is an option string followed, for each range, by a u64 address, a uleb
 * size and a flag byte: 1 if the code follows inline, 0 if it is read from the binary. For each
 * instruction, the response has a length byte, the instruction bytes, a uleb target and the text. A
 * zero byte terminates each range.
 */
#include "libpp/annotate/code.h"

#include "libpp/formats/cells.h"
#include "libpp/symbols/lines.h"
#include "libpp/symbols/protocol.h"
#include "libpp/symbols/symtab_private.h"
#include "libutil/error.h"
#include "libutil/escape.h"
#include "libutil/file.h"

#define INSTRUCTION_SIZE_MAX 15
/* For a larger function, only the sampled instructions are shown. */
#define RANGE_SIZE_MAX (4 << 20)

struct code_range code_find_range(struct symtab *symtab, uint64_t offset)
{
	struct code_range range = { .symtab = symtab, .offset = offset };
	const struct dynsym_entry *entry = symtab_get_dynsym_entry(symtab, offset);
	struct index_symbol part;
	if (entry) {
		range.offset -= dynsym_get_position(offset);
		range.size = entry->flags & DYNSYM_MACHINE_CODE ? entry->size : 0;
	} else if (!*symtab->build.info.key) {
		/* The image is unidentified, so treat all of it as one function. */
		range.offset = 0;
		range.size = FRAME_OFFSET_MASK + 1;
	} else if (symtab->index && symbol_index_find_range(symtab->index, offset, &part) &&
		   part.size <= RANGE_SIZE_MAX) {
		struct index_symbol function;
		range.offset = part.start;
		range.size = part.size;
		range.is_cold = symbol_index_find_function(symtab->index, offset, &function) &&
				function.start != part.start;
	} else {
		range.size = 1;
	}
	range.address = symtab_get_address(symtab, range.offset);
	return range;
}

bool code_read_instruction(struct cursor *instructions, struct instruction *instruction)
{
	instruction->length = cursor_read_u8(instructions);
	if (!instruction->length)
		return false;
	instruction->bytes = cursor_read_bytes(instructions, instruction->length);
	instruction->target = cursor_read_uleb(instructions);
	instruction->text = cursor_read_string(instructions);
	return !instructions->failed;
}

/* Append @range to @request. Returns false if no code is available for @range. */
static bool encode_range_request(const struct code_range *range, struct buffer *request)
{
	const struct dynsym_entry *entry = symtab_get_dynsym_entry(range->symtab, range->offset);
	uint64_t address, size = 0;
	if (entry && entry->code)
		size = range->size;
	else if (!range->has_unknown_start &&
		 build_offset_to_address(&range->symtab->build, range->offset, &address))
		size = range->size == 1 ? INSTRUCTION_SIZE_MAX : range->size;
	buffer_add_u64(request, range->address);
	buffer_add_uleb(request, size);
	buffer_add_u8(request, entry && size);
	if (entry && size)
		buffer_add(request, entry->code, size);
	return size;
}

/* Assign the instructions in @response to @ranges. Returns false if there are none. */
static bool parse_response(struct code_range **ranges, size_t range_count, struct cursor response)
{
	bool has_instructions = false;
	for (size_t i = 0; i < range_count; i++) {
		size_t start = response.offset, end = start;
		uint64_t decoded_size = 0;
		for (struct instruction instruction; code_read_instruction(&response, &instruction);
		     decoded_size += instruction.length)
			if (decoded_size < ranges[i]->size)
				end = response.offset;
		ranges[i]->instructions = cursor_create(response.data + start, end - start);
		has_instructions |= end > start;
	}
	return has_instructions;
}

static const char *get_missing_code_reason(const struct code_range *range)
{
	if (range->has_unknown_start)
		return "the start of the sampled function is unknown; install the debug "
		       "symbols";
	switch (range->symtab->build.info.kind) {
	case IMAGE_KERNEL:
		return "the kernel's vmlinux is required; specify its directory with --image-path";
	case IMAGE_ELF:
	case IMAGE_VDSO:
		return BUILD_NOT_FOUND_MESSAGE;
	case IMAGE_DYNSYM:
		return range->size ? "the JIT compiler recorded names but no code bytes"
				   : "use --source, or --native for the interpreter's own code";
	default:
		return "the code bytes were not recorded";
	}
}

int code_disassemble(struct code_range **ranges, size_t range_count, const char *syntax)
{
	struct symtab *symtab = ranges[0]->symtab;
	cleanup(buffer_free) struct buffer request = {};
	buffer_add_string(&request, syntax);
	bool has_code = false;
	for (size_t i = 0; i < range_count; i++)
		has_code |= encode_range_request(ranges[i], &request);
	if (request.failed)
		return -ENOMEM;

	struct buffer response = {};
	if (has_code && (image_is_dynsym(symtab->build.info.kind) ||
			 symtab_stat_build_files(symtab, false).has_binary)) {
		struct error request_error;
		autoclose int fd = symtab_send_request(symtab, "assembly", request.data,
						       request.size, &request_error);
		if (fd < 0)
			symtab_warn(symtab, "no assembly: %s", request_error.message);
		int ret = fd < 0 ? fd : file_read_to_end(fd, &response, WORKER_MESSAGE_MAX);
		if ((response.data && !symtab_take_ownership(symtab, response.data)) ||
		    ret == -ENOMEM)
			return -ENOMEM;
	}
	if (!parse_response(ranges, range_count, cursor_create(response.data, response.size)))
		symtab_warn(symtab, "no assembly: %s", get_missing_code_reason(ranges[0]));
	return 0;
}

/* Consecutive ranges with the same symbol table are loaded in one batch. */
int code_load_lines(struct code_range **ranges, size_t range_count)
{
	cleanup(array_free) ARRAY(uint64_t) offsets = {};
	for (size_t i = 0; i < range_count; i++) {
		struct cursor remaining = ranges[i]->instructions;
		uint64_t offset = ranges[i]->offset;
		for (struct instruction instruction;
		     code_read_instruction(&remaining, &instruction); offset += instruction.length)
			if (!array_push(&offsets, offset))
				return -ENOMEM;
		if (i + 1 < range_count && ranges[i + 1]->symtab == ranges[i]->symtab)
			continue;
		if (symtab_load_lines(ranges[i]->symtab, offsets.items, offsets.count, NULL) < 0)
			return -ENOMEM;
		offsets.count = 0;
	}
	return 0;
}

void code_format_address(const struct code_range *range, uint64_t address, struct buffer *out)
{
	struct code_range target_range = *range;
	uint64_t offset;
	if (address - range->address >= range->size) {
		if (!build_address_to_offset(&range->symtab->build, address, &offset))
			return;
		target_range = code_find_range(range->symtab, offset);
	}
	struct symbol symbol;
	if (symtab_find_symbol(target_range.symtab, target_range.offset, &symbol) < 0 ||
	    (!symbol.has_name && !symbol.size))
		return;
	buffer_add(out, " <", 2);
	escape_text(out, symbol.name);
	if (target_range.is_cold)
		buffer_printf(out, ".cold");
	/* In a function larger than RANGE_SIZE_MAX, a range is a single instruction. */
	uint64_t start = target_range.is_cold
				 ? target_range.address
				 : symtab_get_address(target_range.symtab, symbol.start);
	if (address != start) {
		buffer_add(out, "+0x", 3);
		cells_add_hex(out, address - start, 1, '0');
	}
	buffer_add_u8(out, '>');
}
