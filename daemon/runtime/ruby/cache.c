#include "daemon/runtime/ruby/cache.h"

#define DYNSYM_NAME "[ruby]"

static uint64_t get_function_entry(struct ruby_cache *cache, uint64_t key,
				   const struct ruby_names *names, const struct ruby_frame *frame)
{
	uint64_t entry = map_get(&cache->functions, key);
	if (entry || !frame->fingerprint)
		return entry;

	/* A process that is running new code may soon free it or exit, so poll more often. */
	struct process *process = names->process;
	reader_request_fast_poll(process);
	struct ruby_function function;
	if (!ruby_names_read_function(names, frame, &function))
		return 0;
	entry = reader_add_symbol(process, DYNSYM_NAME,
				  &(struct dynsym_entry){ .name = function.name,
							  .file = function.path,
							  .first_line = function.first_line });
	if (entry)
		map_put(&cache->functions, key, entry);
	if (entry && function.c_function)
		map_put(&cache->c_functions, key, function.c_function);
	return entry;
}

static uint64_t make_frame_key(uint64_t key, const struct ruby_frame *frame)
{
	return fingerprint_mix_word(key, (uint64_t)frame->position << 32);
}

static struct ruby_resolved_frame make_result(const struct ruby_cache *cache, uint64_t key,
					      const struct ruby_frame *frame, uint64_t line_frame)
{
	return (struct ruby_resolved_frame){ line_frame,
					     frame->body ? 0 : map_get(&cache->c_functions, key) };
}

struct ruby_resolved_frame ruby_cache_find_frame(const struct ruby_cache *cache, uint64_t key,
						 const struct ruby_frame *frame)
{
	return make_result(cache, key, frame, map_get(&cache->frames, make_frame_key(key, frame)));
}

struct ruby_resolved_frame ruby_cache_read_frame(struct ruby_cache *cache, uint64_t key,
						 const struct ruby_names *names,
						 const struct ruby_frame *frame)
{
	uint64_t entry = get_function_entry(cache, key, names, frame);
	if (!entry)
		return (struct ruby_resolved_frame){};
	uint32_t line = ruby_names_read_line(names, frame);
	uint64_t line_frame = dynsym_make_frame(entry, line);
	/*
	 * Do not cache a missing line if the code has changed: another process may still have it.
	 */
	if (line || !names->sample || ruby_names_compute_digest(names, frame) == frame->digest)
		map_put(&cache->frames, make_frame_key(key, frame), line_frame);
	return make_result(cache, key, frame, line_frame);
}

uint64_t ruby_cache_get_unknown_frame(struct process *process)
{
	return reader_add_symbol(process, DYNSYM_NAME,
				 &(struct dynsym_entry){ .name = "[unknown Ruby code]" });
}

void ruby_cache_free(struct ruby_cache *cache)
{
	map_free(&cache->frames);
	map_free(&cache->functions);
	map_free(&cache->c_functions);
}
