/*
 * Infers unwind rules for code without CFI, by executing it symbolically until it returns. Every
 * path through a function has the same stack effect, so any path is sufficient. The exception is a
 * path that continues after a call that never returns, so paths with fewer calls are tried first.
 */
#include "daemon/arch/x86_64/unwind/infer.h"

#include "daemon/arch/x86_64/abi.h"
#include "libutil/array.h"
#include "libutil/map.h"

#define STORES_MAX 16
#define PATHS_MAX 128
#define FROM_ENTRY_INSTRUCTIONS_MAX 1000
#define OFFSET_MAX (1 << 28)

struct memory_store {
	struct symbolic_value address, value;
};

struct execution_path {
	uint64_t pc;
	/* the last entry represents all untracked registers */
	struct symbolic_value regs[REG_COUNT + 1];
	struct memory_store stores[STORES_MAX];
	unsigned int store_count, call_count;
	struct symbolic_value sp_at_call; /* the highest SP at any call */
	bool has_popped;		  /* a pop was executed since the last branch or call */
};

struct path_search {
	struct code_reader *code;
	uint64_t target_pc; /* 0 to search for a return instruction */
	unsigned int instructions_left;
	struct map visited;
	ARRAY(struct execution_path) pending_paths;
};

enum path_status {
	PATH_CONTINUES,
	PATH_DEFERRED,
	PATH_ABANDONED,
	PATH_RETURNS
};

static const struct symbolic_value unknown;

static bool is_same_value(struct symbolic_value a, struct symbolic_value b)
{
	return a.kind && a.kind == b.kind && a.base == b.base && a.offset == b.offset;
}

static struct symbolic_value add_offset(struct symbolic_value value, int64_t amount)
{
	if (value.kind != VALUE_SUM || amount < -OFFSET_MAX || amount > OFFSET_MAX ||
	    labs(value.offset + amount) > OFFSET_MAX)
		return unknown;
	value.offset += amount;
	return value;
}

static enum reg map_zydis_register(ZydisRegister name)
{
	static const uint8_t order[] = { REG_AX, REG_CX, REG_DX, REG_BX,
					 REG_SP, REG_BP, REG_SI, REG_DI };
	ZydisRegister full_register =
		ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
	if (full_register < ZYDIS_REGISTER_RAX || full_register > ZYDIS_REGISTER_R15)
		return REG_COUNT;
	unsigned int number = full_register - ZYDIS_REGISTER_RAX;
	return number < sizeof(order) ? order[number] : number;
}

static struct symbolic_value get_operand_address(const struct execution_path *path,
						 const ZydisDecodedOperand *operand)
{
	enum reg base = map_zydis_register(operand->mem.base);
	if (operand->mem.index || base == REG_COUNT)
		return unknown;
	return add_offset(path->regs[base], operand->mem.disp.value);
}

static struct symbolic_value load_value(const struct execution_path *path,
					struct symbolic_value address)
{
	for (unsigned int i = 0; i < path->store_count; i++)
		if (is_same_value(path->stores[i].address, address))
			return path->stores[i].value;
	if (address.kind != VALUE_SUM)
		return unknown;
	address.kind = VALUE_LOADED;
	return address;
}

/*
 * Unless @force is set, track only stores that may save a register or that overwrite a tracked
 * store.
 */
static void store_value(struct execution_path *path, struct symbolic_value address,
			struct symbolic_value value, bool force)
{
	unsigned int i = 0;
	while (i < path->store_count && !is_same_value(path->stores[i].address, address))
		i++;
	bool saves_register = value.kind == VALUE_SUM && !value.offset;
	if (address.kind != VALUE_SUM || i == STORES_MAX ||
	    (i == path->store_count && !saves_register && !force))
		return;
	path->stores[i] = (struct memory_store){ address, value };
	path->store_count += i == path->store_count;
}

static struct symbolic_value read_operand(const struct execution_path *path,
					  const ZydisDecodedOperand *operand)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return load_value(path, get_operand_address(path, operand));
	if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
	    map_zydis_register(operand->reg.value) == REG_COUNT)
		return unknown;
	return path->regs[map_zydis_register(operand->reg.value)];
}

