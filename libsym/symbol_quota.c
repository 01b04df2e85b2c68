#include "libsym/symbol_quota.h"

#include <errno.h>
#include <sys/stat.h>

#include "libsym/build_key.h"
#include "libutil/cleanup.h"

#define USERS_PERCENT 40

static bool has_quota(const struct symbol_quota *quota, uid_t user)
{
	return user != 0 && user != quota->store_owner;
}

int symbol_quota_measure(struct symbol_quota *quota, int symbols_fd,
			 const struct symbol_files *files, uint64_t max_size)
{
	struct stat st;
	if (fstat(symbols_fd, &st) < 0)
		return -errno;
	quota->store_owner = st.st_uid;
	quota->total_limit = max_size / 100 * USERS_PERCENT;
	array_for_each(file, &files->entries) {
		uid_t user = build_key_get_owner(file->key);
		if (!has_quota(quota, user) || !file->size || file->is_cache)
			continue;
		if (!map_put(&quota->size_by_uid, user,
			     map_get(&quota->size_by_uid, user) + file->size))
			return -ENOMEM;
		quota->total_size += file->size;
	}
	return 0;
}

void symbol_quota_free(struct symbol_quota *quota)
{
	map_free(&quota->size_by_uid);
}

int64_t symbol_quota_get_excess(const struct symbol_quota *quota, uid_t user, unsigned int percent)
{
	if (!has_quota(quota, user))
		return -INT64_MAX;
	int64_t user_size = map_get(&quota->size_by_uid, user);
	int64_t others_size = quota->total_size - user_size;
	return user_size - ((int64_t)quota->total_limit - others_size) / 2 * percent / 100;
}

bool symbol_quota_can_add_index(int symbols_fd, const char *key, uint64_t size, uint64_t max_size)
{
	cleanup(symbol_files_free) struct symbol_files files = {};
	cleanup(symbol_quota_free) struct symbol_quota quota = {};
	if (symbol_files_list(symbols_fd, &files) < 0 ||
	    symbol_quota_measure(&quota, symbols_fd, &files, max_size) < 0)
		return false;
	return symbol_quota_get_excess(&quota, build_key_get_owner(key), 100) <= -(int64_t)size;
}
