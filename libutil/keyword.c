#include "libutil/keyword.h"

#include <strings.h>

#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"

long keyword_find(const struct keyword *keywords, const char *word, const char *option,
		  struct error *err)
{
	cleanup(buffer_free) struct buffer names = {};
	for (const struct keyword *keyword = keywords; keyword->name; keyword++) {
		if (strcasecmp(keyword->name, word) == 0)
			return keyword->value;
		if (keyword != keywords)
			buffer_printf(&names, "%s", keyword[1].name ? ", " : " or ");
		buffer_printf(&names, "%s", keyword->name);
	}
	return error_set(err, EINVAL, "%s: unknown value '%.80s'; expected %s", option, word,
			 buffer_get_text(&names));
}
