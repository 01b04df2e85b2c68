/*
 * OCaml 5 runs OCaml code on heap-allocated fibers and C code on the thread's stack. Its unwind
 * data describes every stack switch, so it only needs a BPF program that copies all of the stacks.
 * OCaml 4 has a single stack and needs no special support.
 */
#include "daemon/bpf/shared.h"
#include "daemon/runtime/runtime.h"
#include "daemon/runtime/tls.h"

static bool ocaml_matches_file(const struct elf_file *file)
{
	/*
	 * Few programs have thread-local data, so testing for it first avoids most symbol lookups.
	 */
	return elf_file_find_segment(file, PT_TLS) &&
	       elf_file_find_symbol(file, "caml_runstack", true, NULL);
}

static int ocaml_attach(struct process *process, struct mapping *mapping, void **state,
			struct error *err)
{
	static const struct runtime_bpf_program bpf_program = {
		.name = "ocaml",
		.feature = "OCaml 5 stacks beyond the current fiber",
		.flags = PROGRAM_COPIES_STACK | PROGRAM_APPLIES_TO_EXECUTABLE,
		.config_size = sizeof(struct tls_location),
	};
	struct binary binary;
	struct tls_location domain;
	if (!binary_open(&binary, process, mapping))
		return -EAGAIN;
	*state = NULL;
	int ret = tls_find_symbol(&binary, "caml_state", &domain, err);
	if (ret)
		return ret;
	return runtime_set_bpf_program(process, &bpf_program, &domain, err);
}

const struct runtime ocaml_runtime = {
	.matches_file = ocaml_matches_file,
	.attach = ocaml_attach,
	.detach = free,
};
