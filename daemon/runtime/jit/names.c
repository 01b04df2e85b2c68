#include "daemon/runtime/jit/names.h"

static char *skip_prefix(char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Remove a `:NUMBER` suffix from @text and return the number, or 0 if there is no suffix. */
static uint32_t strip_number_suffix(char *text)
{
	char *colon = strrchr(text, ':');
	if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
		return 0;
	*colon = '\0';
	return strtoul(colon + 1, NULL, 10);
}

/* Both function names (`get size`) and paths can contain spaces. */
static char *find_script_separator(char *text)
{
	static const char *const url_prefixes[] = { " /",     " file://", " node:",   " data:",
						    " blob:", " http://", " https://" };
	for (char *space = text; (space = strchr(space, ' ')); space++)
		for (size_t i = 0; i < ARRAY_SIZE(url_prefixes); i++)
			if (skip_prefix(space, url_prefixes[i]))
				return space;
	return strrchr(text, ' ');
}

/*
 * Parse `JS:*name /a.js:3:9`. The character before the name is the compiler tier, preceded by `o`
 * for on-stack replacement.
 */
static bool parse_v8_name(char *text, struct dynsym_entry *entry)
{
	static const char *const tags[] = { "JS:", "LazyCompile:", "Function:", "Script:",
					    "Eval:" };
	char *name = NULL;
	for (size_t i = 0; !name && i < ARRAY_SIZE(tags); i++)
		name = skip_prefix(text, tags[i]);
	char *space = name ? find_script_separator(name) : NULL;
	if (!space)
		return false;
	*space = '\0';
	if (skip_prefix(name, "o+") || skip_prefix(name, "o*"))
		name += 2;
	name += strspn(name, "~^+*'");
	entry->name = *name ? name : "(anonymous)";
	uint32_t last = strip_number_suffix(space + 1), line = strip_number_suffix(space + 1);
	entry->first_line = line ? line : last;
	entry->file = skip_prefix(space + 1, "file://") ?: space + 1;
	return true;
}

/* Parse `py::Class.method:/a.py`. */
static bool parse_python_name(char *text, struct dynsym_entry *entry)
{
	char *name = skip_prefix(text, "py::"), *colon = name ? strchr(name, ':') : NULL;
	if (!colon || colon == name)
		return false;
	*colon = '\0';
	entry->name = name;
	entry->file = colon + 1;
	return true;
}

/* Parse `int app.Foo.run(int, long)`, the format of HotSpot's perf map. */
static bool parse_java_signature(char *text, struct dynsym_entry *entry)
{
	char *space = text + strcspn(text, " (:");
	if (*space != ' ')
		return false;
	char *name = space + 1, *end = name + strcspn(name, " (:");
	if (*end != '(' || !memchr(name, '.', end - name) || end[strcspn(end, ")")] != ')' ||
	    strchr(end, ')')[1])
		return false;
	*end = '\0';
	entry->name = name;
	return true;
}

/* Parse `Lapp/Foo;run(I)V`, the format of JVMTI agents. */
static bool parse_java_descriptor(char *text, struct dynsym_entry *entry)
{
	char *semicolon = text + strcspn(text, "; (");
	if (*text != 'L' || *semicolon != ';')
		return false;
	char *end = strchr(semicolon, '(');
	if (!end || end == semicolon + 1 || !strchr(end, ')'))
		return false;
	*end = '\0';
	for (char *c = text; c <= semicolon; c++)
		if (*c == '/' || *c == ';')
			*c = '.';
	entry->name = text + 1;
	return true;
}

bool jit_name_parse(char *text, struct dynsym_entry *entry)
{
	if (parse_v8_name(text, entry))
		return true;
	if (!parse_python_name(text, entry) && !parse_java_signature(text, entry) &&
	    !parse_java_descriptor(text, entry))
		entry->name = text;
	return false;
}
