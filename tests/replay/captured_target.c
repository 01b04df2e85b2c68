#include "tests/replay/captured_target.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "libsym/key_cache.h"
#include "libutil/file.h"
#include "libutil/map.h"
#include "libutil/units.h"

DECLARE_WRAPPER(clock_gettime);
DECLARE_WRAPPER(fstat);
DECLARE_WRAPPER(key_cache_compute_key);

static struct map versions;   /* entry key -> struct cursor */
static struct map object_ids; /* inode number of a placeholder memfd -> object id */
static struct capture_cycle current_cycle;
static long corruption_interval; /* one in this many memory reads is corrupted; 0 for none */
static void (*read_callback)(uint64_t key, size_t read_size);

void captured_target_set_version(uint64_t key, struct cursor payload)
{
	struct cursor *version = map_get_pointer(&versions, key) ?: malloc(sizeof(*version));
	if (!version || !map_put_pointer(&versions, key, version))
		abort();
	*version = payload;
}

bool captured_target_has_version(uint64_t key)
{
	return map_get(&versions, key);
}

void captured_target_set_clocks(const struct capture_cycle *cycle)
{
	current_cycle = *cycle;
}

void captured_target_enable_corruption(unsigned int seed)
{
	/*
	 * Readers make from tens to thousands of reads, so consecutive seeds use different rates.
	 */
	corruption_interval = 1 << 3 * (seed % 4);
	srandom(seed);
}

void captured_target_set_read_callback(void (*callback)(uint64_t key, size_t read_size))
{
	read_callback = callback;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	int64_t time_ns = current_cycle.end_ns;
	if (clock == CLOCK_REALTIME)
		time_ns += current_cycle.realtime_offset_ns;
	*time = (struct timespec){ time_ns / NSEC_PER_SEC, time_ns % NSEC_PER_SEC };
	return 0;
}

/* Return the id of the object for which @fd is a placeholder, or 0. */
static uint64_t find_object_id(int fd)
{
	struct stat st;
	if (__real_fstat(fd, &st) < 0 || st.st_nlink)
		return 0;
	return map_get(&object_ids, st.st_ino);
}

/* Returns false if @id is not a file. */
static bool get_file_stat(uint64_t id, struct stat *st)
{
	const struct cursor *version =
		map_get_pointer(&versions, capture_make_key(CAPTURE_STAT, id, 0));
	if (version)
		memcpy(st, version->data, sizeof(*st));
	return version;
}

int __wrap_fstat(int fd, struct stat *st)
{
	return get_file_stat(find_object_id(fd), st) ? 0 : __real_fstat(fd, st);
}

int __wrap_key_cache_compute_key(int, int fd, const char *, char key[static BUILD_KEY_SIZE])
{
	uint64_t id = find_object_id(fd);
	build_key_compute_from_bytes(&id, sizeof(id), key);
	return 0;
}

/* Flip one bit, or set up to a word to all zeros or all ones. */
void captured_target_corrupt_bytes(uint8_t *bytes, size_t size)
{
	if (!corruption_interval || !size || random() % corruption_interval != 0)
		return;
	size_t offset = random() % size;
	if (random() % 2) {
		bytes[offset] ^= 1 << random() % 8;
		return;
	}
	offset &= ~3UL;
	memset(bytes + offset, random() % 2 ? 0xff : 0, MIN(size - offset, sizeof(uint64_t)));
}

/* Copy @size bytes at @offset in the page @key to @data. Returns false if it was not captured. */
static bool read_page(uint64_t key, size_t offset, uint8_t *data, size_t size)
{
	const struct cursor *page = map_get_pointer(&versions, key);
	if (!page)
		return false;
	if (!page->size) {
		memset(data, 0, size);
		return true;
	}
	uint8_t *bytes = (uint8_t *)page->data + offset;
	if (!capture_is_file_page(key))
		captured_target_corrupt_bytes(bytes, size);
	memcpy(data, bytes, size);
	return true;
}

/* Like a read of /proc/PID/mem, this stops at the first missing page, or fails with EIO. */
static ssize_t read_object(uint64_t id, uint8_t *data, size_t size, uint64_t offset)
{
	for (size_t copied_size = 0; copied_size < size;) {
		uint64_t key = capture_make_page_key(id, offset + copied_size);
		size_t page_offset = (offset + copied_size) % CAPTURE_PAGE_SIZE;
		size_t chunk_size = MIN(size - copied_size, CAPTURE_PAGE_SIZE - page_offset);
		if (read_callback)
			read_callback(key, size);
		if (!read_page(key, page_offset, data + copied_size, chunk_size)) {
			errno = EIO;
			return copied_size ? (ssize_t)copied_size : -1;
		}
		copied_size += chunk_size;
	}
	return size;
}

/* This interposes the C library's function, because --wrap does not apply to libelf's calls. */
__attribute__((visibility("default"))) ssize_t pread(int fd, void *data, size_t size, off_t offset)
{
	uint64_t id = find_object_id(fd);
	if (!id)
		return syscall(SYS_pread64, fd, data, size, offset);
	struct stat st;
	if (get_file_stat(id, &st))
		size = MIN(size, (size_t)MAX(st.st_size - offset, 0));
	return read_object(id, data, size, offset);
}

/* Return an empty memfd that stands for the object @id. libelf needs it to have the file's size. */
static int create_placeholder(uint64_t id)
{
	struct stat st = {};
	get_file_stat(id, &st);
	int fd = memfd_create("object", MFD_CLOEXEC);
	if (ftruncate(fd, st.st_size) < 0 || __real_fstat(fd, &st) < 0 ||
	    !map_put(&object_ids, st.st_ino, id))
		abort();
	return fd;
}

int captured_target_send_request(struct target_access *, struct broker_request *request,
				 const char *path, int *fd)
{
	const struct cursor *version = map_get_pointer(
		&versions, capture_make_response_key(request->kind, request->pid, path));
	if (!version)
		return -ENOENT;
	struct cursor response = *version;
	int result = (int32_t)cursor_read_u32(&response);
	uint64_t id = cursor_read_u64(&response);
	if (result < 0 || !fd)
		return result;
	*fd = id ? create_placeholder(id)
		 : file_create_memfd("text", response.data + response.offset,
				     cursor_get_remaining(&response));
	return result;
}
