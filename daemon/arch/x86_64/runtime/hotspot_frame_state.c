/*
 * Determines the frame state at a PC by matching the few instruction sequences that HotSpot's
 * x86-64 code generators use to build and remove frames. The unwinder validates each result against
 * the stack.
 */
#include "daemon/runtime/hotspot/pc_info.h"

#define BYTES_BEFORE_PC 48
#define BYTES_AFTER_PC 16
#define CODELET_SCAN_SIZE 1024

/* The code bytes before and after a PC. A question mark matches any byte. */
struct code_pattern {
	const char *before, *after;
	enum frame_state frame_state;
};

static const struct code_pattern prologue_patterns[] = {
	{ "", "\x89\x84\x24???\xff", FRAME_STATE_RETURN_ADDRESS_ONLY }, /* stack bang */
	{ "", "\x55\x48", FRAME_STATE_RETURN_ADDRESS_ONLY },		/* push rbp */
	{ "\x55", "\x48?\xec", FRAME_STATE_FP_PUSHED },	   /* before sub rsp, or mov rbp, rsp */
	{ "\x55", "\x48\x89\xe5", FRAME_STATE_FP_PUSHED }, /* other encoding of mov rbp, rsp */
	/* between that mov and sub rsp */
	{ "\x55\x48\x8b\xec", "\x48?\xec", FRAME_STATE_FP_PUSHED },
	{ "\x55\x48\x89\xe5", "\x48?\xec", FRAME_STATE_FP_PUSHED },
	{},
};

static const struct code_pattern epilogue_patterns[] = {
	{ "", "\x5d", FRAME_STATE_FP_PUSHED },		 /* pop rbp */
	{ "", "\xc3", FRAME_STATE_RETURN_ADDRESS_ONLY }, /* ret */
	/* After add rsp and pop rbp. */
	{ "\x48\x83\xc4?\x5d", "", FRAME_STATE_RETURN_ADDRESS_ONLY },
	{ "\x48\x81\xc4????\x5d", "", FRAME_STATE_RETURN_ADDRESS_ONLY },
	/* end of the safepoint poll, since JDK 16 */
	{ "", "\x0f\x87????\xc3", FRAME_STATE_RETURN_ADDRESS_ONLY },
	/* Safepoint poll before JDK 16. */
	{ "", "\x41\x85\x02\xc3", FRAME_STATE_RETURN_ADDRESS_ONLY },
	{ "", "\x85\x05????\xc3", FRAME_STATE_RETURN_ADDRESS_ONLY }, /* safepoint poll in JDK 8 */
	/* Pending exception check after leave. */
	{ "\xc9", "\x49?\x7f\x08", FRAME_STATE_RETURN_ADDRESS_ONLY },
	{ "", "\x0f\x85????\xc3", FRAME_STATE_RETURN_ADDRESS_ONLY },
	{ "", "\x75\x01\xc3", FRAME_STATE_RETURN_ADDRESS_ONLY },
	{},
};

static bool matches_pattern(const uint8_t *code, const char *pattern)
{
	for (; *pattern; pattern++, code++)
		if (*pattern != '?' && (uint8_t)*pattern != *code)
			return false;
	return true;
}

static enum frame_state match_frame_state(const uint8_t *pc_bytes,
					  const struct code_pattern *pattern)
{
	for (; pattern->before; pattern++)
		if (matches_pattern(pc_bytes, pattern->after) &&
		    matches_pattern(pc_bytes - strlen(pattern->before), pattern->before))
			return pattern->frame_state;
	return FRAME_STATE_UNKNOWN;
}

/* Return the last match of @pattern within the @size bytes before @end, or NULL. */
static const uint8_t *find_pattern_before(const uint8_t *end, size_t size, const char *pattern)
{
	for (size_t distance = strlen(pattern); distance <= size; distance++)
		if (matches_pattern(end - distance, pattern))
			return end - distance;
	return NULL;
}

