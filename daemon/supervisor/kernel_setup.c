#include "daemon/supervisor/kernel_setup.h"

#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>

#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/options.h"
#include "libsym/boot.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* @path comes from --vmlinux, so the file is as trusted as the command line. */
static int check_vmlinux(struct kernel_info *kernel, const char *path, struct error *err)
{
	autoclose int fd = file_open_regular(AT_FDCWD, path, 0);
	if (fd < 0 || !(kernel->path = realpath(path, NULL)))
		return error_sys(err, fd < 0 ? -fd : errno, "cannot open %s", path);
	cleanup(elf_file_close) struct elf_file file = {};
	if (elf_file_open(&file, fd) < 0)
		return error_set(err, ENOEXEC,
				 "%s is not an ELF file; --vmlinux needs the uncompressed kernel",
				 path);
	char id[ELF_BUILD_ID_SIZE];
	elf_file_get_build_id(&file, id);
	if (*kernel->build_id && strcmp(id, kernel->build_id) != 0)
		return error_set(err, EINVAL,
				 "%s is not the running kernel, whose build id is %s; omit "
				 "--vmlinux to use kallsyms",
				 path, kernel->build_id);
	return 0;
}

int kernel_setup_save_symbols(const struct kernel_info *kernel, int symbols_dir, struct error *err)
{
	cleanup(buffer_free) struct buffer text = {}, index = {};
	int ret = boot_read_symbols(&text, &index, err);
	if (ret < 0)
		return ret;
	char name[NAME_MAX];
	snprintf(name, sizeof(name), "%s" SYMBOL_INDEX_SUFFIX, kernel->key);
	ret = file_replace(symbols_dir, name, index.data, index.size);
	return ret < 0 ? error_sys(err, -ret, "cannot save the kernel's symbols in symbols/%s",
				   name)
		       : 0;
}

static int open_symbols(struct kernel_info *kernel, int symbols_dir, struct error *err)
{
	int ret = -ENOENT;
	if (symbol_index_touch(symbols_dir, kernel->key))
		ret = symbol_index_open(symbols_dir, kernel->key, &kernel->index, err);
	if (ret < 0) {
		ret = kernel_setup_save_symbols(kernel, symbols_dir, err);
		if (ret == 0)
			ret = symbol_index_open(symbols_dir, kernel->key, &kernel->index, err);
		malloc_trim(0);
	}
	while (ret == 0 && kernel->region_count < KERNEL_REGIONS_MAX &&
	       symbol_index_get_region(kernel->index, kernel->region_count,
				       &kernel->regions[kernel->region_count]))
		kernel->region_count++;
	return ret;
}

int kernel_setup_init(struct kernel_info *kernel, const struct options *options, bool needs_symbols,
		      int symbols_dir, struct error *err)
{
	kernel->callchain_depth_max =
		cpus_read_number("/proc/sys/kernel/perf_event_max_stack", 127);
	if (!options->no_vmlinux)
		boot_get_build_id(kernel->build_id);
	int ret = boot_get_key(kernel->key, err);
	if (ret == 0 && options->vmlinux)
		ret = check_vmlinux(kernel, options->vmlinux, err);
	if (ret < 0)
		return ret;
	if (needs_symbols && (ret = open_symbols(kernel, symbols_dir, err)) < 0 && ret != -EPERM)
		return ret;

	if (!kernel->index) {
		free(take_ptr(&kernel->path));
		kernel->key[0] = kernel->build_id[0] = 0;
	}
	if (!kernel->path &&
	    !(kernel->path = strdup(kernel->index ? BOOT_KALLSYMS_PATH : "[kernel]")))
		return error_no_memory(err);
	return ret < 0;
}

void kernel_setup_free(struct kernel_info *kernel)
{
	symbol_index_close(kernel->index);
	free(kernel->path);
}
