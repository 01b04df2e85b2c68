#include "daemon/runtime/hotspot/pc_info.h"

#include <stdio.h>

#include "daemon/runtime/hotspot/method.h"

#define INLINE_DEPTH_MAX 128 /* the compilers stop at 15, or 100 for method handles */
#define EXACT_PC_FLAG (1ULL << 63)

struct inline_chain {
	size_t frame_count;
	uint64_t frames[INLINE_DEPTH_MAX]; /* innermost first */
};

static bool read_scope(struct jvm *jvm, const struct blob *blob, uint32_t offset,
		       struct scope *scope)
{
	uint64_t key = (uint64_t)blob->serial << 32 | offset;
	uint64_t cached_index = map_get(&jvm->scope_index, key);
	if (cached_index) {
		*scope = jvm->scopes.items[cached_index - 1];
		return true;
	}

	uint8_t bytes[15];
	if (!process_read_memory(jvm->process, blob->scope_data + offset, bytes, sizeof(bytes)))
		return false;
	struct cursor cursor = cursor_create(bytes, sizeof(bytes));
	scope->caller_offset = jvm_decode_unsigned5(jvm, &cursor);
	uint64_t index = jvm_decode_unsigned5(jvm, &cursor);
	uint32_t bci = jvm_decode_unsigned5(jvm, &cursor);
	if (!index)
		return false;

	uint64_t address =
		scope->caller_offset
			? process_read_word(jvm->process, blob->metadata + 8 * (index - 1))
			: blob->method;
	struct method *method = hotspot_get_verified_method(jvm, address);
	if (!method)
		return false;
	/* The encoded bytecode index is biased by 1, because -1 denotes the method entry. */
	scope->frame =
		hotspot_get_method_frame(jvm, method, bci ? bci - 1 : 0, scope->caller_offset);
	if (array_push(&jvm->scopes, *scope))
		map_put(&jvm->scope_index, key, jvm->scopes.count);
	return true;
}

static bool read_inline_chain(struct jvm *jvm, const struct blob *blob, uint32_t offset,
			      struct inline_chain *chain)
{
	chain->frame_count = 0;
	for (struct scope scope; offset; offset = scope.caller_offset) {
		if (chain->frame_count == INLINE_DEPTH_MAX ||
		    !read_scope(jvm, blob, offset, &scope)) {
			chain->frame_count = 0;
			break;
		}
		chain->frames[chain->frame_count++] = scope.frame;
	}
	return chain->frame_count;
}

/* Reduce @chain to the outer methods that it shares with @other through the same call sites. */
static void intersect_chains(struct inline_chain *chain, const struct inline_chain *other)
{
	size_t common_count = 1;
	for (; common_count < MIN(chain->frame_count, other->frame_count); common_count++) {
		const uint64_t *frame = &chain->frames[chain->frame_count - common_count];
		const uint64_t *other_frame = &other->frames[other->frame_count - common_count];
		if (*frame != *other_frame ||
		    dynsym_get_entry_index(frame[-1]) != dynsym_get_entry_index(other_frame[-1]))
			break;
	}
	memmove(chain->frames, &chain->frames[chain->frame_count - common_count],
		common_count * sizeof(*chain->frames));
	chain->frame_count = common_count;
}

/*
 * Fill @chain for a @pc between the PC descriptors @next - 1 and @next. Only calls and safepoints
 * have descriptors, and the code between two of them may belong to either scope or to neither. An
 * inlined method is therefore reported only if both descriptors are inside it. The next descriptor
 * may belong to a later loop or to an unrelated trap, so the line comes from the one that execution
 * reaches first.
 */
static void estimate_inline_chain(struct jvm *jvm, const struct blob *blob, uint64_t pc,
				  size_t next, struct inline_chain *chain)
{
	uint32_t scope = hotspot_find_reached_scope(jvm, blob, pc) ?: blob->pcs[next].scope;
	read_inline_chain(jvm, blob, scope, chain);
	for (size_t index = next - 1; index <= next && chain->frame_count > 1; index++) {
		struct inline_chain neighbor;
		read_inline_chain(jvm, blob, blob->pcs[index].scope, &neighbor);
		intersect_chains(chain, &neighbor);
	}
}

/* Fill @chain for @pc. Returns whether @pc is a return address with its own PC descriptor. */
static bool symbolize_compiled_pc(struct jvm *jvm, const struct blob *blob, uint64_t pc,
				  bool is_exact, struct inline_chain *chain)
{
	size_t next = hotspot_count_pc_descs_up_to(blob, pc);
	bool has_pc_desc =
		!is_exact && next && blob->pcs[next - 1].offset == (int64_t)(pc - blob->code);
	bool is_between_pc_descs = next && next < blob->pc_count;
	if (has_pc_desc)
		read_inline_chain(jvm, blob, blob->pcs[next - 1].scope, chain);
	else if (is_between_pc_descs && jvm->has_exact_scopes)
		read_inline_chain(jvm, blob, blob->pcs[next].scope, chain);
	else if (is_between_pc_descs)
		estimate_inline_chain(jvm, blob, pc, next, chain);

	struct method *method =
		chain->frame_count ? NULL : hotspot_get_verified_method(jvm, blob->method);
	if (method)
		chain->frames[chain->frame_count++] = hotspot_get_method_frame(
			jvm, method, pc <= blob->frame_complete_pc ? 0 : UINT64_MAX, false);
	return has_pc_desc;
}

