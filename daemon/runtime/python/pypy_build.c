#include "daemon/runtime/python/pypy_build.h"

#include "daemon/runtime/python/symbols.h"
#include "daemon/runtime/reader.h"
#include "daemon/runtime/tls.h"

#define SUPPORTED_LIBRARY "libpypy3.9-c.so"
#define DATA_MAX (128 << 20)
#define SEARCH_CACHE_SIZE 16
/* During this period, a new process may not have created its first code object yet. */
#define STARTUP_PERIOD_NS 2000000000LL

/*
 * The searches read 50 MB, so their results are cached. Addresses are relative to the start of the
 * library, and are 0 until found.
 */
struct search_results {
	struct pypy_types types;
	uint64_t code_list, code_map;
	/*
	 * TLS location in the last process, which its forks reuse to avoid scanning 700,000
	 * relocations.
	 */
	uint64_t start;
	struct tls_location thread_tls;
};

static struct build_cache search_cache = { .value_size = sizeof(struct search_results),
					   .unreferenced_limit = SEARCH_CACHE_SIZE };

static int locate_library(const struct binary *binary, struct pypy_library *library,
			  struct error *err)
{
	const char *name = binary->image->base_name;
	const struct elf_file *file = binary->file;
	if (strncmp(name, SUPPORTED_LIBRARY, strlen(SUPPORTED_LIBRARY)) != 0)
		return error_set(err, ENOTSUP, NO_PYTHON_PREFIX "%s is not PyPy for Python 3.9",
				 name);

	const GElf_Phdr *thread = elf_file_find_segment(file, PT_TLS), *data = NULL;
	array_for_each(segment, &file->segments)
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_W)
			data = segment;
	if (file->header.e_ident[EI_CLASS] != ELFCLASS64 || !thread ||
	    thread->p_memsz != PYPY_THREAD_SIZE || !data || data->p_memsz > DATA_MAX ||
	    data->p_filesz > data->p_memsz)
		return error_set(err, ENOTSUP,
				 NO_PYTHON_PREFIX
				 "%s is an unknown build of PyPy (expected ELFCLASS64, %zu bytes "
				 "of TLS and at most %zu bytes of writable data)",
				 name, (size_t)PYPY_THREAD_SIZE, (size_t)DATA_MAX);

	uint64_t start = binary->bias + data->p_vaddr;
	*library = (struct pypy_library){ binary->process, binary->bias, start,
					  start + data->p_filesz, start + data->p_memsz };
	return 0;
}

/* Only successful results are cached, because a failure may be specific to one process. */
static int find_code_list(const struct pypy_library *library, struct search_results *results,
			  const char *name, struct error *err)
{
	struct process *process = library->process;
	size_t match_count = results->types.code ? 1 : 0;
	if (!match_count) {
		struct pypy_types types;
		match_count = pypy_search_types(library, &types);
		if (match_count == 1)
			results->types = types;
	}
	if (match_count == 1) {
		uint64_t list;
		match_count = pypy_search_code_list(library, &results->types, &list);
		if (match_count == 1) {
			results->code_list = list - library->start;
			return 0;
		}
		if (!match_count &&
		    reader_get_time_ns(process) - MAX(process->fork_ns, process->exec_ns) <
			    STARTUP_PERIOD_NS)
			return -EAGAIN;
	}
	uint64_t word;
	if (!process_read_memory(process, library->data, &word, sizeof(word)))
		return -ESRCH;
	return error_set(err, ENOTSUP,
			 NO_PYTHON_PREFIX
			 "the search for the code object list in %s has %zu matches, expected 1",
			 name, match_count);
}

int pypy_build_read(const struct binary *binary, struct pypy_build *build, struct error *err)
{
	int ret = locate_library(binary, &build->library, err);
	if (ret < 0)
		return ret;

	/* A process's owner can forge the searched memory, so results are cached per user. */
	process_update_identity(binary->process);
	build->key = build_cache_make_key(binary->image->key, binary->process->uid);
	struct search_results *results = build_cache_get_value(&search_cache, &build->key);
	if (!results)
		return error_no_memory(err);

	/*
	 * tls_find_by_offset() also fails until the library is relocated, which the searches
	 * require.
	 */
	if (results->start != build->library.start) {
		ret = tls_find_by_offset(binary, 0, &results->thread_tls, err);
		if (ret < 0)
			return ret;
		results->start = build->library.start;
	}
	build->config.thread_tls = results->thread_tls;
	build->config.library_address = build->library.start;

	if (!results->code_list) {
		ret = find_code_list(&build->library, results, binary->image->base_name, err);
		if (ret < 0)
			return ret;
	}
	build->types = results->types;
	build->code_list = build->library.start + results->code_list;
	pypy_build_find_code_map(build);
	return 0;
}

bool pypy_build_find_code_map(struct pypy_build *build)
{
	struct search_results *results = build_cache_get_value(&search_cache, &build->key);
	if (!results)
		return false;
	uint64_t head;
	if (!results->code_map && pypy_search_code_map(&build->library, &head) == 1)
		results->code_map = head - build->library.start;
	build->config.code_map = results->code_map ? build->library.start + results->code_map : 0;
	return results->code_map;
}
