#include "daemon/target/sample.h"

#include <sys/param.h>

void sample_add_probe_data(struct sample *sample, struct probe_data data)
{
	size_t index = 0;
	while (index < sample->probe_data_count && sample->probe_data[index].cookie != data.cookie)
		index++;
	if (index == PROGRAM_LIST_MAX)
		return;
	sample->probe_data[index] = data;
	sample->probe_data_count = MAX(sample->probe_data_count, index + 1);
}

void sample_add_memory_range(struct sample *sample, uint64_t address, const void *data, size_t size)
{
	if (data && size && sample->range_count < SAMPLE_RANGES_MAX)
		sample->ranges[sample->range_count++] =
			(struct memory_range){ address, size, data };
}

void sample_add_record(struct sample *sample, const struct copy_header *header, const void *data)
{
	if (header->kind == COPY_MEMORY_RANGE) {
		sample_add_memory_range(sample, header->address, data, header->size);
	} else if (header->kind == COPY_REGISTERS) {
		if (header->size == sizeof(struct callee_saved_regs))
			sample->callee_saved_regs = data;
	} else if (data) {
		sample_add_probe_data(sample,
				      (struct probe_data){ header->address, data, header->size });
	}
}

bool sample_read_memory(const struct sample *sample, uint64_t address, void *data, size_t size)
{
	for (size_t i = 0; size && i < sample->range_count;) {
		const struct memory_range *range = &sample->ranges[i++];
		uint64_t offset = address - range->address;
		if (offset >= range->size)
			continue;
		size_t chunk_size = MIN(size, range->size - offset);
		memcpy(data, range->data + offset, chunk_size);
		data = (char *)data + chunk_size;
		address += chunk_size;
		size -= chunk_size;
		i = 0;
	}
	return !size;
}
