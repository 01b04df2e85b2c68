#include "daemon/unwind/cfi.h"

#include <errno.h>

#include "daemon/arch/arch.h"
#include "libutil/file.h"

#define INSTRUCTIONS_MAX 4000

struct cfi *cfi_create(const struct elf_file *file, int fd)
{
	struct cfi *cfi = calloc(1, sizeof(*cfi));
	if (cfi)
		fde_table_open_eh_frame(&cfi->eh_frame, file, fd);
	return cfi;
}

void cfi_destroy(struct cfi *cfi)
{
	if (!cfi)
		return;
	map_for_each(slot, &cfi->rules)
		if (!(slot->value & CFI_PACKED) && slot->value != CFI_NO_RULE)
			free(slot->pointer);
	map_free(&cfi->rules);
	map_free(&cfi->call_kinds);
	fde_table_close(&cfi->eh_frame);
	fde_table_close(&cfi->debug_frame);
	free(cfi);
}

size_t cfi_get_memory_usage(const struct cfi *cfi)
{
	if (!cfi)
		return 0;
	return sizeof(*cfi) + cfi->rules_size + fde_table_get_memory_usage(&cfi->eh_frame) +
	       fde_table_get_memory_usage(&cfi->debug_frame) +
	       (cfi->rules.capacity + cfi->call_kinds.capacity) * sizeof(struct map_slot);
}

static bool read_segment(void *source, uint64_t address, void *data, size_t size)
{
	const struct cfi_position *position = source;
	uint64_t offset = address - position->segment.address + position->segment.offset;
	return file_read_at(position->fd, data, size, offset) == 0;
}

void cfi_init_code_reader(const struct cfi_position *position, struct code_reader *code)
{
	*code = (struct code_reader){
		.read = read_segment,
		.source = (void *)position,
		.start = position->segment.address,
		.end = position->segment.address + position->segment.size,
		.word_size = position->file->header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8,
	};
}

/* Return the packed form of @rule, or 0 if it cannot be packed. */
static uint64_t pack_rule(const struct rule *rule)
{
	static const uint8_t saved_regs[] = ABI_SAVED_REGS;
	const struct location *cfa = &rule->cfa, *pc = &rule->regs[REG_PC];
	if (rule->flags || cfa->kind != LOCATION_REGISTER || cfa->offset < 8 ||
	    (cfa->reg != REG_SP && cfa->reg != ABI_FRAME_POINTER) || pc->kind != LOCATION_AT_CFA ||
	    pc->offset != -8)
		return 0;
	for (enum reg reg = 0; reg < REG_PC; reg++)
		if (rule->regs[reg].kind != LOCATION_SAME &&
		    !(abi_get_callee_saved_mask(8) >> reg & 1))
			return 0;

	uint64_t word = CFI_PACKED | (cfa->reg == REG_SP ? 0 : CFI_FROM_FRAME_POINTER) |
			(uint64_t)cfa->offset << CFI_OFFSET_SHIFT;
	for (size_t i = 0; i < sizeof(saved_regs); i++) {
		const struct location *location = &rule->regs[saved_regs[i]];
		if (location->kind == LOCATION_SAME)
			continue;
		uint64_t slot = -(int64_t)location->offset / 8;
		if (location->kind != LOCATION_AT_CFA || location->offset % 8 || !slot ||
		    slot >> CFI_SLOT_BITS)
			return 0;
		word |= slot << (CFI_SLOTS_SHIFT + i * CFI_SLOT_BITS);
	}
	return word;
}

static uint8_t *copy_expression(struct location *location, uint8_t *destination)
{
	if (location->kind == LOCATION_EXPRESSION || location->kind == LOCATION_AT_EXPRESSION)
		location->code = memcpy(destination, location->code, location->size);
	return destination + location->size;
}

