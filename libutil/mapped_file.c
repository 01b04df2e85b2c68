#include "libutil/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/file.h"

#define PROC_PATH_SIZE 96
#define COMPARISON_CHUNK_SIZE 16384

struct file_search {
	const struct procfs_mapping *mapping;
	int fd;		    /* the file that has the mapping's inode, or -1 */
	bool is_on_overlay; /* whether @fd is on overlayfs */
	int copied_up_fd;   /* the first file on overlayfs that has another inode, or -1 */
};

/* The start of a PERF_RECORD_MMAP2. */
struct mmap_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t start, size, offset;
	uint32_t major, minor;
	uint64_t inode;
};

/*
 * Set @result to the mapping that contains @address in /proc/@process/maps. Unless it is NULL,
 * *@header_address receives the closest address at or before that mapping where offset 0 of the
 * same file is mapped, or 0. Returns false if no mapping contains @address.
 */
static bool find_mapping(const char *process, uint64_t address, struct procfs_mapping *result,
			 uint64_t *header_address)
{
	char path[PROC_PATH_SIZE];
	snprintf(path, sizeof(path), "/proc/%s/maps", process);
	cleanup(buffer_free) struct buffer maps = {};
	if (file_read_path(AT_FDCWD, path, &maps, PROCFS_SIZE_MAX) < 0 || !maps.size)
		return false;
	char *text = (char *)buffer_get_text(&maps);
	struct procfs_mapping line, header = {};
	while (procfs_parse_next_mapping(&text, &line) && line.start <= address) {
		if (line.inode && !line.offset)
			header = line;
		if (address >= line.end)
			continue;
		*result = line;
		result->path = NULL;
		if (header_address)
			*header_address = header.inode == line.inode ? header.start : 0;
		return true;
	}
	return false;
}

static bool find_mapping_of_pid(uint32_t pid, uint64_t address, struct procfs_mapping *result,
				uint64_t *header_address)
{
	char process[16];
	snprintf(process, sizeof(process), "%u", pid);
	return find_mapping(process, address, result, header_address);
}

/* Map @fd temporarily, and set @local_mapping to the device and inode in /proc/self/maps. */
static bool get_file_id_from_procfs(int fd, struct procfs_mapping *local_mapping)
{
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);
	if (page == MAP_FAILED)
		return false;
	bool is_found = find_mapping("self", (uintptr_t)page, local_mapping, NULL);
	munmap(page, 1);
	return is_found;
}

/* Map @fd temporarily, and set @local_mapping to the device and inode in the perf mmap record. */
static bool get_file_id_from_perf(int fd, struct procfs_mapping *local_mapping)
{
	struct perf_event_attr attr = { .size = sizeof(attr),
					.type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_DUMMY,
					.exclude_kernel = 1,
					.mmap_data = 1,
					.mmap2 = 1 };
	autoclose int event_fd =
		syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	/* The ring's own mapping is recorded too, and a path can fill a page. */
	size_t ring_size = 3 * (size_t)getpagesize();
	struct perf_event_mmap_page *ring = MAP_FAILED;
	if (event_fd >= 0)
		ring = mmap(NULL, ring_size, PROT_READ | PROT_WRITE, MAP_SHARED, event_fd, 0);
	if (ring == MAP_FAILED)
		return false;

	uint64_t position = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);
	const struct mmap_record *record = (void *)((char *)ring + getpagesize() + position);
	bool is_found = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE) > position &&
			record->header.type == PERF_RECORD_MMAP2 &&
			record->start == (uintptr_t)page;
	if (is_found) {
		local_mapping->device = makedev(record->major, record->minor);
		local_mapping->inode = record->inode;
	}
	if (page != MAP_FAILED)
		munmap(page, 1);
	munmap(ring, ring_size);
	return is_found;
}

static bool has_same_file_id(const struct procfs_mapping *left, const struct procfs_mapping *right)
{
	return left->device == right->device && left->inode == right->inode;
}

/* Compare only the low 32 bits, because overlayfs encodes the layer in the high bits. */
static bool has_same_low_inode_bits(uint64_t inode, const struct procfs_mapping *mapping)
{
	return (uint32_t)inode == (uint32_t)mapping->inode;
}

/* The only way to get the device and inode that the kernel reports for @fd is to map it. */
static bool is_mapped_overlay_inode(int fd, const struct stat *st,
				    const struct procfs_mapping *mapping)
{
	struct procfs_mapping local_mapping;
	bool has_procfs_id = get_file_id_from_procfs(fd, &local_mapping);
	if (has_procfs_id && has_same_file_id(&local_mapping, mapping))
		return true;
	/*
	 * A block device number is the underlying layer's, so perf would report the same file id.
	 */
	if (has_procfs_id && major(local_mapping.device))
		return false;
	if (get_file_id_from_perf(fd, &local_mapping))
		return has_same_file_id(&local_mapping, mapping);
	return has_same_low_inode_bits(st->st_ino, mapping);
}

/* Returns whether @path below @root has the inode of the mapping, and then sets @search->fd. */
static bool try_open_path(struct file_search *search, int root, const char *path)
{
	const struct procfs_mapping *mapping = search->mapping;
	autoclose int fd = file_open_regular(root, path, 0);
	struct stat st;
	struct statfs fs = {};
	if (fd < 0 || fstat(fd, &st) < 0)
		return false;
	/* Neither overlayfs nor btrfs reports a block device in stat(2). */
	if (!major(st.st_dev))
		fstatfs(fd, &fs);

	bool is_same_file = st.st_dev == mapping->device && st.st_ino == mapping->inode;
	search->is_on_overlay = fs.f_type == OVERLAYFS_SUPER_MAGIC;
	if (!is_same_file && search->is_on_overlay)
		is_same_file = is_mapped_overlay_inode(fd, &st, mapping);
	/* On btrfs, stat(2) reports a different device for each subvolume. */
	else if (!is_same_file && fs.f_type == BTRFS_SUPER_MAGIC)
		is_same_file = st.st_ino == mapping->inode;

	if (is_same_file)
		search->fd = take_fd(&fd);
	else if (search->is_on_overlay && search->copied_up_fd < 0)
		search->copied_up_fd = take_fd(&fd);
	return is_same_file;
}

