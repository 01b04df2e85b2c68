#include "libpp/query/spec.h"

#include <limits.h>
#include <pwd.h>
#include <stdio.h>

#include "libpp/model/thread_state.h"
#include "libpp/model/times.h"
#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/keyword.h"
#include "libutil/units.h"

#define LINKS_MAX 40
#define TIME_WORDS_MAX 12
#define SPEC_PID_SYNONYM "pid:"
/* The parsed value of a user name that this machine does not have. */
#define UNKNOWN_USER UINT64_MAX
/* Margin for samples that are flushed while a report starts, and for other hosts' clock offsets. */
#define CLOCK_SKEW_SECONDS 60
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum value_type {
	VALUE_STRINGS,
	VALUE_IMAGES,
	VALUE_NUMBERS,
	VALUE_USERS,
	VALUE_STATES,
	VALUE_TIME,
};

static const struct {
	const char *name;
	enum value_type type;
	bool accepts_all; /* The value `all` disables the filter. */
} tags[SPEC_TAG_COUNT] = {
	[TAG_UNTAGGED] = { "", VALUE_IMAGES, false },
	[TAG_ARCHIVE] = { "archive:", VALUE_STRINGS, false },
	[TAG_SESSION] = { "session:", VALUE_STRINGS, false },
	[TAG_SESSION_EXCLUDE] = { "session-exclude:", VALUE_STRINGS, false },
	[TAG_IMAGE] = { "image:", VALUE_IMAGES, false },
	[TAG_LIB_IMAGE] = { "lib-image:", VALUE_IMAGES, false },
	[TAG_IMAGE_EXCLUDE] = { "image-exclude:", VALUE_IMAGES, false },
	[TAG_EVENT] = { "event:", VALUE_STRINGS, true },
	[TAG_COUNT] = { "count:", VALUE_NUMBERS, true },
	[TAG_UNIT_MASK] = { "unit-mask:", VALUE_NUMBERS, true },
	[TAG_TGID] = { "tgid:", VALUE_NUMBERS, true },
	[TAG_TID] = { "tid:", VALUE_NUMBERS, true },
	[TAG_CPU] = { "cpu:", VALUE_NUMBERS, true },
	[TAG_COMM] = { "comm:", VALUE_STRINGS, false },
	[TAG_USER] = { "user:", VALUE_USERS, false },
	[TAG_CGROUP] = { "cgroup:", VALUE_STRINGS, false },
	[TAG_SERVICE] = { "service:", VALUE_STRINGS, false },
	[TAG_CONTAINER] = { "container:", VALUE_STRINGS, false },
	[TAG_SCRIPT] = { "script:", VALUE_STRINGS, false },
	[TAG_SYMBOL] = { "symbol:", VALUE_STRINGS, false },
	[TAG_STATE] = { "state:", VALUE_STATES, false },
	[TAG_HOST] = { "host:", VALUE_STRINGS, false },
	[TAG_LABEL] = { "label:", VALUE_STRINGS, false },
	[TAG_SINCE] = { "since:", VALUE_TIME, false },
	[TAG_UNTIL] = { "until:", VALUE_TIME, false },
};

const char *spec_get_tag_name(enum spec_tag tag)
{
	return tags[tag].name;
}

const char *spec_get_written_tag_name(const struct spec *spec, enum spec_tag tag)
{
	return tag == TAG_TGID && spec->uses_pid_synonym ? SPEC_PID_SYNONYM : tags[tag].name;
}

static void list_free(struct spec_list *list)
{
	string_list_free(&list->values);
	string_list_free(&list->paths);
	array_free(&list->numbers);
}

void specs_free(struct specs *specs)
{
	for (size_t diff_index = 0; diff_index < ARRAY_SIZE(specs->entries); diff_index++) {
		for (int tag = 0; tag < SPEC_TAG_COUNT; tag++)
			list_free(&specs->entries[diff_index].tags[tag]);
		free(specs->entries[diff_index].text);
	}
	*specs = (struct specs){};
}

