#include "pp/worker/elf_target.h"

#include <limits.h>
#include <sys/stat.h>

#include "libpp/symbols/protocol.h"
#include "libsym/key_cache.h"
#include "pp/worker/debug_match.h"

static uint64_t get_base_address(const struct object *object)
{
	const GElf_Phdr *first = elf_file_find_segment(&object->file, PT_LOAD);
	return first ? first->p_vaddr : 0;
}

static bool matches_build(const struct build *build, const struct object *object)
{
	char id[ELF_BUILD_ID_SIZE];
	elf_file_get_build_id(&object->file, id);
	if (build->info.kind == IMAGE_KERNEL)
		return strcmp(id, build->info.build_id) == 0;
	struct stat st;
	if (build->file_version && fstat(object->fd, &st) == 0 &&
	    key_cache_get_file_version(&st) == build->file_version)
		return true;
	return build_key_matches(object->fd, id, build->info.key);
}

static bool try_open_binary(const char *root, const char *path, void *context)
{
	struct elf_target *target = context;
	if (!object_open(&target->binary, confine_open_file(root, path), root, path))
		return false;
	if (!*target->build.info.key || matches_build(&target->build, &target->binary))
		return true;
	object_close(&target->binary);
	return false;
}

static void read_binary_metadata(struct elf_target *target)
{
	struct build *build = &target->build;
	const struct object *binary = &target->binary;
	elf_file_get_build_id(&binary->file, target->build_id);
	build->info.build_id = target->build_id;
	build->metadata = (struct index_metadata){
		.debuglink = "",
		.flags = object_has_dwarf(binary) ? INDEX_HAS_DWARF : 0,
		.base = get_base_address(binary),
	};
	if (build->info.kind == IMAGE_KERNEL)
		return;

	build->regions.count = 0;
	array_for_each(segment, &binary->file.segments)
		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
			check_alloc(array_push(
				&build->regions,
				(struct index_region){ segment->p_offset, segment->p_filesz,
						       segment->p_vaddr, REGION_CODE }));
	struct cursor link = object_get_section(binary, ".gnu_debuglink");
	const char *name = cursor_read_string(&link);
	cursor_read_bytes(&link, -link.offset % 4);
	build->metadata.debuglink_crc = cursor_read_u32(&link);
	build->metadata.debuglink = link.failed || strlen(name) > NAME_MAX ? "" : name;
}

const struct object *elf_target_get_binary(struct elf_target *target)
{
	const struct build *build = &target->build;
	if (!target->has_searched_binary) {
		target->has_searched_binary = true;
		struct stat st;
		bool has_binary_fd = fstat(WORKER_BINARY_FD, &st) == 0 && S_ISREG(st.st_mode);
		if (has_binary_fd ? object_open(&target->binary, WORKER_BINARY_FD, build->root,
						build->info.path)
				  : build_visit_search_paths(build, BUILD_FILE_BINARY,
							     try_open_binary, target))
			read_binary_metadata(target);
		/* The file may have been modified since the caller opened it. */
		if (has_binary_fd && build->info.kind == IMAGE_ELF && *build->info.key &&
		    target->binary.file.elf && !matches_build(build, &target->binary))
			confine_exit_with_error("the file has been overwritten and no longer "
						"matches the sampled build key %s",
						build->info.key);
	}
	return target->binary.file.elf ? &target->binary : NULL;
}

/*
 * prelink relocates a binary after its debug file was created, which requires a bias. patchelf only
 * adds a segment, which does not.
 */
static uint64_t get_address_bias(const struct elf_target *target)
{
	const struct object *debug = &target->debug;
	GElf_Addr entry = target->binary.file.header.e_entry;
	if (!elf_file_find_segment(&debug->file, PT_LOAD) ||
	    (entry && entry == debug->file.header.e_entry))
		return 0;
	return target->build.metadata.base - get_base_address(debug);
}

static bool try_open_debug_file(const char *root, const char *path, void *context)
{
	struct elf_target *target = context;
	struct object *debug = &target->debug;
	if (!object_open(debug, confine_open_file(root, path), root, path))
		return false;
	debug->address_bias = get_address_bias(target);
	const struct object *binary = target->binary.file.elf ? &target->binary : NULL;
	if ((object_has_dwarf(debug) || elf_file_find_section(&debug->file, ".symtab", NULL)) &&
	    debug_match_verify_file(&target->build, binary, debug))
		return true;
	object_close(debug);
	return false;
}

const struct object *elf_target_get_debug_file(struct elf_target *target)
{
	if (!target->has_searched_debug && target->build.info.kind != IMAGE_KERNEL) {
		target->has_searched_debug = true;
		elf_target_get_binary(target);
		build_visit_search_paths(&target->build, BUILD_FILE_DEBUG, try_open_debug_file,
					 target);
	}
	return target->debug.file.elf ? &target->debug : NULL;
}
