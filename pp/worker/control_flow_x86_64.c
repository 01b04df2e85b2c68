#include <Zydis/Zydis.h>

#include "pp/worker/control_flow.h"

#define CALL_OPCODE 0xe8
#define CALL_LENGTH 5

static bool is_x86(const struct object *binary)
{
	return binary->file.header.e_machine == EM_X86_64 ||
	       binary->file.header.e_machine == EM_386;
}

static bool can_fall_through(const ZydisDecodedInstruction *decoded)
{
	return decoded->meta.category != ZYDIS_CATEGORY_RET &&
	       decoded->mnemonic != ZYDIS_MNEMONIC_JMP && decoded->mnemonic != ZYDIS_MNEMONIC_HLT &&
	       decoded->mnemonic != ZYDIS_MNEMONIC_UD2;
}

bool control_flow_decode(const struct object *binary, uint64_t address,
			 struct instruction_flow *flow)
{
	bool is_64_bit = binary->file.header.e_machine == EM_X86_64;
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder,
			 is_64_bit ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LEGACY_32,
			 is_64_bit ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
	struct cursor code = object_get_bytes_at(binary, address);
	ZydisDecodedInstruction decoded;
	if (!is_x86(binary) || !ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
				       &decoder, NULL, code.data, code.size, &decoded)))
		return false;
	uint64_t end = address + decoded.length;
	bool is_direct = decoded.raw.imm[0].is_relative;
	*flow = (struct instruction_flow){
		.next_address = can_fall_through(&decoded) ? end : 0,
		.target = is_direct ? end + decoded.raw.imm[0].value.s : 0,
		.length = decoded.length,
		.is_indirect_jump = decoded.mnemonic == ZYDIS_MNEMONIC_JMP && !is_direct,
	};
	return true;
}

/*
 * Return the target of the direct call at the position of @code, whose address is @address, or 0.
 */
static uint64_t read_call_target(struct cursor code, uint64_t address)
{
	if (cursor_read_u8(&code) != CALL_OPCODE)
		return 0;
	/* A call to the next instruction only reads the program counter. */
	int32_t displacement = cursor_read_u32(&code);
	return displacement && !code.failed ? address + CALL_LENGTH + displacement : 0;
}

uint64_t control_flow_get_call_target(const struct object *binary, uint64_t return_address)
{
	uint64_t address = return_address - CALL_LENGTH;
	return is_x86(binary) ? read_call_target(object_get_bytes_at(binary, address), address) : 0;
}

void control_flow_visit_call_targets(const struct object *binary,
				     void (*visit)(uint64_t target, void *context), void *context)
{
	array_for_each(segment, &binary->file.segments) {
		if (!is_x86(binary) || segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;
		struct cursor code = object_get_bytes_at(binary, segment->p_vaddr);
		while (cursor_get_remaining(&code)) {
			const uint8_t *opcode = memchr(code.data + code.offset, CALL_OPCODE,
						       cursor_get_remaining(&code));
			if (!opcode)
				break;
			code.offset = opcode - code.data;
			uint64_t target = read_call_target(code, segment->p_vaddr + code.offset);
			code.offset++;
			if (target)
				visit(target, context);
		}
	}
}