/* Cache a copy of @rule under @key. Its expressions are stored after it in the same allocation. */
static bool cache_unpacked_rule(struct cfi *cfi, uint64_t key, const struct rule *rule)
{
	size_t size = sizeof(*rule) + rule->cfa.size;
	for (enum reg reg = 0; reg < REG_COUNT; reg++)
		size += rule->regs[reg].size;
	struct rule *copy = malloc(size);
	if (!copy || !map_put_pointer(&cfi->rules, key, copy)) {
		free(copy);
		return false;
	}
	*copy = *rule;
	uint8_t *next = copy_expression(&copy->cfa, (uint8_t *)(copy + 1));
	for (enum reg reg = 0; reg < REG_COUNT; reg++)
		next = copy_expression(&copy->regs[reg], next);
	cfi->rules_size += size;
	return true;
}

static int find_fde(struct cfi *cfi, const struct cfi_position *position, struct fde *fde)
{
	uint64_t address = position->pc - !position->is_exact;
	int status = fde_table_find(&cfi->eh_frame, position->fd, address, fde);
	if (status != -ENOENT)
		return status;
	if (!cfi->is_debug_frame_open)
		fde_table_open_debug_frame(&cfi->debug_frame, position->file);
	cfi->is_debug_frame_open = true;
	return fde_table_find(&cfi->debug_frame, position->fd, address, fde);
}

static bool get_stub_rule(const struct cfi_position *position, struct rule *rule)
{
	struct code_reader code;
	cfi_init_code_reader(position, &code);
	return code_get_stub_rule(&code, position->pc, position->is_exact, rule);
}

static bool get_rule_from_fde(const struct cfi_position *position, const struct fde *fde,
			      struct rule *rule)
{
	/*
	 * If the return address is the start of a stub, the preceding byte may belong to an
	 * unrelated function.
	 */
	if (!position->is_exact && position->pc == fde->start + fde->size &&
	    get_stub_rule(position, rule))
		return true;
	if (!fde_compute_rule(fde, position->pc - !position->is_exact, rule))
		return false;
	/*
	 * The CFI of some _start functions does not mark the outermost frame. A library's entry
	 * point is not a root.
	 */
	const struct elf_file *file = position->file;
	if (fde->start == file->header.e_entry &&
	    (file->header.e_type == ET_EXEC || elf_file_find_segment(file, PT_INTERP)))
		rule->regs[REG_PC].kind = LOCATION_UNDEFINED;
	return true;
}

static bool infer_rule_from_code(const struct cfi_position *position, struct rule *rule)
{
	struct code_reader code;
	cfi_init_code_reader(position, &code);
	if (code_get_stub_rule(&code, position->pc, position->is_exact, rule) ||
	    code_infer_rule(&code, position->pc, position->is_exact, INSTRUCTIONS_MAX, rule))
		return true;
	/*
	 * Code at the ELF entry point that never returns was started by the kernel, so it is the
	 * root.
	 */
	*rule = (struct rule){ .regs[REG_PC].kind = LOCATION_UNDEFINED };
	uint64_t entry = position->file->header.e_entry;
	return entry && code_is_in_entry_block(&code, entry, position->pc);
}

bool cfi_compute_rule(struct cfi *cfi, const struct cfi_position *position, uint64_t key)
{
	struct fde fde;
	struct rule rule;
	int status = find_fde(cfi, position, &fde);
	if (status == -ENOMEM)
		return false;
	if (!(status == 0 && get_rule_from_fde(position, &fde, &rule)) &&
	    !infer_rule_from_code(position, &rule))
		return map_put(&cfi->rules, key, CFI_NO_RULE);
	uint64_t word = cfi->eh_frame.section.word_size == 8 ? pack_rule(&rule) : 0;
	return word ? map_put(&cfi->rules, key, word) : cache_unpacked_rule(cfi, key, &rule);
}

bool cfi_compute_rule_from_call(struct cfi *cfi, const struct cfi_position *call, uint64_t pc,
				uint64_t key)
{
	struct code_reader code;
	struct rule rule;
	uint64_t entry;
	cfi_init_code_reader(call, &code);
	if (code_find_call_before(&code, call->pc, &entry) == CALL_DIRECT &&
	    code_infer_rule_from_entry(&code, entry, pc, &rule))
		return cache_unpacked_rule(cfi, key, &rule);
	return map_put(&cfi->rules, key, CFI_NO_RULE);
}
