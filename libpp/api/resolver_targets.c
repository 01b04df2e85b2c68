/* The target-specific parts of a resolver: for a file, a process and the kernel. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "libpp/api/resolver.h"
#include "libpp/symbols/populate.h"
#include "libsym/boot.h"
#include "libsym/kallsyms.h"
#include "libutil/file.h"
#include "libutil/mapped_file.h"

static void destroy_resolver(struct handle *handle)
{
	populator_destroy(((struct sysreport_resolver *)handle)->populator);
}

/*
 * Release everything except the populator now. Open lists need only its strings, and must not hold
 * a descriptor per resolver.
 */
void sysreport_resolver_close(struct sysreport_resolver **handle_pointer)
{
	struct sysreport_resolver *resolver = handle_pointer ? take_ptr(handle_pointer) : NULL;
	if (!resolver)
		return;
	array_free(&resolver->ranges);
	close_fd(&resolver->fd);
	buffer_free(&resolver->text);
	map_free(&resolver->symtabs_by_file);
	dynamic_ksyms_free(&resolver->module_symbols);
	handle_release(resolver);
}

/* Create a resolver and initialize it by calling @open_target with @target. */
static int create_resolver(int (*open_target)(struct sysreport_resolver *, const void *,
					      struct error *),
			   const void *target, struct sysreport_resolver **result)
{
	struct error *err = handle_get_error();
	int ret = handle_validate_call(err, NAME_IF_NULL(target) ?: NAME_IF_NULL(result), 0, 0);
	if (ret < 0)
		return ret;
	cleanup(sysreport_resolver_close) struct sysreport_resolver *resolver =
		malloc(sizeof(*resolver));
	if (!resolver)
		return error_no_memory(err);
	*resolver = (struct sysreport_resolver){ .handle.destroy = destroy_resolver, .fd = -1 };
	resolver->populator = populator_create(
		&(struct populate_options){ .warn = handle_add_warning, .context = resolver });
	ret = resolver->populator ? open_target(resolver, target, err) : error_no_memory(err);
	if (ret == 0)
		*result = take_ptr(&resolver);
	return ret;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct procfs_mapping *a = left, *b = right;
	return COMPARE(a->start, b->start);
}

static bool add_range(struct sysreport_resolver *resolver, const struct index_region *region)
{
	return array_push(&resolver->ranges,
			  (struct procfs_mapping){ region->address, region->address + region->size,
						   region->offset,
						   .path = resolver->symtab->build.info.path });
}

static int open_file(struct sysreport_resolver *resolver, const void *path, struct error *err)
{
	const char *name = path;
	resolver->fd = file_open_regular(AT_FDCWD, name, 0);
	if (resolver->fd == -EINVAL)
		return error_set(err, EINVAL, "%s is not a regular file", name);
	autofree char *real_path = resolver->fd < 0 ? NULL : realpath(name, NULL);
	if (resolver->fd < 0)
		return error_sys(err, -resolver->fd, "cannot open %s", name);
	int ret = populate_for_file(resolver->populator, resolver->fd, real_path ?: name,
				    &resolver->symtab, err);
	if (ret < 0)
		return ret;
	if (!resolver->symtab->index) {
		const char *warnings = buffer_get_text(&resolver->handle.warnings);
		return error_set(err, EBADMSG, "%.*s", (int)strcspn(warnings, "\n"), warnings);
	}
	array_for_each(region, &resolver->symtab->build.regions)
		if (region->size && !add_range(resolver, region))
			return error_no_memory(err);
	array_sort(&resolver->ranges, compare_ranges);
	if (!resolver->ranges.count)
		return error_set(
			err, ENOEXEC,
			"%s has no loadable code; specify an executable or a shared library", name);
	return 0;
}

int sysreport_resolver_open_file(const char *path, struct sysreport_resolver **resolver)
{
	return create_resolver(open_file, path, resolver);
}

static int open_kernel(struct sysreport_resolver *resolver, const void *name, struct error *err)
{
	char key[BUILD_KEY_SIZE], id[ELF_BUILD_ID_SIZE];
	cleanup(buffer_free) struct buffer bytes = {};
	boot_get_build_id(id);
	int ret = boot_get_key(key, err);
	if (ret == 0)
		ret = boot_read_symbols(&resolver->text, &bytes, err);
	if (ret < 0)
		return ret;
	resolver->is_kernel = true;
	resolver->fd = file_create_memfd("index", bytes.data, bytes.size);
	if (resolver->fd < 0)
		return error_sys(err, -resolver->fd,
				 "cannot create a memfd for the kernel's symbol index");

	/*
	 * The symbol table may come from a vmlinux file, which lacks this boot's KASLR text
	 * address.
	 */
	cleanup(symbol_index_close_p) struct symbol_index *index = NULL;
	struct index_region text = {};
	ret = symbol_index_map(resolver->fd, &index, err);
	if (ret < 0)
		return ret;
	ret = populate_with_borrowed_fd(resolver->populator, resolver->fd,
					&(struct image_info){ IMAGE_KERNEL, name, key, id },
					&resolver->symtab, err);
	if (ret < 0)
		return ret;
	symbol_index_get_region(index, 0, &text);
	if (!add_range(resolver, &text))
		return error_no_memory(err);
	resolver->ranges.items[0].path = "[kernel]";
	return 0;
}

int sysreport_resolver_open_kernel(struct sysreport_resolver **resolver)
{
	return create_resolver(open_kernel, BOOT_KALLSYMS_PATH, resolver);
}

