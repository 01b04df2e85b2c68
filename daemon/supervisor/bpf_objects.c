#include "daemon/supervisor/bpf_objects.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <endian.h>
#include <inttypes.h>
#include <sys/param.h>

#define PROGRAM_FUNCTIONS_MAX 64

struct bpf_object *bpf_objects_open(const struct embedded_object *embedded)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "sysprofd");
	return bpf_object__open_mem(embedded->bytes, embedded->size, &options);
}

int bpf_objects_share_maps(struct bpf_object *object, const struct bpf_object *source,
			   const char *const *names)
{
	int ret = 0;
	for (; ret == 0 && *names; names++)
		ret = bpf_map__reuse_fd(bpf_object__find_map_by_name(object, *names),
					bpf_object__find_map_fd_by_name(source, *names));
	return ret;
}

int bpf_objects_store_program(const struct bpf_object *object, int programs_fd, uint32_t slot)
{
	int program_fd = bpf_program__fd(bpf_object__next_program(object, NULL));
	return bpf_map_update_elem(programs_fd, &slot, &program_fd, BPF_ANY);
}

int bpf_objects_load_runtime(struct bpf_object *object, int programs_fd, uint32_t slot)
{
	int ret = bpf_map__reuse_fd(bpf_object__find_map_by_name(object, "runtime_programs"),
				    programs_fd);
	if (ret == 0)
		ret = bpf_object__load(object);
	return ret < 0 ? ret : bpf_objects_store_program(object, programs_fd, slot);
}

static void list_program_symbols(int program_fd, const struct btf *btf,
				 struct program_symbols *symbols)
{
	uint64_t starts[PROGRAM_FUNCTIONS_MAX] = {}, tags[PROGRAM_FUNCTIONS_MAX] = {};
	uint32_t sizes[PROGRAM_FUNCTIONS_MAX] = {};
	struct bpf_func_info functions[PROGRAM_FUNCTIONS_MAX] = {};
	struct bpf_prog_info info = { .nr_jited_ksyms = PROGRAM_FUNCTIONS_MAX,
				      .jited_ksyms = (uintptr_t)starts,
				      .nr_jited_func_lens = PROGRAM_FUNCTIONS_MAX,
				      .jited_func_lens = (uintptr_t)sizes,
				      .nr_prog_tags = PROGRAM_FUNCTIONS_MAX,
				      .prog_tags = (uintptr_t)tags,
				      .nr_func_info = PROGRAM_FUNCTIONS_MAX,
				      .func_info_rec_size = sizeof(*functions),
				      .func_info = (uintptr_t)functions };
	if (bpf_obj_get_info_by_fd(program_fd, &info, &(uint32_t){ sizeof(info) }) < 0 ||
	    info.nr_func_info != info.nr_jited_ksyms)
		return;
	for (uint32_t i = 0; i < MIN(info.nr_func_info, PROGRAM_FUNCTIONS_MAX); i++) {
		const struct btf_type *type = btf__type_by_id(btf, functions[i].type_id);
		struct program_symbol *symbol =
			type && starts[i] && sizes[i] ? array_add(&symbols->entries) : NULL;
		if (!symbol)
			return;
		symbol->start = starts[i];
		symbol->size = sizes[i];
		snprintf(symbol->name, sizeof(symbol->name), "bpf_prog_%016" PRIx64 "_%s",
			 be64toh(tags[i]), btf__name_by_offset(btf, type->name_off));
	}
}

void bpf_objects_list_symbols(const struct bpf_object *object, struct program_symbols *symbols)
{
	const struct btf *btf = bpf_object__btf(object);
	struct bpf_program *program;
	bpf_object__for_each_program(program, object) if (btf && bpf_program__autoload(program))
		list_program_symbols(bpf_program__fd(program), btf, symbols);
}
