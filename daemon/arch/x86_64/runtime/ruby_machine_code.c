#include "daemon/arch/x86_64/runtime/code_buffer.h"
#include "daemon/runtime/ruby/machine_code.h"

bool ruby_find_next_jump(const uint8_t *bytes, size_t size, size_t *offset, int64_t *target_offset)
{
	struct code_reader code = code_buffer_create_reader(bytes, size);
	struct instruction instruction;
	while (code_buffer_decode_next(&code, offset, &instruction)) {
		if (instruction.info.mnemonic == ZYDIS_MNEMONIC_JMP &&
		    instruction.operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
			*target_offset = *offset + instruction.operands[0].imm.value.s;
			return true;
		}
	}
	return false;
}