/* The open /proc/PID descriptor refers to one process, so this is safe against pid reuse. */
static int read_maps(struct sysreport_resolver *resolver, struct error *err)
{
	resolver->ranges.count = 0;
	buffer_free(&resolver->text);
	int ret = file_read_path(resolver->fd, "maps", &resolver->text, PROCFS_SIZE_MAX);
	if (ret == -ESRCH || ret == -ENOENT || (ret == 0 && !resolver->text.size))
		return error_set(err, ESRCH, "process %d has exited, or has no user address space",
				 resolver->pid);
	if (ret < 0)
		return error_sys(err, -ret, "cannot read the mappings of process %d",
				 resolver->pid);
	char *text = (char *)buffer_get_text(&resolver->text);
	for (struct procfs_mapping range; procfs_parse_next_code_mapping(&text, &range);) {
		/* Only the 64-bit vDSO is available, as the copy in the calling process. */
		bool is_vdso = strcmp(range.path, "[vdso]") == 0 && range.start > UINT32_MAX;
		if ((is_vdso || !procfs_is_anonymous(range.path)) &&
		    !array_push(&resolver->ranges, range))
			return error_no_memory(err);
	}
	return 0;
}

static int open_process(struct sysreport_resolver *resolver, const void *pid, struct error *err)
{
	char path[32];
	resolver->pid = *(const int *)pid;
	snprintf(path, sizeof(path), "/proc/%d", resolver->pid);
	resolver->fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (resolver->fd < 0)
		return errno == ENOENT
			       ? error_set(err, ESRCH, "there is no process %d", resolver->pid)
			       : error_sys(err, errno, "cannot open %s", path);
	return read_maps(resolver, err);
}

int sysreport_resolver_open_pid(int pid, struct sysreport_resolver **resolver)
{
	return create_resolver(open_process, &pid, resolver);
}

int resolver_refresh_ranges(struct sysreport_resolver *resolver, bool include_modules,
			    struct error *err)
{
	if (resolver->pid)
		return read_maps(resolver, err);
	if (!resolver->is_kernel || !include_modules)
		return 0;
	cleanup(buffer_free) struct buffer modules = {};
	buffer_free(&resolver->text);
	file_read_path(AT_FDCWD, "/proc/modules", &modules, PROCFS_SIZE_MAX);
	int ret = file_read_path(AT_FDCWD, BOOT_KALLSYMS_PATH, &resolver->text, KALLSYMS_SIZE_MAX);
	if (ret < 0)
		return error_sys(err, -ret, "cannot read " BOOT_KALLSYMS_PATH);
	dynamic_ksyms_load_kallsyms(&resolver->module_symbols, buffer_get_text(&resolver->text),
				    buffer_get_text(&modules));
	return 0;
}

/*
 * Open the file of @range and return a descriptor or -errno. Sets @identity to values that differ
 * between files and change when a file is modified.
 */
static int open_range_file(int pid, const struct procfs_mapping *range, uint64_t identity[static 5])
{
	if (*range->path != '/') {
		const Elf64_Ehdr *local_vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
		return local_vdso ? file_create_memfd("vdso", local_vdso,
						      local_vdso->e_shoff +
							      (size_t)local_vdso->e_shnum *
								      local_vdso->e_shentsize)
				  : -ENOENT;
	}
	struct stat st;
	autoclose int fd = mapped_file_open_verified(pid, range);
	if (fd < 0 || fstat(fd, &st) < 0)
		return -ENOENT;
	memcpy(identity,
	       (uint64_t[]){ st.st_dev, st.st_ino, st.st_size, st.st_ctim.tv_sec,
			     st.st_ctim.tv_nsec },
	       5 * sizeof(*identity));
	return take_fd(&fd);
}

int resolver_borrow_symtab(struct sysreport_resolver *resolver, const struct procfs_mapping *range,
			   struct borrowed_symtab *borrowed, struct error *err)
{
	borrowed->symtab = resolver->symtab;
	if (!resolver->pid)
		return 0;
	struct {
		uint64_t identity[5];
		char path[PATH_MAX];
	} file = {};
	struct procfs_mapping mapped = *range;
	mapped.path = procfs_get_mapped_path(range, file.path);
	autoclose int fd = open_range_file(resolver->pid, &mapped, file.identity);
	long file_id = pool_intern(&resolver->populator->strings, &file,
				   sizeof(file.identity) + strlen(file.path));
	if (file_id < 0)
		return error_no_memory(err);

	struct symtab *symtab = map_get_pointer(&resolver->symtabs_by_file, file_id);
	if (!symtab) {
		struct error cause;
		int ret = fd < 0 ? error_set(&cause, EBADMSG,
					     "%s: the mapped file cannot be opened", file.path)
				 : populate_for_file(resolver->populator, fd, file.path, &symtab,
						     &cause);
		if (ret == -EBADMSG) {
			handle_add_warning(cause.message, resolver);
			struct image_info empty_image = { IMAGE_ELF, file.path, "", "" };
			ret = populate_with_borrowed_fd(resolver->populator, -1, &empty_image,
							&symtab, &cause);
		}
		if (ret < 0)
			return error_set(err, -ret, "%s", cause.message);
	}
	symtab->borrowed_fd = take_fd(&fd);
	*borrowed = (struct borrowed_symtab){ symtab, true };
	return map_put_pointer(&resolver->symtabs_by_file, file_id, symtab) ? 0
									    : error_no_memory(err);
}

void resolver_release_symtab(struct borrowed_symtab *borrowed)
{
	if (borrowed->has_borrowed_fd)
		close_fd(&borrowed->symtab->borrowed_fd);
}