/* Like realpath(), but the last components of @path may be globs or deleted files. */
static char *resolve_symlinks(const char *path, int *links_remaining)
{
	char *resolved = realpath(path, NULL);
	if (resolved || --*links_remaining < 0)
		return resolved;

	const char *name = basename(path);
	autofree char *parent = name == path ? strdup(".") : strndup(path, MAX(name - path - 1, 1));
	autofree char *directory = parent ? resolve_symlinks(parent, links_remaining) : NULL;
	autofree char *full_path = NULL;
	if (!directory || asprintf(&resolved, "%s/%s", directory[1] ? directory : "", name) < 0)
		return NULL;
	full_path = resolved;

	char target[PATH_MAX];
	ssize_t length = readlink(full_path, target, sizeof(target) - 1);
	if (length <= 0)
		return take_ptr(&full_path);
	target[length] = 0;
	char next[2 * PATH_MAX];
	snprintf(next, sizeof(next), "%s/%s", *target == '/' ? "" : directory,
		 target + (*target == '/'));
	return resolve_symlinks(next, links_remaining);
}

static bool add_resolved_path(struct spec_list *list, const char *path)
{
	int links_remaining = LINKS_MAX;
	autofree char *resolved = resolve_symlinks(path, &links_remaining);
	return !resolved || string_list_add(&list->paths, resolved);
}

/*
 * Add the resolved paths of the image @value. A name without a slash is also searched in PATH,
 * since `python3`, for example, is recorded as /usr/bin/python3.11.
 */
static bool resolve_image(struct spec_list *list, const char *value)
{
	if (strchr(value, '/'))
		return *value == '*' || add_resolved_path(list, value);
	if (access(value, F_OK) == 0 && !add_resolved_path(list, value))
		return false;
	char path[PATH_MAX];
	for (const char *search = getenv("PATH");
	     file_find_next_in_path(&search, value, X_OK, path);)
		if (!add_resolved_path(list, path))
			return false;
	return true;
}

static int parse_number(const struct spec *spec, enum spec_tag tag, const char *value,
			uint64_t *number, struct error *err)
{
	const struct passwd *user;
	if (tag == TAG_UNIT_MASK && value[0] == '0' && !value[strspn(value, "01234567")])
		*number = strtoull(value, NULL, 8);
	else if (units_parse_number(value, UINT64_MAX, number, NULL) == 0)
		return 0;
	else if (tag != TAG_USER)
		return error_set(err, EINVAL, "%s expects comma-separated numbers, not '%.80s'",
				 spec_get_written_tag_name(spec, tag), value);
	else
		*number = (user = getpwnam(value)) ? user->pw_uid : UNKNOWN_USER;
	return 0;
}

bool spec_is_user_name(const char *value)
{
	return units_parse_number(value, UINT64_MAX, &(uint64_t){}, NULL) < 0;
}

int spec_check_local_users(const struct spec *spec, struct error *err)
{
	const struct spec_list *users = &spec->tags[TAG_USER];
	for (size_t i = 0; i < users->numbers.count; i++)
		if (users->numbers.items[i] == UNKNOWN_USER)
			return error_set(
				err, EINVAL,
				"this machine has no user '%.80s'; specify a numeric user id",
				users->values.entries.items[i]);
	return 0;
}

#define STATE_KEYWORD(identifier, name) { name, 1 << STATE_##identifier },

/* Append the states that the values of @list name to its numbers. Returns 0 or -errno. */
static int parse_states(struct spec_list *list, struct error *err)
{
	static const struct keyword state_masks[] = {
		THREAD_STATES(STATE_KEYWORD){ "all", (1 << THREAD_STATE_COUNT) - 1 },
		{},
	};
	unsigned int states = 0;
	array_for_each(value, &list->values.entries) {
		long mask = keyword_find(state_masks, *value, "state", err);
		if (mask < 0)
			return mask;
		states |= mask;
	}
	for (uint64_t state = 0; state < THREAD_STATE_COUNT; state++)
		if ((states & 1 << state) && !array_push(&list->numbers, state))
			return error_no_memory(err);
	return 0;
}

static int finish_list(struct spec *spec, enum spec_tag tag, struct error *err)
{
	struct spec_list *list = &spec->tags[tag];
	if (tags[tag].type == VALUE_STATES)
		return parse_states(list, err);
	if (tags[tag].accepts_all && string_list_contains(&list->values, "all"))
		list_free(list);
	array_for_each(value, &list->values.entries) {
		if (tags[tag].type == VALUE_IMAGES && !resolve_image(list, *value))
			return error_no_memory(err);
		if (tags[tag].type != VALUE_NUMBERS && tags[tag].type != VALUE_USERS)
			continue;
		uint64_t *number = array_add(&list->numbers);
		int ret = number ? parse_number(spec, tag, *value, number, err)
				 : error_no_memory(err);
		if (ret < 0)
			return ret;
	}
	return 0;
}

