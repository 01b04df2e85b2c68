/*
 * The kernel emulates a probed jump, call or push. It single-steps any other instruction, which
 * costs several times as much. So an entry is probed at its first jump if the arguments are intact
 * there, and a return at the jumps that lead to it if the result is already in a register.
 */
#include "daemon/unwind/probe_sites.h"

#include "daemon/arch/x86_64/unwind/infer.h"
#include "daemon/unwind/cfi.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"

#define INSTRUCTIONS_MAX 500000 /* for all functions of a file */
#define CONDITION_MASK 0xf

/* A path to the block at @target. */
struct edge {
	uint64_t target;
	uint64_t jump_address; /* 0 unless the edge leaves a jump that the kernel emulates */
	uint8_t condition;     /* of that jump */
	bool is_taken;
	/* Set once the block is known to return. */
	uint64_t return_address;
	struct malloc_return at_jump, at_return;
};

struct analysis {
	const struct elf_file *file;
	struct cfi_position position;
	struct code_reader code;
	struct fde_table frames;
	unsigned int instructions_left;
	struct probe_site_list *sites;
	bool is_out_of_memory;

	/* The remaining fields are for the current function. */
	const struct probed_function *function;
	ARRAY(struct edge) edges;
	struct map expanded_blocks; /* the last instructions whose edges are in @edges */
	struct map probed_returns;  /* the returns that are probed themselves */
};

static void free_analysis(struct analysis *analysis)
{
	fde_table_close(&analysis->frames);
	array_free(&analysis->edges);
	map_free(&analysis->expanded_blocks);
	map_free(&analysis->probed_returns);
}

/* Return the site at @address, which is added if necessary. Returns NULL when out of memory. */
static struct malloc_site *get_site(struct analysis *analysis, uint64_t address)
{
	const struct elf_extent *segment = &analysis->position.segment;
	uint32_t offset = address - segment->address + segment->offset;
	array_for_each(site, &analysis->sites->entries)
		if (site->file_offset == offset)
			return site;
	struct malloc_site *site = array_add(&analysis->sites->entries);
	if (site)
		*site = (struct malloc_site){ offset, .condition = MALLOC_UNCONDITIONAL };
	analysis->is_out_of_memory |= !site;
	return site;
}

static void add_edge(struct analysis *analysis, struct edge edge)
{
	analysis->is_out_of_memory |= !array_push(&analysis->edges, edge);
}

/* Return the branch target or the memory location that the last instruction of @block names. */
static uint64_t get_relative_address(const struct code_block *block)
{
	ZyanU64 address;
	if (!(block->last.info.attributes & ZYDIS_ATTRIB_IS_RELATIVE) ||
	    !ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&block->last.info, &block->last.operands[0],
						   block->last_address, &address)))
		return 0;
	return address;
}

static bool is_indirect_jump(const struct instruction *instruction)
{
	return instruction->info.mnemonic == ZYDIS_MNEMONIC_JMP &&
	       instruction->operands[0].type != ZYDIS_OPERAND_TYPE_IMMEDIATE;
}

/* Return whether @instruction is a direct JMP or Jcc, and if so set *@condition. */
static bool is_emulated_jump(const struct instruction *instruction, uint8_t *condition)
{
	uint8_t opcode_row = instruction->info.opcode & ~CONDITION_MASK;
	if (instruction->info.mnemonic == ZYDIS_MNEMONIC_JMP) {
		*condition = MALLOC_UNCONDITIONAL;
		return !is_indirect_jump(instruction);
	}
	*condition = instruction->info.opcode & CONDITION_MASK;
	return instruction->info.meta.category == ZYDIS_CATEGORY_COND_BR &&
	       (opcode_row == 0x70 || opcode_row == 0x80);
}

static bool is_relocation_of(const struct elf_file *file, const GElf_Shdr *section,
			     const GElf_Rela *relocation, const char *name)
{
	GElf_Sym symbol;
	if (GELF_R_TYPE(relocation->r_info) == R_X86_64_IRELATIVE)
		return elf_file_find_symbol(file, name, true, &symbol) &&
		       symbol.st_value == (uint64_t)relocation->r_addend;
	Elf_Scn *symbols = elf_getscn(file->elf, section->sh_link);
	GElf_Shdr header;
	if (!gelf_getshdr(symbols, &header) ||
	    !gelf_getsym(elf_getdata(symbols, NULL), GELF_R_SYM(relocation->r_info), &symbol))
		return false;
	return strcmp(elf_strptr(file->elf, header.sh_link, symbol.st_name) ?: "", name) == 0;
}

/* Return whether the GOT entry at @address refers to memset(), which returns its first argument. */
static bool is_memset_entry(const struct elf_file *file, uint64_t address)
{
	for (Elf_Scn *section = NULL; address && (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA)
			continue;
		Elf_Data *data = elf_getdata(section, NULL);
		GElf_Rela relocation;
		for (int i = 0; gelf_getrela(data, i, &relocation); i++)
			if (relocation.r_offset == address)
				return is_relocation_of(file, &header, &relocation, "memset");
	}
	return false;
}

