#include "daemon/runtime/python/cpython_build.h"

#include "daemon/runtime/python/symbols.h"

#define RELEASE_CANDIDATE 0xc
#define FREE_THREADED_OFFSET 16

static const struct version {
	struct cpython_layout layout;
	/*
	 * Offsets in _Py_DebugOffsets, and the values that they must have for @layout to be valid.
	 */
	struct {
		uint16_t offset, value;
	} debug_offsets[12];
} versions[] = {
#include "daemon/runtime/python/cpython_layouts.inc"
};

static const struct version *find_version(unsigned int minor)
{
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
		if (versions[i].layout.minor == minor)
			return &versions[i];
	return NULL;
}

const struct cpython_layout *cpython_build_get_layout(unsigned int minor)
{
	const struct version *version = find_version(minor);
	return version ? &version->layout : NULL;
}

bool cpython_build_matches_file(const struct elf_file *file)
{
	return elf_file_find_symbol(file, "PyEval_EvalFrameEx", false, NULL);
}

static uint64_t read_word(const struct binary *binary, uint64_t address)
{
	uint64_t word;
	return binary_read(binary, address, &word, sizeof(word)) ? word : UINT64_MAX;
}

/*
 * Return the version in PY_VERSION_HEX format, or 0 before 3.9. The file name is not reliable,
 * because servers link Python statically.
 */
static uint32_t read_version(const struct binary *binary)
{
	uint32_t number = 0;
	if (binary_read_export(binary, "Py_Version", &number, sizeof(number)))
		return number;
	if (binary_find_export(binary, "Py_NewRef"))
		return 0x030a00f0;
	return binary_find_export(binary, "PyFrame_GetCode") ? 0x030900f0 : 0;
}

/* Return a description of why this build of @version is unsupported, or NULL if it is supported. */
static const char *get_unsupported_reason(const struct binary *binary,
					  const struct version *version)
{
	if (binary->file->header.e_ident[EI_CLASS] != ELFCLASS64)
		return "a 32-bit build";
	if (!version->debug_offsets[0].offset)
		return binary_find_export(binary, "_Py_ForgetReference") ? "a Py_TRACE_REFS build"
									 : NULL;

	GElf_Sym runtime;
	if (!elf_file_find_symbol(binary->file, "_PyRuntime", false, &runtime))
		return "an unknown build";
	if (read_word(binary, runtime.st_value + FREE_THREADED_OFFSET))
		return "a free-threaded build";
	for (size_t i = 0; i < ARRAY_SIZE(version->debug_offsets); i++)
		if (read_word(binary, runtime.st_value + version->debug_offsets[i].offset) !=
		    version->debug_offsets[i].value)
			return "an unknown build";
	return NULL;
}

int cpython_build_read(const struct binary *binary, struct cpython_build *build, struct error *err)
{
	const char *name = binary->image->base_name;
	uint32_t number = read_version(binary);
	unsigned int major = number >> 24, minor = number >> 16 & 0xff;
	if (!number)
		return error_set(err, ENOTSUP, NO_PYTHON_PREFIX "%s is older than Python 3.9",
				 name);
	const struct version *version = major == 3 ? find_version(minor) : NULL;
	if (!version)
		return error_set(err, ENOTSUP,
				 NO_PYTHON_PREFIX
				 "%s is Python %u.%u, but the latest supported version is 3.%u",
				 name, major, minor,
				 versions[ARRAY_SIZE(versions) - 1].layout.minor);

	const char *unsupported_reason = (number >> 4 & 0xf) < RELEASE_CANDIDATE
						 ? "an alpha or beta"
						 : get_unsupported_reason(binary, version);
	if (unsupported_reason)
		return error_set(err, ENOTSUP, NO_PYTHON_PREFIX "%s is %s of Python 3.%u", name,
				 unsupported_reason, minor);

	GElf_Sym evaluator;
	uint64_t type = binary_find_export(binary, "PyCode_Type");
	if (!type ||
	    !elf_file_find_symbol(binary->file, "_PyEval_EvalFrameDefault", false, &evaluator))
		return error_set(err, ENOTSUP,
				 NO_PYTHON_PREFIX "%s does not export Python's symbols PyCode_Type "
						  "and _PyEval_EvalFrameDefault",
				 name);
	*build = (struct cpython_build){ &version->layout, type, binary->bias + evaluator.st_value,
					 evaluator.st_size };
	return 0;
}
