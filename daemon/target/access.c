#include "daemon/target/access.h"

#include <errno.h>
#include <sys/stat.h>

#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/file.h"
#include "libutil/procfs.h"
#include "libutil/units.h"

int access_open_file(struct target_access *access, enum broker_request_type kind, uint32_t pid)
{
	struct broker_request request = { .kind = kind, .pid = pid };
	int fd;
	int ret = access->send_request(access, &request, "", &fd);
	return ret != 0 ? ret : fd;
}

int access_read_file(struct target_access *access, enum broker_request_type kind, uint32_t pid,
		     struct buffer *text)
{
	autoclose int fd = access_open_file(access, kind, pid);
	text->size = 0;
	return fd < 0 ? fd : file_read_to_end(fd, text, PROCFS_SIZE_MAX);
}

int access_read_owned_file(struct target_access *access, uint32_t pid, const char *path,
			   size_t size_limit, int64_t *change_ns, struct buffer *text)
{
	struct broker_request request = { .kind = BROKER_OWNED_FILE, .pid = pid };
	autoclose int fd = -1;
	int ret = access->send_request(access, &request, path, &fd);
	if (ret < 0)
		return ret;
	struct stat st;
	if (fstat(fd, &st) < 0)
		return -errno;
	if ((size_t)st.st_size > size_limit)
		return -EFBIG;
	if (change_ns)
		*change_ns = st.st_ctim.tv_sec * NSEC_PER_SEC + st.st_ctim.tv_nsec;
	/* Reading by size leaves alone the files of /proc, whose reads can have side effects. */
	text->size = 0;
	uint8_t *data = buffer_reserve(text, st.st_size);
	ret = data ? file_read_at(fd, data, st.st_size, 0) : -ENOMEM;
	if (ret == 0)
		text->size = st.st_size;
	return ret;
}

bool access_read_stat(struct target_access *access, uint32_t pid, struct procfs_stat *stat)
{
	cleanup(buffer_free) struct buffer text = {};
	return access_read_file(access, BROKER_STAT, pid, &text) == 0 &&
	       procfs_parse_stat(buffer_get_text(&text), stat);
}
