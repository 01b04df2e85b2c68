/*
 * Names PLT stubs. Stub layouts differ between linkers, but each stub jumps through one GOT slot,
 * and the relocation of that slot identifies the callee.
 */
#include "pp/worker/object.h"
#include "pp/worker/readers.h"

const char *const plt_sections[4] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };

struct stubs {
	struct candidate_list *candidates;
	const struct object *binary;
	struct map resolvers; /* index of the preferred candidate plus 1, by address */
	struct map targets;   /* stub name, by GOT slot address */
	uint64_t got_address; /* value of %ebx in 32-bit code */
};

static void free_stubs(struct stubs *stubs)
{
	map_free(&stubs->resolvers);
	map_free(&stubs->targets);
}

static void find_resolvers(struct stubs *stubs)
{
	const struct symbol_candidate *entries = stubs->candidates->entries.items;
	array_for_each(candidate, &stubs->candidates->entries) {
		uint64_t resolver_index = candidate->is_ifunc_resolver
						  ? map_get(&stubs->resolvers, candidate->address)
						  : 0;
		if (candidate->is_ifunc_resolver &&
		    (!resolver_index ||
		     candidates_has_better_name(candidate, &entries[resolver_index - 1])))
			check_alloc(map_put(&stubs->resolvers, candidate->address,
					    candidate - entries + 1));
	}
}

static void add_target(struct stubs *stubs, uint64_t slot, const char *name, size_t length)
{
	cleanup(buffer_free) struct buffer text = {};
	buffer_printf(&text, "%.*s@plt", (int)MIN(length, FUNCTION_NAME_MAX - 4), name);
	const char *interned = check_alloc(
		pool_intern_string(&stubs->candidates->strings, buffer_get_text(&text)));
	check_alloc(map_put_pointer(&stubs->targets, slot, interned));
}

static void add_indirect_target(struct stubs *stubs, const GElf_Rela *relocation, bool has_addend)
{
	struct cursor slot = object_get_bytes_at(stubs->binary, relocation->r_offset);
	uint64_t resolver_index =
		map_get(&stubs->resolvers,
			has_addend ? (uint64_t)relocation->r_addend : cursor_read_u32(&slot));
	if (!resolver_index)
		return;
	const struct symbol_candidate *resolver =
		&stubs->candidates->entries.items[resolver_index - 1];
	add_target(stubs, relocation->r_offset, resolver->name, resolver->name_length);
}

static void read_relocations(struct stubs *stubs, Elf_Scn *section, const GElf_Shdr *header)
{
	Elf *elf = stubs->binary->file.elf;
	bool has_addend = header->sh_type == SHT_RELA;
	Elf_Scn *table = elf_getscn(elf, header->sh_link);
	GElf_Shdr table_header = {};
	gelf_getshdr(table, &table_header);
	Elf_Data *data = elf_getdata(section, NULL), *symbols = elf_getdata(table, NULL);
	GElf_Rela relocation;
	GElf_Rel rel;
	for (int i = 0;
	     has_addend ? !!gelf_getrela(data, i, &relocation) : !!gelf_getrel(data, i, &rel);
	     i++) {
		if (!has_addend)
			relocation = (GElf_Rela){ rel.r_offset, rel.r_info, 0 };
		unsigned int type = GELF_R_TYPE(relocation.r_info);
		if (type == (has_addend ? R_X86_64_IRELATIVE : R_386_IRELATIVE))
			add_indirect_target(stubs, &relocation, has_addend);
		/* These two relocation types have the same values on i386. */
		GElf_Sym symbol;
		if ((type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) ||
		    !gelf_getsym(symbols, GELF_R_SYM(relocation.r_info), &symbol))
			continue;
		const char *name = elf_strptr(elf, table_header.sh_link, symbol.st_name);
		if (name && *name)
			add_target(stubs, relocation.r_offset, name, strlen(name));
	}
}

static bool skip_bytes(struct cursor *code, const char *bytes, size_t operand_size)
{
	size_t length = strlen(bytes);
	return cursor_get_remaining(code) >= length &&
	       memcmp(code->data + code->offset, bytes, length) == 0 &&
	       cursor_read_bytes(code, length + operand_size);
}

/*
 * Return the GOT slot used by the stub at the start of @code, or 0 if it is not a stub. @address is
 * the address of @code.
 */
static uint64_t decode_stub(const struct stubs *stubs, struct cursor *code, uint64_t address)
{
	bool is_64_bit = stubs->binary->file.header.e_machine == EM_X86_64;
	if (!skip_bytes(code, "\xf3\x0f\x1e\xfa", 0)) /* endbr64 */
		skip_bytes(code, "\xf3\x0f\x1e\xfb", 0);
	skip_bytes(code, is_64_bit ? "\x41\xbb" : "\xb9", 4); /* mold: mov $index, %r11d or %ecx */
	skip_bytes(code, "\xf2", 0);			      /* bnd */
	if (!is_64_bit && skip_bytes(code, "\xff\xa3", 0))    /* jmp *disp(%ebx) */
		return (uint32_t)(stubs->got_address + cursor_read_u32(code));
	if (!skip_bytes(code, "\xff\x25", 0))
		return 0;
	uint32_t operand = cursor_read_u32(code);
	return is_64_bit ? address + code->offset + (int32_t)operand : operand;
}

/* Add a candidate for each stub in @extent. Stubs are 8 or 16 bytes long. */
static void read_section(struct stubs *stubs, const struct elf_extent *extent)
{
	struct cursor code = object_get_extent(stubs->binary->bytes, extent);
	size_t initial_count = stubs->candidates->entries.count;
	for (size_t offset = 0; offset < code.size; offset += 8) {
		struct cursor stub = cursor_create(code.data + offset, code.size - offset);
		uint64_t address = extent->address + offset;
		uint64_t slot = decode_stub(stubs, &stub, address);
		if (!slot || stub.failed)
			continue;
		struct candidate_list *candidates = stubs->candidates;
		if (candidates->entries.count > initial_count) {
			struct symbol_candidate *previous =
				&candidates->entries.items[candidates->entries.count - 1];
			previous->size = MIN(previous->size, address - previous->address);
		}
		const char *name = map_get_pointer(&stubs->targets, slot);
		candidates_add_symbol(candidates,
				      &(struct symbol_candidate){
					      address, MIN(16, code.size - offset), name ?: "",
					      name ? strlen(name) : 0,
					      .kind = name ? CANDIDATE_SIZED : CANDIDATE_UNWIND });
		offset += stub.offset > 8 ? 8 : 0;
	}
}

void read_plt(struct candidate_list *candidates, const struct object *binary)
{
	const struct elf_file *file = &binary->file;
	if (file->header.e_machine != EM_X86_64 && file->header.e_machine != EM_386)
		return;
	cleanup(free_stubs) struct stubs stubs = { candidates, binary, .got_address = 0 };
	struct elf_extent extent;
	if (elf_file_find_section(file, ".got.plt", &extent) ||
	    elf_file_find_section(file, ".got", &extent))
		stubs.got_address = extent.address;
	find_resolvers(&stubs);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;
		if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_ALLOC) &&
		    (header.sh_type == SHT_RELA || header.sh_type == SHT_REL))
			read_relocations(&stubs, section, &header);
	}
	for (size_t i = 0; i < ARRAY_SIZE(plt_sections); i++)
		if (elf_file_find_section(file, plt_sections[i], &extent))
			read_section(&stubs, &extent);
}
