/* The access models and relocations are specified in "ELF Handling For Thread-Local Storage". */
#include "daemon/runtime/tls.h"

#include "libutil/cleanup.h"
#include "libutil/cursor.h"
#include "libutil/file.h"

#define BLOCK_SIZE_MAX (1 << 30)
#define RELOCATIONS_SIZE_MAX (64 << 20)
#define FUNCTION_SIZE_MAX 256

/*
 * A GOT entry that the loader fills with the module id or offset of one of the image's variables.
 */
struct got_slot {
	uint64_t address;	 /* link-time */
	uint32_t type;		 /* relocation type */
	bool is_module_relative; /* the relocation has no symbol */
	uint64_t offset;	 /* offset of the variable in the TLS block */
};

struct tls_image {
	const struct binary *binary;
	bool is_program;
	/* Size of the TLS block, including the padding up to the FS base that an executable has. */
	uint64_t size;
	ARRAY(struct got_slot) slots;
};

static void tls_image_close(struct tls_image *image)
{
	array_free(&image->slots);
}

static void add_slot(struct tls_image *image, const GElf_Shdr *header, const Elf64_Rela *relocation)
{
	uint32_t type = ELF64_R_TYPE(relocation->r_info), index = ELF64_R_SYM(relocation->r_info);
	if (type != R_X86_64_DTPMOD64 && type != R_X86_64_TPOFF64 && type != R_X86_64_TLSDESC)
		return;
	Elf_Data *symbols =
		elf_getdata(elf_getscn(image->binary->file->elf, header->sh_link), NULL);
	GElf_Sym symbol = {};
	if (index && (!gelf_getsym(symbols, index, &symbol) || symbol.st_shndx == SHN_UNDEF))
		return;
	struct got_slot *slot = array_add(&image->slots);
	if (slot)
		*slot = (struct got_slot){ relocation->r_offset, type, !index,
					   symbol.st_value + relocation->r_addend };
}

/* Read the relocations in chunks. libelf would load the entire table, which is 17 MB in PyPy. */
static void add_slots(struct tls_image *image, const GElf_Shdr *header)
{
	Elf64_Rela chunk[1024];
	for (uint64_t offset = 0; offset < header->sh_size; offset += sizeof(chunk)) {
		size_t size = MIN(sizeof(chunk), header->sh_size - offset);
		if (file_read_at(image->binary->file->fd, chunk, size, header->sh_offset + offset) <
		    0)
			return;
		for (size_t i = 0; i < size / sizeof(*chunk); i++)
			add_slot(image, header, &chunk[i]);
	}
}

static int tls_image_open(struct tls_image *image, const struct binary *binary, struct error *err)
{
	const struct elf_file *file = binary->file;
	image->binary = binary;
	const GElf_Phdr *block = elf_file_find_segment(file, PT_TLS);
	if (!block || block->p_memsz > BLOCK_SIZE_MAX || block->p_align > BLOCK_SIZE_MAX)
		return error_set(err, ENOENT, "%s has no thread-local data", binary->image->path);
	image->size = block->p_memsz +
		      (-(block->p_vaddr + block->p_memsz) & (MAX(block->p_align, 1) - 1));
	/* A program that was started as an argument of ld.so is not process->program. */
	image->is_program = file->header.e_type == ET_EXEC ||
			    binary->image == binary->process->program.image ||
			    (elf_file_find_segment(file, PT_INTERP) &&
			     !strstr(binary->image->base_name, ".so"));
	if (image->is_program)
		return 0;

	uint64_t remaining_size = RELOCATIONS_SIZE_MAX;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA ||
		    !(header.sh_flags & SHF_ALLOC) || header.sh_size > remaining_size)
			continue;
		remaining_size -= header.sh_size;
		add_slots(image, &header);
	}
	return 0;
}

static uint16_t get_dtv_slot_size(const struct process *process)
{
	array_for_each(mapping, &process->mappings)
		if (mapping->image && strncmp(mapping->image->base_name, "ld-musl-", 8) == 0)
			return TLS_SLOT_MUSL;
	return TLS_SLOT_GLIBC;
}

