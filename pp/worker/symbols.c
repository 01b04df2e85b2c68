/* Builds a symbol index from all symbol sources of a build. */
#include <lzma.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libutil/elf_go.h"
#include "pp/worker/readers.h"
#include "pp/worker/request_handlers.h"

#define MINI_DEBUG_SIZE_MAX (256 << 20)

/* Read MiniDebugInfo: an xz-compressed ELF file with the functions that .dynsym lacks. */
static void read_mini_debug(struct candidate_list *candidates, struct cursor compressed)
{
	/* Allocate the maximum size; untouched pages use no physical memory. */
	uint8_t *file = check_alloc(malloc(MINI_DEBUG_SIZE_MAX));
	size_t size = 0;
	if (lzma_stream_buffer_decode(&(uint64_t){ MINI_DEBUG_SIZE_MAX }, 0, NULL, compressed.data,
				      &compressed.offset, compressed.size, file, &size,
				      MINI_DEBUG_SIZE_MAX) != LZMA_OK)
		return;
	struct object decompressed = { .bytes = cursor_create(file, size) };
	if (elf_file_open_mapped(&decompressed.file, -1, file, size) == 0)
		read_symbol_tables(candidates, &decompressed);
}

void read_unwind_data(struct candidate_list *candidates, const struct object *binary)
{
	size_t pointer_size = binary->file.header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
	const GElf_Phdr *header = elf_file_find_segment(&binary->file, PT_GNU_EH_FRAME);
	struct elf_extent extent;
	if (elf_file_find_section(&binary->file, ".eh_frame", &extent)) {
		read_unwind_ranges(candidates, object_get_extent(binary->bytes, &extent),
				   extent.address, pointer_size);
	} else if (header) {
		uint64_t address = read_unwind_header(object_get_bytes_at(binary, header->p_vaddr),
						      header->p_vaddr, pointer_size);
		read_unwind_ranges(candidates, object_get_bytes_at(binary, address), address,
				   pointer_size);
	}
}

static void read_go_functions(struct candidate_list *candidates, const struct object *binary)
{
	struct elf_go go;
	if (elf_go_find_table(&binary->file, &go))
		read_go_table(candidates, object_get_extent(binary->bytes, &go.table),
			      go.text_start);
}

static uint32_t get_index_flags(enum symbol_table_status tables)
{
	if (tables == TABLES_FULL)
		return INDEX_FULL;
	return tables == TABLES_DAMAGED ? INDEX_DAMAGED : 0;
}

/* The saved index supplies the PLT stubs and unwind ranges if the binary is missing. */
void read_saved_index(struct candidate_list *candidates, const struct build *build)
{
	struct symbol_index *index;
	if (symbol_index_map(WORKER_EXTRA_FD, &index, NULL) < 0)
		return;
	for (size_t i = 0; i < symbol_index_get_symbol_count(index); i++) {
		struct index_symbol symbol;
		uint64_t address;
		if (symbol_index_get_symbol(index, i, &symbol) &&
		    build_offset_to_address(build, symbol.start, &address))
			candidates_add_symbol(candidates, &(struct symbol_candidate){
								  address, symbol.size, symbol.name,
								  strlen(symbol.name),
								  .kind = CANDIDATE_SAVED });
	}
}

static uint32_t read_file_symbols(struct candidate_list *candidates, struct elf_target *target)
{
	const struct object *binary = candidates->binary = elf_target_get_binary(target);
	enum symbol_table_status tables =
		binary ? read_symbol_tables(candidates, binary) : TABLES_EXPORTS;
	const struct object *debug =
		tables == TABLES_FULL ? NULL : elf_target_get_debug_file(target);
	if (debug && read_symbol_tables(candidates, debug) == TABLES_FULL)
		tables = TABLES_FULL;
	if (!binary) {
		read_saved_index(candidates, &target->build);
		if (tables == TABLES_FULL)
			return INDEX_FULL;
		return get_index_flags(tables) | (target->build.metadata.flags & INDEX_TRIMMED);
	}

	struct cursor compressed = object_get_section(binary, ".gnu_debugdata");
	if (tables != TABLES_FULL && compressed.size)
		read_mini_debug(candidates, compressed);
	if (tables != TABLES_FULL)
		read_go_functions(candidates, binary);
	read_plt(candidates, binary);
	read_unwind_data(candidates, binary);
	return get_index_flags(tables);
}

