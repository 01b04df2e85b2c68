/*
 * Decodes calls and tail jumps from machine code, using the symbol index for function bounds. A
 * spurious jump only makes a path ambiguous, but a missed jump could insert a wrong frame.
 * Unrecognized code is therefore treated as a jump with an unknown target.
 */
#include <Zydis/Zydis.h>
#include <dwarf.h>
#include <elfutils/libdw.h>

#include "libpp/symbols/jumps.h"
#include "pp/worker/readers.h"
#include "pp/worker/request_handlers.h"

#define FUNCTIONS_MAX 256 /* per record; further functions are treated as unknown */
#define RANGES_MAX 16
#define FUNCTION_ALIGNMENT 16
#define FUNCTION_PADDING_MAX 64
#define RANGE_SIZE_MAX (1 << 20)
/* Maximum number of instructions between the load of a jump table entry and the jump. */
#define TABLE_LOAD_DISTANCE 8

struct function {
	ARRAY(struct jump) jumps;
	ARRAY(struct index_symbol) ranges;
};

struct image {
	const struct build *build;
	const struct object *binary;
	struct cursor bytes;
	struct symbol_index *index;
	ZydisDecoder decoder;
	bool is_64_bit;
	struct elf_extent stubs[ARRAY_SIZE(plt_sections)];
	struct elf_extent got;
	Dwarf_CFI *cfi;
	struct map functions;			/* struct function, by start offset */
	struct map slots;			/* struct jump for each GOT slot, by slot address */
	ARRAY(struct index_symbol) cold_ranges; /* all ranges separate from their function */
	bool has_read_slots, has_listed_cold_ranges;
	struct map exports; /* Address or EXPORT_* sentinel, by export key. */
};

#define EXPORT_NOT_SEEN (UINT64_MAX - 1)
#define EXPORT_AMBIGUOUS UINT64_MAX

struct instruction {
	ZydisDecodedInstruction decoded;
	ZydisDecoderContext context;
	uint64_t offset;
};

static bool decode_instruction(const struct image *image, uint64_t offset, uint64_t end,
			       struct instruction *instruction)
{
	instruction->offset = offset;
	return offset < end && end <= image->bytes.size &&
	       ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&image->decoder, &instruction->context,
							  image->bytes.data + offset, end - offset,
							  &instruction->decoded));
}

/* Return the target offset of a relative branch, or UINT64_MAX if it is outside the code. */
static uint64_t get_branch_target(const struct image *image, const struct instruction *instruction)
{
	uint64_t address, target;
	if (!build_offset_to_address(image->build, instruction->offset, &address))
		return UINT64_MAX;
	address += instruction->decoded.length + instruction->decoded.raw.imm[0].value.s;
	return build_address_to_offset(image->build, address, &target) ? target : UINT64_MAX;
}

static struct jump make_direct_jump(const struct image *image, uint64_t jump_offset,
				    uint64_t target)
{
	struct index_symbol range;
	if (!symbol_index_find_range(image->index, target, &range))
		return (struct jump){ JUMP_UNKNOWN, .offset = jump_offset };
	struct jump jump = { JUMP_FUNCTION, .offset = jump_offset, .target = range.function_start };
	for (size_t i = 0; i < ARRAY_SIZE(image->stubs); i++)
		if (target - image->stubs[i].offset < image->stubs[i].size)
			jump.kind = JUMP_STUB;
	const char *suffix = strstr(range.name, "@plt");
	if (suffix) {
		jump.kind = JUMP_STUB;
		jump.import_key = jumps_make_export_key(range.name, suffix - range.name);
	}
	return jump;
}

static void add_slot(struct image *image, const GElf_Rela *relocation, Elf_Scn *table)
{
	struct jump *jump = check_alloc(calloc(1, sizeof(*jump)));
	check_alloc(map_put_pointer(&image->slots, relocation->r_offset, jump));
	uint64_t target;
	if (GELF_R_TYPE(relocation->r_info) == R_X86_64_RELATIVE &&
	    build_address_to_offset(image->build, relocation->r_addend, &target))
		*jump = make_direct_jump(image, 0, target);
	GElf_Shdr header;
	GElf_Sym symbol;
	if (GELF_R_TYPE(relocation->r_info) != R_X86_64_GLOB_DAT || !gelf_getshdr(table, &header) ||
	    !gelf_getsym(elf_getdata(table, NULL), GELF_R_SYM(relocation->r_info), &symbol))
		return;
	const char *name = elf_strptr(image->binary->file.elf, header.sh_link, symbol.st_name);
	if (name)
		*jump = (struct jump){ JUMP_STUB,
				       .import_key = jumps_make_export_key(name, strlen(name)) };
}