static bool is_frame_setup(const uint8_t *code)
{
	return matches_pattern(code, "\x55\x48\x8b\xec") ||
	       matches_pattern(code, "\x55\x48\x89\xe5");
}

/*
 * Return the state for a @pc between @entry and the end of the prologue that matches none of the
 * prologue patterns.
 */
static enum frame_state get_prologue_state(const uint8_t *pc_bytes, uint64_t pc, uint64_t entry)
{
	/* Small frames are allocated with sub rsp, and rbp is stored afterwards. */
	if (matches_pattern(pc_bytes, "\x48\x89\x6c\x24") ||
	    matches_pattern(pc_bytes, "\x48\x89\xac\x24") ||
	    matches_pattern(pc_bytes, "\x48\x89\x2c\x24"))
		return FRAME_STATE_FP_UNSAVED;
	size_t executed_size = pc > entry ? MIN(pc - entry, BYTES_BEFORE_PC) : 0;
	return find_pattern_before(pc_bytes, executed_size, "\x48\x83\xec") ||
			       find_pattern_before(pc_bytes, executed_size, "\x48\x81\xec")
		       ? FRAME_STATE_FIXED_SIZE
		       : FRAME_STATE_RETURN_ADDRESS_ONLY;
}

static enum frame_state get_compiled_state(const struct blob *blob, const uint8_t *pc_bytes,
					   uint64_t pc)
{
	if (!blob->frame_size)
		return FRAME_STATE_RETURN_ADDRESS_ONLY;
	if (pc < blob->frame_complete_pc)
		return get_prologue_state(pc_bytes, pc, blob->entry);
	/* Call trampolines (mov rbx, then jmp) follow the method's code. */
	if (pc >= blob->stubs && (matches_pattern(pc_bytes, "\x48\xbb") ||
				  matches_pattern(pc_bytes - 10, "\x48\xbb????????\xe9")))
		return FRAME_STATE_RETURN_ADDRESS_ONLY;
	return FRAME_STATE_FIXED_SIZE;
}

static enum frame_state get_stub_state(const struct jvm *jvm, const struct blob *blob,
				       const struct routine *routine, const uint8_t *pc_bytes,
				       uint64_t pc)
{
	if (strstr(blob->name, "adapters"))
		return FRAME_STATE_ADAPTER;
	uint8_t start[9] = {};
	process_read_memory(jvm->process, routine ? routine->start : blob->code, start,
			    sizeof(start));
	if (pc == jvm->call_stub_return_pc || is_frame_setup(start))
		return FRAME_STATE_FP_BASED;
	if (matches_pattern(start, "\x68\xff\xff\xff\xff") && is_frame_setup(start + 5))
		return FRAME_STATE_FP_BASED_PADDED;
	if (!blob->frame_size)
		return FRAME_STATE_UNKNOWN;
	return pc < blob->frame_complete_pc ? get_prologue_state(pc_bytes, pc, blob->code)
					    : FRAME_STATE_FIXED_SIZE;
}

static bool is_after_call(const uint8_t *pc_bytes)
{
	return pc_bytes[-5] == 0xe8 || (pc_bytes[-2] == 0xff && (pc_bytes[-1] & 0xf8) == 0xd0);
}

/* Count the pop instructions at @pc_bytes, e.g. for the arguments of C1's subtype check. */
static size_t count_pops(const uint8_t *pc_bytes)
{
	size_t pop_count = 0;
	for (; pop_count < 4; pop_count++, pc_bytes++) {
		pc_bytes += *pc_bytes == 0x41;
		if ((*pc_bytes & 0xf8) != 0x58)
			break;
	}
	return pop_count;
}

