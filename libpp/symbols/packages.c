/* Finds the Debian package that contains a build's debug file. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libpp/symbols/cache.h"
#include "libpp/symbols/symtab.h"
#include "libutil/file.h"

#define LISTS_DIR "/var/lib/dpkg/info"
#define LIST_SUFFIX ".list"
#define LIST_SIZE_MAX (64 << 20)

static const struct cache_entry_type package_entry_type = { ".package", CACHE_STORE };

static bool list_contains_path(const struct buffer *list, const char *path)
{
	char line[PATH_MAX + 2];
	size_t length = snprintf(line, sizeof(line), "\n%s\n", path);
	return length < sizeof(line) && list->size && memmem(list->data, list->size, line, length);
}

/* Append the name of the debug package of @package to @out: usually PACKAGE-dbgsym. */
static void format_debug_package_name(const char *package, struct buffer *out)
{
	const char *python = strstr(package, "python3.");
	if (strcmp(package, "libc6") == 0)
		buffer_printf(out, "libc6-dbg");
	else if (python)
		buffer_printf(out, "%.*s-dbg", (int)strcspn(python, "-"), python);
	else if (strncmp(package, "openjdk-", 8) == 0)
		buffer_printf(out, "%.*s-dbg", 8 + (int)strcspn(package + 8, "-"), package);
	else
		buffer_printf(out, "%s-dbgsym", package);
}

/* Add the names of dpkg's per-package file lists to @lists. */
static void find_package_lists(struct pool *lists)
{
	cleanup(closedir_p) DIR *listing = file_open_directory(AT_FDCWD, LISTS_DIR);
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		const char *suffix = strrchr(entry->d_name, '.');
		if (suffix && strcmp(suffix, LIST_SUFFIX) == 0)
			pool_intern_string(lists, entry->d_name);
	}
}

static size_t get_common_prefix_length(const char *a, const char *b)
{
	size_t length = 0;
	while (a[length] && a[length] == b[length])
		length++;
	return length;
}

static bool search_package_list(const char *list_name, const char *path, struct buffer *name)
{
	char file[PATH_MAX];
	snprintf(file, sizeof(file), LISTS_DIR "/%s", list_name);
	cleanup(buffer_free) struct buffer list = {};
	file_read_path(AT_FDCWD, file, &list, LIST_SIZE_MAX);
	/* /lib and /bin are symlinks into /usr, and a package may list either path. */
	const char *short_path = strncmp(path, "/usr/", 5) == 0 ? path + 4 : path;
	if (!list_contains_path(&list, path) && !list_contains_path(&list, short_path))
		return false;
	char *package = basename(file);
	*strrchr(package, '.') = 0;
	package[strcspn(package, ":")] = 0;
	format_debug_package_name(package, name);
	return true;
}

/*
 * Find the package that contains @path. Reading all lists is slow, so they are searched in
 * descending order of the prefix length that they share with the file's base name.
 */
static void find_package(struct pool *lists, const char *path, struct buffer *name)
{
	if (!lists->entries.count)
		find_package_lists(lists);
	const char *base = basename(path);
	for (size_t prefix_length = strlen(base) + 1; prefix_length--;)
		array_for_each(list, &lists->entries)
			if (get_common_prefix_length(list->data, base) == prefix_length &&
			    search_package_list(list->data, path, name))
				return;
}

/* Exclude files that differ from the host's, such as container files and upgraded files. */
static bool may_be_packaged(const struct image_info *image)
{
	const char *size = strchr(image->key, '-');
	struct stat st;
	bool is_system_path = fnmatch("/@(usr/!(local)|bin|sbin|lib*)/*", image->path,
				      FNM_EXTMATCH | FNM_PATHNAME | FNM_LEADING_DIR) == 0;
	return is_system_path && size && stat(image->path, &st) == 0 &&
	       st.st_size == strtoll(size + 1, NULL, 16);
}

const char *symtab_get_debug_package(struct symtab *symtab)
{
	const struct build *build = &symtab->build;
	if (build->info.kind != IMAGE_ELF || (build->metadata.flags & INDEX_FULL))
		return NULL;
	cleanup(buffer_free) struct buffer name = {};
	if (!cache_find_entry(symtab, &package_entry_type, 0, &name) &&
	    may_be_packaged(&build->info)) {
		find_package(&symtab->populator->package_lists, build->info.path, &name);
		cache_save_entry(symtab, &package_entry_type, 0, name.data, name.size);
	}
	return name.size ? pool_intern_string(&symtab->populator->strings, buffer_get_text(&name))
			 : NULL;
}
