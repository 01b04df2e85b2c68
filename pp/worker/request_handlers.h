/*
 * The request handlers of sysprofd-symbols. To add a request type, implement a handler and add it
 * to the table in request_handlers.c.
 */
#ifndef WORKER_REQUEST_HANDLERS_H
#define WORKER_REQUEST_HANDLERS_H
#include "libpp/symbols/protocol.h"
#include "libutil/map.h"
#include "pp/worker/elf_target.h"

/* Accumulates the response to a keyed request. */
struct response_builder {
	enum response_lifetime lifetime;
	char warning[400];
	struct buffer record; /* record of the current key */
	struct buffer strings, records;
	struct map string_offsets;
};

/* Add @text to ->strings unless it is already present, and return its offset. */
uint64_t response_intern_string(struct response_builder *response, const char *text);
/* Intern @text and append its offset to ->record. */
void response_add_string(struct response_builder *response, const char *text);
/*
 * Store ->record under @key and clear it. Must be called for every key, even if the record is
 * empty.
 */
void response_finish_record(struct response_builder *response, uint64_t key);

/*
 * Exactly one of the two callbacks is set. It runs in the sandbox, and reports errors with
 * confine_exit_with_error().
 */
struct request_handler {
	const char *name;
	unsigned int timeout_seconds;
	void (*handle_request)(struct elf_target *target, struct cursor request,
			       struct buffer *out);
	void (*handle_keys)(struct elf_target *target, const uint64_t *keys, size_t key_count,
			    struct response_builder *response);
};

/* Return the handler for the request type @name, or NULL if there is none. */
const struct request_handler *request_find_handler(const char *name);
/* Run @handler on @request, and append the encoded response to @out. */
void request_run_handler(const struct request_handler *handler, struct elf_target *target,
			 struct cursor request, struct buffer *out);

/* Respond with a symbol index. The request body is empty. */
void handle_symbols_request(struct elf_target *target, struct cursor request, struct buffer *out);
/* Respond with instructions in the format that libpp/annotate/code.c describes. */
void handle_assembly_request(struct elf_target *target, struct cursor request, struct buffer *out);
/*
 * Respond, under key 0, with the symbols that the index cannot represent: aliases and indirect
 * functions. After a zero byte, each has a uleb frame offset, a name, and a u8 that is 1 if the
 * name is that of an indirect function.
 */
void handle_names_request(struct elf_target *target, const uint64_t *keys, size_t key_count,
			  struct response_builder *response);
/* Respond, under key 0, with the table that libpp/symbols/line_table.h describes. */
void handle_line_table_request(struct elf_target *target, const uint64_t *keys, size_t key_count,
			       struct response_builder *response);
/* Respond, for each frame offset, with the frames that libpp/symbols/lines.c describes. */
void handle_lines_request(struct elf_target *target, const uint64_t *keys, size_t key_count,
			  struct response_builder *response);
/* Respond with calls and tail jumps in the format that libpp/symbols/jumps.h describes. */
void handle_jumps_request(struct elf_target *target, const uint64_t *keys, size_t key_count,
			  struct response_builder *response);

#endif
