/*
 * Creates archives of selected samples with their symbols, binaries and debug files. See
 * sysarchive(1).
 */
#ifndef ARCHIVE_H
#define ARCHIVE_H
#include "libpp/archive/options.h"
#include "libpp/query/load.h"

struct archive_size {
	uint64_t sample_count, build_count;
};

/*
 * Archive the samples that the first specification in @specs selects, and set *@size. Returns 0 or
 * -errno. On failure, the directory is restored to its previous state. After a crash, it has no
 * store at the path that `archive:` opens.
 */
int archive_create(const struct specs *specs, const struct load_options *load,
		   const struct archive_options *options, struct archive_size *size,
		   struct error *err);

#endif
