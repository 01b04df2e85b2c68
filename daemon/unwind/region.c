#include "daemon/unwind/region.h"

#include "libutil/cleanup.h"
#include "libutil/file.h"

#define BLOCK_SIZE 4096

static size_t get_block_count(const struct region *region)
{
	return howmany(MIN(region->extent.size, REGION_SIZE_MAX), BLOCK_SIZE);
}

static void *allocate_zeroed(struct region *region, size_t size)
{
	void *memory = calloc(1, size);
	region->is_out_of_memory |= !memory;
	return memory;
}

static const uint8_t *get_block(struct region *region, size_t index)
{
	if (!region->blocks) {
		region->blocks =
			allocate_zeroed(region, get_block_count(region) * sizeof(*region->blocks));
		if (!region->blocks)
			return NULL;
		region->memory_usage += get_block_count(region) * sizeof(*region->blocks);
	}
	if (region->blocks[index])
		return region->blocks[index];

	size_t start = index * BLOCK_SIZE, size = MIN(BLOCK_SIZE, region->extent.size - start);
	autofree uint8_t *block = allocate_zeroed(region, size);
	if (!block || file_read_at(region->fd, block, size, region->extent.offset + start) < 0)
		return NULL;
	region->memory_usage += size;
	return region->blocks[index] = take_ptr(&block);
}

const uint8_t *region_read_bytes(struct region *region, uint64_t offset, size_t size,
				 struct region_scratch *scratch)
{
	uint64_t limit = MIN(region->extent.size, REGION_SIZE_MAX);
	if (offset >= limit || size > limit - offset)
		return NULL;
	if (region->memory)
		return region->memory + offset;
	if (offset % BLOCK_SIZE + size <= BLOCK_SIZE) {
		const uint8_t *block = get_block(region, offset / BLOCK_SIZE);
		return block ? block + offset % BLOCK_SIZE : NULL;
	}

	if (!array_reserve(&scratch->bytes, size)) {
		region->is_out_of_memory = true;
		return NULL;
	}
	for (size_t copied_size = 0, chunk_size; copied_size < size;
	     copied_size += chunk_size, offset += chunk_size) {
		const uint8_t *block = get_block(region, offset / BLOCK_SIZE);
		if (!block)
			return NULL;
		chunk_size = MIN(size - copied_size, BLOCK_SIZE - offset % BLOCK_SIZE);
		memcpy(scratch->bytes.items + copied_size, block + offset % BLOCK_SIZE, chunk_size);
	}
	return scratch->bytes.items;
}

void region_free(struct region *region)
{
	for (size_t i = 0; region->blocks && i < get_block_count(region); i++)
		free(region->blocks[i]);
	free(region->blocks);
	*region = (struct region){};
}
