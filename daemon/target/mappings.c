#include "daemon/target/mappings.h"

#include "daemon/arch/arch.h"
#include "daemon/target/process_table_state.h"

/* Four times the kernel's default limit on all of a process's mappings. */
#define MAPPINGS_MAX 262144

static bool has_prefix(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static struct image *get_mapped_image(struct image_table *images,
				      const struct procfs_mapping *proc_mapping)
{
	/* The inode field distinguishes the 32-bit vDSO from the 64-bit one. */
	if (strcmp(proc_mapping->path, "[vdso]") == 0)
		return image_get(images, IMAGE_VDSO, proc_mapping->path,
				 &(struct file_id){ .inode = proc_mapping->start > UINT32_MAX });
	if (procfs_is_anonymous(proc_mapping->path))
		return NULL;

	char path[PATH_MAX];
	return image_get(images, IMAGE_ELF, procfs_get_mapped_path(proc_mapping, path),
			 &(struct file_id){ proc_mapping->device, proc_mapping->inode });
}

static struct mapping copy_mapping(const struct mapping *mapping)
{
	if (mapping->image)
		mapping->image->reference_count++;
	struct mapping copy = *mapping;
	copy.segment_generation = 0;
	return copy;
}

/* Return the index of the first mapping that ends above @address. */
static size_t find_first_ending_above(const struct process *process, uint64_t address)
{
	return bisect(i, process->mappings.count, process->mappings.items[i].end <= address);
}

/*
 * Insert @added, splitting or removing the mappings that it overlaps. Takes ownership of its image
 * reference.
 */
static void insert_mapping(struct process *process, const struct mapping *added)
{
	size_t old_count = process->mappings.count;
	if (old_count >= MAPPINGS_MAX || !array_reserve(&process->mappings, old_count + 2)) {
		image_put(process->table->images, added->image);
		return;
	}
	struct mapping *mappings = process->mappings.items, replacements[3];
	size_t first = find_first_ending_above(process, added->start), end = first,
	       replacement_count = 0;
	while (end < old_count && mappings[end].start < added->end)
		end++;

	if (first < end && mappings[first].start < added->start) {
		replacements[replacement_count] = copy_mapping(&mappings[first]);
		replacements[replacement_count++].end = added->start;
	}
	replacements[replacement_count++] = *added;
	if (first < end && mappings[end - 1].end > added->end) {
		struct mapping *tail = &replacements[replacement_count++];
		*tail = copy_mapping(&mappings[end - 1]);
		tail->offset += added->end - tail->start;
		tail->start = added->end;
	}

	for (size_t i = first; i < end; i++)
		image_put(process->table->images, mappings[i].image);
	memmove(mappings + first + replacement_count, mappings + end,
		(old_count - end) * sizeof(*mappings));
	memcpy(mappings + first, replacements, replacement_count * sizeof(*mappings));
	process->mappings.count += replacement_count - (end - first);
	process->table->mapping_count += process->mappings.count - old_count;
	process->has_unchecked_mappings = true;
}

/*
 * Programs move their text to huge pages by copying it into anonymous memory at the same address.
 * This applies only to the executable, because a JIT may have reused the address range of an
 * unloaded library.
 */
static bool is_remapped_text(struct process *process, const struct procfs_mapping *proc_mapping)
{
	const struct mapping *old = process_find_mapping(process, proc_mapping->start);
	return old && old->image && proc_mapping->end <= old->end &&
	       procfs_is_anonymous(proc_mapping->path) &&
	       (old->start - old->offset == process->program.start - process->program.offset ||
		has_prefix(proc_mapping->path, "/anon_hugepage"));
}

static void add_mapping(struct process *process, const struct procfs_mapping *proc_mapping,
			int64_t earliest_time, int64_t time)
{
	if (proc_mapping->start >= proc_mapping->end || address_is_kernel(proc_mapping->start) ||
	    is_remapped_text(process, proc_mapping))
		return;
	struct mapping added = { .start = proc_mapping->start,
				 .end = proc_mapping->end,
				 .time = time,
				 .earliest_time = earliest_time };
	added.image = get_mapped_image(process->table->images, proc_mapping);
	if (added.image && added.image->kind == IMAGE_ELF) {
		added.offset = proc_mapping->offset;
		/* The kernel maps the executable before its interpreter. */
		if (!process->program.image)
			process->program = copy_mapping(&added);
	}
	insert_mapping(process, &added);
}

void mappings_add(struct process *process, const struct procfs_mapping *proc_mapping, int64_t time)
{
	add_mapping(process, proc_mapping, time, time);
}

void mappings_inherit(struct process *child, const struct process *parent)
{
	child->program = copy_mapping(&parent->program);
	if (!array_reserve(&child->mappings, parent->mappings.count))
		return;
	array_for_each(mapping, &parent->mappings) {
		struct mapping *copy = &child->mappings.items[child->mappings.count++];
		*copy = copy_mapping(mapping);
		copy->runtimes_checked = false;
	}
	child->table->mapping_count += child->mappings.count;
	child->has_unchecked_mappings = true;
}

void mappings_clear(struct process *process)
{
	array_for_each(mapping, &process->mappings)
		image_put(process->table->images, mapping->image);
	process->table->mapping_count -= process->mappings.count;
	array_free(&process->mappings);
	image_put(process->table->images, process->program.image);
	process->program = (struct mapping){};
}

static bool has_mapping(struct process *process, const struct procfs_mapping *proc_mapping)
{
	const struct mapping *old = process_find_mapping(process, proc_mapping->start);
	if (!old || old->end < proc_mapping->end)
		return false;
	if (!old->image || old->image->kind == IMAGE_VDSO)
		return procfs_is_anonymous(proc_mapping->path);
	return old->image->id.inode == proc_mapping->inode &&
	       old->start - old->offset == proc_mapping->start - proc_mapping->offset;
}

bool mappings_rescan(struct process *process, char *maps, const struct procfs_stat *stat)
{
	cleanup(array_free) ARRAY(struct procfs_mapping) mappings = {};
	for (struct procfs_mapping proc_mapping;
	     procfs_parse_next_code_mapping(&maps, &proc_mapping);)
		if (!array_push(&mappings, proc_mapping))
			break;

	/* Find the executable's full text range, including parts that were moved to huge pages. */
	struct procfs_mapping program = {};
	array_for_each(proc_mapping, &mappings) {
		if (procfs_is_anonymous(proc_mapping->path) ||
		    proc_mapping->end <= stat->start_code || proc_mapping->start >= stat->end_code)
			continue;
		program = *proc_mapping;
		for (struct procfs_mapping *next = proc_mapping + 1;
		     next < mappings.items + mappings.count && next->start == program.end &&
		     procfs_is_anonymous(next->path) && next->start < stat->end_code;
		     next++)
			program.end = next->end;
		for (struct procfs_mapping *previous = proc_mapping;
		     previous-- > mappings.items && previous->end == program.start &&
		     procfs_is_anonymous(previous->path) && previous->end > stat->start_code;) {
			program.offset -= program.start - previous->start;
			program.start = previous->start;
		}
		break;
	}

	bool is_same_program = program.end && has_mapping(process, &program);
	if (!is_same_program) {
		mappings_clear(process);
		if (program.end)
			add_mapping(process, &program, process->proc_start_ns,
				    process->scheduler->now_ns);
	}
	array_for_each(proc_mapping, &mappings)
		if (!has_mapping(process, proc_mapping))
			add_mapping(process, proc_mapping, process->proc_start_ns,
				    process->scheduler->now_ns);
	return is_same_program;
}
