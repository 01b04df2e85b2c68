/* Parses the input as an ELF file, and looks up a symbol, the build id and a Go function table. */
#include "libutil/cleanup.h"
#include "libutil/elf_go.h"
#include "libutil/file.h"
#include "tests/fuzz/fuzz.h"

#define NAMES "\0.data.rel.ro\0.go.buildinfo\0.go.module\0.rela.dyn"
#define TEXT_ADDRESS 0x4321

/* A Go PIE whose function table has no section, and whose text address is only in a relocation. */
struct seed {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	Elf64_Shdr sections[7];
	uint64_t data[6], module[23];
	Elf64_Rela relocation;
	Elf64_Sym symbols[2];
	char names[56];
};

#define SEED_OFFSET(member) offsetof(struct seed, member)
#define SECTION(name, type, member, entry)                                                         \
	{ name, type, SHF_ALLOC, SEED_OFFSET(member), SEED_OFFSET(member), sizeof(seed.member), 1, \
	  0,	8,    entry }

static const struct seed seed = {
	.header = { ELFMAG "\2\1\1", ET_DYN, EM_X86_64, EV_CURRENT, 0, SEED_OFFSET(segment),
		    SEED_OFFSET(sections), 0, sizeof(Elf64_Ehdr), sizeof(Elf64_Phdr), 1,
		    sizeof(Elf64_Shdr), 7, 1 },
	.segment = { PT_LOAD, PF_R, .p_filesz = sizeof(seed), .p_memsz = sizeof(seed) },
	.sections = { {},
		      SECTION(0, SHT_STRTAB, names, 0),
		      SECTION(1, SHT_PROGBITS, data, 0),
		      SECTION(14, SHT_PROGBITS, data, 0),
		      SECTION(28, SHT_PROGBITS, module, 0),
		      SECTION(39, SHT_RELA, relocation, sizeof(Elf64_Rela)),
		      SECTION(0, SHT_SYMTAB, symbols, sizeof(Elf64_Sym)) },
	.data = { 0, 0x0801000000000000 | GO_MAGIC_1_20 },
	.module = { SEED_OFFSET(data[1]) },
	.relocation = { SEED_OFFSET(module[22]), R_X86_64_RELATIVE, TEXT_ADDRESS },
	.symbols = { [1] = { .st_name = 28, .st_shndx = 4, .st_value = SEED_OFFSET(module) } },
	.names = NAMES,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	autoclose int fd = file_create_memfd("input", data, size);
	cleanup(elf_file_close) struct elf_file file = {};
	bool is_seed = size == sizeof(seed) && memcmp(data, &seed, size) == 0;
	if (elf_file_open(&file, fd) < 0) {
		fuzz_require(!is_seed);
		return 0;
	}
	char id[ELF_BUILD_ID_SIZE];
	elf_file_get_build_id(&file, id);
	fuzz_require(strspn(id, "0123456789abcdef") == strlen(id));

	GElf_Sym symbol;
	struct elf_go go;
	bool has_symbol = elf_file_find_symbol(&file, ".go.module", true, &symbol);
	bool has_table = elf_go_find_table(&file, &go);
	fuzz_require(!has_table || elf_go_is_go_program(&file));
	fuzz_require(!is_seed || (has_symbol && symbol.st_value == SEED_OFFSET(module)));
	fuzz_require(!is_seed || (has_table && go.table.offset == SEED_OFFSET(data[1]) &&
				  go.text_start == TEXT_ADDRESS));
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	add(&seed, sizeof(seed));
}
