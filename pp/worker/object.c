#include "pp/worker/object.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "libutil/cleanup.h"

bool object_open(struct object *object, int fd, const char *root, const char *path)
{
	struct stat st;
	struct elf_file file;
	void *map = fstat(fd, &st) < 0 ? MAP_FAILED
				       : mmap(NULL, st.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (map == MAP_FAILED || elf_file_open_mapped(&file, fd, map, st.st_size) < 0) {
		close_fd(&fd);
		return false;
	}
	*object = (struct object){ fd,	 cursor_create(map, st.st_size), file,
				   root, check_alloc(strdup(path)),	 0 };
	return true;
}

void object_close(struct object *object)
{
	elf_file_close(&object->file);
	close_fd(&object->fd);
	free((char *)take_ptr(&object->path));
}

struct cursor object_get_extent(struct cursor bytes, const struct elf_extent *extent)
{
	cursor_read_bytes(&bytes, extent->offset);
	return cursor_read_slice(&bytes, extent->size);
}

struct cursor object_get_section(const struct object *object, const char *name)
{
	struct elf_extent extent = {};
	elf_file_find_section(&object->file, name, &extent);
	return object_get_extent(object->bytes, &extent);
}

struct cursor object_get_bytes_at(const struct object *object, uint64_t address)
{
	array_for_each(segment, &object->file.segments) {
		uint64_t segment_offset = address - segment->p_vaddr;
		if (segment->p_type == PT_LOAD && segment_offset < segment->p_filesz)
			return object_get_extent(
				object->bytes,
				&(struct elf_extent){ address, segment->p_offset + segment_offset,
						      segment->p_filesz - segment_offset });
	}
	return cursor_create(NULL, 0);
}

bool object_has_dwarf(const struct object *object)
{
	return elf_file_find_section(&object->file, ".debug_info", NULL) ||
	       elf_file_find_section(&object->file, ".zdebug_info", NULL);
}