static bool try_open_in_root(struct file_search *search, uint32_t pid)
{
	autoclose int root = procfs_open_root(pid);
	return root >= 0 && try_open_path(search, root, search->mapping->path);
}

/* Set @search->fd if the file is found. Returns whether @pid is known to still have the mapping. */
static bool search_file(struct file_search *search, uint32_t pid, uint32_t parent_pid)
{
	char link_path[PROC_PATH_SIZE], exe_path[PROC_PATH_SIZE];
	snprintf(link_path, sizeof(link_path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, pid,
		 search->mapping->start, search->mapping->end);
	snprintf(exe_path, sizeof(exe_path), "/proc/%u/exe", pid);
	if (try_open_path(search, AT_FDCWD, link_path))
		return true;

	/*
	 * The executable is also tried for library mappings, so it must not become the copy-up
	 * candidate.
	 */
	autoclose int copied_up_fd = take_fd(&search->copied_up_fd);
	bool is_executable = try_open_path(search, AT_FDCWD, exe_path);
	close_fd(&search->copied_up_fd);
	search->copied_up_fd = take_fd(&copied_up_fd);
	if (is_executable)
		return true;

	/* Following a map_files link requires a capability, but lstat() on it does not. */
	struct stat st;
	bool is_still_mapped =
		lstat(link_path, &st) == 0 && stat(link_path, &st) < 0 && errno == EPERM;
	if (!try_open_in_root(search, pid) && !try_open_in_root(search, parent_pid))
		try_open_in_root(search, 0);
	return is_still_mapped;
}

int mapped_file_open(uint32_t pid, uint32_t parent_pid, const struct procfs_mapping *mapping,
		     enum mapped_file_match *match)
{
	struct file_search search = { .mapping = mapping, .fd = -1, .copied_up_fd = -1 };
	bool is_still_mapped = search_file(&search, pid, parent_pid);
	autoclose int copied_up_fd = search.copied_up_fd;
	if (search.fd >= 0) {
		if (search.is_on_overlay)
			*match = MAPPED_FILE_OVERLAY;
		else
			*match =
				is_still_mapped ? MAPPED_FILE_STILL_MAPPED : MAPPED_FILE_SAME_INODE;
		return search.fd;
	}

	/*
	 * Check that the mapping still exists: after an exec, the memory would match the new file.
	 */
	struct procfs_mapping current;
	if (copied_up_fd < 0 || !find_mapping_of_pid(pid, mapping->start, &current, NULL) ||
	    !has_same_low_inode_bits(current.inode, mapping))
		return -ENOENT;
	*match = MAPPED_FILE_COPIED_UP;
	return take_fd(&copied_up_fd);
}

enum content_comparison mapped_file_compare_with_memory(int fd, uint64_t offset, uint64_t size,
							const struct memory_reader *memory,
							uint64_t address)
{
	uint8_t file_chunk[COMPARISON_CHUNK_SIZE], memory_chunk[COMPARISON_CHUNK_SIZE];
	for (uint64_t compared_size = 0; compared_size < size;) {
		ssize_t count = pread(fd, file_chunk, MIN(size - compared_size, sizeof(file_chunk)),
				      offset + compared_size);
		if (count <= 0)
			return count == 0 && compared_size ? CONTENT_EQUAL : CONTENT_DIFFERENT;
		if (!memory->read(memory->context, address + compared_size, memory_chunk, count))
			return CONTENT_UNREADABLE;
		if (memcmp(file_chunk, memory_chunk, count) != 0)
			return CONTENT_DIFFERENT;
		compared_size += count;
	}
	return CONTENT_EQUAL;
}

static bool read_memory_file(void *fd, uint64_t address, void *data, size_t size)
{
	return file_read_at(*(int *)fd, data, size, address) == 0;
}

int mapped_file_open_verified(uint32_t pid, const struct procfs_mapping *mapping)
{
	enum mapped_file_match match;
	autoclose int fd = mapped_file_open(pid, pid, mapping, &match);
	if (fd < 0 || (match != MAPPED_FILE_OVERLAY && match != MAPPED_FILE_COPIED_UP))
		return take_fd(&fd);

	char path[PROC_PATH_SIZE];
	snprintf(path, sizeof(path), "/proc/%u/mem", pid);
	autoclose int memory_fd = open(path, O_RDONLY | O_CLOEXEC);
	const struct memory_reader memory = { read_memory_file, &memory_fd };
	struct procfs_mapping current;
	uint64_t header_address = 0;
	enum content_comparison header = CONTENT_UNREADABLE;
	if (find_mapping_of_pid(pid, mapping->start, &current, &header_address) && header_address)
		header = mapped_file_compare_with_memory(fd, 0, MAPPED_FILE_HEADER_SIZE, &memory,
							 header_address);
	if (header == CONTENT_DIFFERENT)
		return -ENOENT;
	if (match == MAPPED_FILE_COPIED_UP &&
	    mapped_file_compare_with_memory(fd, mapping->offset, mapping->end - mapping->start,
					    &memory, mapping->start) != CONTENT_EQUAL)
		return -ENOENT;
	return take_fd(&fd);
}