static int finish_spec(struct spec *spec, int64_t now, struct error *err)
{
	int ret = 0;
	for (int tag = 0; tag < SPEC_TAG_COUNT && !ret; tag++)
		ret = finish_list(spec, tag, err);

	spec->since = INT64_MIN;
	spec->until = INT64_MAX;
	if (!ret && spec_has_tag(spec, TAG_SINCE))
		ret = times_parse(spec->tags[TAG_SINCE].values.entries.items[0], now, &spec->since,
				  err);
	/*
	 * A range that starts in the past ends now, which excludes samples with future timestamps.
	 */
	if (spec_has_tag(spec, TAG_SINCE) && spec->since <= now)
		spec->until = now + CLOCK_SKEW_SECONDS;
	if (!ret && spec_has_tag(spec, TAG_UNTIL))
		ret = times_parse_end(spec->tags[TAG_UNTIL].values.entries.items[0], now,
				      spec->since, &spec->until, err);
	if (ret < 0 || spec->since < spec->until)
		return ret;
	char since[TIME_TEXT_SIZE], until[TIME_TEXT_SIZE];
	return error_set(err, EINVAL, "since: (%s) must be earlier than until: (%s)",
			 time_format_timestamp(spec->since, since),
			 time_format_timestamp(spec->until, until));
}

static bool has_pid_synonym(const char *argument)
{
	return strncasecmp(argument, SPEC_PID_SYNONYM, strlen(SPEC_PID_SYNONYM)) == 0;
}

static enum spec_tag find_tag(const char *argument)
{
	for (int tag = TAG_UNTAGGED + 1; tag < SPEC_TAG_COUNT; tag++)
		if (strncasecmp(argument, tags[tag].name, strlen(tags[tag].name)) == 0)
			return tag;
	return has_pid_synonym(argument) ? TAG_TGID : TAG_UNTAGGED;
}

void spec_add_tag_suggestions(struct suggestion *suggestion)
{
	/* The names that other tools use for these tags. */
	static const struct keyword synonyms[] = {
		{ "process", TAG_TGID },  { "thread", TAG_TID },    { "uid", TAG_USER },
		{ "unit", TAG_SERVICE },  { "pod", TAG_CONTAINER }, { "function", TAG_SYMBOL },
		{ "dso", TAG_LIB_IMAGE }, { "from", TAG_SINCE },    { "to", TAG_UNTIL },
	};
	for (int tag = TAG_UNTAGGED + 1; tag < SPEC_TAG_COUNT; tag++) {
		char value[32];
		snprintf(value, sizeof(value), "%.*s", (int)strlen(tags[tag].name) - 1,
			 tags[tag].name);
		suggestion_add_candidate(suggestion, tags[tag].name, value);
	}
	suggestion_add_candidate(suggestion, SPEC_PID_SYNONYM, "pid");
	for (size_t i = 0; i < ARRAY_SIZE(synonyms); i++)
		suggestion_add_candidate(suggestion, tags[synonyms[i].value].name,
					 synonyms[i].name);
}

static int check_untagged_argument(const char *argument, struct error *err)
{
	size_t length = strspn(argument, LETTERS "-_");
	if (!*argument)
		return error_set(err, EINVAL,
				 "a profile specification argument is empty; specify an image name "
				 "or remove the argument");
	if (access(argument, F_OK) == 0)
		return 0;
	if (*argument == '{' || argument[strlen(argument) - 1] == '}')
		return error_set(
			err, EINVAL,
			"braces must be separate arguments: put spaces around those in '%.80s'",
			argument);
	if (!length || !argument[length] || !strchr(":=", argument[length]))
		return 0;

	char tag_name[64];
	snprintf(tag_name, sizeof(tag_name), "%.*s", (int)length, argument);
	struct suggestion suggestion = { .input = tag_name };
	spec_add_tag_suggestions(&suggestion);
	if (argument[length] == '=' && suggestion.distance)
		return 0;
	if (suggestion.is_close)
		return error_set(err, EINVAL, "there is no tag '%s%c'; did you mean '%s'?",
				 tag_name, argument[length], suggestion.best_match);
	return error_set(err, EINVAL,
			 "there is no tag '%s:'; --help lists the tags, and an image name that "
			 "contains a colon needs the prefix image:",
			 tag_name);
}