static void write_operand(struct execution_path *path, const ZydisDecodedOperand *operand,
			  struct symbolic_value value)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		store_value(path, get_operand_address(path, operand), value, false);
	else if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
		path->regs[map_zydis_register(operand->reg.value)] = value;
}

static struct symbolic_value pop_value(struct execution_path *path, int word_size)
{
	struct symbolic_value top = load_value(path, path->regs[REG_SP]);
	path->regs[REG_SP] = add_offset(path->regs[REG_SP], word_size);
	path->has_popped = true;
	return top;
}

/*
 * Execute @instruction if it is one that builds or removes stack frames. Returns false for any
 * other instruction.
 */
static bool execute_frame_instruction(struct execution_path *path,
				      const struct instruction *instruction, int word_size)
{
	const ZydisDecodedOperand *first = &instruction->operands[0],
				  *second = &instruction->operands[1];
	ZydisMnemonic mnemonic = instruction->info.mnemonic;
	if (instruction->info.operand_width != 8 * word_size)
		return false;
	if (instruction->info.meta.category == ZYDIS_CATEGORY_PUSH &&
	    mnemonic != ZYDIS_MNEMONIC_PUSHAD) {
		struct symbolic_value value = read_operand(path, first);
		path->regs[REG_SP] = add_offset(path->regs[REG_SP], -word_size);
		store_value(path, path->regs[REG_SP], value, true);
	} else if (mnemonic == ZYDIS_MNEMONIC_POP) {
		write_operand(path, first, pop_value(path, word_size));
	} else if (mnemonic == ZYDIS_MNEMONIC_LEAVE) {
		path->regs[REG_SP] = path->regs[REG_BP];
		path->regs[REG_BP] = pop_value(path, word_size);
	} else if (mnemonic == ZYDIS_MNEMONIC_MOV) {
		write_operand(path, first, read_operand(path, second));
	} else if (mnemonic == ZYDIS_MNEMONIC_LEA) {
		write_operand(path, first, get_operand_address(path, second));
	} else if ((mnemonic == ZYDIS_MNEMONIC_ADD || mnemonic == ZYDIS_MNEMONIC_SUB) &&
		   second->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
		int64_t amount = second->imm.value.s * (mnemonic == ZYDIS_MNEMONIC_SUB ? -1 : 1);
		write_operand(path, first, add_offset(read_operand(path, first), amount));
	} else {
		return false;
	}
	return true;
}

static void apply_call_effects(struct execution_path *path, unsigned int word_size)
{
	struct symbolic_value sp = path->regs[REG_SP];
	if (!path->sp_at_call.kind || sp.offset > path->sp_at_call.offset)
		path->sp_at_call = sp;
	path->call_count++;
	path->has_popped = false;
	for (enum reg reg = 0; reg < REG_PC; reg++)
		if (reg != REG_SP && !(abi_get_callee_saved_mask(word_size) >> reg & 1))
			path->regs[reg] = unknown;
}

/*
 * A jump through the GOT or at the end of an epilogue is a tail call. Other indirect jumps may use
 * jump tables.
 */
static enum path_status execute_indirect_jump(struct code_reader *code, struct execution_path *path,
					      const struct instruction *jump)
{
	const ZydisDecodedOperand *target = &jump->operands[0];
	ZydisRegister base = target->mem.base;
	if (target->type != ZYDIS_OPERAND_TYPE_MEMORY || target->mem.index ||
	    (base && base != ZYDIS_REGISTER_RIP && base != ZYDIS_REGISTER_EBX))
		return path->has_popped ? PATH_RETURNS : PATH_ABANDONED;

	/* The first PLT entry has pushed two words for the dynamic linker. */
	uint64_t previous_pc = path->pc - jump->info.length - 6;
	if (CODE_MATCHES(code, previous_pc, "\xff\x35") ||
	    CODE_MATCHES(code, previous_pc, "\xff\xb3"))
		path->regs[REG_SP] = add_offset(path->regs[REG_SP], 2 * code->word_size);
	return PATH_RETURNS;
}

