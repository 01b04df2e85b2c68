#include "libpp/symbols/build.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#define DEBUG_DIR "/usr/lib/debug"

struct build build_from_image(const struct image_info *info)
{
	return (struct build){ .info = *info,
			       .root = "",
			       .kernel_release = "",
			       .downloaded_path = "",
			       .metadata.debuglink = "" };
}

void build_free(struct build *build)
{
	array_free(&build->directories);
	array_free(&build->regions);
}

bool build_set_index(struct build *build, const struct symbol_index *index)
{
	build->metadata = *symbol_index_get_metadata(index);
	build->regions.count = 0;
	struct index_region region;
	for (size_t i = 0; symbol_index_get_region(index, i, &region); i++)
		if (region.kind == REGION_CODE && !array_push(&build->regions, region))
			return false;
	return true;
}

void build_encode(const struct build *build, struct buffer *out)
{
	buffer_add_u8(out, build->info.kind);
	const char *strings[] = { build->info.path,	    build->info.key,
				  build->info.build_id,	    build->root,
				  build->kernel_release,    build->downloaded_path,
				  build->metadata.debuglink };
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
		buffer_add_string(out, strings[i]);
	buffer_add_u32(out, build->metadata.flags);
	buffer_add_u32(out, build->metadata.debuglink_crc);
	buffer_add_u64(out, build->metadata.base);
	buffer_add_u64(out, build->file_version);
	buffer_add_u32(out, build->directories.count);
	array_for_each(directory, &build->directories)
		buffer_add_string(out, *directory);
	buffer_add_u32(out, build->regions.count);
	array_for_each(region, &build->regions) {
		buffer_add_uleb(out, region->offset);
		buffer_add_uleb(out, region->size);
		buffer_add_uleb(out, region->address);
	}
}

bool build_decode(struct build *build, struct cursor *in)
{
	build->info.kind = cursor_read_u8(in);
	const char **strings[] = { &build->info.path,	      &build->info.key,
				   &build->info.build_id,     &build->root,
				   &build->kernel_release,    &build->downloaded_path,
				   &build->metadata.debuglink };
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
		*strings[i] = cursor_read_string(in);
	build->metadata.flags = cursor_read_u32(in);
	build->metadata.debuglink_crc = cursor_read_u32(in);
	build->metadata.base = cursor_read_u64(in);
	build->file_version = cursor_read_u64(in);
	for (uint32_t remaining = cursor_read_u32(in); remaining && !in->failed; remaining--)
		if (!array_push(&build->directories, cursor_read_string(in)))
			return false;
	for (uint32_t remaining = cursor_read_u32(in); remaining && !in->failed; remaining--) {
		struct index_region *region = array_add(&build->regions);
		if (!region)
			return false;
		region->offset = cursor_read_uleb(in);
		region->size = cursor_read_uleb(in);
		region->address = cursor_read_uleb(in);
	}
	return !in->failed;
}

bool build_offset_to_address(const struct build *build, uint64_t offset, uint64_t *address)
{
	array_for_each(region, &build->regions)
		if (offset - region->offset < region->size) {
			*address = offset - region->offset + region->address;
			return true;
		}
	return false;
}

bool build_address_to_offset(const struct build *build, uint64_t address, uint64_t *offset)
{
	array_for_each(region, &build->regions)
		if (address - region->address < region->size) {
			*offset = address - region->address + region->offset;
			return true;
		}
	return false;
}

struct path_search {
	const struct build *build;
	bool (*visit)(const char *root, const char *path, void *context);
	void *context;
};

__attribute__((format(printf, 3, 4))) static bool
visit_path(const struct path_search *search, const char *root, const char *format, ...)
{
	char path[PATH_MAX];
	va_list args;
	va_start(args, format);
	size_t length = vsnprintf(path, sizeof(path), format, args);
	va_end(args);
	return length < sizeof(path) && search->visit(root, path, search->context);
}

