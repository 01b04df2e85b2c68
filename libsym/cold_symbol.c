#include "libsym/cold_symbol.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libutil/array.h"

#define COLD_SUFFIX ".cold"
#define ANY_UNIT UINT64_MAX
#define AMBIGUOUS_ADDRESS UINT64_MAX

size_t cold_symbol_get_base_length(const char *name, size_t length)
{
	size_t end = length;
	while (end && name[end - 1] >= '0' && name[end - 1] <= '9')
		end--;
	if (end < length && (!end || name[--end] != '.'))
		return length;
	size_t base_length = end - strlen(COLD_SUFFIX);
	return end > strlen(COLD_SUFFIX) &&
			       memcmp(name + base_length, COLD_SUFFIX, strlen(COLD_SUFFIX)) == 0
		       ? base_length
		       : length;
}

void cold_symbol_resolver_free(struct cold_symbol_resolver *resolver)
{
	map_free(&resolver->requested_names);
	map_free(&resolver->addresses);
}

void cold_symbol_request_parent(struct cold_symbol_resolver *resolver, const char *cold_name,
				size_t length)
{
	resolver->allocation_failed |=
		!map_put(&resolver->requested_names,
			 XXH3_64bits(cold_name, cold_symbol_get_base_length(cold_name, length)), 1);
}

static void insert_address(struct cold_symbol_resolver *resolver, uint64_t key, uint64_t address)
{
	uint64_t existing_address = map_get(&resolver->addresses, key);
	resolver->allocation_failed |= !map_put(
		&resolver->addresses, key,
		existing_address && existing_address != address ? AMBIGUOUS_ADDRESS : address);
}

void cold_symbol_add_candidate(struct cold_symbol_resolver *resolver, const char *name,
			       size_t length, uint32_t unit, uint64_t address)
{
	uint64_t hash = XXH3_64bits(name, length);
	if (!address || !map_get(&resolver->requested_names, hash))
		return;
	insert_address(resolver, map_mix_hash(hash, unit), address);
	insert_address(resolver, map_mix_hash(hash, ANY_UNIT), address);
}

bool cold_symbol_find_parent(const struct cold_symbol_resolver *resolver, const char *cold_name,
			     size_t length, uint32_t unit, uint64_t *address)
{
	size_t base_length = cold_symbol_get_base_length(cold_name, length);
	if (base_length == length)
		return false;
	/*
	 * Linkers convert hidden functions to local symbols and attribute them to an arbitrary
	 * unit.
	 */
	uint64_t hash = XXH3_64bits(cold_name, base_length);
	uint64_t parent_address = map_get(&resolver->addresses, map_mix_hash(hash, unit));
	if (!parent_address)
		parent_address = map_get(&resolver->addresses, map_mix_hash(hash, 0));
	if (!parent_address)
		parent_address = map_get(&resolver->addresses, map_mix_hash(hash, ANY_UNIT));
	if (!parent_address || parent_address == AMBIGUOUS_ADDRESS)
		return false;
	*address = parent_address;
	return true;
}