/* Offsets are relative to _stext, so they do not depend on the kernel's load address. */
static uint32_t read_kernel_symbols(struct candidate_list *candidates, struct elf_target *target)
{
	const struct object *vmlinux = elf_target_get_binary(target);
	GElf_Sym start, end;
	if (!elf_file_find_symbol(&vmlinux->file, "_stext", true, &start) ||
	    !elf_file_find_symbol(&vmlinux->file, "_etext", true, &end) ||
	    end.st_value <= start.st_value)
		confine_exit_with_error("%s has no symbols", vmlinux->path);
	target->build.regions.count = 0;
	check_alloc(array_push(&target->build.regions,
			       (struct index_region){ 0, end.st_value - start.st_value,
						      start.st_value, REGION_CODE }));
	if (read_symbol_tables(candidates, vmlinux) == TABLES_DAMAGED)
		confine_exit_with_error("the symbol table of %s is damaged", vmlinux->path);
	return INDEX_FULL;
}

void handle_symbols_request(struct elf_target *target, struct cursor, struct buffer *out)
{
	struct build *build = &target->build;
	bool is_kernel = build->info.kind == IMAGE_KERNEL;
	if (!elf_target_get_binary(target) && (is_kernel || !build->regions.count))
		confine_exit_with_error(
			*build->info.key ? "the current file is not the build that was sampled"
					 : "not a readable ELF file");
	struct candidate_list candidates = {};
	uint32_t flags = is_kernel ? read_kernel_symbols(&candidates, target)
				   : read_file_symbols(&candidates, target);

	struct index_builder builder = { .metadata = build->metadata };
	builder.metadata.flags =
		(build->metadata.flags & INDEX_HAS_DWARF) | flags | INDEX_DEMANGLED;
	array_for_each(region, &build->regions)
		index_builder_add_region(&builder, region);
	candidates_resolve_overlaps(&candidates, build, &builder);
	candidates_free(&candidates);
	check_alloc(symbol_index_encode(&builder, out) == 0);
}

static uint64_t hash_name(const struct symbol_candidate *candidate)
{
	return XXH3_64bits(candidate->name, candidate->name_length);
}

void handle_names_request(struct elf_target *target, [[maybe_unused]] const uint64_t *keys,
			  [[maybe_unused]] size_t key_count, struct response_builder *response)
{
	struct candidate_list candidates = {};
	read_file_symbols(&candidates, target);
	check_alloc(!candidates.failed);
	struct map name_counts = {}, indirect_names = {};
	array_for_each(candidate, &candidates.entries) {
		if (candidate->name_length)
			check_alloc(map_put(&name_counts, candidate->address,
					    map_get(&name_counts, candidate->address) + 1));
		if (candidate->is_ifunc_resolver && candidate->binding != BINDING_LOCAL)
			check_alloc(map_put(&indirect_names, hash_name(candidate), 1));
	}
	/* An empty record would be indistinguishable from a failed request. */
	buffer_add_u8(&response->record, 0);
	array_for_each(candidate, &candidates.entries) {
		/* An old version of an indirect function, such as memcpy, can be a direct one. */
		bool is_indirect = candidate->is_ifunc_resolver ||
				   (candidate->binding != BINDING_LOCAL &&
				    map_get(&indirect_names, hash_name(candidate)));
		uint64_t offset;
		if (!candidate->name_length ||
		    (!is_indirect && map_get(&name_counts, candidate->address) < 2) ||
		    !build_address_to_offset(&target->build, candidate->address, &offset))
			continue;
		autofree char *name = check_alloc(strndup(candidate->name, candidate->name_length));
		buffer_add_uleb(&response->record, offset);
		response_add_string(response, name);
		buffer_add_u8(&response->record, is_indirect);
	}
	response_finish_record(response, 0);
}
