#include "daemon/supervisor/kernel_version.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/file.h"

#define DEBIAN_PREFIX " Debian "
#define FILE_SIZE_MAX 4096
#define COMPONENT_MAX 65535

/* Parse the longest prefix of MAJOR.MINOR.PATCH in @text. Missing components are 0. */
static struct kernel_version parse_components(const char *text)
{
	unsigned int components[3] = {};
	for (size_t i = 0; i < ARRAY_SIZE(components) && isdigit((unsigned char)*text); i++) {
		char *end;
		unsigned long value = strtoul(text, &end, 10);
		if (value > COMPONENT_MAX)
			return (struct kernel_version){};
		components[i] = value;
		if (*end != '.')
			break;
		text = end + 1;
	}
	return (struct kernel_version){ components[0], components[1], components[2] };
}

struct kernel_version kernel_version_parse(const char *release, const char *build,
					   const char *signature)
{
	struct kernel_version version = parse_components(release);
	if (!version.major)
		return (struct kernel_version){};

	/*
	 * Debian and Ubuntu keep the release at MAJOR.MINOR.0. They give the patch level as in
	 * "#1 SMP Debian 6.1.27-1 (2023-05-08)" and "Ubuntu 6.2.0-39.40-generic 6.2.16".
	 */
	const char *debian = strstr(build, DEBIAN_PREFIX), *ubuntu = strrchr(signature, ' ');
	struct kernel_version upstream = {};
	if (debian)
		upstream = parse_components(debian + strlen(DEBIAN_PREFIX));
	else if (ubuntu)
		upstream = parse_components(ubuntu + 1);
	if (!version.patch && upstream.major == version.major && upstream.minor == version.minor)
		return upstream;
	return version;
}

/* Unlike uname(2), these files do not depend on the caller's personality. */
struct kernel_version kernel_version_read(void)
{
	cleanup(buffer_free) struct buffer release = {}, build = {}, signature = {};
	file_read_path(AT_FDCWD, "/proc/sys/kernel/osrelease", &release, FILE_SIZE_MAX);
	file_read_path(AT_FDCWD, "/proc/sys/kernel/version", &build, FILE_SIZE_MAX);
	file_read_path(AT_FDCWD, "/proc/version_signature", &signature, FILE_SIZE_MAX);
	return kernel_version_parse(buffer_get_text(&release), buffer_get_text(&build),
				    buffer_get_text(&signature));
}

bool kernel_version_is_at_least(struct kernel_version version, unsigned int major,
				unsigned int minor, unsigned int patch)
{
	if (version.major != major)
		return version.major > major;
	if (version.minor != minor)
		return version.minor > minor;
	return version.patch >= patch;
}
