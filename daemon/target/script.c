#include "daemon/target/script.h"

#include <ctype.h>

#include "daemon/target/interpreters.h"
#include "libutil/array.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"

/* Characters of source code, assignments and URLs. */
#define CODE_CHARACTERS "\"'`;$=(){}<>|&?*\\:"

struct parser {
	const struct command_line *command_line;
	const struct interpreter *interpreter;
	struct cursor arguments;
	/* The arguments of the current @argfile, which precede the remaining @arguments. */
	struct buffer file_text;
	struct cursor file_arguments;
	/* The next operand may be the value of an unknown option. */
	bool follows_unknown_option;
	/* An @argfile could not be read, so the main class may have been passed already. */
	bool follows_unread_file;
	char *script;
};

static void free_parser(struct parser *parser)
{
	buffer_free(&parser->file_text);
}

bool script_is_interpreter(const char *name)
{
	return interpreter_find(name) || strcmp(name, "busybox") == 0;
}

bool script_copy_file_name(const char *path, char script[static SCRIPT_NAME_SIZE])
{
	if (interpreter_list_contains("- /dev/stdin /dev/fd/* /proc/*", path, strlen(path)) ||
	    strpbrk(path, CODE_CHARACTERS))
		return false;
	const char *end = path + strlen(path);
	while (end > path && end[-1] == '/')
		end--;
	const char *slash = memrchr(path, '/', end - path), *start = slash ? slash + 1 : path;
	size_t length = end - start;
	if (length >= SCRIPT_NAME_SIZE || strspn(start, ". ") >= length)
		return false;
	for (size_t i = 0; i < length; i++)
		if (iscntrl((unsigned char)start[i]))
			return false;
	*(char *)mempcpy(script, start, length) = 0;
	return true;
}

static bool copy_module_name(const char *name, char *script)
{
	if (!*name || strlen(name) >= SCRIPT_NAME_SIZE)
		return false;
	for (const char *position = name; *position; position++)
		if (isascii(*position) && !isalnum(*position) && !strchr("._-$/", *position))
			return false;
	memcpy(script, name, strlen(name) + 1);
	return true;
}

/* Append the quoted part of an argument at @text to @out, and return the text after it. */
static const char *unquote_argument(const char *text, struct buffer *out)
{
	char quote = *text++;
	while (*text && *text != quote && *text != '\n' && *text != '\r') {
		bool is_escaped = *text == '\\' && text[1];
		text += is_escaped;
		if (is_escaped && (*text == '\n' || *text == '\r'))
			text += strspn(text, " \t\f\r\n");
		else
			buffer_add_u8(out, *text++);
	}
	return text + (*text == quote);
}

/* Split @text as java(1) describes under "Command-Line Argument Files". */
static void split_argument_file(const char *text, struct buffer *out)
{
	while (*(text += strspn(text, " \t\f\r\n"))) {
		size_t start = out->size;
		while (*text && !strchr(" \t\f\r\n#", *text)) {
			if (*text == '"' || *text == '\'')
				text = unquote_argument(text, out);
			else
				buffer_add_u8(out, *text++);
		}
		if (*text == '#') {
			/* The launcher also discards an argument that a comment interrupts. */
			out->size = start;
			text += strcspn(text, "\r\n");
		} else {
			buffer_add_u8(out, 0);
		}
	}
}

static bool load_argument_file(struct parser *parser, const char *path)
{
	const struct command_line *command_line = parser->command_line;
	cleanup(buffer_free) struct buffer contents = {};
	if (!command_line->read_file ||
	    !command_line->read_file(command_line->context, path, &contents))
		return false;
	parser->file_text.size = 0;
	split_argument_file(buffer_get_text(&contents), &parser->file_text);
	if (contents.failed || parser->file_text.failed)
		return false;
	parser->file_arguments = cursor_create(parser->file_text.data, parser->file_text.size);
	return true;
}

/* Return the next argument, which is valid until the next call, or "" at the end. */
static const char *read_argument(struct parser *parser)
{
	while (!cursor_get_remaining(&parser->file_arguments)) {
		const char *argument = cursor_read_string(&parser->arguments);
		if (*argument != '@' || parser->interpreter->operand_kind != OPERAND_CLASS_OR_FILE)
			return argument;
		if (parser->follows_unread_file || !load_argument_file(parser, argument + 1))
			parser->follows_unread_file = true;
	}
	return cursor_read_string(&parser->file_arguments);
}

static bool has_extension(const struct interpreter *interpreter, const char *path)
{
	const char *extension = strrchr(path, '.');
	return extension &&
	       interpreter_list_contains(interpreter->extensions, extension, strlen(extension));
}

