#include "libdb/segment_private.h"

#include <errno.h>

#include "libdb/manifest_file.h"
#include "libdb/segment_directory.h"

int segment_load(struct store *store, int64_t id, struct segment **result)
{
	int directory_fd = segment_directory_open(store, id, DIRECTORY_LIVE);
	if (directory_fd < 0)
		return directory_fd == -ENOTDIR || directory_fd == -ELOOP ? -EBADMSG : directory_fd;
	cleanup(segment_close_p) struct segment *segment = segment_create(store, id, directory_fd);
	int ret = segment ? manifest_file_read(segment) : -ENOMEM;
	if (ret == -EBADMSG && !segment_directory_exists(store, id))
		return -ENOENT;
	if (ret == 0)
		*result = take_ptr(&segment);
	return ret;
}
