/* Finds the paths of an image's binary and debug file. */
#include <limits.h>

#include "libpp/symbols/cache.h"
#include "libpp/symbols/symtab.h"
#include "libutil/error.h"
#include "libutil/file.h"

static const struct cache_entry_type paths_entry_type = { ".paths", CACHE_USER };

/* Verifying the files requires a worker process, so cache the response until a file changes. */
static int request_paths(struct symtab *symtab, uint64_t stat_hash, struct buffer *response,
			 struct error *err)
{
	if (cache_find_entry(symtab, &paths_entry_type, stat_hash, response))
		return 0;
	autoclose int fd = symtab_send_request(symtab, "paths", "", 0, err);
	if (fd >= 0 && file_read_to_end(fd, response, 3 * PATH_MAX) == 0)
		cache_save_entry(symtab, &paths_entry_type, stat_hash, response->data,
				 response->size);
	return MIN(fd, 0);
}

int symtab_get_files(struct symtab *symtab, struct symtab_files *files, struct error *err)
{
	struct symtab_files found = { "", "" };
	struct build_files existing = {};
	if (symtab->index)
		existing = symtab_stat_build_files(symtab, false);
	if (existing.has_binary || existing.has_debug) {
		cleanup(buffer_free) struct buffer response = {};
		int ret = request_paths(symtab, existing.stat_hash, &response, err);
		if (ret < 0)
			return ret;
		struct cursor in = cursor_create(response.data, response.size);
		found.binary = symtab_validate_cached_path(symtab, BUILD_FILE_BINARY,
							   cursor_read_string(&in));
		found.debug = symtab_validate_cached_path(symtab, BUILD_FILE_DEBUG,
							  cursor_read_string(&in));
		if (!found.binary || !found.debug)
			return error_no_memory(err);
	}
	*files = found;
	return 0;
}
