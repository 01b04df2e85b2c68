#include "libsym/symbol_files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "libsym/symbol_index.h"
#include "libutil/file.h"

static int compare_mtimes(const void *left, const void *right)
{
	const struct symbol_file *a = left, *b = right;
	if (a->mtime.tv_sec != b->mtime.tv_sec)
		return COMPARE(a->mtime.tv_sec, b->mtime.tv_sec);
	return COMPARE(a->mtime.tv_nsec, b->mtime.tv_nsec);
}

int symbol_files_list(int symbols_fd, struct symbol_files *files)
{
	cleanup(closedir_p) DIR *listing = file_open_directory(symbols_fd, ".");
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		struct stat st;
		if (fstatat(symbols_fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(st.st_mode))
			continue;
		const char *suffix = strchrnul(entry->d_name, '.');
		long key = pool_intern(&files->strings, entry->d_name, suffix - entry->d_name);
		const char *name = pool_intern_string(&files->strings, entry->d_name);
		struct symbol_file *file = key >= 0 && name ? array_add(&files->entries) : NULL;
		if (!file)
			return -ENOMEM;
		file->name = name;
		file->key = files->strings.entries.items[key].data;
		file->size = MAX(st.st_size, st.st_blocks * 512);
		file->mtime = st.st_mtim;
		file->is_index = strcmp(suffix, SYMBOL_INDEX_SUFFIX) == 0;
		file->is_temporary = strstr(suffix, ".tmp");
		file->is_cache =
			!file->is_index && !file->is_temporary && strcmp(suffix, ".elf") != 0;
	}
	array_sort(&files->entries, compare_mtimes);
	return 0;
}

void symbol_files_free(struct symbol_files *files)
{
	array_free(&files->entries);
	pool_free(&files->strings);
}
