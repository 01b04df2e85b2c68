#include "daemon/target/kernel.h"

#include "daemon/target/sample.h"

#define GUEST_NAME "[guest]"

uint64_t kernel_get_first_frame(struct kernel *kernel)
{
	if (kernel->segment_generation != kernel->output->generation) {
		struct image_info info = { IMAGE_KERNEL, kernel->info->path, kernel->info->key,
					   kernel->info->build_id };
		kernel->first_frame = segment_output_intern_image(kernel->output, &info);
		kernel->guest_frame = 0;
		kernel->segment_generation = kernel->output->generation;
	}
	return kernel->first_frame;
}

/* Return a mask with one bit for each kind of region that contains @address. */
static unsigned int get_region_mask(const struct kernel *kernel, uint64_t address)
{
	unsigned int region_mask = 0;
	for (size_t i = 0; i < kernel->info->region_count; i++)
		if (address - kernel->info->regions[i].address < kernel->info->regions[i].size)
			region_mask |= 1U << kernel->info->regions[i].kind % 32;
	return region_mask;
}

bool kernel_is_idle(const struct kernel *kernel, const struct sample *sample)
{
	unsigned int region_mask = 0;
	for (size_t i = 0; i < sample->kernel_depth; i++)
		region_mask |= get_region_mask(kernel, sample->kernel_callchain[i]);
	return !(region_mask & (1U << REGION_KERNEL_ENTRY | 1U << REGION_SOFTIRQ));
}

bool kernel_strip_interrupt_frames(const struct kernel *kernel, struct sample *sample)
{
	for (size_t i = 0; i + 1 < sample->kernel_depth; i++) {
		if (!(get_region_mask(kernel, sample->kernel_callchain[i]) &
		      1U << REGION_KERNEL_ENTRY))
			continue;
		sample->kernel_callchain += i + 1;
		sample->kernel_depth -= i + 1;
		sample->ip = sample->kernel_callchain[0];
		return true;
	}
	sample->ip = sample->kernel_depth = 0;
	return false;
}

bool kernel_is_entry_point(const struct kernel *kernel, uint64_t address)
{
	struct index_symbol symbol;
	return !kernel->info->index ||
	       get_region_mask(kernel, address) & 1U << REGION_KERNEL_ENTRY ||
	       (symbol_index_find_function(kernel->info->index,
					   address - kernel->info->regions[0].address, &symbol) &&
		(strncmp(symbol.name, "ret_from_fork", 13) == 0 ||
		 strncmp(symbol.name, "rewind_stack_", 13) == 0));
}

static uint64_t get_guest_frame(struct kernel *kernel)
{
	if (kernel->guest_frame)
		return kernel->guest_frame;
	struct image_info info = { IMAGE_KERNEL_DYNSYM, GUEST_NAME, "", "" };
	uint32_t image = frame_get_image(segment_output_intern_image(kernel->output, &info));
	if (image)
		kernel->guest_frame =
			writer_intern_dynsym_entry(kernel->output->writer, image,
						   &(struct dynsym_entry){ .name = GUEST_NAME });
	return kernel->guest_frame;
}

struct kernel_stack kernel_resolve_stack(struct kernel *kernel, const struct sample *sample,
					 uint64_t *frames, size_t capacity)
{
	const uint64_t *chain = sample->kernel_depth ? sample->kernel_callchain : &sample->ip;
	size_t depth = sample->kernel_depth ?: 1;
	uint64_t first_frame = kernel_get_first_frame(kernel), address = 0;
	struct kernel_stack stack = {};

	/* Guest samples have no callchain. The user registers are those of the KVM_RUN call. */
	if (sample->in_guest) {
		frames[0] = get_guest_frame(kernel);
		return (struct kernel_stack){ .frame_count = 1, .is_complete = true };
	}

	/* The frame after an entry stub is the interrupted instruction, not a return address. */
	for (bool is_exact = true; stack.frame_count < MIN(depth, capacity); stack.frame_count++) {
		address = chain[stack.frame_count] - !is_exact;
		unsigned int region_mask = get_region_mask(kernel, address);
		uint64_t frame = first_frame;
		if (region_mask & 1U << REGION_CODE)
			frame += address - kernel->info->regions[0].address;
		else if (kernel->info->index)
			frame = kernel_modules_get_frame(&kernel->modules, address, sample->time)
					?: first_frame + FRAME_OFFSET_MASK;
		frames[stack.frame_count] =
			frame | (is_exact && stack.frame_count ? FRAME_INTERRUPTED : 0);
		is_exact = region_mask & 1U << REGION_KERNEL_ENTRY &&
			   stack.frame_count + 1 < depth &&
			   !(get_region_mask(kernel, chain[stack.frame_count + 1]) &
			     1U << REGION_KERNEL_ENTRY);
		stack.has_no_user_stack |= region_mask & 1U << REGION_NO_USER_STACK;
	}
	/* An NMI sample has no user registers while the entry code is saving them. */
	if (depth == 1 && !sample->word_size &&
	    get_region_mask(kernel, address) & 1U << REGION_KERNEL_ENTRY)
		return stack;
	stack.is_complete = stack.frame_count == depth &&
			    depth < kernel->info->callchain_depth_max &&
			    (!sample->word_size || kernel_is_entry_point(kernel, address));
	return stack;
}
