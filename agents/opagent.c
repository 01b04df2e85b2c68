/* SPDX-License-Identifier: MIT */
#pragma GCC visibility push(default)
#include "agents/opagent.h"
#pragma GCC visibility pop

#include <errno.h>
#include <stdlib.h>

#include "agents/writer.h"

/* All handles refer to the same per-process jitdump file. */
static char agent_singleton;

static int convert_status(int64_t ret)
{
	if (ret >= 0)
		return 0;
	errno = -ret;
	return -1;
}

op_agent_t op_open_agent(void)
{
	writer_lock();
	int ret = writer_open();
	writer_unlock();
	return convert_status(ret) == 0 ? &agent_singleton : NULL;
}

int op_close_agent(op_agent_t agent)
{
	return convert_status(agent ? 0 : -EINVAL);
}

int op_write_native_code(op_agent_t agent, const char *symbol_name, uint64_t vma, const void *code,
			 unsigned int code_size)
{
	if (!agent || !symbol_name)
		return convert_status(-EINVAL);
	struct writer_code load = {
		.name = symbol_name, .address = vma, .size = code_size, .bytes = code
	};
	writer_lock();
	int64_t ret = writer_load_code(&load);
	writer_unlock();
	return convert_status(ret);
}

int op_write_debug_line_info(op_agent_t agent, const void *code, size_t entry_count,
			     const struct debug_line_info *compile_map)
{
	/* The addresses in @compile_map identify the code, even if @code is NULL. */
	(void)code;
	if (!agent || (entry_count && !compile_map))
		return convert_status(-EINVAL);
	if (!entry_count || entry_count > WRITER_LINES_MAX)
		return 0;
	struct writer_line *lines = calloc(entry_count, sizeof(*lines));
	if (!lines)
		return convert_status(-ENOMEM);
	for (size_t i = 0; i < entry_count; i++)
		lines[i] = (struct writer_line){ compile_map[i].vma, compile_map[i].lineno,
						 compile_map[i].filename };
	writer_lock();
	int ret = writer_add_lines(&(struct writer_code){
		.address = lines[0].address, .lines = lines, .line_count = entry_count });
	writer_unlock();
	free(lines);
	return convert_status(ret);
}

int op_unload_native_code(op_agent_t agent, uint64_t vma)
{
	if (!agent)
		return convert_status(-EINVAL);
	writer_lock();
	int ret = writer_unload_code(vma, 0);
	writer_unlock();
	return convert_status(ret);
}

int op_major_version(void)
{
	return 1;
}

int op_minor_version(void)
{
	return 0;
}
