#include "daemon/supervisor/usercopy.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>

#include "daemon/bpf/kernel_text.h"
#include "daemon/bpf/objects.h"
#include "libsym/boot.h"
#include "libsym/kallsyms.h"
#include "libutil/buffer.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define BOOT_PARAMETER "hardened_usercopy="
#define CMDLINE_SIZE_MAX 65536
#define X86_CALL 0xe8
#define X86_JUMP 0xe9

DEFINE_CLEANUP(struct bpf_object *, bpf_object__close)

bool usercopy_is_disabled(const char *cmdline)
{
	bool is_disabled = false;
	bool is_quoted = false;
	for (const char *position = cmdline; *position; position++) {
		is_quoted ^= *position == '"';
		if (is_quoted || (position != cmdline && position[-1] != ' '))
			continue;
		/* The remaining words are arguments of init. */
		if (strncmp(position, "-- ", 3) == 0)
			break;
		if (strncmp(position, BOOT_PARAMETER, strlen(BOOT_PARAMETER)) != 0)
			continue;
		const char *value = position + strlen(BOOT_PARAMETER);
		is_disabled = strspn(value, "0nN") || strncasecmp(value, "of", 2) == 0;
	}
	return is_disabled;
}

/* Whether @line is the function @name, or a part or clone of it such as NAME.part.0. */
static bool is_function_or_clone(const struct kallsyms_line *line, const char *name)
{
	size_t length = strlen(name);
	return line->name_length >= length && memcmp(line->name, name, length) == 0 &&
	       (line->name_length == length || line->name[length] == '.');
}

struct usercopy_symbols usercopy_parse_symbols(struct cursor kallsyms)
{
	struct usercopy_symbols symbols = {};
	size_t sized_count = 0;
	for (struct kallsyms_line line; kallsyms_read_line(&kallsyms, &line);) {
		if (line.module_length || !kallsyms_is_code(&line))
			continue;
		symbols.is_readable = true;
		/* The list is in order of address, and a function ends where the next starts. */
		for (; sized_count < symbols.function_count; sized_count++) {
			uint64_t start = symbols.functions[sized_count].address;
			if (line.address <= start)
				break;
			symbols.functions[sized_count].size = line.address - start;
		}

		if (kallsyms_has_name(&line, "find_vmap_area")) {
			symbols.find_vmap_area = line.address;
			symbols.is_lookup_global = line.type == 'T';
		} else if (kallsyms_has_name(&line, "find_vm_area")) {
			symbols.find_vm_area = line.address;
		} else if (symbols.function_count < USERCOPY_FUNCTIONS_MAX &&
			   (is_function_or_clone(&line, "__check_object_size") ||
			    is_function_or_clone(&line, "check_heap_object"))) {
			symbols.functions[symbols.function_count++].address = line.address;
		}
	}
	return symbols;
}

/*
 * This matches bytes without decoding instructions. In a function of a few hundred bytes, a false
 * match of four bytes is very unlikely.
 */
void usercopy_scan_code(struct usercopy_kernel_info *kernel_info, const uint8_t *code, size_t size,
			uint64_t address, uint32_t pagefault_disabled_offset)
{
	for (size_t i = 1; i + sizeof(int32_t) <= size; i++) {
		int32_t displacement;
		memcpy(&displacement, code + i, sizeof(displacement));
		uint64_t target = address + i + sizeof(displacement) + displacement;
		if (code[i - 1] == X86_CALL || code[i - 1] == X86_JUMP)
			kernel_info->calls_lookup |=
				target == kernel_info->symbols.find_vmap_area ||
				target == kernel_info->symbols.find_vm_area;
		else if ((uint32_t)displacement == pagefault_disabled_offset)
			kernel_info->tests_pagefault_disabled = true;
	}
}

static bool is_fixed_version(struct kernel_version version)
{
	if (version.major == 6 && version.minor == 1)
		return version.patch >= 36;
	return kernel_version_is_at_least(version, 6, 3, 10);
}

