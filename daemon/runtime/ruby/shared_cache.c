#include "daemon/runtime/ruby/shared_cache.h"

#include "daemon/runtime/reader.h"

#define CACHE_SIZE_MAX (4 << 20)

static struct ruby_cache cache;
static uint32_t cache_generation;

/* The digest is not a cryptographic hash, so the key includes the uid to isolate users. */
static uint64_t make_key(const struct ruby_names *names, const struct sample *sample,
			 const struct ruby_frame *frame)
{
	return map_mix_hash(frame->digest, map_mix_hash(names->build.key_hash, sample->uid));
}

struct ruby_resolved_frame ruby_shared_cache_find_frame(const struct ruby_names *names,
							const struct sample *sample,
							const struct ruby_frame *frame)
{
	if (!frame->digest || cache_generation != reader_get_segment_generation(names->process))
		return (struct ruby_resolved_frame){};
	return ruby_cache_find_frame(&cache, make_key(names, sample, frame), frame);
}

struct ruby_resolved_frame ruby_shared_cache_read_frame(const struct ruby_names *names,
							const struct sample *sample,
							const struct ruby_frame *frame)
{
	struct ruby_resolved_frame result = {};
	if (!frame->digest)
		return result;
	uint32_t generation = reader_get_segment_generation(names->process);
	if (cache_generation != generation || ruby_cache_get_memory_usage(&cache) > CACHE_SIZE_MAX)
		ruby_cache_free(&cache);
	cache_generation = generation;

	uint64_t key = make_key(names, sample, frame);
	struct ruby_names source = *names;
	source.sample = sample;
	process_for_self_and_ancestors(ancestor, names->process) {
		source.process = ancestor;
		result = ruby_cache_read_frame(&cache, key, &source, frame);
		if (ruby_cache_find_frame(&cache, key, frame).frame)
			break;
	}
	return result;
}
