#include "daemon/recorder/allocators.h"

#include "libutil/cleanup.h"
#include "libutil/elf_file.h"
#include "libutil/error.h"

/* reallocarray() needs no probe, because it calls realloc(). */
static const struct {
	const char *name;
	enum malloc_signature signature;
} known_functions[] = {
	{ "malloc", SIGNATURE_MALLOC },
	{ "valloc", SIGNATURE_MALLOC },
	{ "pvalloc", SIGNATURE_MALLOC },
	{ "calloc", SIGNATURE_CALLOC },
	{ "memalign", SIGNATURE_MEMALIGN },
	{ "aligned_alloc", SIGNATURE_MEMALIGN },
	{ "posix_memalign", SIGNATURE_POSIX_MEMALIGN },
	{ "realloc", SIGNATURE_REALLOC },
	{ "free", SIGNATURE_FREE },
	{ "free_sized", SIGNATURE_FREE },
	{ "free_aligned_sized", SIGNATURE_FREE },
	{ "mallocx", SIGNATURE_MALLOC },
	{ "rallocx", SIGNATURE_REALLOC },
	{ "dallocx", SIGNATURE_FREE },
	{ "sdallocx", SIGNATURE_FREE },
	/* Redis adds these to its copy of jemalloc. */
	{ "malloc_with_usize", SIGNATURE_MALLOC },
	{ "calloc_with_usize", SIGNATURE_CALLOC },
	{ "realloc_with_usize", SIGNATURE_REALLOC },
	{ "free_with_usize", SIGNATURE_FREE },
};

/* The global operators new, new[], delete and delete[], whose overloads have these suffixes. */
static const struct {
	const char *name;
	enum malloc_signature signature;
} operators[] = {
	{ "_Znwm", SIGNATURE_MALLOC },
	{ "_Znam", SIGNATURE_MALLOC },
	{ "_ZdlPv", SIGNATURE_FREE },
	{ "_ZdaPv", SIGNATURE_FREE },
};
static const char *const overload_suffixes[] = {
	"",  "RKSt9nothrow_t",	 "St11align_val_t", "St11align_val_tRKSt9nothrow_t",
	"m", "mSt11align_val_t",
};

static const struct allocator {
	const char *marker; /* a symbol that no other allocator has */
	const char *prefix; /* of its functions */
	bool has_operators;
} allocators[] = {
	{ "gnu_get_libc_version", "", false },
	{ "_int_malloc", "", false }, /* glibc in a static executable */
	{ "mallocx", "", true },
	{ "je_mallocx", "je_", false },
	{ "_rjem_malloc", "_rjem_", false }, /* Rust's tikv-jemallocator */
};

struct function_search {
	const struct allocator *allocator;
	ARRAY(struct probed_function) functions;
	bool is_out_of_memory;
};

static void free_search(struct function_search *search)
{
	array_free(&search->functions);
}

/* Return the rest of @name after @prefix, or NULL if it does not begin so. */
static const char *skip_prefix(const char *name, const char *prefix)
{
	return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static enum malloc_signature find_signature(const struct allocator *allocator, const char *name)
{
	const char *base_name = skip_prefix(name, allocator->prefix);
	for (size_t i = 0; base_name && i < ARRAY_SIZE(known_functions); i++)
		if (strcmp(base_name, known_functions[i].name) == 0)
			return known_functions[i].signature;
	for (size_t i = 0; allocator->has_operators && i < ARRAY_SIZE(operators); i++) {
		const char *suffix = skip_prefix(name, operators[i].name);
		for (size_t j = 0; suffix && j < ARRAY_SIZE(overload_suffixes); j++)
			if (strcmp(suffix, overload_suffixes[j]) == 0)
				return operators[i].signature;
	}
	return SIGNATURE_NONE;
}

static bool visit_symbol(const char *name, const GElf_Sym *symbol, void *context)
{
	struct function_search *search = context;
	struct probed_function function = { name, symbol->st_value,
					    find_signature(search->allocator, name) };
	if (!function.signature || GELF_ST_TYPE(symbol->st_info) != STT_FUNC)
		return false;
	array_for_each(other, &search->functions)
		if (other->address == function.address)
			return false;
	search->is_out_of_memory = !array_push(&search->functions, function);
	return search->is_out_of_memory;
}

/* Return 0 if @file, which has no supported allocator, needs none. Otherwise return -ENOTSUP. */
static int check_other_file(const struct elf_file *file, bool is_program, struct error *err)
{
	/* The dynamic linker of glibc 2.31 and earlier exports the malloc() of its own startup. */
	if (elf_file_find_symbol(file, "_rtld_global", false, NULL))
		return 0;
	if (elf_file_find_symbol(file, "malloc", false, NULL))
		return error_set(err, ENOTSUP, "its malloc() is neither glibc's nor jemalloc's");
	if (is_program && !elf_file_find_segment(file, PT_INTERP))
		return error_set(err, ENOTSUP,
				 "it is statically linked, and has no symbols of glibc's malloc() "
				 "or of jemalloc");
	return 0;
}

int allocators_find_sites(const struct elf_file *file, bool is_program,
			  struct probe_site_list *sites, struct error *err)
{
	cleanup(free_search) struct function_search search = {};
	for (size_t i = 0; i < ARRAY_SIZE(allocators) && !search.is_out_of_memory; i++) {
		search.allocator = &allocators[i];
		if (elf_file_find_symbol(file, allocators[i].marker, true, NULL))
			elf_file_visit_symbols(file, true, visit_symbol, &search);
	}
	if (search.is_out_of_memory)
		return error_no_memory(err);
	if (!search.functions.count)
		return check_other_file(file, is_program, err);
	if (file->header.e_ident[EI_CLASS] != ELFCLASS64)
		return error_set(err, ENOTSUP, "it is 32-bit code");
	return probe_sites_find(file, search.functions.items, search.functions.count, sites, err);
}
