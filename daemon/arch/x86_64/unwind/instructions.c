/* Decodes single instructions, and recognizes the assembly stubs of C libraries. */
#include "daemon/arch/x86_64/unwind/instructions.h"

#include <sys/param.h>
#include <sys/ucontext.h>

#define LOOKBEHIND_SIZE 32
#define CALL_SIZE_MAX 7
#define ENTRY_SIZE_MAX 128

/*
 * Return up to *@size bytes at @address, reducing *@size at the end of the code. Returns NULL if
 * none can be read.
 */
static const uint8_t *read_code_bytes(struct code_reader *code, uint64_t address, size_t *size)
{
	if (address < code->start || address >= code->end)
		return NULL;
	*size = MIN(*size, code->end - address);
	uint64_t offset = address - code->chunk_address;
	if (offset >= code->chunk_size || *size > code->chunk_size - offset) {
		offset = MIN(address - code->start, LOOKBEHIND_SIZE);
		code->chunk_address = address - offset;
		code->chunk_size = MIN(CODE_CHUNK_SIZE, code->end - code->chunk_address);
		if (!code->read(code->source, code->chunk_address, code->chunk, code->chunk_size)) {
			code->chunk_size = 0;
			return NULL;
		}
	}
	return code->chunk + offset;
}

bool code_decode_instruction(struct code_reader *code, uint64_t address,
			     struct instruction *instruction)
{
	size_t size = ZYDIS_MAX_INSTRUCTION_LENGTH;
	const uint8_t *bytes = read_code_bytes(code, address, &size);
	ZydisDecoder decoder;
	if (code->word_size == 4)
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_COMPAT_32, ZYDIS_STACK_WIDTH_32);
	else
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	return bytes && ZYAN_SUCCESS(ZydisDecoderDecodeFull(
				&decoder, bytes, size, &instruction->info, instruction->operands));
}

bool code_matches(struct code_reader *code, uint64_t address, const char *pattern, size_t size)
{
	size_t available_size = size;
	const uint8_t *bytes = read_code_bytes(code, address, &available_size);
	if (!bytes || available_size < size)
		return false;
	for (size_t i = 0; i < size; i++)
		if (pattern[i] != '?' && (uint8_t)pattern[i] != bytes[i])
			return false;
	return true;
}

enum call_kind code_find_call_before(struct code_reader *code, uint64_t pc, uint64_t *target)
{
	struct instruction call;
	bool is_direct =
		CODE_MATCHES(code, pc - 5, "\xe8") && code_decode_instruction(code, pc - 5, &call);
	if (is_direct) {
		*target = pc + call.operands[0].imm.value.s;
		if (*target >= code->start && *target < code->end)
			return CALL_DIRECT;
	}
	for (unsigned int size = 2; size <= CALL_SIZE_MAX; size++)
		if (CODE_MATCHES(code, pc - size, "\xff") &&
		    code_decode_instruction(code, pc - size, &call) &&
		    call.info.mnemonic == ZYDIS_MNEMONIC_CALL && call.info.length == size)
			return CALL_INDIRECT;
	return is_direct ? CALL_DIRECT : CALL_NONE;
}

/* After a signal handler returns, SP points to the ucontext_t that the kernel pushed. */
static void make_signal_rule(struct rule *rule)
{
	static const uint8_t order[] = { REG_8,	 REG_9,	 REG_10, REG_11, REG_12, REG_13,
					 REG_14, REG_15, REG_DI, REG_SI, REG_BP, REG_BX,
					 REG_DX, REG_AX, REG_CX, REG_SP, REG_PC };
	*rule = (struct rule){ .cfa = { .kind = LOCATION_REGISTER, .reg = REG_SP },
			       .flags = RULE_SIGNAL | RULE_TRAMPOLINE };
	for (size_t i = 0; i < sizeof(order); i++)
		rule->regs[order[i]] = (struct location){
			.kind = LOCATION_AT_CFA,
			.offset = offsetof(ucontext_t, uc_mcontext) + 8 * i,
		};
}

/* In a 32-bit process, the registers are in a struct sigcontext at SP + @offset. */
static void make_i386_signal_rule(struct rule *rule, int offset)
{
	static const uint8_t slots[] = { [REG_DI] = 4,	[REG_SI] = 5,  [REG_BP] = 6,
					 [REG_SP] = 7,	[REG_BX] = 8,  [REG_DX] = 9,
					 [REG_CX] = 10, [REG_AX] = 11, [REG_PC] = 14 };
	make_signal_rule(rule);
	for (enum reg reg = 0; reg < REG_COUNT; reg++)
		rule->regs[reg] = (struct location){ .kind = slots[reg] ? LOCATION_AT_CFA
									: LOCATION_UNDEFINED,
						     .offset = offset + 4 * slots[reg] };
}