static enum pc_kind symbolize_stub(struct jvm *jvm, const struct blob *blob,
				   const struct routine *routine, struct inline_chain *chain)
{
	char routine_name[BLOB_NAME_SIZE], name[2 * BLOB_NAME_SIZE];
	bool is_interpreter = strcmp(blob->name, "Interpreter") == 0;
	if (is_interpreter || !routine ||
	    !process_read_string(jvm->process, routine->name, routine_name, sizeof(routine_name)))
		memcpy(routine_name, blob->name, sizeof(routine_name));
	snprintf(name, sizeof(name), "[stub] %s", routine_name);
	chain->frames[chain->frame_count++] = reader_add_symbol(
		jvm->process, JAVA_DYNSYM, &(struct dynsym_entry){ .name = name });
	if (is_interpreter)
		return PC_INTERPRETER;
	return strcasestr(routine_name, "return") && strcasestr(routine_name, "barrier")
		       ? PC_RETURN_BARRIER
		       : PC_STUB;
}

static size_t get_pc_info_size(size_t frame_count)
{
	return sizeof(struct pc_info) + frame_count * sizeof(uint64_t);
}

static struct pc_info *create_pc_info(struct jvm *jvm, uint64_t pc, bool is_exact)
{
	const struct blob *blob = hotspot_find_blob(jvm, pc - !is_exact);
	if (!blob)
		return NULL;
	struct pc_info info = {
		.blob = blob->address,
		.valid_from_ns = blob->valid_from_ns,
		.serial = blob->serial,
		.frame_size = blob->frame_size,
		.original_pc_offset = blob->original_pc_offset,
		.is_return_target = true,
	};

	struct inline_chain chain;
	chain.frame_count = 0;
	if (!blob->method) {
		const struct routine *routine = hotspot_find_routine(jvm, pc);
		info.kind = symbolize_stub(jvm, blob, routine, &chain);
		hotspot_find_frame_state(jvm, blob, routine, pc, &info);
	} else if (symbolize_compiled_pc(jvm, blob, pc, is_exact, &chain)) {
		info.frame_state = FRAME_STATE_FIXED_SIZE;
	} else if (pc == blob->deopt_handlers[0] || pc == blob->deopt_handlers[1]) {
		info.kind = PC_DEOPTIMISED;
		info.frame_state = FRAME_STATE_FIXED_SIZE;
	} else {
		hotspot_find_frame_state(jvm, blob, NULL, pc, &info);
	}

	struct pc_info *copy = malloc(get_pc_info_size(chain.frame_count));
	if (!copy)
		return NULL;
	info.frame_count = chain.frame_count;
	*copy = info;
	memcpy(copy->frames, chain.frames, chain.frame_count * sizeof(*chain.frames));
	return copy;
}

/* Revalidate or recreate @info, the cache entry for @key, for the current code generation. */
static struct pc_info *refresh_pc_info(struct jvm *jvm, uint64_t key, struct pc_info *info)
{
	uint32_t generation = jvm->history.code.number;
	if (info) {
		const struct blob *blob = hotspot_revalidate_blob(jvm, info->blob);
		if (blob && blob->serial == info->serial) {
			info->generation = generation;
			return info;
		}
		jvm->pc_info_bytes -= get_pc_info_size(info->frame_count);
		map_remove(&jvm->pc_infos, key);
		free(info);
	}

	info = create_pc_info(jvm, key & ~EXACT_PC_FLAG, key & EXACT_PC_FLAG);
	if (!info || !map_put_pointer(&jvm->pc_infos, key, info)) {
		free(info);
		return NULL;
	}
	info->generation = generation;
	jvm->pc_info_bytes += get_pc_info_size(info->frame_count);
	/* The code may have been freed while its tables were read. */
	hotspot_history_update(&jvm->history);
	return info;
}

const struct pc_info *hotspot_get_pc_info(struct jvm *jvm, uint64_t pc, bool is_exact)
{
	uint64_t key = pc | (is_exact ? EXACT_PC_FLAG : 0);
	struct pc_info *info = map_get_pointer(&jvm->pc_infos, key);
	for (int attempt_count = 0; !info || info->generation != jvm->history.code.number;
	     attempt_count++) {
		if (attempt_count == 3)
			return NULL;
		info = refresh_pc_info(jvm, key, info);
		if (!info)
			return NULL;
	}
	return info;
}

void hotspot_free_pc_infos(struct jvm *jvm)
{
	map_free_pointers(&jvm->pc_infos);
	map_free(&jvm->scope_index);
	array_free(&jvm->scopes);
	jvm->pc_info_bytes = 0;
}
