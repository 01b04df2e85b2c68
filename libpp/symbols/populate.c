#include <fts.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "libpp/symbols/cache.h"
#include "libpp/symbols/names.h"
#include "libpp/symbols/populate.h"
#include "libpp/symbols/spawn.h"
#include "libpp/symbols/symtab_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define DIRECTORIES_MAX 20000

DEFINE_CLEANUP(FTS *, fts_close)

static bool list_directories(struct populator *populator)
{
	const char *const *roots = populator->options.image_path;
	if (!roots || !*roots)
		return true;
	cleanup(fts_close_p) FTS *walk =
		fts_open((char *const *)roots,
			 FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, NULL);
	for (FTSENT *entry; walk && (entry = fts_read(walk));) {
		if (entry->fts_info != FTS_D)
			continue;
		/* After DIRECTORIES_MAX, add only the directories that the user specified. */
		if (entry->fts_level > 0 && (entry->fts_name[0] == '.' ||
					     populator->directories.count >= DIRECTORIES_MAX)) {
			fts_set(walk, entry, FTS_SKIP);
			continue;
		}
		const char *path = pool_intern_string(&populator->strings, entry->fts_path);
		if (!path || !array_push(&populator->directories, path))
			return false;
	}
	return true;
}

struct populator *populator_create(const struct populate_options *options)
{
	cleanup(populator_destroy_p) struct populator *populator = calloc(1, sizeof(*populator));
	if (!populator)
		return NULL;
	populator->options = *options;
	uname(&populator->host);
	return list_directories(populator) ? take_ptr(&populator) : NULL;
}

static void symtab_destroy(struct symtab *symtab)
{
	build_free(&symtab->build);
	symbol_index_close(symtab->index);
	dynsym_table_free(&symtab->dynsym);
	map_free(&symtab->lines);
	map_free(&symtab->jumps);
	map_free(&symtab->name_ordinals);
	array_for_each(memory, &symtab->owned_allocations)
		free(*memory);
	array_free(&symtab->owned_allocations);
	free(symtab);
}

void populator_destroy(struct populator *populator)
{
	if (!populator)
		return;
	array_for_each(symtab, &populator->entries)
		symtab_destroy(*symtab);
	array_free(&populator->entries);
	array_free(&populator->directories);
	map_free(&populator->builds);
	map_free(&populator->demangled);
	pool_free(&populator->package_lists);
	pool_free(&populator->strings);
	free(populator);
}

void symtab_warn(struct symtab *symtab, const char *format, ...)
{
	const struct populate_options *options = &symtab->populator->options;
	if (symtab->has_warned || !options->warn)
		return;
	symtab->has_warned = true;
	char text[1200];
	int length = snprintf(text, sizeof(text), "%.600s: ", symtab->build.info.path);
	va_list args;
	va_start(args, format);
	vsnprintf(text + length, sizeof(text) - length, format, args);
	va_end(args);
	options->warn(text, options->context);
}

void *symtab_take_ownership(struct symtab *symtab, void *memory)
{
	if (memory && array_push(&symtab->owned_allocations, memory))
		return memory;
	free(memory);
	return NULL;
}

/* Intern the key that identifies @info. Returns its index in the string pool, or -ENOMEM. */
static long intern_image_key(struct populator *populator, int symbols_dir_fd,
			     const struct image_info *info)
{
	cleanup(buffer_free) struct buffer id = {};
	buffer_add_string(&id, info->path);
	buffer_add_string(&id, info->key);
	buffer_add_string(&id, info->build_id);
	buffer_add(&id, (int[]){ info->kind, symbols_dir_fd }, 2 * sizeof(int));
	return id.failed ? -ENOMEM : pool_intern(&populator->strings, id.data, id.size);
}

/*
 * Add an empty table for @info. @key_index is from intern_image_key(). Returns NULL if out of
 * memory.
 */
static struct symtab *add_symtab(struct populator *populator, int symbols_dir_fd,
				 const struct image_info *info, long key_index)
{
	struct symtab *symtab = key_index < 0 ? NULL : calloc(1, sizeof(*symtab));
	if (!symtab || !array_push(&populator->entries, symtab)) {
		free(symtab);
		return NULL;
	}
	struct cursor interned_key =
		cursor_create(populator->strings.entries.items[key_index].data,
			      populator->strings.entries.items[key_index].size);
	*symtab = (struct symtab){ .populator = populator,
				   .build = build_from_image(info),
				   .symbols_dir_fd = symbols_dir_fd,
				   .index_fd = -1,
				   .borrowed_fd = -1 };
	symtab->build.info.path = cursor_read_string(&interned_key);
	symtab->build.info.key = cursor_read_string(&interned_key);
	symtab->build.info.build_id = cursor_read_string(&interned_key);
	return symtab;
}

static int load_build(struct symtab *symtab)
{
	const struct populator *populator = symtab->populator;
	struct build *build = &symtab->build;
	if (build->info.kind == IMAGE_ANON || build->info.kind == IMAGE_UNKNOWN)
		return 0;
	if (!*build->info.key) {
		symtab_warn(symtab, "no symbols: %s",
			    build->info.kind == IMAGE_KERNEL
				    ? "kernel addresses were hidden by kernel.kptr_restrict"
				    : "the file could not be read while it was sampled");
		return 0;
	}
	build->root = populator->options.root ?: "";
	build->kernel_release = populator->host.release;
	array_for_each(directory, &populator->directories)
		if (!array_push(&build->directories, *directory))
			return -ENOMEM;
	return symtab_load_index(symtab);
}