static bool visit_build_id_path(const struct path_search *search, const char *root,
				const char *directory)
{
	const char *id = search->build->info.build_id;
	return strlen(id) > 2 && !id[strspn(id, "0123456789abcdef")] &&
	       visit_path(search, root, "%s/.build-id/%.2s/%s.debug", directory, id, id + 2);
}

static bool visit_vmlinux_paths(const struct path_search *search, const char *root)
{
	const struct build *build = search->build;
	const char *release = build->kernel_release;
	return (strcmp(build->info.path, "/proc/kallsyms") != 0 &&
		visit_path(search, root, "%s", build->info.path)) ||
	       visit_build_id_path(search, root, DEBUG_DIR) ||
	       visit_path(search, root, DEBUG_DIR "/boot/vmlinux-%s", release) ||
	       visit_path(search, root, DEBUG_DIR "/lib/modules/%s/vmlinux", release) ||
	       visit_path(search, root, "/boot/vmlinux-%s", release) ||
	       visit_path(search, root, "/lib/modules/%s/build/vmlinux", release);
}

/* Return the debug link's file name, or NULL if it is empty or contains a slash. */
static const char *get_debuglink_name(const struct build *build)
{
	const char *link = build->metadata.debuglink;
	return *link && !strchr(link, '/') ? link : NULL;
}

static bool visit_paths_in_root(const struct path_search *search, enum build_file_kind kind,
				const char *root)
{
	const struct build *build = search->build;
	const char *path = build->info.path, *link = get_debuglink_name(build);
	if (build->info.kind == IMAGE_KERNEL)
		return visit_vmlinux_paths(search, root);
	if (kind == BUILD_FILE_BINARY)
		return path[0] == '/' && visit_path(search, root, "%s", path);
	if (visit_build_id_path(search, root, DEBUG_DIR))
		return true;
	if (!link || path[0] != '/')
		return false;
	int length = strrchr(path, '/') - path;
	return (strcmp(link, basename(path)) != 0 &&
		visit_path(search, root, "%.*s/%s", length, path, link)) ||
	       visit_path(search, root, "%.*s/.debug/%s", length, path, link) ||
	       visit_path(search, root, DEBUG_DIR "%.*s/%s", length, path, link);
}

static bool visit_paths_in_directory(const struct path_search *search, enum build_file_kind kind,
				     const char *directory)
{
	const struct build *build = search->build;
	const char *name = basename(build->info.path), *link = get_debuglink_name(build);
	if (build->info.kind == IMAGE_KERNEL && visit_path(search, "", "%s/vmlinux", directory))
		return true;
	/* An unstripped copy of the binary is also a valid debug file. */
	if (visit_path(search, "", "%s/%s", directory, name))
		return true;
	return kind == BUILD_FILE_DEBUG &&
	       (visit_path(search, "", "%s/%s.debug", directory, name) ||
		(link && visit_path(search, "", "%s/%s", directory, link)) ||
		visit_build_id_path(search, "", directory));
}

bool build_visit_search_paths(const struct build *build, enum build_file_kind kind,
			      bool (*visit)(const char *root, const char *path, void *context),
			      void *context)
{
	struct path_search search = { build, visit, context };
	if (build->info.kind == IMAGE_KERNEL && !*build->info.build_id)
		return false;
	if (*build->root && *build->info.key && !strchr(build->info.key, '/') &&
	    visit_path(&search, build->root, BUILD_FALLBACK_DIR "/%s%s", build->info.key,
		       kind == BUILD_FILE_DEBUG && build->info.kind != IMAGE_KERNEL
			       ? BUILD_FALLBACK_DEBUG_SUFFIX
			       : ""))
		return true;
	if ((*build->root && visit_paths_in_root(&search, kind, build->root)) ||
	    visit_paths_in_root(&search, kind, ""))
		return true;
	array_for_each(directory, &build->directories)
		if (visit_paths_in_directory(&search, kind, *directory))
			return true;
	return *build->downloaded_path &&
	       (kind == BUILD_FILE_DEBUG || build->info.kind == IMAGE_KERNEL) &&
	       visit("", build->downloaded_path, context);
}