static int add_argument(struct spec *spec, const char *argument, struct error *err)
{
	enum spec_tag tag = find_tag(argument);
	int ret = tag == TAG_UNTAGGED ? check_untagged_argument(argument, err) : 0;
	if (ret < 0)
		return ret;

	/*
	 * Untagged images and archives accumulate. For other tags, the last occurrence overrides.
	 */
	struct string_list *values = &spec->tags[tag].values;
	if (tag != TAG_UNTAGGED && tag != TAG_ARCHIVE)
		string_list_free(values);
	size_t old_count = values->entries.count;
	if (tag == TAG_TGID)
		spec->uses_pid_synonym = has_pid_synonym(argument);
	const char *value = argument + strlen(spec_get_written_tag_name(spec, tag));
	bool is_single_value = tag == TAG_UNTAGGED || tags[tag].type == VALUE_TIME ||
			       (tag == TAG_ARCHIVE && access(value, F_OK) == 0);
	if (*value && !(is_single_value ? string_list_add(values, value)
					: string_list_split(values, value, tag == TAG_SYMBOL)))
		return error_no_memory(err);
	if (values->entries.count == old_count)
		return error_set(err, EINVAL, "%s needs a value right after the colon",
				 spec_get_written_tag_name(spec, tag));
	return 0;
}

static int add_group(struct spec *spec, const struct string_list *group, struct buffer *text,
		     struct error *err)
{
	array_for_each(argument, &group->entries) {
		int ret = add_argument(spec, *argument, err);
		if (ret < 0)
			return ret;
		buffer_printf(text, "%s%s", text->size ? " " : "", *argument);
	}
	return 0;
}

/* The arguments outside braces, and those inside each of the two pairs of braces. */
struct argument_groups {
	struct string_list common, braced[2];
	uint32_t braced_count;
};

static void groups_free(struct argument_groups *groups)
{
	string_list_free(&groups->common);
	string_list_free(&groups->braced[0]);
	string_list_free(&groups->braced[1]);
}

/* Return whether @word can only be a part of a time, even if that time is invalid. */
static bool is_time_word(const char *word)
{
	size_t digits = strspn(word + (*word == '+'), "0123456789");
	return (digits && (*word == '+' || word[digits] == ':')) || strcasecmp(word, "ago") == 0 ||
	       strcasecmp(word, "UTC") == 0;
}

/*
 * Return how many of the @count @arguments form the first one. That is more than 1 for an unquoted
 * time, as in `since:Sat Jan 9 03:10:00 UTC 2027`.
 */
static size_t count_argument_words(const char *const *arguments, size_t count, int64_t now)
{
	enum spec_tag tag = find_tag(arguments[0]);
	if (tags[tag].type != VALUE_TIME)
		return 1;
	cleanup(buffer_free) struct buffer time = {};
	buffer_printf(&time, "%s", arguments[0] + strlen(tags[tag].name));
	size_t word_count = 1;
	for (size_t i = 1; i < MIN(count, TIME_WORDS_MAX); i++) {
		buffer_printf(&time, " %s", arguments[i]);
		if ((i == word_count && is_time_word(arguments[i])) ||
		    (*arguments[i] && times_is_well_formed(buffer_get_text(&time), now)))
			word_count = i + 1;
	}
	return word_count;
}

