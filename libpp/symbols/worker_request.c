/*
 * A cache file is a sequence of batches, each preceded by a u64 checksum, a u64 stat hash and a u32
 * size.
 */
#include "libpp/symbols/worker_request.h"

#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libpp/symbols/cache.h"
#include "libpp/symbols/protocol.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define CACHE_SIZE_MAX (64 << 20)
/* Increment this when the record format of any request type changes. */
#define RESPONSE_FORMAT_VERSION 1

struct request_context {
	struct symtab *symtab;
	bool is_persistent;
	ARRAY(void *) files; /* file contents that the symbol table does not own */
	char suffix[32];
	struct map pending_keys; /* keys without a response yet */
	uint64_t stat_hash;
	ARRAY(struct cursor) valid_batches; /* cached batches that are still valid, with headers */
	int (*callback)(struct worker_response *response, void *context);
	void *context;
};

static void request_context_free(struct request_context *request)
{
	array_for_each(file, &request->files)
		free(*file);
	array_free(&request->files);
	map_free(&request->pending_keys);
	array_free(&request->valid_batches);
}

static uint64_t compute_checksum(struct cursor batch, uint64_t stat_hash)
{
	return XXH3_64bits(batch.data, batch.size) ^
	       map_mix_hash(stat_hash, RESPONSE_FORMAT_VERSION);
}

/*
 * Read @fd into memory owned by @request or by the symbol table, and set *@bytes. An unreadable
 * file is treated as empty. Returns 0 or -ENOMEM.
 */
static int read_into_owned_buffer(struct request_context *request, int fd, struct cursor *bytes)
{
	struct buffer buffer = {};
	int ret = fd < 0 ? fd : file_read_to_end(fd, &buffer, WORKER_MESSAGE_MAX);
	*bytes = cursor_create(buffer.data, ret < 0 ? 0 : buffer.size);
	if (buffer.data && request->is_persistent)
		return symtab_take_ownership(request->symtab, buffer.data) ? 0 : -ENOMEM;
	if (array_push(&request->files, buffer.data))
		return 0;
	buffer_free(&buffer);
	return -ENOMEM;
}

static int parse_batch(struct request_context *request, struct cursor batch)
{
	cursor_read_bytes(&batch, 1); /* skip the lifetime */
	const char *warning = cursor_read_string(&batch);
	if (*warning)
		symtab_warn(request->symtab, "%s", warning);
	struct worker_response response = { .strings = cursor_read_slice(&batch,
									 cursor_read_u32(&batch)) };
	while (cursor_get_remaining(&batch) && request->pending_keys.count) {
		response.key = cursor_read_u64(&batch);
		response.record = cursor_read_slice(&batch, cursor_read_uleb(&batch));
		if (batch.failed || !map_get(&request->pending_keys, response.key))
			continue;
		map_remove(&request->pending_keys, response.key);
		int ret = response.record.size ? request->callback(&response, request->context) : 0;
		if (ret < 0)
			return ret;
	}
	return 0;
}

static int read_cached_batches(struct request_context *request, enum cache_location location)
{
	autoclose int fd = cache_open_file(request->symtab, location, request->suffix);
	struct cursor file;
	int ret = read_into_owned_buffer(request, fd, &file);
	while (ret == 0 && cursor_get_remaining(&file)) {
		size_t start = file.offset;
		uint64_t stored_checksum = cursor_read_u64(&file),
			 stat_hash = cursor_read_u64(&file);
		struct cursor batch = cursor_read_slice(&file, cursor_read_u32(&file));
		if (!batch.size || stored_checksum != compute_checksum(batch, stat_hash))
			break;
		if (batch.data[0] != RESPONSE_FINAL && stat_hash != request->stat_hash)
			continue;
		ret = parse_batch(request, batch);
		if (!array_push(&request->valid_batches,
				cursor_create(file.data + start, file.offset - start)))
			return -ENOMEM;
	}
	return ret;
}

/* Write the new @batch first, so that the oldest batches are dropped at CACHE_SIZE_MAX. */
static void save_batch(const struct request_context *request, struct cursor batch)
{
	cleanup(buffer_free) struct buffer file = {};
	cleanup(map_free) struct map seen = {};
	buffer_add_u64(&file, compute_checksum(batch, request->stat_hash));
	buffer_add_u64(&file, request->stat_hash);
	buffer_add_u32(&file, batch.size);
	buffer_add(&file, batch.data, batch.size);
	array_for_each(old_batch, &request->valid_batches) {
		/* The user's cache may duplicate batches from the store's cache. */
		struct cursor header = *old_batch;
		uint64_t stored_checksum = cursor_read_u64(&header);
		if (!map_get(&seen, stored_checksum) && map_put(&seen, stored_checksum, 1) &&
		    file.size + old_batch->size <= CACHE_SIZE_MAX)
			buffer_add(&file, old_batch->data, old_batch->size);
	}
	if (!file.failed)
		cache_save_file(request->symtab, CACHE_STORE, request->suffix, file.data,
				file.size);
}

static int send_request(struct request_context *request, const char *type)
{
	cleanup(array_free) ARRAY(uint64_t) keys = {};
	map_for_each(slot, &request->pending_keys)
		if (!array_push(&keys, slot->key))
			return -ENOMEM;
	array_sort(&keys, compare_u64);
	array_for_each(key, &keys)
		*key = htole64(*key);

	struct error request_error;
	autoclose int fd = symtab_send_request(request->symtab, type, keys.items,
					       keys.count * sizeof(uint64_t), &request_error);
	if (fd < 0) {
		symtab_warn(request->symtab, "no %s: %s", type, request_error.message);
		return fd == -ENOMEM ? fd : 0;
	}
	struct cursor batch;
	int ret = read_into_owned_buffer(request, fd, &batch);
	if (ret < 0 || !batch.size)
		return ret;
	if (batch.data[0] != RESPONSE_UNCACHEABLE)
		save_batch(request, batch);
	return parse_batch(request, batch);
}

int worker_request_keys(struct symtab *symtab, const struct request_type *type,
			const uint64_t *keys, size_t key_count,
			int (*callback)(struct worker_response *response, void *context),
			void *context)
{
	if (!symtab->index || !key_count)
		return 0;
	cleanup(request_context_free) struct request_context request = {
		.symtab = symtab,
		.is_persistent = type->is_persistent,
		.callback = callback,
		.context = context
	};
	snprintf(request.suffix, sizeof(request.suffix), ".%s", type->name);
	for (size_t i = 0; i < key_count; i++)
		if (!map_put(&request.pending_keys, keys[i], 1))
			return -ENOMEM;

	struct build_files files = symtab_stat_build_files(symtab, false);
	request.stat_hash = files.stat_hash;
	for (int location = 0; location < CACHE_LOCATION_COUNT && request.pending_keys.count;
	     location++) {
		int ret = read_cached_batches(&request, location);
		if (ret < 0)
			return ret;
	}
	if (!request.pending_keys.count || type->cached_only)
		return 0;

	bool has_embedded_dwarf =
		files.has_binary && (symtab->build.metadata.flags & INDEX_HAS_DWARF);
	if (type->needs_dwarf && !has_embedded_dwarf && !files.has_debug) {
		files = symtab_stat_build_files(symtab, true);
		request.stat_hash = files.stat_hash;
	}
	bool has_required_files =
		type->needs_dwarf ? has_embedded_dwarf || files.has_debug : files.has_binary;
	if (!has_required_files)
		return 0;
	return send_request(&request, type->name);
}
