/* Frames, stacks and symbol indexes for the programs that write fixture stores. */
#ifndef FIXTURE_STACKS_H
#define FIXTURE_STACKS_H
#include "libdb/writer.h"

#define DEPTH_MAX 8
/* A multi-call binary, and the name under which it was run. */
#define REDIS_FILE "/usr/bin/redis-check-rdb"
#define REDIS_SERVER "/usr/bin/redis-server"

/* A frame. A native one without an image is in the process's executable. */
struct fixture_frame {
	enum image_kind kind;
	const char *image, *name, *file;
	bool is_interpreter_internal;
	uint32_t line_shift; /* Added to the lines of a dynamic symbol. */
};

/* clang-format off */
#define FRAME(kind, image, name, file) { kind, image, name, file, false, 0 }
#define NATIVE(name) FRAME(IMAGE_ELF, NULL, name, "")
#define LIBRARY(image, name) FRAME(IMAGE_ELF, image, name, "")
#define LIBC(name) LIBRARY("/usr/lib/x86_64-linux-gnu/libc.so.6", name)
#define LIBZ(name) LIBRARY("/usr/lib/x86_64-linux-gnu/libz.so.1.2.13", name)
#define LIBJVM(name) LIBRARY("/opt/jdk/lib/server/libjvm.so", name)
#define KERNEL(name) FRAME(IMAGE_KERNEL_DYNSYM, "[module]", name, "")
#define JAVA(name, file) FRAME(IMAGE_DYNSYM, "[java]", name, file)
#define JAVASCRIPT(name, file) FRAME(IMAGE_DYNSYM, "[javascript]", name, file)
#define PYTHON(name, file) FRAME(IMAGE_DYNSYM, "[python]", name, file)
#define INTERPRETER { IMAGE_ELF, NULL, "_PyEval_EvalFrameDefault", "", true, 0 }
/* clang-format on */

/* Return the index of the ELF image @path, which fixture_write_symbol_indexes() gives an index. */
uint32_t fixture_add_native_image(struct writer *writer, const char *path);

/* Return the node of @frames, which are outermost first, in a process that runs @executable. */
uint32_t fixture_add_stack(struct writer *writer, const char *executable,
			   const struct fixture_frame frames[static DEPTH_MAX]);
/* Like fixture_add_stack(), but set the leaf frame and the caller node of @row. */
void fixture_set_row_stack(struct writer *writer, const char *executable,
			   const struct fixture_frame frames[static DEPTH_MAX],
			   struct sample_row *row);

/* Write the indexes of all native images that were added to any writer. Returns 0 or -errno. */
int fixture_write_symbol_indexes(struct store *store, struct error *err);

#endif
