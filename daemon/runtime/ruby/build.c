#include "daemon/runtime/ruby/build.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/runtime/ruby/machine_code.h"
#include "daemon/runtime/tls.h"
#include "daemon/unwind/fde_table.h"
#include "libutil/cleanup.h"

#define EVAL_SIZE_MAX 1024

/* clang-format off */
static const struct ruby_version versions[] = {
	{ .prefix = "3.1.", .has_tagged_first_line = true,
	  .config = { .frame_size = 64, .has_length_in_flags = 1, .array_length_mask = 3,
		      .singleton_flag = 1 << 12, .class_layout = RUBY_CLASS_TABLE,
		      .line_table = 120, .last_operator_id = 169 } },
	{ .prefix = "3.2.",
	  .config = { .frame_size = 64, .array_length_mask = 127,
		      .singleton_flag = 1 << 12, .class_layout = RUBY_CLASS_SHAPE,
		      .line_table = 112, .last_operator_id = 169 } },
	{ .prefix = "3.3.",
	  .config = { .frame_size = 56, .array_length_mask = 127, .attached_object = 128,
		      .singleton_flag = 1 << 12, .class_layout = RUBY_CLASS_FIELDS,
		      .line_table = 112, .last_operator_id = 169 } },
	{ .prefix = "3.4.",
	  .config = { .frame_size = 56, .array_length_mask = 127, .attached_object = 128,
		      .singleton_flag = 1 << 13, .class_layout = RUBY_CLASS_FIELDS,
		      .line_table = 112, .last_operator_id = 170 } },
	{ .prefix = "4.0.",
	  .config = { .frame_size = 56, .array_length_mask = 127, .attached_object = 136,
		      .singleton_flag = 1 << 13, .class_layout = RUBY_CLASS_FIELDS,
		      .line_table = 112, .last_operator_id = 171 } },
};
/* clang-format on */

const struct ruby_version *ruby_version_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
		if (strncmp(name, versions[i].prefix, strlen(versions[i].prefix)) == 0)
			return &versions[i];
	return NULL;
}

/* Since 3.3, a stripped build has no rb_vm_exec symbol, but rb_iseq_eval() tail-calls it. */
static bool find_vm_exec(const struct binary *binary, GElf_Sym *exec)
{
	if (elf_file_find_symbol(binary->file, "rb_vm_exec", true, exec))
		return true;
	GElf_Sym eval;
	uint8_t bytes[EVAL_SIZE_MAX];
	if (!elf_file_find_symbol(binary->file, "rb_iseq_eval", false, &eval) ||
	    eval.st_size > sizeof(bytes) ||
	    !binary_read(binary, eval.st_value, bytes, eval.st_size))
		return false;

	cleanup(fde_table_close) struct fde_table functions = {};
	fde_table_open_eh_frame(&functions, binary->file, binary->file->fd);
	unsigned int match_count = 0;
	int64_t target_offset;
	for (size_t offset = 0;
	     ruby_find_next_jump(bytes, eval.st_size, &offset, &target_offset);) {
		uint64_t target = eval.st_value + target_offset;
		struct fde fde;
		if (fde_table_find(&functions, binary->file->fd, target, &fde) == 0 &&
		    fde.start == target && (!match_count || target != exec->st_value)) {
			*exec = (GElf_Sym){ .st_value = target, .st_size = fde.size };
			match_count++;
		}
	}
	return match_count == 1;
}

static int read_version(struct ruby_build *build, const struct binary *binary, struct error *err)
{
	int32_t patch_level = -1;
	if (!binary_read_export(binary, "ruby_version", build->name, sizeof(build->name) - 1) ||
	    !binary_read_export(binary, "ruby_patchlevel", &patch_level, sizeof(patch_level)))
		return error_set(
			err, ENOTSUP,
			"no Ruby frames: cannot read ruby_version or ruby_patchlevel in %s",
			binary->image->path);
	build->name[strspn(build->name, "0123456789.")] = 0;

	/* Previews and snapshots have a release's version number, but not always its layout. */
	build->version = ruby_version_find(build->name);
	if (!build->version || patch_level < 0 || binary->file->header.e_machine != EM_X86_64)
		return error_set(err, ENOTSUP,
				 "no Ruby frames for Ruby %s%s: only 64-bit releases from 3.1 to "
				 "4.0 are supported",
				 build->name, patch_level < 0 ? " (unreleased)" : "");
	build->config = build->version->config;
	return 0;
}

int ruby_build_read(struct ruby_build *build, const struct binary *binary, struct error *err)
{
	int status = read_version(build, binary, err);
	if (status < 0)
		return status;

	struct tls_location *context = &build->config.current_context;
	status = tls_find_symbol(binary, "ruby_current_ec", context, err);
	if (status == -ENOENT)
		status = tls_find_in_function(binary, "rb_thread_current", context, err);
	if (status == -EAGAIN)
		return status;

	GElf_Sym exec;
	struct elf_extent data;
	build->basic_object = binary_find_export(binary, "rb_cBasicObject");
	build->vm = binary_find_export(binary, "ruby_current_vm_ptr");
	if (status < 0 || !find_vm_exec(binary, &exec) ||
	    !elf_file_find_section(binary->file, ".data", &data) || !build->basic_object ||
	    (build->config.class_layout == RUBY_CLASS_SHAPE && !build->vm))
		return error_set(err, ENOTSUP,
				 "no Ruby frames for Ruby %s: %s is an unknown build (a required "
				 "symbol or its .data section was not found)",
				 build->name, binary->image->path);
	build->image = binary->image;
	build->key_hash = XXH3_64bits(binary->image->key, strlen(binary->image->key));
	const GElf_Phdr *first_segment = elf_file_find_segment(binary->file, PT_LOAD);
	build->image_start = binary->bias + (first_segment ? first_segment->p_vaddr : 0);
	build->exec_start = binary->bias + exec.st_value;
	build->exec_end = build->exec_start + exec.st_size;
	build->data_start = binary->bias + data.address;
	build->data_end = build->data_start + data.size;
	return 0;
}
