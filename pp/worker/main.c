/* sysprofd-symbols parses binaries in a sandbox. See doc/internals/symbols.md. */
#include <malloc.h>

#include "libutil/file.h"
#include "pp/worker/fetch.h"
#include "pp/worker/request_handlers.h"

/* Uses _exit(), because exit handlers make system calls that the sandbox denies. */
[[noreturn]] static void write_response_and_exit(const struct buffer *out)
{
	check_alloc(!out->failed);
	int ret = file_write(STDOUT_FILENO, out->data, out->size);
	if (ret < 0)
		confine_exit_with_error("cannot write the response to stdout: %s", strerror(-ret));
	_exit(0);
}

static void run_index_command(const char *path, struct buffer *out)
{
	const struct request_handler *handler = request_find_handler("symbols");
	confine_enter_sandbox(handler->timeout_seconds, true);
	struct elf_target target = { .build = build_from_image(
					     &(struct image_info){ IMAGE_ELF, path, "", "" }) };
	target.build.root = CONFINE_PROCESS_ROOT;
	/*
	 * Require the descriptor. @path is used only to locate debug files, because the file at
	 * @path may now be a different build.
	 */
	if (lseek(WORKER_BINARY_FD, 0, SEEK_END) <= 0)
		confine_exit_with_error("descriptor %d is not an ELF file", WORKER_BINARY_FD);
	request_run_handler(handler, &target, cursor_create(NULL, 0), out);
}

static void run_ask_command(const struct request_handler *handler, struct buffer *out)
{
	confine_enter_sandbox(handler->timeout_seconds, false);
	struct buffer input = {};
	int ret = file_read_to_end(STDIN_FILENO, &input, WORKER_MESSAGE_MAX);
	struct cursor request = cursor_create(input.data, input.size);
	struct elf_target target = {};
	if (ret < 0 || !build_decode(&target.build, &request))
		confine_exit_with_error("the request on stdin is malformed");
	request_run_handler(handler, &target, request, out);
}

int main(int argc, char **argv)
{
	const char *subcommand = argc == 3 ? argv[1] : "";
	struct buffer out = {};
	/*
	 * Fix the threshold. Otherwise glibc raises it at the first free(), and never returns large
	 * blocks to the kernel.
	 */
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
	if (strcmp(subcommand, "index") == 0)
		run_index_command(argv[2], &out);
	else if (strcmp(subcommand, "ask") == 0 && request_find_handler(argv[2]))
		run_ask_command(request_find_handler(argv[2]), &out);
	else if (strcmp(subcommand, "fetch") == 0)
		buffer_printf(&out, "%s", fetch_debug_file(argv[2]) ?: "");
	else
		confine_exit_with_error("usage: " WORKER_NAME
					" index PATH | ask KIND | fetch BUILD_ID "
					"(internal program, run by sysprofd and sysreport)");
	write_response_and_exit(&out);
}
