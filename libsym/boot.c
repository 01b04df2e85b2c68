#include "libsym/boot.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>

#include "libsym/kallsyms.h"
#include "libsym/kernel_index.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"
#define NOTES_SIZE_MAX 65536

int boot_get_key(char key[static BUILD_KEY_SIZE], struct error *err)
{
	cleanup(buffer_free) struct buffer id = {};
	int ret = file_read_path(AT_FDCWD, BOOT_ID_PATH, &id, BUILD_KEY_SIZE - 2);
	if (ret < 0)
		return error_sys(err, -ret, "cannot read " BOOT_ID_PATH);
	char *out = key;
	*out++ = 'k';
	for (size_t i = 0; i < id.size; i++)
		if (isxdigit(id.data[i]))
			*out++ = id.data[i];
	*out = 0;
	return 0;
}

uint64_t boot_get_id(void)
{
	char key[BUILD_KEY_SIZE] = "";
	if (boot_get_key(key, nullptr) < 0)
		return 0;
	key[1 + 2 * sizeof(uint64_t)] = 0;
	return strtoull(key + 1, nullptr, 16);
}

void boot_get_build_id(char build_id[static ELF_BUILD_ID_SIZE])
{
	*build_id = 0;
	cleanup(buffer_free) struct buffer bytes = {};
	file_read_path(AT_FDCWD, "/sys/kernel/notes", &bytes, NOTES_SIZE_MAX);
	for (struct cursor notes = cursor_create(bytes.data, bytes.size);
	     cursor_get_remaining(&notes);) {
		uint64_t name_size = cursor_read_u32(&notes), size = cursor_read_u32(&notes);
		uint32_t type = cursor_read_u32(&notes);
		const char *name = cursor_read_bytes(&notes, roundup(name_size, 4));
		const uint8_t *id = cursor_read_bytes(&notes, roundup(size, 4));
		if (!name || !id || type != NT_GNU_BUILD_ID || name_size != sizeof(ELF_NOTE_GNU) ||
		    memcmp(name, ELF_NOTE_GNU, name_size) != 0)
			continue;
		elf_format_build_id(id, size, build_id);
	}
}

int boot_read_symbols(struct buffer *text, struct buffer *index, struct error *err)
{
	int ret = file_read_path(AT_FDCWD, BOOT_KALLSYMS_PATH, text, KALLSYMS_SIZE_MAX);
	if (ret < 0)
		return error_set(err, EPERM, "cannot read " BOOT_KALLSYMS_PATH ": %s",
				 strerror(-ret));
	ret = kernel_index_encode(text->data, text->size, index, err);
	return ret < 0 && ret != -ENOMEM ? -EPERM : ret;
}
