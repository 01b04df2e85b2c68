/* The upstream version of a distribution's kernel. */
#ifndef KERNEL_VERSION_H
#define KERNEL_VERSION_H

struct kernel_version {
	unsigned int major, minor, patch;
};

/*
 * Find the upstream version from `uname -r` (@release), `uname -v` (@build) and Ubuntu's
 * /proc/version_signature (@signature), any of which may be "". The patch level is 0 where the
 * distribution does not publish it, as in RHEL. All of the result is 0 if @release is malformed.
 */
struct kernel_version kernel_version_parse(const char *release, const char *build,
					   const char *signature);

/* Return the upstream version of the running kernel. */
struct kernel_version kernel_version_read(void);

bool kernel_version_is_at_least(struct kernel_version version, unsigned int major,
				unsigned int minor, unsigned int patch);

#endif
