/* The options that control where symbols are searched for, and how they are named. */
#ifndef POPULATE_OPTIONS_H
#define POPULATE_OPTIONS_H

enum demangle_mode {
	DEMANGLE_NORMAL,
	DEMANGLE_NONE,
	DEMANGLE_SMART
};

struct populate_options {
	/* Directory that contains the binaries under their recorded paths, or NULL. */
	const char *root;
	/* NULL-terminated list of directories to search by base name, or NULL. */
	const char *const *image_path;
	enum demangle_mode demangle;
	/* Warning callback, called at most once per image. May be NULL. */
	void (*warn)(const char *text, void *context);
	void *context;
};

#endif
