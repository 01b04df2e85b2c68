/*
 * Per-user quotas for symbol indexes, since any user can run any number of builds. The indexes of
 * files owned by neither root nor the store's owner may use 40% of --max-size in total. Each user
 * may use half of what remains of that amount after the other users' indexes. Retention trims a
 * user's unused indexes before the quota is reached.
 */
#ifndef SYMBOL_QUOTA_H
#define SYMBOL_QUOTA_H
#include <sys/types.h>

#include "libsym/symbol_files.h"

struct symbol_quota {
	/* totals over all users who are subject to a quota */
	uint64_t total_limit, total_size;
	struct map size_by_uid; /* disk usage in bytes */
	uid_t store_owner;
};

/* Fill the zero-initialized @quota from @files, the listing of @symbols_fd. Returns 0 or -errno. */
int symbol_quota_measure(struct symbol_quota *quota, int symbols_fd,
			 const struct symbol_files *files, uint64_t max_size);
void symbol_quota_free(struct symbol_quota *quota);

/*
 * Return the number of bytes by which the files of @user exceed @percent of the user's quota. The
 * result is negative if they are below it.
 */
int64_t symbol_quota_get_excess(const struct symbol_quota *quota, uid_t user, unsigned int percent);

/* Return whether the quota permits adding an index of @size bytes for @key to @symbols_fd. */
bool symbol_quota_can_add_index(int symbols_fd, const char *key, uint64_t size, uint64_t max_size);

#endif