/*
 * Any one @slot determines the location of the entire TLS block. Returns false if the loader has
 * not filled the slot yet.
 */
static bool compute_location_from_slot(const struct tls_image *image, const struct got_slot *slot,
				       uint64_t offset, struct tls_location *location)
{
	/*
	 * A TLS descriptor is a function and its argument: an offset or a pointer to the module id.
	 */
	bool is_descriptor = slot->type == R_X86_64_TLSDESC;
	int64_t word =
		process_read_word(image->binary->process,
				  image->binary->bias + slot->address + (is_descriptor ? 8 : 0));
	if (slot->type != R_X86_64_DTPMOD64 && word < 0 && word > -BLOCK_SIZE_MAX) {
		*location = (struct tls_location){ .offset = word - slot->offset + offset };
		return true;
	}
	if (is_descriptor)
		word = process_read_word(image->binary->process, word);
	if (slot->type == R_X86_64_TPOFF64 || word <= 0 || word > UINT16_MAX)
		return false;
	*location =
		(struct tls_location){ offset, word, get_dtv_slot_size(image->binary->process) };
	return true;
}

static int compute_location(const struct tls_image *image, uint64_t offset,
			    struct tls_location *location, struct error *err)
{
	const char *path = image->binary->image->path;
	if (offset >= image->size || (!image->is_program && !image->slots.count))
		return error_set(err, ENOENT, "cannot locate the thread-local data of %s", path);
	if (image->is_program) {
		*location = (struct tls_location){ .offset = offset - image->size };
		return 0;
	}

	/* Prefer a static offset: code that uses one never fills in the thread's DTV entry. */
	const struct got_slot *best = image->slots.items;
	array_for_each(slot, &image->slots)
		if (slot->type == R_X86_64_TPOFF64 ||
		    (best->type != R_X86_64_TPOFF64 && slot->is_module_relative))
			best = slot;
	if (!compute_location_from_slot(image, best, offset, location))
		return error_set(err, EAGAIN, "%s is not relocated yet", path);
	return 0;
}

int tls_find_by_offset(const struct binary *binary, uint64_t offset, struct tls_location *location,
		       struct error *err)
{
	cleanup(tls_image_close) struct tls_image image = {};
	int ret = tls_image_open(&image, binary, err);
	if (ret)
		return ret;
	return compute_location(&image, offset, location, err);
}

int tls_find_symbol(const struct binary *binary, const char *name, struct tls_location *location,
		    struct error *err)
{
	GElf_Sym symbol;
	if (!elf_file_find_symbol(binary->file, name, true, &symbol) ||
	    GELF_ST_TYPE(symbol.st_info) != STT_TLS)
		return error_set(err, ENOENT, "%s has no thread-local variable %s",
				 binary->image->path, name);
	return tls_find_by_offset(binary, symbol.st_value, location, err);
}

/* Advance @code past @bytes if they are next. Returns whether they were. */
static bool skip_bytes(struct cursor *code, const char *bytes, size_t size)
{
	return cursor_get_remaining(code) >= size &&
	       memcmp(code->data + code->offset, bytes, size) == 0 && cursor_read_bytes(code, size);
}
#define SKIP(code, literal) skip_bytes(code, literal, sizeof(literal) - 1)

/*
 * Find the constant that the next few instructions add to %rax, either with `add` or as the
 * disp32(%rax) operand of `mov` or `lea`.
 */
static bool decode_rax_displacement(struct cursor code, int64_t *displacement)
{
	for (unsigned int i = 0; i < 24 && cursor_get_remaining(&code) >= 6; i++, code.offset++) {
		const uint8_t *bytes = code.data + code.offset;
		bool is_mov_or_lea = (bytes[0] & 0xfb) == 0x48 && (bytes[2] & 0xc7) == 0x80 &&
				     (bytes[1] == 0x89 || bytes[1] == 0x8b || bytes[1] == 0x8d);
		if (is_mov_or_lea ? cursor_read_bytes(&code, 3) != NULL : SKIP(&code, "\x48\x05")) {
			*displacement = (int32_t)cursor_read_u32(&code);
			return !code.failed;
		}
	}
	return false;
}