static void read_slots(struct image *image)
{
	Elf *elf = image->binary->file.elf;
	image->has_read_slots = true;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA ||
		    !(header.sh_flags & SHF_ALLOC))
			continue;
		Elf_Data *data = elf_getdata(section, NULL);
		GElf_Rela relocation;
		for (int i = 0; gelf_getrela(data, i, &relocation); i++)
			if (relocation.r_offset - image->got.address < image->got.size)
				add_slot(image, &relocation, elf_getscn(elf, header.sh_link));
	}
}

/* Resolve an indirect call or jump. The target is known only if it is read from the GOT. */
static struct jump make_indirect_jump(struct image *image, const struct instruction *instruction)
{
	const ZydisDecodedInstruction *decoded = &instruction->decoded;
	struct jump jump = { .kind = JUMP_UNKNOWN };
	uint64_t slot;
	if (image->is_64_bit && decoded->raw.modrm.mod == 0 && decoded->raw.modrm.rm == 5 &&
	    build_offset_to_address(image->build, instruction->offset, &slot)) {
		slot += decoded->length + decoded->raw.disp.value;
		if (!image->has_read_slots && slot - image->got.address < image->got.size)
			read_slots(image);
		const struct jump *cached = map_get_pointer(&image->slots, slot);
		jump = cached ? *cached : jump;
	}
	jump.offset = instruction->offset;
	return jump;
}

/* Return true if the CFI at @offset shows a stack frame larger than the return address. */
static bool has_frame(struct image *image, uint64_t offset)
{
	image->cfi = image->cfi ?: dwarf_getcfi_elf(image->binary->file.elf);
	uint64_t address;
	autofree Dwarf_Frame *frame = NULL;
	Dwarf_Op *rule;
	size_t operation_count;
	if (!image->cfi || !build_offset_to_address(image->build, offset, &address) ||
	    dwarf_cfi_addrframe(image->cfi, address, &frame) != 0 ||
	    dwarf_frame_cfa(frame, &rule, &operation_count) != 0 || operation_count != 1 ||
	    rule->atom != DW_OP_bregx)
		return false;
	return rule->number2 > (image->is_64_bit ? 8 : 4);
}

static bool contains_offset(const struct function *function, uint64_t offset)
{
	array_for_each(range, &function->ranges)
		if (offset - range->start < range->size)
			return true;
	return false;
}

static void add_unknown_jump(struct function *function, uint64_t jump_offset)
{
	check_alloc(
		array_push(&function->jumps, (struct jump){ JUMP_UNKNOWN, .offset = jump_offset }));
}

#define COLD_PART_NONE 0
#define COLD_PART_UNKNOWN UINT64_MAX

/*
 * Return the offset of the unnamed range that may be the cold part of @function in a stripped
 * image. Compilers emit a cold part's FDE directly after its function's FDE, but put its code in
 * another section, unaligned. A false match only omits the frame of the matched function.
 */
static uint64_t find_stripped_cold_part(const struct image *image, const struct function *function)
{
	const struct index_symbol *main_range = &function->ranges.items[0];
	struct index_symbol range;
	struct symbol_candidate next_fde;
	uint64_t address, offset;
	if ((symbol_index_get_metadata(image->index)->flags & INDEX_FULL) ||
	    !build_offset_to_address(image->build, main_range->start, &address))
		return COLD_PART_NONE;
	if (!read_next_function_fde(image->binary, address, &next_fde))
		return COLD_PART_UNKNOWN;
	bool is_next_function =
		next_fde.address - (address + main_range->size) < FUNCTION_PADDING_MAX &&
		next_fde.address % FUNCTION_ALIGNMENT == 0;
	if (!next_fde.size || is_next_function ||
	    !build_address_to_offset(image->build, next_fde.address, &offset) ||
	    !symbol_index_find_range(image->index, offset, &range) || *range.name)
		return COLD_PART_NONE;
	return range.start;
}

/*
 * Return true if the jump from @jump_offset to @target, in the unnamed @range, may be internal to
 * @function.
 */
static bool may_enter_cold_part(struct image *image, const struct function *function,
				const struct index_symbol *range, uint64_t jump_offset,
				uint64_t target)
{
	uint64_t cold_part = find_stripped_cold_part(image, function);
	return cold_part == range->start || cold_part == COLD_PART_UNKNOWN ||
	       (has_frame(image, jump_offset) && has_frame(image, target));
}