static struct malloc_expression make_expression(struct symbolic_value value)
{
	if (value.kind != VALUE_SUM || value.offset != (int16_t)value.offset)
		return (struct malloc_expression){};
	return (struct malloc_expression){ value.offset, regs_get_user_regs_offset(value.base),
					   .is_known = true };
}

/* Note that @edge leads to @block, which returns the value of @result. */
static void add_return(struct analysis *analysis, struct edge *edge, const struct code_block *block,
		       enum reg result)
{
	edge->return_address = block->last_address;
	edge->at_jump = (struct malloc_return){ make_expression(block->regs[result]),
						make_expression(block->regs[REG_SP]) };
	edge->at_return = (struct malloc_return){
		make_expression((struct symbolic_value){ VALUE_SUM, result, 0 }),
		make_expression((struct symbolic_value){ VALUE_SUM, REG_SP, 0 })
	};
	/* posix_memalign() may store its result in the last block. */
	if (!edge->jump_address || !edge->at_jump.result.is_known || !edge->at_jump.sp.is_known ||
	    analysis->function->signature == SIGNATURE_POSIX_MEMALIGN)
		analysis->is_out_of_memory |=
			!map_put(&analysis->probed_returns, block->last_address, 1);
}

/* Return whether the indirect jump that ends @block leaves its function. */
static bool is_tail_call(struct analysis *analysis, const struct code_block *block)
{
	struct fde fde;
	struct rule rule;
	if (get_relative_address(block))
		return true;
	return fde_table_find(&analysis->frames, analysis->file->fd, block->last_address, &fde) ==
		       0 &&
	       fde_compute_rule(&fde, block->last_address, &rule) &&
	       rule.cfa.kind == LOCATION_REGISTER && rule.cfa.reg == REG_SP && rule.cfa.offset == 8;
}

/* Add the edges that leave @block. Returns false if they are unknown. */
static bool expand_block(struct analysis *analysis, const struct code_block *block)
{
	ZydisInstructionCategory category = block->last.info.meta.category;
	uint64_t next_address = block->last_address + block->last.info.length;
	if (category == ZYDIS_CATEGORY_CALL) {
		/* A call that never returns may be followed by another function, or by data. */
		struct fde fde;
		if (fde_table_find(&analysis->frames, analysis->file->fd, block->last_address,
				   &fde) < 0)
			return false;
		if (next_address - fde.start < fde.size)
			add_edge(analysis, (struct edge){ .target = next_address });
		return true;
	}
	/* A function that ends in a tail call of another probed function needs no return. */
	if (is_indirect_jump(&block->last))
		return is_tail_call(analysis, block);
	if (category != ZYDIS_CATEGORY_COND_BR && category != ZYDIS_CATEGORY_UNCOND_BR)
		return true;

	struct edge edge = { .target = get_relative_address(block), .is_taken = true };
	if (is_emulated_jump(&block->last, &edge.condition))
		edge.jump_address = block->last_address;
	add_edge(analysis, edge);
	edge.target = next_address;
	edge.is_taken = false;
	if (category == ZYDIS_CATEGORY_COND_BR)
		add_edge(analysis, edge);
	return true;
}

/* Find the edges of the current function and of its direct tail calls. */
static bool find_edges(struct analysis *analysis)
{
	analysis->edges.count = 0;
	map_free(&analysis->expanded_blocks);
	map_free(&analysis->probed_returns);
	add_edge(analysis, (struct edge){ .target = analysis->function->address });
	for (size_t i = 0; i < analysis->edges.count; i++) {
		struct edge *edge = &analysis->edges.items[i];
		struct code_block block;
		if (!code_execute_block(&analysis->code, edge->target, &analysis->instructions_left,
					&block))
			return false;
		if (block.last.info.mnemonic == ZYDIS_MNEMONIC_RET)
			add_return(analysis, edge, &block, REG_AX);
		else if (is_indirect_jump(&block.last) &&
			 is_memset_entry(analysis->file, get_relative_address(&block)))
			add_return(analysis, edge, &block, REG_DI);
		if (map_get(&analysis->expanded_blocks, block.last_address))
			continue;
		analysis->is_out_of_memory |=
			!map_put(&analysis->expanded_blocks, block.last_address, 1);
		if (!expand_block(analysis, &block))
			return false;
	}
	return true;
}

static void add_return_sites(struct analysis *analysis)
{
	array_for_each(edge, &analysis->edges) {
		if (!edge->return_address)
			continue;
		bool is_return_probed = map_get(&analysis->probed_returns, edge->return_address);
		struct malloc_site *site = get_site(
			analysis, is_return_probed ? edge->return_address : edge->jump_address);
		if (site && is_return_probed) {
			site->returns[true] = edge->at_return;
		} else if (site) {
			site->condition = edge->condition;
			site->returns[edge->is_taken] = edge->at_jump;
		}
	}
}

