#include "libutil/cgroup_owner.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

#include "libutil/array.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"
#define UUID_LENGTH 32

bool cgroup_is_within(const char *path, const char *ancestor, size_t length)
{
	return strncmp(path, ancestor, length) == 0 && (!path[length] || path[length] == '/');
}

bool cgroup_is_container_id(const char *text)
{
	return strspn(text, HEX_DIGITS) == CONTAINER_ID_LENGTH && !text[CONTAINER_ID_LENGTH];
}

static bool has_suffix(const char *text, const char *suffix)
{
	size_t length = strlen(text), suffix_length = strlen(suffix);
	return length > suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

/*
 * The systemd drivers create RUNTIME-ID.scope, and the cgroupfs drivers ID or RUNTIME-ID. With a
 * systemd path and the cgroupfs driver, runc creates SLICE:RUNTIME:ID. The cgroups of monitors,
 * such as libpod-conmon-ID.scope, do not match.
 */
static bool parse_container_id(const char *component, char *id)
{
	static const char *const prefixes[] = {
		"", "docker-", "libpod-", "libpod-payload-", "crio-", "cri-containerd-", "nerdctl-",
	};
	const char *colon = strrchr(component, ':');
	component = colon ? colon + 1 : component;
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (strncmp(component, prefixes[i], strlen(prefixes[i])) != 0)
			continue;
		const char *start = component + strlen(prefixes[i]);
		const char *end = start + strspn(start, HEX_DIGITS);
		if (end - start == CONTAINER_ID_LENGTH && (!*end || strcmp(end, ".scope") == 0)) {
			*(char *)mempcpy(id, start, CONTAINER_ID_LENGTH) = 0;
			return true;
		}
	}
	return false;
}

/* Return whether systemd-run generated @unit: run-u7, run-p71-i72 or run-r and a UUID. */
static bool is_generated_unit(const char *unit)
{
	return fnmatch("run-[upr][0-9a-f]*", unit, 0) == 0 &&
	       strcmp(unit + 5 + strspn(unit + 5, HEX_DIGITS "-i"), ".service") == 0 &&
	       strpbrk(unit, DIGITS);
}

/*
 * Return whether the @length bytes at @instance differ at each start: a socket unit's connection
 * number with its addresses or its peer's pid and uid, or a desktop launcher's UUID.
 */
static bool is_generated_instance(const char *instance, size_t length)
{
	if (length == UUID_LENGTH && strspn(instance, HEX_DIGITS) == length)
		return true;
	size_t digit_count = strspn(instance, DIGITS);
	if (!digit_count || instance[digit_count] != '-')
		return false;
	return memchr(instance, ':', length) ||
	       (strspn(instance, DIGITS "-_") == length && strchr(instance + digit_count + 1, '-'));
}

/* Replace each \xNN in @unit with its byte, unless that is a control character. */
static void unescape_unit(char *unit)
{
	char *output = unit;
	for (const char *input = unit; *input;) {
		int byte = 0;
		if (strncmp(input, "\\x", 2) == 0 && strspn(input + 2, HEX_DIGITS) >= 2)
			byte = strtol((char[]){ input[2], input[3], 0 }, NULL, 16);
		*output++ = iscntrl(byte) ? *input : byte;
		input += iscntrl(byte) ? 1 : 4;
	}
	*output = 0;
}

static void copy_unit_name(const char *component, char name[static NAME_MAX + 1])
{
	/* systemd prefixes an underscore to a name that could be that of a cgroup's file. */
	snprintf(name, NAME_MAX + 1, "%s", component + (*component == '_'));
	char *at_sign = strchr(name, '@');
	if (at_sign && is_generated_instance(at_sign + 1, strrchr(name, '.') - at_sign - 1))
		memcpy(at_sign + 1, ".service", sizeof(".service"));
	unescape_unit(name);
}

void cgroup_owner_find(const char *path, struct cgroup_owner *owner)
{
	owner->kind = CGROUP_OWNER_NONE;
	bool has_unit = false;
	for (const char *end = path; *end;) {
		const char *start = end + strspn(end, "/");
		end = strchrnul(start, '/');
		char component[NAME_MAX + 1];
		if (end - start > NAME_MAX)
			return;
		*(char *)mempcpy(component, start, end - start) = 0;
		if (parse_container_id(component, owner->name)) {
			owner->kind = CGROUP_OWNER_CONTAINER;
			owner->path_length = end - path;
			return;
		}
		/* The cgroups below a unit are its own, except for those of a user's manager. */
		if (has_unit || fnmatch("user@*.service", component, 0) == 0)
			continue;
		bool is_service = has_suffix(component, ".service");
		has_unit = is_service || has_suffix(component, ".scope");
		if (is_service && !is_generated_unit(component)) {
			owner->kind = CGROUP_OWNER_SERVICE;
			owner->path_length = end - path;
			copy_unit_name(component, owner->name);
		}
	}
}