static int split_groups(const char *const *arguments, size_t argument_count, int64_t now,
			struct argument_groups *groups, struct error *err)
{
	struct string_list *group = &groups->common;
	bool is_well_formed = true;
	for (size_t i = 0; i < argument_count && is_well_formed; i++) {
		bool is_in_braces = group != &groups->common,
		     is_empty = strcmp(arguments[i], "{}") == 0;
		if (is_empty || strcmp(arguments[i], "{") == 0) {
			is_well_formed = !is_in_braces && ++groups->braced_count <= 2;
			if (is_well_formed && !is_empty)
				group = &groups->braced[groups->braced_count - 1];
			continue;
		}
		if (strcmp(arguments[i], "}") == 0) {
			is_well_formed = is_in_braces;
			group = &groups->common;
			continue;
		}

		cleanup(buffer_free) struct buffer argument = {};
		buffer_printf(&argument, "%s", arguments[i]);
		for (size_t remaining =
			     count_argument_words(arguments + i, argument_count - i, now);
		     remaining > 1; remaining--)
			buffer_printf(&argument, " %s", arguments[++i]);
		const char *text = buffer_get_text(&argument);
		if (find_tag(text) != TAG_UNTAGGED && string_list_contains(group, text))
			return error_set(err, EINVAL,
					 "'%.80s' is given twice; remove the duplicate", text);
		if (argument.failed || !string_list_add(group, text))
			return error_no_memory(err);
	}
	if (!is_well_formed || group != &groups->common || groups->braced_count == 1)
		return error_set(err, EINVAL,
				 "a difference takes exactly two groups in braces, with spaces "
				 "around each brace: { session:previous } { session:current }");
	return 0;
}

int specs_parse(const char *const *arguments, size_t argument_count, int64_t now,
		struct specs *specs, struct error *err)
{
	cleanup(groups_free) struct argument_groups groups = {};
	int ret = split_groups(arguments, argument_count, now, &groups, err);
	if (ret < 0)
		return ret;

	specs->count = MAX(groups.braced_count, 1);
	for (uint32_t diff_index = 0; diff_index < specs->count && !ret; diff_index++) {
		struct spec *spec = &specs->entries[diff_index];
		cleanup(buffer_free) struct buffer text = {};
		ret = add_group(spec, &groups.common, &text, err);
		if (ret == 0)
			ret = add_group(spec, &groups.braced[diff_index], &text, err);
		if (ret == 0)
			ret = finish_spec(spec, now, err);
		spec->text = strdup(buffer_get_text(&text));
		if (!ret && (!spec->text || text.failed))
			ret = error_no_memory(err);
	}
	return ret;
}

int specs_resolve_measure(const struct specs *specs, enum profile_measure *measure,
			  struct error *err)
{
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++) {
		const struct spec_list *states = &specs->entries[diff_index].tags[TAG_STATE];
		if (states->numbers.count && *measure == MEASURE_MEMORY)
			return error_set(err, EINVAL, "state: does not apply to --memory");
		if (states->numbers.count && *measure == MEASURE_CPU)
			*measure = MEASURE_WALL;
		if (*measure != MEASURE_WALL && states->numbers.count == 1 &&
		    states->numbers.items[0] == STATE_RUNNING)
			return error_set(err, EINVAL,
					 "--%s measures only waits, so state:running selects "
					 "nothing; use --wall",
					 measure_get_name(*measure));
	}
	return 0;
}

int specs_resolve_memory_metric(const struct specs *specs, enum memory_metric *metric,
				struct error *err)
{
	const struct keyword names[] = {
		{ memory_metric_get_name(METRIC_RESIDENT), METRIC_RESIDENT },
		{ memory_metric_get_name(METRIC_LIVE), METRIC_LIVE },
		{ memory_metric_get_name(METRIC_ALLOCATED), METRIC_ALLOCATED },
		{ "malloc", METRIC_LIVE },
		{},
	};
	static const enum spec_tag cpu_tags[] = { TAG_CPU, TAG_COUNT, TAG_UNIT_MASK };
	bool is_selected = false;
	for (const struct spec *spec = specs->entries; spec < specs->entries + specs->count;
	     spec++) {
		for (size_t i = 0; i < ARRAY_SIZE(cpu_tags); i++)
			if (spec_has_tag(spec, cpu_tags[i]))
				return error_set(err, EINVAL, "%s does not apply to --memory",
						 tags[cpu_tags[i]].name);
		array_for_each(name, &spec->tags[TAG_EVENT].values.entries) {
			long value = keyword_find(names, *name, "event: with --memory", err);
			if (value < 0)
				return value;
			if (is_selected && value != *metric)
				return error_set(err, EINVAL,
						 "--memory shows one event at a time, but event: "
						 "selects %s and %s",
						 memory_metric_get_name(*metric), *name);
			*metric = value;
			is_selected = true;
		}
	}
	return 0;
}
