/*
 * Tells a Java program's own classes from unlisted libraries. A package name starts with the
 * reversed domain of its organization, and the main class shows which organization wrote the
 * program.
 */
#ifndef JAVA_PACKAGES_H
#define JAVA_PACKAGES_H
#include "libpp/model/profile.h"

struct java_packages {
	/* Interned prefixes of the main classes, such as `com.example.`. */
	ARRAY(const char *) organizations;
	struct map programs; /* The set of the services' scripts whose main class is known. */
};

void java_packages_free(struct java_packages *packages);

/*
 * Fill the zeroed @packages from the scripts of the tasks of @profile, and from the `main` methods
 * in its stacks. Returns false when out of memory.
 */
[[nodiscard]] bool java_packages_find_main_classes(struct java_packages *packages,
						   struct profile *profile);

/* Return whether the main class of @task is known, so that java_packages_is_foreign() applies. */
bool java_packages_has_main_class(const struct java_packages *packages,
				  const struct profile_task *task);

/* Return whether @function is a Java method of an organization that has no main class. */
bool java_packages_is_foreign(const struct java_packages *packages,
			      const struct profile_function *function);

#endif