static void add_direct_jump(struct image *image, struct function *function, uint64_t jump_offset,
			    uint64_t target)
{
	if (contains_offset(function, target))
		return;
	struct jump jump = make_direct_jump(image, jump_offset, target);
	struct index_symbol range;
	if (jump.kind == JUMP_FUNCTION && symbol_index_find_range(image->index, target, &range)) {
		bool is_same_function =
			range.function_start == function->ranges.items[0].function_start;
		if (is_same_function ||
		    (!*range.name &&
		     may_enter_cold_part(image, function, &range, jump_offset, target))) {
			jump.kind = function->ranges.count < RANGES_MAX ? JUMP_PART : JUMP_UNKNOWN;
			check_alloc(jump.kind == JUMP_UNKNOWN ||
				    array_push(&function->ranges, range));
		}
	}
	check_alloc(array_push(&function->jumps, jump));
}

/* Tracks the instruction sequence that jumps through a table of 32-bit relative offsets. */
struct jump_table_state {
	ZydisRegister entry_register, sum_register;
	unsigned int instructions_since_load;
};

static void track_jump_table(const struct image *image, struct jump_table_state *table_state,
			     const struct instruction *instruction)
{
	if (++table_state->instructions_since_load > TABLE_LOAD_DISTANCE)
		table_state->entry_register = ZYDIS_REGISTER_NONE;
	table_state->sum_register = ZYDIS_REGISTER_NONE;
	ZydisMnemonic mnemonic = instruction->decoded.mnemonic;
	ZydisDecodedOperand operands[2];
	if ((mnemonic != ZYDIS_MNEMONIC_MOVSXD &&
	     (mnemonic != ZYDIS_MNEMONIC_ADD || !table_state->entry_register)) ||
	    !ZYAN_SUCCESS(ZydisDecoderDecodeOperands(&image->decoder, &instruction->context,
						     &instruction->decoded, operands, 2)) ||
	    operands[0].type != ZYDIS_OPERAND_TYPE_REGISTER)
		return;
	if (mnemonic == ZYDIS_MNEMONIC_MOVSXD) {
		if (operands[1].type == ZYDIS_OPERAND_TYPE_MEMORY && operands[1].mem.scale == 4)
			*table_state = (struct jump_table_state){ .entry_register =
									  operands[0].reg.value };
	} else if (operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
		   (operands[0].reg.value == table_state->entry_register ||
		    operands[1].reg.value == table_state->entry_register)) {
		table_state->sum_register = operands[0].reg.value;
	}
}

/*
 * Return true if the indirect jump @instruction implements a switch statement. CFI cannot decide
 * this, because OCaml 5's CFI still describes a frame at a tail call.
 */
static bool is_switch(const struct image *image, const struct function *function,
		      const struct jump_table_state *table_state,
		      const struct instruction *instruction)
{
	ZydisDecodedOperand operand;
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeOperands(&image->decoder, &instruction->context,
						     &instruction->decoded, &operand, 1)))
		return false;
	if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER)
		return operand.reg.value == table_state->sum_register;
	if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY || operand.mem.base || !operand.mem.index)
		return false;
	/*
	 * A table of absolute addresses could also be a function pointer table, so check its first
	 * entry.
	 */
	struct cursor table = object_get_bytes_at(image->binary, operand.mem.disp.value);
	uint64_t first;
	return build_address_to_offset(image->build,
				       cursor_read_unsigned(&table, image->is_64_bit ? 8 : 4),
				       &first) &&
	       first != function->ranges.items[0].start && contains_offset(function, first);
}

/*
 * OCaml raises an exception with `pop N(%r14); pop %r11; jmp *%r11`. That jump enters a handler and
 * is not a tail call.
 */
static bool is_ocaml_raise(const struct image *image, const struct instruction *jump)
{
	const uint8_t *code = image->bytes.data + jump->offset;
	return image->is_64_bit && jump->offset >= 6 && jump->decoded.length == 3 &&
	       memcmp(code - 6, "\x41\x8f\x46", 3) == 0 &&
	       memcmp(code - 2, "\x41\x5b\x41\xff\xe3", 5) == 0;
}

/* Add all cold ranges of @function, because a switch may be the only jump to one of them. */
static void add_cold_ranges(struct image *image, struct function *function, uint64_t jump_offset)
{
	struct index_symbol range;
	for (size_t i = 0;
	     !image->has_listed_cold_ranges && i < symbol_index_get_symbol_count(image->index); i++)
		if (symbol_index_get_symbol(image->index, i, &range) &&
		    range.function_start != range.start)
			check_alloc(array_push(&image->cold_ranges, range));
	image->has_listed_cold_ranges = true;
	array_for_each(cold_range, &image->cold_ranges)
		if (cold_range->function_start == function->ranges.items[0].function_start)
			add_direct_jump(image, function, jump_offset, cold_range->start);

	uint64_t cold_part = find_stripped_cold_part(image, function);
	if (cold_part == COLD_PART_UNKNOWN)
		add_unknown_jump(function, jump_offset);
	else if (cold_part != COLD_PART_NONE)
		add_direct_jump(image, function, jump_offset, cold_part);
}

