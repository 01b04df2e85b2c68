/* Parses the input as an ELF file that may contain an allocator. */
#include "daemon/recorder/allocators.h"
#include "libutil/elf_file.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "tests/fuzz/fuzz.h"

#define NAMES "\0mallocx\0free"
/* cmp $64,%rdi; ja 1f; push %rbx; mov (%rdi),%rbx; test %rbx,%rbx; jne 2f; 1: ud2 */
#define MALLOC_START "\x48\x83\xff\x40\x77\x09\x53\x48\x8b\x1f\x48\x85\xdb\x75\x02\x0f\x0b"
/* 2: lea 16(%rbx),%rax; pop %rbx; ret */
#define MALLOC_END "\x48\x8d\x43\x10\x5b\xc3"
/* test %rdi,%rdi; je 1f; mov %rsi,(%rdi); 1: ret */
#define FREE "\x48\x85\xff\x74\x03\x48\x89\x37\xc3"

struct seed {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	Elf64_Shdr sections[3];
	Elf64_Sym symbols[3];
	char names[sizeof(NAMES)];
	char malloc_code[sizeof(MALLOC_START MALLOC_END)], free_code[sizeof(FREE)];
};

static void check_site(const struct malloc_site *site, size_t file_size)
{
	fuzz_require(site->file_offset < file_size);
	fuzz_require(site->condition <= MALLOC_UNCONDITIONAL);
	fuzz_require(site->signature || site->returns[false].result.is_known ||
		     site->returns[true].result.is_known);
	for (size_t i = 0; i < ARRAY_SIZE(site->returns); i++) {
		const struct malloc_return *path = &site->returns[i];
		fuzz_require(path->result.is_known == path->sp.is_known);
		fuzz_require(path->result.register_offset < sizeof(struct user_regs));
	}
}

/* Returns the number of sites. */
static size_t parse_file(const void *data, size_t size)
{
	autoclose int fd = file_create_memfd("allocator", data, size);
	cleanup(elf_file_close) struct elf_file file = {};
	cleanup(array_free) struct probe_site_list sites = {};
	struct error err = {};
	if (elf_file_open(&file, fd) < 0)
		return 0;
	if (allocators_find_sites(&file, true, &sites, &err) < 0) {
		fuzz_require(*err.message);
		return 0;
	}
	array_for_each(site, &sites.entries) {
		check_site(site, size);
		for (const struct malloc_site *other = sites.entries.items; other < site; other++)
			fuzz_require(other->file_offset != site->file_offset);
	}
	return sites.entries.count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	parse_file(data, size);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	const unsigned char function = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC);
	struct seed seed = {
		.header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
					 ELFDATA2LSB, EV_CURRENT },
			    .e_type = ET_DYN,
			    .e_machine = EM_X86_64,
			    .e_phoff = offsetof(struct seed, segment),
			    .e_shoff = offsetof(struct seed, sections),
			    .e_phentsize = sizeof(Elf64_Phdr),
			    .e_phnum = 1,
			    .e_shentsize = sizeof(Elf64_Shdr),
			    .e_shnum = ARRAY_SIZE(seed.sections) },
		.segment = { .p_type = PT_LOAD, .p_flags = PF_X, .p_filesz = sizeof(seed) },
		.sections[1] = { .sh_type = SHT_DYNSYM,
				 .sh_offset = offsetof(struct seed, symbols),
				 .sh_size = sizeof(seed.symbols),
				 .sh_link = 2 },
		.sections[2] = { .sh_type = SHT_STRTAB,
				 .sh_offset = offsetof(struct seed, names),
				 .sh_size = sizeof(seed.names) },
		.symbols[1] = { 1, function, 0, SHN_ABS, offsetof(struct seed, malloc_code), 0 },
		.symbols[2] = { 9, function, 0, SHN_ABS, offsetof(struct seed, free_code), 0 },
		.names = NAMES,
		.malloc_code = MALLOC_START MALLOC_END,
		.free_code = FREE,
	};
	fuzz_require(parse_file(&seed, sizeof(seed)) == 3);
	add(&seed, sizeof(seed));
}
