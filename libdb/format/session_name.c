#include "libdb/format/session_name.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

#include "libutil/error.h"

int store_validate_session_name(const char *name, struct error *err)
{
	size_t length = 0;
	while (isascii(name[length]) && name[length] &&
	       (isalnum(name[length]) || strchr("._-+:@", name[length])))
		length++;
	if (!length || name[length] || length > STORE_SESSION_NAME_MAX || strchr(".-", *name))
		return error_set(err, EINVAL,
				 "'%s' is not a session name; use up to %d letters, digits and "
				 "._-+:@, and no . or - at the start",
				 name, STORE_SESSION_NAME_MAX);
	return 0;
}

bool store_session_is_automatic(const char *name)
{
	struct tm date;
	const char *rest = strptime(name, STORE_TIMESTAMPED_SESSION_FORMAT, &date);
	return strcmp(name, STORE_CURRENT) == 0 || strcmp(name, STORE_PREVIOUS) == 0 ||
	       (rest && (!*rest || *rest == '.'));
}