static bool parse_operand(struct parser *parser, const char *operand)
{
	enum operand_kind kind = parser->interpreter->operand_kind;
	if (kind == OPERAND_OTHER || parser->follows_unread_file)
		return false;
	if (has_extension(parser->interpreter, operand))
		return script_copy_file_name(operand, parser->script);
	if (kind == OPERAND_FILE_WITH_EXTENSION || parser->follows_unknown_option)
		return false;
	if (kind == OPERAND_CLASS_OR_FILE && !strchr("/.", *operand))
		return copy_module_name(operand, parser->script);
	return !strchr(basename(operand), ' ') && script_copy_file_name(operand, parser->script);
}

/*
 * Return the kind of the option @argument, and set *@value to its attached value or to NULL. Of
 * combined short options, the first that is not a flag determines the result.
 */
static enum option_kind classify_option(const struct interpreter *interpreter, const char *argument,
					const char **value)
{
	const struct option_set *options = interpreter->options;
	size_t length = strcspn(argument, "=");
	*value = argument[length] ? argument + length + 1 : NULL;
	for (int kind = 0; kind < OPTION_KIND_UNKNOWN; kind++)
		if (interpreter_list_contains(options[kind].words, argument, length))
			return kind;
	if (argument[1] == '-')
		return *value ? OPTION_KIND_FLAG : OPTION_KIND_UNKNOWN;

	for (const char *letter = argument + 1; *letter; letter++) {
		int kind = 0;
		while (kind < OPTION_KIND_UNKNOWN && !strchr(options[kind].letters ?: "", *letter))
			kind++;
		*value = letter[1] ? letter + 1 : NULL;
		/* The letters after an unknown one may be its value, or options such as -e. */
		if (kind == OPTION_KIND_UNKNOWN ||
		    (interpreter->is_shell && *value && kind == OPTION_KIND_VALUE))
			return OPTION_KIND_NO_SCRIPT;
		if (kind != OPTION_KIND_FLAG)
			return kind;
	}
	return OPTION_KIND_FLAG;
}

static bool is_option(const struct interpreter *interpreter, const char *argument)
{
	return (*argument == '-' || (*argument == '+' && interpreter->is_shell)) && argument[1];
}

static bool parse_arguments(struct parser *parser)
{
	const struct interpreter *interpreter = parser->interpreter;
	for (const char *subcommands = interpreter->subcommands;;) {
		const char *argument = read_argument(parser), *value = NULL;
		if (interpreter->is_shell && strcmp(argument, "-") == 0)
			argument = "--";
		if (interpreter_list_contains(subcommands, argument, strlen(argument))) {
			subcommands = NULL;
			continue;
		}
		if (!is_option(interpreter, argument))
			return parse_operand(parser, argument);
		/* A jar is recognizable even if the options before it are unknown. */
		if (parser->follows_unread_file && strcmp(argument, "-jar") == 0) {
			argument = read_argument(parser);
			return has_extension(interpreter, argument) &&
			       script_copy_file_name(argument, parser->script);
		}

		enum option_kind kind = classify_option(interpreter, argument, &value);
		if (kind == OPTION_KIND_NO_SCRIPT)
			return false;
		if (strcmp(argument, "--") == 0)
			return parse_operand(parser, read_argument(parser));
		parser->follows_unknown_option = kind == OPTION_KIND_UNKNOWN;
		if (kind <= OPTION_KIND_VALUE && !value)
			value = read_argument(parser);
		if (kind == OPTION_KIND_FILE)
			return script_copy_file_name(value, parser->script);
		if (kind == OPTION_KIND_MODULE)
			return !parser->follows_unread_file &&
			       copy_module_name(value, parser->script);
	}
}

/* Return the interpreter that @argument, an argv[0], names; NULL if it may be a title. */
static const struct interpreter *find_named_interpreter(const char *argument,
							const char *executable)
{
	if (strchr(argument, ' ') && strcmp(argument, executable) != 0)
		return NULL;
	/* The name of a login shell starts with a dash. */
	return interpreter_find(basename(argument + (*argument == '-')));
}

enum script_result script_find(const struct command_line *command_line,
			       char script[static SCRIPT_NAME_SIZE])
{
	cleanup(free_parser) struct parser parser = {
		.command_line = command_line,
		.arguments = cursor_create(command_line->arguments, command_line->size),
		.script = script,
	};
	const char *executable_name = basename(command_line->executable);
	const char *name = cursor_read_string(&parser.arguments);
	bool is_busybox = strcmp(executable_name, "busybox") == 0;
	if (is_busybox && strcmp(basename(name), "busybox") == 0)
		name = cursor_read_string(&parser.arguments);
	parser.interpreter = find_named_interpreter(name, command_line->executable);

	const struct interpreter *expected =
		is_busybox ? parser.interpreter : interpreter_find(executable_name);
	if (!expected)
		return SCRIPT_ABSENT;
	if (parser.interpreter != expected)
		return SCRIPT_OVERWRITTEN;
	return parse_arguments(&parser) ? SCRIPT_FOUND : SCRIPT_ABSENT;
}