static void scan_range(struct image *image, struct function *function, struct index_symbol range)
{
	struct jump_table_state table_state = {};
	struct instruction instruction;
	uint64_t offset = range.start, end = range.start + MIN(range.size, RANGE_SIZE_MAX);
	bool falls_through = true;
	for (; decode_instruction(image, offset, end, &instruction);
	     offset += instruction.decoded.length) {
		ZydisInstructionCategory category = instruction.decoded.meta.category;
		bool is_direct = instruction.decoded.raw.imm[0].is_relative;
		uint64_t target = is_direct ? get_branch_target(image, &instruction) : 0;
		if (category == ZYDIS_CATEGORY_CALL) {
			/*
			 * A retpoline calls an address inside itself, and then returns to another
			 * function.
			 */
			if (is_direct && target > offset + instruction.decoded.length &&
			    target < end)
				add_unknown_jump(function, offset);
		} else if (is_direct) {
			add_direct_jump(image, function, offset, target);
		} else if (category == ZYDIS_CATEGORY_UNCOND_BR) {
			if (is_switch(image, function, &table_state, &instruction))
				add_cold_ranges(image, function, offset);
			else if (!is_ocaml_raise(image, &instruction))
				check_alloc(array_push(&function->jumps,
						       make_indirect_jump(image, &instruction)));
		}
		track_jump_table(image, &table_state, &instruction);
		if (category != ZYDIS_CATEGORY_NOP && category != ZYDIS_CATEGORY_WIDENOP)
			falls_through = category != ZYDIS_CATEGORY_UNCOND_BR &&
					category != ZYDIS_CATEGORY_RET &&
					category != ZYDIS_CATEGORY_CALL &&
					instruction.decoded.mnemonic != ZYDIS_MNEMONIC_UD2 &&
					instruction.decoded.mnemonic != ZYDIS_MNEMONIC_INT3 &&
					instruction.decoded.mnemonic != ZYDIS_MNEMONIC_HLT;
	}
	if (falls_through || offset != range.start + range.size)
		add_unknown_jump(function, JUMP_OFFSET_UNKNOWN);
}

static const struct function *read_function(struct image *image, uint64_t start)
{
	struct function *function = map_get_pointer(&image->functions, start);
	if (function)
		return function;
	function = check_alloc(calloc(1, sizeof(*function)));
	check_alloc(map_put_pointer(&image->functions, start, function));
	struct index_symbol range;
	if (symbol_index_find_range(image->index, start, &range))
		check_alloc(array_push(&function->ranges, range));
	else
		add_unknown_jump(function, JUMP_OFFSET_UNKNOWN);
	for (size_t i = 0; i < function->ranges.count; i++)
		scan_range(image, function, function->ranges.items[i]);
	return function;
}

static bool is_call(const struct image *image, uint64_t offset, uint64_t end, uint8_t opcode,
		    struct instruction *call)
{
	return offset < end && end <= image->bytes.size && image->bytes.data[offset] == opcode &&
	       decode_instruction(image, offset, end, call) &&
	       call->decoded.length == end - offset &&
	       call->decoded.mnemonic == ZYDIS_MNEMONIC_CALL;
}

/*
 * Decode the call that ends at offset @end. Backward decoding is ambiguous, so an indirect call has
 * priority over a direct one.
 */
static struct jump read_call(struct image *image, uint64_t end)
{
	struct jump unknown = { .kind = JUMP_UNKNOWN };
	struct instruction call;
	for (unsigned int length = 2; length <= 7; length++)
		if (is_call(image, end - length, end, 0xff, &call))
			return make_indirect_jump(image, &call);
	if (!is_call(image, end - 5, end, 0xe8, &call))
		return unknown;
	uint64_t target = get_branch_target(image, &call);
	struct jump jump = make_direct_jump(image, 0, target);
	return jump.target == target ? jump : unknown;
}