/* Return whether the instruction at @address is reached only from the function's entry. */
static bool is_only_reached_from_entry(const struct analysis *analysis, uint64_t address)
{
	array_for_each(edge, &analysis->edges)
		if (edge->target > analysis->function->address && edge->target <= address)
			return false;
	return true;
}

static bool are_arguments_intact(const struct code_block *block, enum malloc_signature signature)
{
	static const enum reg regs[] = { REG_DI, REG_SP, REG_SI, REG_DX };
	size_t reg_count = 3;
	if (signature == SIGNATURE_FREE)
		reg_count = 1;
	else if (signature == SIGNATURE_MALLOC)
		reg_count = 2;
	else if (signature == SIGNATURE_POSIX_MEMALIGN)
		reg_count = 4;
	for (size_t i = 0; i < reg_count; i++) {
		struct symbolic_value value = block->regs[regs[i]];
		if (value.kind != VALUE_SUM || value.base != regs[i] || value.offset)
			return false;
	}
	return true;
}

/* Return the cheapest instruction at which to probe the entry, whose block is @block. */
static uint64_t choose_entry_address(struct analysis *analysis, const struct code_block *block)
{
	uint64_t address = analysis->function->address;
	uint8_t condition;
	if (is_emulated_jump(&block->last, &condition) &&
	    are_arguments_intact(block, analysis->function->signature) &&
	    is_only_reached_from_entry(analysis, block->last_address))
		return block->last_address;
	/* ENDBR64 usually precedes a push. */
	if (CODE_MATCHES(&analysis->code, address, "\xf3\x0f\x1e\xfa") &&
	    is_only_reached_from_entry(analysis, address + 4))
		return address + 4;
	return address;
}

/* Return whether @block only jumps to the PLT, or to one of the @function_count @functions. */
static bool is_forwarder(struct analysis *analysis, const struct code_block *block,
			 const struct probed_function *functions, size_t function_count)
{
	if (block->last.info.mnemonic != ZYDIS_MNEMONIC_JMP)
		return false;
	uint64_t target = get_relative_address(block);
	if (is_indirect_jump(&block->last))
		return target != 0;
	for (size_t i = 0; i < function_count; i++)
		if (functions[i].address == target)
			return true;
	struct code_block next;
	return code_execute_block(&analysis->code, target, &analysis->instructions_left, &next) &&
	       is_indirect_jump(&next.last) && get_relative_address(&next);
}

static bool select_segment(struct analysis *analysis, uint64_t address)
{
	array_for_each(segment, &analysis->file->segments) {
		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) ||
		    address - segment->p_vaddr >= segment->p_filesz ||
		    segment->p_offset > UINT32_MAX ||
		    segment->p_filesz > UINT32_MAX - segment->p_offset)
			continue;
		analysis->position.segment =
			(struct elf_extent){ segment->p_vaddr, segment->p_offset,
					     segment->p_filesz };
		cfi_init_code_reader(&analysis->position, &analysis->code);
		return true;
	}
	return false;
}

/* Add the sites of the current function, which is one of @functions. Returns false on failure. */
static bool add_function_sites(struct analysis *analysis, const struct probed_function *functions,
			       size_t function_count)
{
	const struct probed_function *function = analysis->function;
	struct code_block block;
	if (!select_segment(analysis, function->address) ||
	    !code_execute_block(&analysis->code, function->address, &analysis->instructions_left,
				&block))
		return false;
	if (is_forwarder(analysis, &block, functions, function_count))
		return true;
	if (!find_edges(analysis))
		return false;
	struct malloc_site *site = get_site(analysis, choose_entry_address(analysis, &block));
	if (site)
		site->signature = function->signature;
	if (function->signature != SIGNATURE_FREE)
		add_return_sites(analysis);
	return true;
}

static int compare_sites(const void *left_pointer, const void *right_pointer)
{
	const struct malloc_site *left = left_pointer, *right = right_pointer;
	return COMPARE(right->signature, left->signature)
		       ?: COMPARE(left->file_offset, right->file_offset);
}

int probe_sites_find(const struct elf_file *file, const struct probed_function *functions,
		     size_t function_count, struct probe_site_list *sites, struct error *err)
{
	cleanup(free_analysis) struct analysis analysis = {
		.file = file,
		.position = { .file = file, .fd = file->fd },
		.instructions_left = INSTRUCTIONS_MAX,
		.sites = sites,
	};
	fde_table_open_eh_frame(&analysis.frames, file, file->fd);
	for (size_t i = 0; i < function_count; i++) {
		analysis.function = &functions[i];
		if (!add_function_sites(&analysis, functions, function_count))
			return error_set(err, ENOTSUP, "the returns of %s() cannot be found",
					 functions[i].name);
	}
	if (analysis.is_out_of_memory)
		return error_no_memory(err);
	array_sort(&sites->entries, compare_sites);
	return 0;
}
