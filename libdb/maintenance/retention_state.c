#include "libdb/maintenance/retention_state.h"

#include <sys/statvfs.h>

#include "libutil/array.h"

#define SYMBOLS_PERCENT 92
#define DISK_RESERVE_MAX (64 << 20)
#define DISK_RESERVE_MIN (256 << 10)

int64_t retention_get_available_disk_space(int directory_fd)
{
	struct statvfs fs;
	if (fstatvfs(directory_fd, &fs) < 0 || !fs.f_blocks)
		return INT64_MAX;
	uint64_t reserve =
		MAX(MIN(fs.f_blocks * fs.f_frsize / 20, DISK_RESERVE_MAX), DISK_RESERVE_MIN);
	return fs.f_bavail * fs.f_frsize - reserve;
}

int64_t retention_get_symbols_limit(const struct retention *retention)
{
	return retention->limits.max_size / 100 * SYMBOLS_PERCENT -
	       (retention->total_size - retention->symbols_size);
}
