/* The identity and the symbols of the running kernel. */
#ifndef BOOT_H
#define BOOT_H
#include "libsym/build_key.h"

#define BOOT_KALLSYMS_PATH "/proc/kallsyms"

struct buffer;
struct error;

/* Write the key of this boot's kernel symbol index to @key. Returns 0 or -errno. */
int boot_get_key(char key[static BUILD_KEY_SIZE], struct error *err);

/* Return the first 64 bits of the kernel's random boot id, or 0 if it cannot be read. */
uint64_t boot_get_id(void);

/* Write the kernel's build id in hexadecimal to @build_id, or "" if it has none. */
void boot_get_build_id(char build_id[static ELF_BUILD_ID_SIZE]);

/*
 * Read /proc/kallsyms into the empty buffer @text and encode its symbol index into @index. Returns
 * 0, -ENOMEM, or -EPERM if the symbols are unreadable or their addresses are hidden.
 */
int boot_read_symbols(struct buffer *text, struct buffer *index, struct error *err);

#endif
