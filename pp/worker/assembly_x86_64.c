/* Handles the "assembly" request (libpp/annotate/code.c). The only user of libopcodes. */
#include <dis-asm.h>
#include <stdarg.h>

#include "pp/worker/request_handlers.h"

struct instruction_text {
	char text[256];
	size_t length;
	uint64_t target;
};

__attribute__((format(printf, 2, 0))) static int append_text(struct instruction_text *output,
							     const char *format, va_list args)
{
	size_t remaining = sizeof(output->text) - output->length;
	int length;
	/* Fast path: libopcodes uses this format for most text, and vsnprintf() is slow. */
	if (strcmp(format, "%.*s") == 0) {
		size_t precision = va_arg(args, int);
		const char *text = va_arg(args, const char *);
		length = strnlen(text, MIN(precision, remaining - 1));
		*(char *)mempcpy(output->text + output->length, text, length) = 0;
	} else {
		length = vsnprintf(output->text + output->length, remaining, format, args);
	}
	output->length += MIN((size_t)MAX(length, 0), remaining - 1);
	return length;
}

__attribute__((format(printf, 2, 3))) static int print_plain(void *output, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	int length = append_text(output, format, args);
	va_end(args);
	return length;
}

__attribute__((format(printf, 3, 4))) static int
print_styled(void *output, [[maybe_unused]] enum disassembler_style style, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	int length = append_text(output, format, args);
	va_end(args);
	return length;
}

static void print_address(bfd_vma address, struct disassemble_info *info)
{
	struct instruction_text *output = info->stream;
	output->target = address;
	print_plain(output, "%llx", (unsigned long long)address);
}

static void disassemble_range(struct disassemble_info *info, uint64_t address, struct cursor code,
			      struct buffer *out)
{
	disassembler_ftype decode = disassembler(info->arch, false, info->mach, NULL);
	if (!decode)
		confine_exit_with_error("libopcodes was built without x86 support");
	struct instruction_text *text = info->stream;
	info->buffer = (bfd_byte *)code.data;
	info->buffer_vma = address;
	info->buffer_length = code.size;
	while (cursor_get_remaining(&code)) {
		text->text[0] = text->length = text->target = 0;
		int length = decode(address + code.offset, info);
		if (length <= 0 || (size_t)length > cursor_get_remaining(&code))
			break;
		buffer_add_u8(out, length);
		buffer_add(out, cursor_read_bytes(&code, length), length);
		buffer_add_uleb(out, text->target);
		buffer_add_string(out, text->text);
	}
	buffer_add_u8(out, 0);
}

void handle_assembly_request(struct elf_target *target, struct cursor request, struct buffer *out)
{
	const struct object *binary =
		image_is_dynsym(target->build.info.kind) ? NULL : elf_target_get_binary(target);
	unsigned int elf_machine = binary ? binary->file.header.e_machine : EM_X86_64;
	if (elf_machine != EM_X86_64 && elf_machine != EM_386)
		confine_exit_with_error("the binary is not x86 code (ELF machine %u)", elf_machine);

	struct instruction_text text;
	struct disassemble_info info;
	init_disassemble_info(&info, &text, print_plain, print_styled);
	info.arch = bfd_arch_i386;
	info.mach = elf_machine == EM_386 ? bfd_mach_i386_i386 : bfd_mach_x86_64;
	info.endian = BFD_ENDIAN_LITTLE;
	info.print_address_func = print_address;
	info.disassembler_options = cursor_read_string(&request);
	disassemble_init_for_target(&info);

	while (cursor_get_remaining(&request)) {
		uint64_t address = cursor_read_u64(&request), size = cursor_read_uleb(&request);
		struct cursor code = cursor_create(NULL, 0);
		if (cursor_read_u8(&request))
			code = cursor_read_slice(&request, size);
		else if (binary)
			code = object_get_bytes_at(binary, address);
		disassemble_range(&info, address, cursor_create(code.data, MIN(code.size, size)),
				  out);
	}
}