/* A method entry pops the return address, allocates the locals, and pushes the address again. */
static enum frame_state get_method_entry_state(const struct jvm *jvm, const struct routine *codelet,
					       uint64_t pc)
{
	char name[32];
	if (!process_read_string(jvm->process, codelet->name, name, sizeof(name)) ||
	    !strstr(name, "method entry"))
		return FRAME_STATE_FP_BASED;

	uint8_t code[CODELET_SCAN_SIZE];
	size_t size = MIN(pc - codelet->start, sizeof(code));
	if (!process_read_memory(jvm->process, codelet->start, code, size))
		return FRAME_STATE_UNKNOWN;
	for (size_t i = 0; i + 5 <= size; i++)
		if (code[i] == 0x50 && is_frame_setup(&code[i + 1]))
			return FRAME_STATE_INTERPRETER_SETUP;
	return FRAME_STATE_INTERPRETER_ENTRY;
}

static void set_interpreter_state(const struct jvm *jvm, const struct routine *codelet,
				  const uint8_t *pc_bytes, uint64_t pc, struct pc_info *info)
{
	/* The exit sequence is: leave; pop the return address; restore the caller's sp; jump. */
	static const struct {
		const char *leave_and_pop, *jump;
		enum reg pc, sp;
	} exits[] = {
		{ "\xc9\x41\x5d", "\x41\xff\xe5", REG_13, REG_BX },
		{ "\xc9\x5f", "\xff\xe7", REG_DI, REG_11 }, /* from a native method */
		/* JDK 25 clears a thread flag between the leave and the pop. */
		{ "\xc9\x41\xc6\x87?????\x41\x5d", "\x41\xff\xe5", REG_13, REG_BX },
		{ "\xc9\x41\xc6\x87?????\x5f", "\xff\xe7", REG_DI, REG_11 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(exits); i++) {
		size_t size = strlen(exits[i].leave_and_pop);
		const uint8_t *leave = find_pattern_before(pc_bytes + size - 1, BYTES_BEFORE_PC,
							   exits[i].leave_and_pop);
		/* The mov that restores sp has a REX.W prefix. */
		if (!leave || (leave[size] & 0xf8) != 0x48 ||
		    find_pattern_before(pc_bytes, pc_bytes - leave, exits[i].jump))
			continue;
		info->frame_state = pc_bytes < leave + size ? FRAME_STATE_INTERPRETER_EXIT
							    : FRAME_STATE_INTERPRETER_EXIT_POPPED;
		info->pc_register = exits[i].pc;
		info->sp_register = exits[i].sp;
		return;
	}
	info->frame_state =
		codelet ? get_method_entry_state(jvm, codelet, pc) : FRAME_STATE_FP_BASED;
}

void hotspot_find_frame_state(const struct jvm *jvm, const struct blob *blob,
			      const struct routine *routine, uint64_t pc, struct pc_info *info)
{
	/*
	 * The read is in bounds: the blob header precedes the code, and the heap continues after
	 * it.
	 */
	uint8_t code[BYTES_BEFORE_PC + BYTES_AFTER_PC];
	const uint8_t *pc_bytes = code + BYTES_BEFORE_PC;
	info->frame_state = FRAME_STATE_UNKNOWN;
	if (!process_read_memory(jvm->process, pc - BYTES_BEFORE_PC, code, sizeof(code)))
		return;
	if (info->kind == PC_INTERPRETER) {
		set_interpreter_state(jvm, routine, pc_bytes, pc, info);
		return;
	}

	enum frame_state epilogue_state = match_frame_state(pc_bytes, epilogue_patterns);
	info->frame_state =
		epilogue_state ? epilogue_state : match_frame_state(pc_bytes, prologue_patterns);
	if (!info->frame_state)
		info->frame_state = blob->method ? get_compiled_state(blob, pc_bytes, pc)
						 : get_stub_state(jvm, blob, routine, pc_bytes, pc);

	/* Safepoint polls and deoptimisation blobs create return addresses that follow no call. */
	info->is_return_target = is_after_call(pc_bytes) || info->kind == PC_RETURN_BARRIER ||
				 (blob->method ? epilogue_state == FRAME_STATE_RETURN_ADDRESS_ONLY
					       : blob->frame_size != 0);
	if (blob->method && info->frame_state == FRAME_STATE_FIXED_SIZE)
		info->frame_size += 8 * count_pops(pc_bytes);
}
