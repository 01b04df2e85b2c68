/* The in-memory representation of the catalog. */
#include "libdb/catalog.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libdb/format/segment_data.h"

void catalog_free(struct catalog *catalog)
{
	array_free(&catalog->entries);
	array_free(&catalog->settings);
	pool_free(&catalog->strings);
	*catalog = (struct catalog){};
}

static size_t find_entry_index(const struct catalog *catalog, int64_t id)
{
	return bisect(i, catalog->entries.count, catalog->entries.items[i].info.id < id);
}

struct catalog_entry *catalog_find_entry(const struct catalog *catalog, int64_t id)
{
	size_t index = find_entry_index(catalog, id);
	if (index == catalog->entries.count || catalog->entries.items[index].info.id != id)
		return nullptr;
	return &catalog->entries.items[index];
}

struct catalog_entry *catalog_put_entry(struct catalog *catalog, const struct catalog_entry *entry)
{
	long hashes =
		pool_intern(&catalog->strings, entry->key_hashes.data, entry->key_hashes.size);
	bool is_new = !catalog_find_entry(catalog, entry->info.id);
	if (hashes < 0 || !array_reserve(&catalog->entries, catalog->entries.count + is_new))
		return nullptr;
	size_t index = find_entry_index(catalog, entry->info.id);
	struct catalog_entry *stored = &catalog->entries.items[index];
	if (is_new)
		memmove(stored + 1, stored, (catalog->entries.count++ - index) * sizeof(*stored));
	*stored = *entry;
	stored->key_hashes.data = catalog->strings.entries.items[hashes].data;
	catalog->last_id = MAX(catalog->last_id, entry->info.id);
	return stored;
}

struct catalog_entry *catalog_put_segment(struct catalog *catalog, const struct segment *segment)
{
	cleanup(buffer_free) struct buffer hashes = {};
	array_for_each(image, &segment->images)
		if (*image->info.key)
			buffer_add_u32(&hashes, catalog_hash_key(image->info.key));
	const struct catalog_entry entry = {
		.info = segment->info,
		.commit_count = segment->commit_count,
		.manifest_size = segment->manifest_size,
		.key_hashes = cursor_create(hashes.data, hashes.size),
		.is_from_manifest = true,
	};
	return hashes.failed ? nullptr : catalog_put_entry(catalog, &entry);
}

void catalog_remove_entry(struct catalog *catalog, int64_t id)
{
	struct catalog_entry *entry = catalog_find_entry(catalog, id);
	if (!entry)
		return;
	size_t index = entry - catalog->entries.items;
	memmove(entry, entry + 1, (--catalog->entries.count - index) * sizeof(*entry));
}

struct catalog_setting *catalog_find_setting(const struct catalog *catalog, const char *name)
{
	array_for_each(setting, &catalog->settings)
		if (strcmp(setting->name, name) == 0)
			return setting;
	return nullptr;
}

bool catalog_put_setting(struct catalog *catalog, const char *name, int64_t value)
{
	struct catalog_setting *existing = catalog_find_setting(catalog, name);
	if (existing) {
		existing->value = value;
		return true;
	}
	const struct catalog_setting added = { pool_intern_string(&catalog->strings, name), value };
	return added.name && array_push(&catalog->settings, added);
}

uint32_t catalog_hash_key(const char *key)
{
	return XXH3_64bits(key, strcspn(key, "."));
}

bool catalog_collect_key_hashes(const struct catalog *catalog, struct map *hashes)
{
	array_for_each(entry, &catalog->entries)
		for (struct cursor stored = entry->key_hashes; cursor_get_remaining(&stored);)
			if (!map_put(hashes, cursor_read_u32(&stored), 1))
				return false;
	return true;
}
