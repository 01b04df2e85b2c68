/* Differences between CRuby versions and builds, and their detection from the ELF file. */
#ifndef RUBY_BUILD_H
#define RUBY_BUILD_H
#include "daemon/runtime/binary.h"
#include "daemon/runtime/ruby/ruby_digest.h"
#include "libutil/error.h"

struct ruby_version {
	const char *prefix; /* prefix of the ruby_version string */
	struct ruby_config config;
	bool has_tagged_first_line;
};

/* All addresses are run-time addresses. */
struct ruby_build {
	const struct image *image; /* used for comparison only, never dereferenced */
	const struct ruby_version *version;
	char name[16]; /* version string, such as "3.1.2" */
	struct ruby_config config;
	uint64_t key_hash; /* hash of the image's build key */
	uint64_t image_start;
	uint64_t exec_start, exec_end; /* address range of rb_vm_exec() */
	uint64_t data_start, data_end; /* address range of .data */
	uint64_t basic_object;	       /* address of rb_cBasicObject */
	uint64_t vm;		       /* address of ruby_current_vm_ptr, for RUBY_CLASS_SHAPE */
};

/* Return the entry for a version @name such as "3.1.2", or NULL if it is unsupported. */
const struct ruby_version *ruby_version_find(const char *name);

/* Fill @build for the interpreter in @binary. Returns errors as a runtime's attach() does. */
int ruby_build_read(struct ruby_build *build, const struct binary *binary, struct error *err);

static inline bool ruby_read_memory(void *source, __u64 address, void *data, __u32 size)
{
	return !size || process_read_memory(source, address, data, size);
}

static inline __u64 ruby_hash_memory(void *source, __u64 address, __u64 size)
{
	uint8_t bytes[FINGERPRINT_BYTES_MAX];
	return ruby_read_memory(source, address, bytes, MIN(size, sizeof(bytes)))
		       ? fingerprint_hash_bytes((uintptr_t)bytes, size)
		       : 0;
}

static inline __u64 ruby_call_digest_string(void *source, const struct ruby_config *config,
					    __u64 address)
{
	return ruby_digest_string(source, config, address);
}

#endif