static int find_or_load_symtab(struct populator *populator, int symbols_dir_fd, int borrowed_fd,
			       const struct image_info *info, struct symtab **symtab,
			       struct error *err)
{
	long key_index = intern_image_key(populator, symbols_dir_fd, info);
	struct symtab *found = map_get_pointer(&populator->builds, key_index);
	bool is_new = !found;
	if (is_new && (!(found = add_symtab(populator, symbols_dir_fd, info, key_index)) ||
		       !map_put_pointer(&populator->builds, key_index, found)))
		return error_no_memory(err);
	found->borrowed_fd = borrowed_fd;
	if (is_new && load_build(found) < 0)
		return error_no_memory(err);
	*symtab = found;
	return 0;
}

int populate_for_build(struct populator *populator, int symbols_dir_fd,
		       const struct image_info *info, struct symtab **symtab, struct error *err)
{
	return find_or_load_symtab(populator, symbols_dir_fd, -1, info, symtab, err);
}

int populate_with_borrowed_fd(struct populator *populator, int fd, const struct image_info *info,
			      struct symtab **symtab, struct error *err)
{
	return find_or_load_symtab(populator, -1, fd, info, symtab, err);
}

int populate_for_file(struct populator *populator, int fd, const char *path, struct symtab **symtab,
		      struct error *err)
{
	struct build build = build_from_image(&(struct image_info){ IMAGE_ELF, path, "", "" });
	struct stat st;
	char cached_key[BUILD_KEY_SIZE];
	build.file_version = fstat(fd, &st) == 0 ? key_cache_get_file_version(&st) : 0;
	if (cache_find_key(build.file_version, cached_key))
		build.info.key = cached_key;
	cleanup(buffer_free) struct buffer request = {}, response = {};
	build_encode(&build, &request);
	struct error cause;
	autoclose int response_fd = spawn_worker("ask", "identity", &request, fd, -1, &cause);
	if (response_fd < 0)
		return error_set(err, -response_fd, "%s: %s", path, cause.message);
	file_read_to_end(response_fd, &response, PATH_MAX);
	struct cursor in = cursor_create(response.data, response.size);
	build.info.key = cursor_read_string(&in);
	build.info.build_id = cursor_read_string(&in);
	cache_add_key(build.file_version, build.info.key);
	return populate_with_borrowed_fd(populator, fd, &build.info, symtab, err);
}

bool populate_verify_file(int fd, const struct image_info *info)
{
	if (!*info->key)
		return false;
	/* The worker rejects a descriptor that does not match the key in the request. */
	struct build build = build_from_image(info);
	cleanup(buffer_free) struct buffer request = {};
	build_encode(&build, &request);
	struct error cause;
	autoclose int response_fd = spawn_worker("ask", "identity", &request, fd, -1, &cause);
	return response_fd >= 0;
}

static int load_dynsym(struct symtab *symtab, struct segment *segment, uint32_t image)
{
	struct error cause;
	int ret = segment_read_dynsym_table(segment, image, &symtab->dynsym, &cause);
	if (ret == -ENOMEM)
		return ret;
	if (ret < 0 && ret != -ESTALE)
		symtab_warn(symtab, "%s", cause.message);
	cleanup(array_free) ARRAY(const char *) mangled = {};
	array_for_each(entry, &symtab->dynsym.entries)
		if (names_is_mangled(entry->name) && !array_push(&mangled, entry->name))
			return -ENOMEM;
	return names_demangle_batch(symtab, mangled.items, mangled.count);
}

int populate_for_image(struct populator *populator, struct segment *segment, uint32_t image,
		       struct symtab **symtab, struct error *err)
{
	const struct image_info *info = &segment->images.items[image].info;
	int symbols_dir_fd = store_get_symbols_fd(segment->store);
	if (!image_is_dynsym(info->kind))
		return populate_for_build(populator, symbols_dir_fd, info, symtab, err);

	struct symtab *added = add_symtab(populator, symbols_dir_fd, info,
					  intern_image_key(populator, symbols_dir_fd, info));
	if (!added || load_dynsym(added, segment, image) < 0)
		return error_no_memory(err);
	populator->dynsym_size += sizeof(*added) + added->dynsym.serialized.size +
				  added->dynsym.entries.capacity * sizeof(struct dynsym_entry);
	*symtab = added;
	return 0;
}

size_t populator_get_dynsym_size(const struct populator *populator)
{
	return populator->dynsym_size;
}

void populator_free_dynsyms(struct populator *populator)
{
	size_t retained_count = 0;
	array_for_each(symtab, &populator->entries) {
		if (image_is_dynsym((*symtab)->build.info.kind))
			symtab_destroy(*symtab);
		else
			populator->entries.items[retained_count++] = *symtab;
	}
	populator->entries.count = retained_count;
	populator->dynsym_size = 0;
}

size_t populator_get_symtab_count(const struct populator *populator)
{
	return populator->entries.count;
}

int populator_refresh(struct populator *populator)
{
	populator_free_dynsyms(populator);
	array_for_each(entry, &populator->entries) {
		struct symtab *symtab = *entry;
		if (symtab->index || !*symtab->build.info.key)
			continue;
		autoclose int fd = cache_open_file(symtab, CACHE_STORE, SYMBOL_INDEX_SUFFIX);
		if (fd < 0)
			continue;
		/* These maps have cached the absence of results. */
		map_free(&symtab->lines);
		map_free(&symtab->jumps);
		symtab->has_name_ordinals = false;
		if (symtab_load_index(symtab) < 0)
			return -ENOMEM;
	}
	return 0;
}