static void read_exports(struct image *image)
{
	Elf *elf = image->binary->file.elf;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNSYM)
			continue;
		Elf_Data *data = elf_getdata(section, NULL);
		GElf_Sym symbol;
		for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
			const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
			if (!name || symbol.st_shndx == SHN_UNDEF || !symbol.st_value)
				continue;
			uint64_t key = jumps_make_export_key(name, strlen(name));
			uint64_t cached = map_get(&image->exports, key);
			/*
			 * The target is ambiguous for a symbol with several versions or an IFUNC
			 * resolver.
			 */
			bool is_unambiguous =
				GELF_ST_TYPE(symbol.st_info) == STT_FUNC &&
				(cached == EXPORT_NOT_SEEN || cached == symbol.st_value);
			if (cached)
				check_alloc(map_put(&image->exports, key,
						    is_unambiguous ? symbol.st_value
								   : EXPORT_AMBIGUOUS));
		}
	}
}

static void write_jump(struct buffer *out, const struct jump *jump)
{
	buffer_add_u8(out, jump->kind);
	buffer_add_uleb(out, jump->offset);
	buffer_add_uleb(out, jump->target);
	if (jump->kind == JUMP_STUB)
		buffer_add_u64(out, jump->import_key);
}

static void write_functions(struct image *image, uint64_t first, struct buffer *out)
{
	uint64_t starts[FUNCTIONS_MAX] = { first };
	for (size_t i = 0, start_count = 1; i < start_count; i++) {
		const struct function *function = read_function(image, starts[i]);
		buffer_add_uleb(out, starts[i]);
		buffer_add_uleb(out, function->jumps.count);
		array_for_each(jump, &function->jumps) {
			write_jump(out, jump);
			size_t index = 0;
			while (index < start_count && starts[index] != jump->target)
				index++;
			if (jump->kind == JUMP_FUNCTION && index == start_count &&
			    start_count < FUNCTIONS_MAX)
				starts[start_count++] = jump->target;
		}
	}
}

static void write_key_record(struct image *image, uint64_t key, struct buffer *out)
{
	uint64_t offset = key & JUMPS_VALUE_MASK, tag = key - offset;
	if (tag == JUMPS_EXPORT &&
	    !build_address_to_offset(image->build, map_get(&image->exports, key), &offset))
		return;
	struct jump jump = tag == JUMPS_CALL ? read_call(image, offset + 1)
					     : make_direct_jump(image, 0, offset);
	if (jump.kind == JUMP_UNKNOWN)
		return;
	if (tag != JUMPS_ENTRY)
		write_jump(out, &jump);
	if (tag != JUMPS_CALL && jump.kind == JUMP_FUNCTION)
		write_functions(image, jump.target, out);
}

static bool open_image(struct image *image, struct elf_target *target)
{
	image->build = &target->build;
	image->binary = elf_target_get_binary(target);
	if (!image->binary || symbol_index_map(WORKER_EXTRA_FD, &image->index, NULL) < 0)
		return false;
	/* A trimmed index lacks functions that the jumps may pass through. */
	if (symbol_index_get_metadata(image->index)->flags & INDEX_TRIMMED)
		return false;
	const struct elf_file *file = &image->binary->file;
	image->is_64_bit = file->header.e_machine == EM_X86_64;
	image->bytes = image->binary->bytes;
	for (size_t i = 0; i < ARRAY_SIZE(plt_sections); i++)
		if (!elf_file_find_section(file, plt_sections[i], &image->stubs[i]))
			image->stubs[i].size = 0;
	if (!elf_file_find_section(file, ".got", &image->got))
		image->got.size = 0;
	ZydisDecoderInit(&image->decoder,
			 image->is_64_bit ? ZYDIS_MACHINE_MODE_LONG_64
					  : ZYDIS_MACHINE_MODE_LEGACY_32,
			 image->is_64_bit ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
	/*
	 * Skip Go binaries: the runtime injects calls at arbitrary instructions, so the call before
	 * a return address may already have returned.
	 */
	return (image->is_64_bit || file->header.e_machine == EM_386) &&
	       !elf_file_find_section(file, ".go.buildinfo", NULL);
}

void handle_jumps_request(struct elf_target *target, const uint64_t *keys, size_t key_count,
			  struct response_builder *response)
{
	struct image image = {};
	bool is_readable = open_image(&image, target);
	if (is_readable && (symbol_index_get_metadata(image.index)->flags & INDEX_FULL))
		response->lifetime = RESPONSE_FINAL;
	for (size_t i = 0; is_readable && i < key_count; i++)
		if ((keys[i] & ~JUMPS_VALUE_MASK) == JUMPS_EXPORT)
			check_alloc(map_put(&image.exports, keys[i], EXPORT_NOT_SEEN));
	if (image.exports.count)
		read_exports(&image);
	for (size_t i = 0; i < key_count; i++) {
		if (is_readable)
			write_key_record(&image, keys[i], &response->record);
		response_finish_record(response, keys[i]);
	}
}