static bool may_have_lookup(const struct usercopy_kernel_info *kernel_info)
{
	struct kernel_version version = kernel_info->version;
	/*
	 * Link-time optimization may have inlined the lookup, so the absence of a call proves
	 * nothing.
	 */
	if (!version.major || kernel_version_is_at_least(version, 5, 19, 0))
		return true;
	if (kernel_info->is_code_scanned)
		return kernel_info->calls_lookup;
	if (kernel_info->symbols.is_readable)
		return kernel_info->symbols.is_lookup_global;
	/* RHEL 9 and SLES 15 report 5.14, and backport from much later releases. */
	return version.major == 5 && version.minor == 14;
}

bool usercopy_can_deadlock(const struct usercopy_kernel_info *kernel_info)
{
	if (is_fixed_version(kernel_info->version) || kernel_info->is_disabled_at_boot)
		return false;
	if (kernel_info->symbols.is_readable && !kernel_info->symbols.function_count)
		return false;
	if (kernel_info->is_code_scanned && kernel_info->tests_pagefault_disabled)
		return false;
	return may_have_lookup(kernel_info);
}

static bool read_kernel_text(struct bpf_object *object, uint64_t address, uint64_t size,
			     struct kernel_text *text)
{
	const uint64_t arguments[] = { address, size };
	LIBBPF_OPTS(bpf_test_run_opts, run_options, .ctx_in = arguments,
		    .ctx_size_in = sizeof(arguments));
	int program_fd = bpf_program__fd(bpf_object__next_program(object, NULL));
	return bpf_prog_test_run_opts(program_fd, &run_options) == 0 && run_options.retval == 0 &&
	       bpf_map__lookup_elem(bpf_object__find_map_by_name(object, ".bss"), &(uint32_t){},
				    sizeof(uint32_t), text, sizeof(*text), 0) == 0;
}

/* Returns whether all functions in @kernel_info->symbols could be read. */
static bool scan_functions(struct usercopy_kernel_info *kernel_info)
{
	const struct usercopy_symbols *symbols = &kernel_info->symbols;
	if (!symbols->function_count || !symbols->functions[0].address)
		return false;
	cleanup(bpf_object__close_p) struct bpf_object *object =
		bpf_object__open_mem(kernel_text_object, sizeof(kernel_text_object), NULL);
	if (!object || bpf_object__load(object) < 0)
		return false;
	for (size_t i = 0; i < symbols->function_count; i++) {
		uint64_t address = symbols->functions[i].address, size = symbols->functions[i].size;
		struct kernel_text text;
		if (!size || !read_kernel_text(object, address, size, &text))
			return false;
		usercopy_scan_code(kernel_info, text.code, size, address,
				   text.pagefault_disabled_offset);
	}
	return true;
}

int usercopy_check_kernel(struct error *err)
{
	struct usercopy_kernel_info kernel_info = { .version = kernel_version_read() };
	if (is_fixed_version(kernel_info.version))
		return 0;

	cleanup(buffer_free) struct buffer cmdline = {}, kallsyms = {};
	if (file_read_path(AT_FDCWD, "/proc/cmdline", &cmdline, CMDLINE_SIZE_MAX) == 0)
		kernel_info.is_disabled_at_boot = usercopy_is_disabled(buffer_get_text(&cmdline));
	if (file_read_path(AT_FDCWD, BOOT_KALLSYMS_PATH, &kallsyms, KALLSYMS_SIZE_MAX) == 0)
		kernel_info.symbols =
			usercopy_parse_symbols(cursor_create(kallsyms.data, kallsyms.size));
	kernel_info.is_code_scanned = scan_functions(&kernel_info);
	if (!usercopy_can_deadlock(&kernel_info))
		return 0;
	if (kernel_info.is_code_scanned)
		return error_set(
			err, EDEADLK,
			"BPF can deadlock this kernel in copy_from_user_nofault(); upgrade "
			"it (the fix is in Linux 6.1.36, 6.3.10 and 6.4)");
	return error_set(err, EDEADLK,
			 "BPF may deadlock this kernel, and " BOOT_KALLSYMS_PATH
			 " is too restricted "
			 "to check for the fix; upgrade to Linux 6.1.36 or 6.4");
}