static bool get_i386_stub_rule(struct code_reader *code, uint64_t pc, struct rule *rule)
{
	/*
	 * Match the sigreturn stub, which first pops the signal number, and the rt_sigreturn stub.
	 */
	if (CODE_MATCHES(code, pc, "\x58\xb8\x77\0\0\0\xcd\x80"))
		make_i386_signal_rule(rule, 4);
	else if (CODE_MATCHES(code, pc, "\xb8\xad\0\0\0\xcd\x80"))
		make_i386_signal_rule(rule, 160);
	else
		return false;
	return true;
}

/* mov $15,%rax; syscall */
#define SIGNAL_RETURN "\x48\xc7\xc0\x0f\0\0\0\x0f\x05"
/* glibc's __start_context: mov %rbx,%rsp; mov (%rsp),%rdi; test %rdi,%rdi */
#define CONTEXT_START "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"
/* glibc's clone and clone3: syscall; test %rax,%rax; jl; je; ret */
#define GLIBC_CLONE "\x0f\x05\x48\x85\xc0\x7c?\x74\x01\xc3"
/* musl's clone: syscall; test %eax,%eax; jne; xor %ebp,%ebp; pop %rdi; call *%r9 */
#define MUSL_CLONE "\x0f\x05\x85\xc0\x75?\x31\xed\x5f\x41\xff\xd1"

/*
 * Return the offset of @pc in a match of @literal, trying offsets @first to @last; -1 if none
 * matches.
 */
#define FIND_PATTERN_OFFSET(code, pc, literal, first, last)                                        \
	find_pattern_offset(code, pc, literal, sizeof(literal) - 1, first, last)

static int find_pattern_offset(struct code_reader *code, uint64_t pc, const char *pattern,
			       size_t size, int first, int last)
{
	for (int offset = first; offset <= last; offset++)
		if (code_matches(code, pc - offset, pattern, size))
			return offset;
	return -1;
}

bool code_get_stub_rule(struct code_reader *code, uint64_t pc, bool is_exact, struct rule *rule)
{
	if (code->word_size == 4)
		return get_i386_stub_rule(code, pc, rule);
	if (FIND_PATTERN_OFFSET(code, pc, SIGNAL_RETURN, 0, is_exact ? 9 : 0) >= 0) {
		make_signal_rule(rule);
		return true;
	}

	*rule = (struct rule){ .regs[REG_PC].kind = LOCATION_UNDEFINED };
	if (CODE_MATCHES(code, pc, CONTEXT_START)) {
		rule->flags = RULE_TRAMPOLINE;
		return true;
	}
	if (FIND_PATTERN_OFFSET(code, pc, MUSL_CLONE, 6, 20) >= 0)
		return true;
	if (FIND_PATTERN_OFFSET(code, pc, MUSL_CLONE, 2, 4) < 0 &&
	    FIND_PATTERN_OFFSET(code, pc, GLIBC_CLONE, 2, 7) < 0)
		return false;
	rule->flags = RULE_CLONE | RULE_INFERRED;
	rule->cfa = (struct location){ .kind = LOCATION_REGISTER, .reg = REG_SP, .offset = 8 };
	rule->regs[REG_PC] = (struct location){ .kind = LOCATION_AT_CFA, .offset = -8 };
	return true;
}

bool code_is_in_entry_block(struct code_reader *code, uint64_t entry, uint64_t pc)
{
	if (pc - entry > ENTRY_SIZE_MAX)
		return false;
	struct instruction instruction;
	bool is_after_call = false;
	for (; entry < pc; entry += instruction.info.length) {
		if (!code_decode_instruction(code, entry, &instruction))
			return false;
		/*
		 * A NOP after a call is padding, so the call does not return and the function ends
		 * there.
		 */
		if (instruction.info.meta.category == ZYDIS_CATEGORY_RET ||
		    instruction.info.meta.category == ZYDIS_CATEGORY_COND_BR ||
		    instruction.info.meta.category == ZYDIS_CATEGORY_UNCOND_BR ||
		    instruction.info.mnemonic == ZYDIS_MNEMONIC_HLT ||
		    (is_after_call && instruction.info.mnemonic == ZYDIS_MNEMONIC_NOP))
			return false;
		is_after_call = instruction.info.mnemonic == ZYDIS_MNEMONIC_CALL;
	}
	return entry == pc;
}
