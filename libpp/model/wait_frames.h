/* Selection of a wait's frames by language and by name, for the rules in wait_rules.c. */
#ifndef WAIT_FRAMES_H
#define WAIT_FRAMES_H
#include <stddef.h>

#include "libpp/model/wait_frame.h"

enum frame_language {
	LANGUAGE_KERNEL = 1 << 0,
	LANGUAGE_NATIVE = 1 << 1, /* includes Go and OCaml */
	LANGUAGE_JAVA = 1 << 2,
	LANGUAGE_PYTHON = 1 << 3,
	LANGUAGE_RUBY = 1 << 4,
	LANGUAGE_JAVASCRIPT = 1 << 5,
	LANGUAGE_OTHER_JIT = 1 << 6,
};

/* A frame in the form that patterns match. Its strings point into those of the wait_frame. */
struct normalized_frame {
	enum frame_language language;
	/*
	 * Kernel and native names have no leading underscores and no alias prefix, so that
	 * __x64_sys_read is sys_read. Python names have no class.
	 */
	const char *name;
	/* A Python or Ruby frame's file, relative to its library directory if it is in one. */
	const char *module;
	const char *image;
	bool is_in_standard_library; /* false for kernel and native frames */
};

/*
 * A list of patterns, which ends with NULL. A pattern matches a name that equals it, or that
 * continues with one of the characters ".(<@ ": a compiler's suffix, a member, or parameters. A
 * final '*' matches any rest, and an initial '*' any beginning.
 */
#define PATTERNS(...) ((const char *const[]){ __VA_ARGS__, nullptr })

/* The frames in one of @languages that match one of @patterns, or all of them if that is NULL. */
struct frame_set {
	unsigned int languages;
	/* For Python, "MODULE:NAME" also matches the module, and "MODULE:" all of its functions. */
	const char *const *patterns;
};

#define FRAME_SET(languages, ...) { languages, PATTERNS(__VA_ARGS__) }
#define KERNEL(...) FRAME_SET(LANGUAGE_KERNEL, __VA_ARGS__)
#define NATIVE(...) FRAME_SET(LANGUAGE_NATIVE, __VA_ARGS__)
#define KERNEL_OR_NATIVE(...) FRAME_SET(LANGUAGE_KERNEL | LANGUAGE_NATIVE, __VA_ARGS__)
#define JAVA(...) FRAME_SET(LANGUAGE_JAVA, __VA_ARGS__)
#define PYTHON(...) FRAME_SET(LANGUAGE_PYTHON, __VA_ARGS__)
#define RUBY(...) FRAME_SET(LANGUAGE_RUBY, __VA_ARGS__)
#define JAVASCRIPT(...) FRAME_SET(LANGUAGE_JAVASCRIPT, __VA_ARGS__)

struct normalized_frame wait_frames_normalize(const struct wait_frame *frame);

/* Return whether @name matches one of @patterns. */
bool wait_frames_match_name(const char *const *patterns, const char *name);

/* Return whether @frame is in @set. */
bool wait_frames_match_set(const struct frame_set *set, const struct normalized_frame *frame);

/* Return whether @image is one of the C and C++ runtime libraries. */
bool wait_frames_is_c_runtime(const char *image);

#endif