/* If the instruction at @code is an executable's TLS access, set *@offset and return true. */
static bool decode_program_access(const struct tls_image *image, struct cursor code,
				  uint64_t *offset)
{
	int64_t fs_offset;
	if (SKIP(&code, "\x64\x48") || SKIP(&code, "\x64\x4c")) {
		/*
		 * Match any opcode with the operand %fs:disp32. A displacement of 0 loads the base.
		 */
		cursor_read_bytes(&code, 1);
		if ((cursor_read_u16(&code) & 0xffc7) != 0x2504)
			return false;
		fs_offset = (int32_t)cursor_read_u32(&code);
		if (!fs_offset && !decode_rax_displacement(code, &fs_offset))
			return false;
	} else if (SKIP(&code, "\x48\xc7") && (cursor_read_u8(&code) & 0xf8) == 0xc0) {
		/*
		 * Match mov $imm32,%reg (a GOT load relaxed by the linker), followed by a %fs
		 * access.
		 */
		fs_offset = (int32_t)cursor_read_u32(&code);
		if (!memchr(code.data + code.offset, 0x64, MIN(cursor_get_remaining(&code), 8)))
			return false;
	} else {
		return false;
	}
	*offset = image->size + fs_offset;
	return !code.failed && *offset < image->size;
}

/* Like decode_program_access(), for library code that starts at the link-time address @start. */
static bool decode_library_access(const struct tls_image *image, struct cursor code, uint64_t start,
				  uint64_t *offset)
{
	/* Match a lea or mov with the operand disp32(%rip). */
	uint8_t prefix = cursor_read_u8(&code), opcode = cursor_read_u8(&code),
		operands = cursor_read_u8(&code);
	int32_t displacement = cursor_read_u32(&code);
	if (code.failed || (prefix & 0xfb) != 0x48 || (opcode != 0x8d && opcode != 0x8b) ||
	    (operands & 0xc7) != 0x05)
		return false;
	array_for_each(slot, &image->slots) {
		if (slot->address != start + code.offset + displacement)
			continue;
		*offset = slot->offset;
		if (slot->type != R_X86_64_DTPMOD64 || !slot->is_module_relative)
			return true;
		/*
		 * The general dynamic model pads its call, and stores the offset after the module
		 * id.
		 */
		if (SKIP(&code, "\x66"))
			return binary_read(image->binary, slot->address + 8, offset,
					   sizeof(*offset));
		/* The local dynamic model adds the offset to the result of the call. */
		return decode_rax_displacement(code, (int64_t *)offset);
	}
	return false;
}

int tls_find_in_function(const struct binary *binary, const char *function,
			 struct tls_location *location, struct error *err)
{
	cleanup(tls_image_close) struct tls_image image = {};
	int status = tls_image_open(&image, binary, err);
	if (status < 0)
		return status;
	GElf_Sym symbol;
	uint8_t bytes[FUNCTION_SIZE_MAX];
	if (!elf_file_find_symbol(binary->file, function, true, &symbol) ||
	    symbol.st_size > sizeof(bytes) ||
	    !binary_read(binary, symbol.st_value, bytes, symbol.st_size))
		return error_set(err, ENOENT, "%s: function %s is missing or too long to decode",
				 binary->image->path, function);

	unsigned int match_count = 0;
	uint64_t matched_offset = 0, offset;
	for (struct cursor code = cursor_create(bytes, symbol.st_size); cursor_get_remaining(&code);
	     code.offset++) {
		if (!(image.is_program
			      ? decode_program_access(&image, code, &offset)
			      : decode_library_access(&image, code, symbol.st_value, &offset)))
			continue;
		match_count += !match_count || offset != matched_offset;
		matched_offset = offset;
	}
	if (match_count != 1)
		return error_set(
			err, ENOENT,
			"function %s in %s does not access exactly one thread-local variable",
			function, binary->image->path);
	return compute_location(&image, matched_offset, location, err);
}
