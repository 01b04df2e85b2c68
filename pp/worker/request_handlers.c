#include "pp/worker/request_handlers.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libsym/build_key.h"
#include "pp/worker/demangle.h"

/* Respond with one string per request string: the demangled name, or "" if it is not mangled. */
static void handle_demangle_request(struct elf_target *, struct cursor request, struct buffer *out)
{
	while (cursor_get_remaining(&request)) {
		demangle_name(cursor_read_string(&request), DIALECT_NONE, out);
		buffer_add_u8(out, 0);
	}
}

/* Respond with the paths of the binary and of the separate debug file; "" if not found. */
static void handle_paths_request(struct elf_target *target, struct cursor, struct buffer *out)
{
	const struct object *files[] = { elf_target_get_binary(target),
					 elf_target_get_debug_file(target) };
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (files[i] && files[i]->fd != WORKER_BINARY_FD)
			buffer_printf(out, "%s%s", files[i]->root, files[i]->path);
		buffer_add_u8(out, 0);
	}
}

/* Respond with two strings: the binary's build key and its build id. */
static void handle_identity_request(struct elf_target *target, struct cursor, struct buffer *out)
{
	const struct object *binary = elf_target_get_binary(target);
	char key[BUILD_KEY_SIZE];
	/* elf_target_get_binary() has already verified a key that the request contains. */
	const char *request_key = target->build.info.key;
	if (!binary || (!*request_key && build_key_compute(binary->fd, target->build_id, key) < 0))
		confine_exit_with_error("not a readable ELF file");
	buffer_add_string(out, *request_key ? request_key : key);
	buffer_add_string(out, target->build_id);
}

static const struct request_handler handlers[] = {
	{ "identity", 30, .handle_request = handle_identity_request },
	{ "names", 30, .handle_keys = handle_names_request },
	{ "symbols", 30, .handle_request = handle_symbols_request },
	{ "demangle", 5, .handle_request = handle_demangle_request },
	{ "paths", 30, .handle_request = handle_paths_request },
	{ "assembly", 60, .handle_request = handle_assembly_request },
	{ "linetable", 120, .handle_keys = handle_line_table_request },
	{ "lines", 120, .handle_keys = handle_lines_request },
	{ "jumps", 30, .handle_keys = handle_jumps_request },
};

const struct request_handler *request_find_handler(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(handlers); i++)
		if (strcmp(handlers[i].name, name) == 0)
			return &handlers[i];
	return NULL;
}

uint64_t response_intern_string(struct response_builder *response, const char *text)
{
	uint64_t offset = 0;
	/* Resolve hash collisions by linear probing. */
	for (uint64_t key = XXH3_64bits(text, strlen(text)); *text; key++) {
		offset = map_get(&response->string_offsets, key);
		if (!offset) {
			offset = response->strings.size;
			buffer_add_string(&response->strings, text);
			check_alloc(!response->strings.failed &&
				    map_put(&response->string_offsets, key, offset));
		}
		if (strcmp((char *)response->strings.data + offset, text) == 0)
			break;
	}
	return offset;
}

void response_add_string(struct response_builder *response, const char *text)
{
	buffer_add_uleb(&response->record, response_intern_string(response, text));
}

void response_finish_record(struct response_builder *response, uint64_t key)
{
	buffer_add_u64(&response->records, key);
	buffer_add_uleb(&response->records, response->record.size);
	buffer_add(&response->records, response->record.data, response->record.size);
	response->record.size = 0;
}

void request_run_handler(const struct request_handler *handler, struct elf_target *target,
			 struct cursor request, struct buffer *out)
{
	if (handler->handle_request) {
		handler->handle_request(target, request, out);
		return;
	}
	size_t key_count = cursor_get_remaining(&request) / sizeof(uint64_t);
	uint64_t *keys = check_alloc(calloc(key_count + 1, sizeof(*keys)));
	for (size_t i = 0; i < key_count; i++)
		keys[i] = cursor_read_u64(&request);
	struct response_builder response = { .lifetime = RESPONSE_UNTIL_CHANGE };
	buffer_add_u8(&response.strings, 0);
	handler->handle_keys(target, keys, key_count, &response);
	check_alloc(!response.record.failed && !response.strings.failed &&
		    !response.records.failed);
	buffer_add_u8(out, response.lifetime);
	buffer_add_string(out, response.warning);
	buffer_add_u32(out, response.strings.size);
	buffer_add(out, response.strings.data, response.strings.size);
	buffer_add(out, response.records.data, response.records.size);
}
