/* One build of an image, and the search paths for its files. Shared with sysprofd-symbols. */
#ifndef BUILD_H
#define BUILD_H
#include "libdb/format/model.h"
#include "libsym/symbol_index.h"
#include "libutil/cursor.h"

/* The strings are never NULL, and are owned by the code that sets them. */
struct build {
	/* If the key is empty, any file at the path matches the build. */
	struct image_info info;
	const char *root;	     /* root directory for the recorded paths, or "" */
	const char *kernel_release;  /* release of the running kernel */
	const char *downloaded_path; /* debug file from a debuginfod server, or "" */
	struct index_metadata metadata;
	/* Version of a file verified to match the key (key_cache.h), or 0. */
	uint64_t file_version;
	ARRAY(const char *) directories; /* searched by base name */
	/* Code regions; empty until the build is indexed. */
	ARRAY(struct index_region) regions;
};

/* Return a build with @info and default values for all other fields. */
struct build build_from_image(const struct image_info *info);
void build_free(struct build *build);

/*
 * Copy the metadata and code regions of @index, which must stay open, to @build. Returns false if
 * out of memory.
 */
bool build_set_index(struct build *build, const struct symbol_index *index);

void build_encode(const struct build *build, struct buffer *out);
/* Decode @build from @in. The strings point into @in. Returns false if @in is malformed. */
bool build_decode(struct build *build, struct cursor *in);

/* Convert between frame offsets and link-time addresses. Both return false outside code regions. */
bool build_offset_to_address(const struct build *build, uint64_t offset, uint64_t *address);
bool build_address_to_offset(const struct build *build, uint64_t address, uint64_t *offset);

/* Archive directory for files that cannot use their default path, named KEY and KEY.debug. */
#define BUILD_FALLBACK_DIR "/usr/lib/debug/.sysprofd"
#define BUILD_FALLBACK_DEBUG_SUFFIX ".debug"

enum build_file_kind {
	BUILD_FILE_BINARY,
	BUILD_FILE_DEBUG
};

/*
 * Call @visit for each candidate path of the file of type @kind, in order of preference, until
 * @visit returns true. Returns whether it did. @visit receives the root directory (or "") and a
 * path within it. The paths are not checked for existence.
 */
bool build_visit_search_paths(const struct build *build, enum build_file_kind kind,
			      bool (*visit)(const char *root, const char *path, void *context),
			      void *context);

#endif
