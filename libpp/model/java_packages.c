#include "libpp/model/java_packages.h"

#include <fnmatch.h>

#include "libpp/model/code_origin.h"

#define JAVA_IMAGE "[java]"

void java_packages_free(struct java_packages *packages)
{
	array_free(&packages->organizations);
	map_free(&packages->programs);
}

static bool matches_any_pattern(const char *name, const char *const *patterns)
{
	while (*patterns && fnmatch(*patterns, name, 0) != 0)
		patterns++;
	return *patterns;
}

/*
 * Return the length of the reversed domain at the start of the class or method @name, including the
 * following period, or 0 if it has none.
 */
static size_t get_organization_length(const char *name)
{
	static const char *const domains[] = { "com.[a-z]*.*",	      "org.[a-z]*.*",
					       "net.[a-z]*.*",	      "edu.[a-z]*.*",
					       "gov.[a-z]*.*",	      "dev.[a-z]*.*",
					       "[a-z][a-z].[a-z]*.*", NULL };
	/* These domains are shared by many organizations. */
	static const char *const shared_domains[] = {
		"*.github.*.*", "*.gitlab.*.*", "net.sf.*.*", "net.sourceforge.*.*", "??.co.*.*",
		"??.com.*.*",	"??.org.*.*",	"??.ac.*.*",  "??.gov.*.*",	     NULL
	};
	if (!matches_any_pattern(name, domains))
		return 0;
	const char *end = name;
	for (int i = 0; i < 2 + matches_any_pattern(name, shared_domains); i++)
		end = strchr(end, '.') + 1;
	return end - name;
}

/*
 * Return the length of the organization in @name, a main class or its `main` method. Returns 0 for
 * the launcher of a framework, which says nothing about the program that it runs.
 */
static size_t get_main_organization_length(const char *name)
{
	static const char *const launchers[] = { "*[Ll]aunch*", "*[Bb]oot*",   "*[Ww]rapper*",
						 "*[Rr]unner*", "*[Ll]oader*", "*Forked*",
						 "*.jar",	"*.war",       "*.java",
						 NULL };
	const struct code_description code = { IMAGE_DYNSYM, JAVA_IMAGE, name, name, "" };
	if (matches_any_pattern(name, launchers) || code_origin_classify(&code) != ORIGIN_PROGRAM)
		return 0;
	return get_organization_length(name);
}

/* Several services can have one script, such as `app.jar`. */
static uint64_t get_program_key(const struct profile_task *task)
{
	return map_mix_hash((uintptr_t)task->script, (uintptr_t)task->service);
}

/* Record that @name is the main class of @task, or its method. Returns false when out of memory. */
static bool add_main_class(struct java_packages *packages, struct profile *profile,
			   const struct profile_task *task, const char *name)
{
	size_t length = get_main_organization_length(name);
	if (!length)
		return true;
	autofree char *organization = strndup(name, length);
	return organization &&
	       profile_add_text(profile, &packages->organizations, organization) == 0 &&
	       map_put(&packages->programs, get_program_key(task), 1);
}

static bool is_java_method(const struct profile_function *function)
{
	return strcmp(function->image->info.path, JAVA_IMAGE) == 0;
}

static bool is_main_method(const struct profile_function *function)
{
	return is_java_method(function) &&
	       strcmp(strrchr(function->name, '.') ?: "", ".main") == 0 &&
	       get_main_organization_length(function->name);
}

bool java_packages_find_main_classes(struct java_packages *packages, struct profile *profile)
{
	/* The script of a module is `MODULE/CLASS`. */
	array_for_each(task, &profile->tasks)
		if (strcmp((*task)->application->base_name, "java") == 0 &&
		    !add_main_class(packages, profile, *task, basename((*task)->script)))
			return false;

	/* The name of the outermost `main` method of each stack. */
	autofree const char **names = calloc(profile->stacks.nodes.count, sizeof(*names));
	if (!names)
		return false;
	for (size_t node = 1; node < profile->stacks.nodes.count; node++) {
		const struct profile_function *function =
			profile_get_node_location(profile, node)->function;
		names[node] = names[profile->stacks.nodes.items[node].parent];
		if (!names[node] && is_main_method(function))
			names[node] = function->name;
	}
	cleanup(map_free) struct map visited = {};
	array_for_each(sample, &profile->samples) {
		const struct profile_task *task = profile->tasks.items[sample->task];
		const char *name = names[sample->node];
		/* One script, such as `app.jar`, may stand for several programs. */
		uint64_t key = map_mix_hash((uintptr_t)name, task->id);
		if (name && !map_get(&visited, key) &&
		    (!map_put(&visited, key, 1) || !add_main_class(packages, profile, task, name)))
			return false;
	}
	return true;
}

bool java_packages_has_main_class(const struct java_packages *packages,
				  const struct profile_task *task)
{
	return map_get(&packages->programs, get_program_key(task));
}

bool java_packages_is_foreign(const struct java_packages *packages,
			      const struct profile_function *function)
{
	if (!is_java_method(function) || !get_organization_length(function->name))
		return false;
	array_for_each(organization, &packages->organizations)
		if (strncmp(function->name, *organization, strlen(*organization)) == 0)
			return false;
	return true;
}