static void defer_path(struct path_search *search, const struct execution_path *path, uint64_t pc)
{
	if (search->pending_paths.count < PATHS_MAX && array_push(&search->pending_paths, *path))
		search->pending_paths.items[search->pending_paths.count - 1].pc = pc;
}

static enum path_status execute_instruction(struct path_search *search, struct execution_path *path,
					    const struct instruction *instruction)
{
	const ZydisDecodedOperand *first = &instruction->operands[0];
	uint8_t word_size = search->code->word_size;
	path->pc += instruction->info.length;
	switch (instruction->info.meta.category) {
	case ZYDIS_CATEGORY_RET:
		return instruction->info.mnemonic == ZYDIS_MNEMONIC_RET ? PATH_RETURNS
									: PATH_ABANDONED;
	case ZYDIS_CATEGORY_CALL:
		apply_call_effects(path, word_size);
		return PATH_DEFERRED;
	case ZYDIS_CATEGORY_COND_BR:
		path->has_popped = false;
		if (first->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
			defer_path(search, path, path->pc + first->imm.value.s);
		return PATH_CONTINUES;
	case ZYDIS_CATEGORY_UNCOND_BR:
		if (first->type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
			return execute_indirect_jump(search->code, path, instruction);
		path->pc += first->imm.value.s;
		path->has_popped = false;
		return PATH_CONTINUES;
	case ZYDIS_CATEGORY_SYSCALL:
		/* Like a call, a system call may never return. */
		path->call_count++;
		path->regs[REG_AX] = path->regs[REG_CX] = path->regs[REG_11] = unknown;
		return PATH_DEFERRED;
	default:
		break;
	}
	ZydisMnemonic mnemonic = instruction->info.mnemonic;
	if (mnemonic == ZYDIS_MNEMONIC_HLT || mnemonic == ZYDIS_MNEMONIC_UD2 ||
	    mnemonic == ZYDIS_MNEMONIC_INT3)
		return PATH_ABANDONED;
	if (!execute_frame_instruction(path, instruction, word_size))
		for (unsigned int i = 0; i < instruction->info.operand_count; i++)
			if (instruction->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
				write_operand(path, &instruction->operands[i], unknown);
	return PATH_CONTINUES;
}

/* Compute @rule for @path, whose next instruction is a return. */
static bool make_rule_at_return(const struct execution_path *path, unsigned int word_size,
				struct rule *rule)
{
	struct symbolic_value sp = path->regs[REG_SP];
	if (sp.kind != VALUE_SUM)
		return false;
	/*
	 * With an aligned stack, no call is made while SP points to the return address, so this
	 * path fell through into another function.
	 */
	if (path->sp_at_call.kind && path->sp_at_call.base == sp.base &&
	    path->sp_at_call.offset >= sp.offset)
		return false;

	int32_t cfa = sp.offset + word_size;
	*rule = (struct rule){ .cfa = { .kind = LOCATION_REGISTER, .reg = sp.base, .offset = cfa },
			       .flags = RULE_INFERRED };
	for (enum reg reg = 0; reg < REG_COUNT; reg++) {
		if (reg != REG_PC && !(abi_get_callee_saved_mask(word_size) >> reg & 1))
			continue;
		struct symbolic_value value =
			reg == REG_PC ? load_value(path, sp) : path->regs[reg];
		struct location *location = &rule->regs[reg];
		if (value.kind == VALUE_SUM)
			*location = (struct location){ LOCATION_REGISTER, value.base,
						       .offset = value.offset };
		else if (value.kind == VALUE_LOADED && value.base == sp.base)
			*location =
				(struct location){ LOCATION_AT_CFA, .offset = value.offset - cfa };
		else
			location->kind = LOCATION_UNDEFINED;
	}
	return !rule_is_root(rule);
}

/* Compute @rule for @path, which started at its function's entry point. */
static bool make_rule_at_target(const struct execution_path *path, int word_size, struct rule *rule)
{
	enum reg base = path->regs[REG_SP].kind == VALUE_SUM ? REG_SP : REG_BP;
	struct symbolic_value current = path->regs[base];
	if (current.kind != VALUE_SUM || current.base != REG_SP)
		return false;
	*rule = (struct rule){
		.cfa = { LOCATION_REGISTER, base, .offset = word_size - current.offset },
		.regs[REG_PC] = { LOCATION_AT_CFA, .offset = -word_size },
		.flags = RULE_INFERRED,
	};
	for (enum reg reg = 0; reg < REG_PC; reg++) {
		struct symbolic_value original = { VALUE_SUM, reg, 0 };
		if (reg == REG_SP || is_same_value(path->regs[reg], original))
			continue;
		rule->regs[reg].kind = LOCATION_UNDEFINED;
		for (const struct memory_store *entry = path->stores;
		     entry < path->stores + path->store_count; entry++)
			if (is_same_value(entry->value, original) && entry->address.base == REG_SP)
				rule->regs[reg] = (struct location){
					LOCATION_AT_CFA, .offset = entry->address.offset - word_size
				};
	}
	return true;
}

static bool follow_path(struct path_search *search, struct execution_path *path, struct rule *rule)
{
	uint8_t word_size = search->code->word_size;
	enum path_status status = PATH_CONTINUES;
	for (struct instruction instruction; status == PATH_CONTINUES && search->instructions_left;
	     search->instructions_left--) {
		if (search->target_pc && path->pc == search->target_pc)
			return make_rule_at_target(path, word_size, rule);
		if (map_get(&search->visited, path->pc) ||
		    !map_put(&search->visited, path->pc, 1) ||
		    !code_decode_instruction(search->code, path->pc, &instruction))
			return false;
		status = execute_instruction(search, path, &instruction);
	}
	if (status == PATH_DEFERRED)
		defer_path(search, path, path->pc);
	return status == PATH_RETURNS && !search->target_pc &&
	       make_rule_at_return(path, word_size, rule);
}

static void init_path(struct execution_path *path, uint64_t pc)
{
	*path = (struct execution_path){ .pc = pc };
	for (enum reg reg = 0; reg < REG_PC; reg++)
		path->regs[reg] = (struct symbolic_value){ VALUE_SUM, reg, 0 };
}

bool code_execute_block(struct code_reader *code, uint64_t address, unsigned int *instructions_left,
			struct code_block *block)
{
	struct execution_path path;
	init_path(&path, address);
	while (*instructions_left && code_decode_instruction(code, path.pc, &block->last)) {
		--*instructions_left;
		block->last_address = path.pc;
		if (block->last.info.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE ||
		    block->last.info.meta.category == ZYDIS_CATEGORY_COND_BR ||
		    execute_instruction(&(struct path_search){ .code = code }, &path,
					&block->last) == PATH_ABANDONED) {
			memcpy(block->regs, path.regs, sizeof(block->regs));
			return true;
		}
	}
	return false;
}

static bool explore_paths(struct path_search *search, uint64_t pc, bool is_after_call,
			  struct rule *rule)
{
	struct execution_path path;
	init_path(&path, pc);
	if (is_after_call)
		apply_call_effects(&path, search->code->word_size);
	defer_path(search, &path, pc);

	bool found = false;
	while (!found && search->pending_paths.count && search->instructions_left) {
		struct execution_path *best = search->pending_paths.items;
		array_for_each(candidate, &search->pending_paths)
			if (candidate->call_count <= best->call_count)
				best = candidate;
		path = *best;
		*best = search->pending_paths.items[--search->pending_paths.count];
		found = follow_path(search, &path, rule);
	}
	map_free(&search->visited);
	array_free(&search->pending_paths);
	return found;
}

bool code_infer_rule(struct code_reader *code, uint64_t pc, bool is_exact,
		     unsigned int max_instructions, struct rule *rule)
{
	return explore_paths(
		&(struct path_search){ .code = code, .instructions_left = max_instructions }, pc,
		!is_exact, rule);
}

bool code_infer_rule_from_entry(struct code_reader *code, uint64_t entry, uint64_t pc,
				struct rule *rule)
{
	struct path_search search = { .code = code,
				      .target_pc = pc,
				      .instructions_left = FROM_ENTRY_INSTRUCTIONS_MAX };
	return explore_paths(&search, entry, false, rule);
}
