#include <string.h>

#include "libpp/model/wait_frames.h"
#include "libutil/array.h"

/* Return the part of @text after @prefix, or NULL if @text does not start with @prefix. */
static const char *skip_prefix(const char *text, const char *prefix)
{
	for (; *prefix; text++, prefix++)
		if (*text != *prefix)
			return nullptr;
	return text;
}

static bool match_at_start(const char *pattern, const char *name)
{
	for (; *pattern && *pattern != '*'; pattern++, name++)
		if (*pattern != *name)
			return false;
	return *pattern == '*' || !*name || strchr(".(<@ ", *name);
}

static bool match_pattern(const char *pattern, const char *name)
{
	if (*pattern != '*')
		return match_at_start(pattern, name);
	for (; (name = strchr(name, pattern[1])); name++)
		if (match_at_start(pattern + 1, name))
			return true;
	return false;
}

bool wait_frames_match_name(const char *const *patterns, const char *name)
{
	for (; *patterns; patterns++)
		if ((**patterns == *name || **patterns == '*') && match_pattern(*patterns, name))
			return true;
	return false;
}

static bool match_python_pattern(const char *pattern, const struct normalized_frame *frame)
{
	const char *colon = strchr(pattern, ':');
	if (!colon)
		return match_pattern(pattern, frame->name);
	size_t length = colon - pattern;
	if (strncmp(frame->module, pattern, length) != 0 || frame->module[length])
		return false;
	return !colon[1] || match_pattern(colon + 1, frame->name);
}

bool wait_frames_match_set(const struct frame_set *set, const struct normalized_frame *frame)
{
	if (!(set->languages & frame->language))
		return false;
	if (!set->patterns)
		return true;
	if (frame->language != LANGUAGE_PYTHON)
		return wait_frames_match_name(set->patterns, frame->name);
	for (const char *const *pattern = set->patterns; *pattern; pattern++)
		if (match_python_pattern(*pattern, frame))
			return true;
	return false;
}

bool wait_frames_is_c_runtime(const char *image)
{
	static const char *const images[] = { "libc",	    "libc-2*",	 "libpthread*", "libm",
					      "libm-2*",    "librt",	 "librt-2*",	"libdl",
					      "libresolv*", "libnss_*",	 "ld-linux*",	"ld-2*",
					      "ld-musl*",   "libstdc++", "libc++*",	"libgcc_s",
					      "[vdso]",	    nullptr };
	return wait_frames_match_name(images, image);
}

static const char *strip_alias_prefixes(const char *name)
{
	name += strspn(name, "_");
	if (!strchr("Gxiasdl", *name))
		return name;
	static const char *const system_call_prefixes[] = { "x64_", "ia32_", "arm64_", "se_",
							    "do_" };
	for (size_t i = 0; i < ARRAY_SIZE(system_call_prefixes); i++) {
		const char *rest = skip_prefix(name, system_call_prefixes[i]);
		if (rest && skip_prefix(rest, "sys_"))
			return rest;
	}
	const char *rest = skip_prefix(name, "GI_");
	if (rest)
		name = rest + strspn(rest, "_");
	return skip_prefix(name, "libc_") ?: name;
}

static void normalize_python_frame(struct normalized_frame *frame)
{
	const char *dot = strrchr(frame->name, '.');
	if (dot)
		frame->name = dot + 1;

	const char *file = frame->module;
	frame->is_in_standard_library = skip_prefix(file, "<frozen ");
	for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/')) {
		const char *end = strchr(slash + 1, '/');
		if (!end)
			break;
		bool is_standard = skip_prefix(slash, "/python3.") || skip_prefix(slash, "/pypy3.");
		if (is_standard || skip_prefix(slash, "/site-packages/") ||
		    skip_prefix(slash, "/dist-packages/")) {
			frame->module = end + 1;
			frame->is_in_standard_library = is_standard;
		}
	}
}

/* The standard library is in lib/ruby/VERSION, and gems are in other directories. */
static void normalize_ruby_frame(struct normalized_frame *frame)
{
	const char *file = frame->module;
	const char *directory = strstr(file, "/lib/ruby/");
	const char *version = directory ? directory + strlen("/lib/ruby/") : "";
	if (*version >= '0' && *version <= '9' && strchr(version, '/')) {
		frame->module = strchr(version, '/') + 1;
		frame->is_in_standard_library = true;
		return;
	}
	/* A method that is written in C has no file. */
	frame->is_in_standard_library = !*file || skip_prefix(file, "<internal:");
}

struct normalized_frame wait_frames_normalize(const struct wait_frame *frame)
{
	static const char *const jdk_packages[] = { "java",    "javax",	 "jdk",	 "sun",
						    "com.sun", "[stub]", nullptr };
	struct normalized_frame result = { .language = LANGUAGE_OTHER_JIT,
					   .name = frame->name,
					   .module = frame->file,
					   .image = frame->image };
	if (frame->is_kernel || !frame->is_managed) {
		result.language = frame->is_kernel ? LANGUAGE_KERNEL : LANGUAGE_NATIVE;
		result.name = strip_alias_prefixes(frame->name);
	} else if (strcmp(frame->image, "[java]") == 0) {
		result.language = LANGUAGE_JAVA;
		result.is_in_standard_library = wait_frames_match_name(jdk_packages, frame->name);
	} else if (strcmp(frame->image, "[python]") == 0) {
		result.language = LANGUAGE_PYTHON;
		normalize_python_frame(&result);
	} else if (strcmp(frame->image, "[ruby]") == 0) {
		result.language = LANGUAGE_RUBY;
		normalize_ruby_frame(&result);
	} else if (strcmp(frame->image, "[javascript]") == 0) {
		result.language = LANGUAGE_JAVASCRIPT;
		result.is_in_standard_library =
			skip_prefix(frame->file, "node:") || skip_prefix(frame->name, "Builtins_");
	}
	return result;
}
