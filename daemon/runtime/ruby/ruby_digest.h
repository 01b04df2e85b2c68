/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The digest of a Ruby frame is a hash of everything that determines its name, path and lines.
 * Unlike the fingerprint, it covers contents rather than addresses and serial numbers, which a
 * parent and its forked children allocate independently. It therefore identifies code across all
 * processes of one Ruby build.
 *
 * The digest is the XOR of a code digest and a class digest. Both the BPF program and the daemon
 * compute it.
 */
#ifndef BPF_RUBY_DIGEST_H
#define BPF_RUBY_DIGEST_H
#include "daemon/runtime/ruby/ruby_shared.h"

/* A line table's index packs its first positions 9 per word, and the rest in blocks of 512. */
#define RUBY_INDEX_IMMEDIATE_POSITIONS 54
#define RUBY_INDEX_BLOCK_SIZE 80

#define RUBY_BODY_OFFSET(field) __builtin_offsetof(struct ruby_body, field)

/*
 * A wrapper for ruby_digest_string(), which the BPF program and the daemon each define. It lets the
 * BPF verifier check that function only once.
 */
static inline __u64 ruby_call_digest_string(void *source, const struct ruby_config *config,
					    __u64 address);

/* Return the digest of the string at @address, or 0 if it cannot be read. */
RUBY_INLINE __u64 ruby_digest_string(void *source, const struct ruby_config *config, __u64 address)
{
	struct ruby_string string;
	if (!ruby_find_string(source, config, address, &string))
		return 0;
	/*
	 * BPF cannot fault in the interpreter's literals, but they are constant for a build, so
	 * their offset identifies them.
	 */
	if (string.is_literal && string.bytes >= config->image_start &&
	    string.bytes < config->symbols)
		return fingerprint_mix_word(string.length, string.bytes - config->image_start) | 1;
	return ruby_hash_memory(source, string.bytes, string.length);
}

/* Mix @value into @digest. 0 means unknown, in both arguments and in the result. */
RUBY_INLINE __u64 ruby_digest_add(__u64 digest, __u64 value)
{
	return digest && value ? fingerprint_mix_word(digest, value) | 1 : 0;
}

/* Return the size in bytes of the line table index for @size words of instructions. */
RUBY_INLINE __u64 ruby_get_index_size(__u64 size)
{
	if (size <= RUBY_INDEX_IMMEDIATE_POSITIONS)
		return (size + 8) / 9 * 8;
	__u64 block_count = (size - RUBY_INDEX_IMMEDIATE_POSITIONS + 511) / 512;
	return 48 + block_count * RUBY_INDEX_BLOCK_SIZE;
}

/* Return the code digest of the instruction sequence whose body is at @address. */
RUBY_INLINE __u64 ruby_digest_body(void *source, const struct ruby_config *config, __u64 address)
{
	/* An entire struct ruby_body would exceed the BPF stack limit. */
	__u32 size;
	__u64 label, path;
	struct ruby_line_table lines;
	if (!ruby_read_memory(source, address + RUBY_BODY_OFFSET(size), &size, sizeof(size)) ||
	    !ruby_read_memory(source, address + RUBY_BODY_OFFSET(label), &label, sizeof(label)) ||
	    !ruby_read_memory(source, address + RUBY_BODY_OFFSET(path), &path, sizeof(path)) ||
	    !ruby_read_memory(source, address + config->line_table, &lines, sizeof(lines)))
		return 0;
	/* The last fields of struct ruby_body are the first line and the source range. */
	__u64 digest = ruby_hash_memory(source, address + RUBY_BODY_OFFSET(first_line),
					sizeof(struct ruby_body) - RUBY_BODY_OFFSET(first_line));
	digest = ruby_digest_add(digest, size + 1ULL);
	digest = ruby_digest_add(digest, ruby_call_digest_string(source, config, label));
	digest = ruby_digest_add(digest, ruby_call_digest_string(source, config, path));
	digest =
		ruby_digest_add(digest, ruby_hash_memory(source, lines.entries,
							 lines.entry_count * RUBY_LINE_ENTRY_SIZE));
	if (lines.entry_count <= 1)
		return digest;
	return ruby_digest_add(digest,
			       ruby_hash_memory(source, lines.index, ruby_get_index_size(size)));
}

/* Return the code digest of the C method whose rb_method_definition_t is at @address. */
RUBY_INLINE __u64 ruby_digest_c_method(void *source, const struct ruby_config *config,
				       __u64 address)
{
	struct ruby_definition definition;
	if (!ruby_read_memory(source, address, &definition, sizeof(definition)))
		return 0;
	__u64 name = ruby_find_id_name(source, config, config->symbols, definition.original_id);
	/* Include the function address, because the daemon caches it with the name. */
	return ruby_digest_add(fingerprint_mix_word(1, definition.code) | 1,
			       ruby_call_digest_string(source, config, name));
}

/* Combine @code_digest with the class whose name is at @class_name, which may be 0. */
RUBY_INLINE __u64 ruby_digest_frame(void *source, const struct ruby_config *config,
				    __u64 code_digest, __u64 class_name, bool singleton)
{
	if (!code_digest)
		return 0;
	__u64 name_digest = ruby_call_digest_string(source, config, class_name);
	return (code_digest ^ (name_digest ? fingerprint_mix_word(name_digest, singleton) : 0)) | 1;
}

#endif
