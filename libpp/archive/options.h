/* The options that control the creation of an archive. */
#ifndef ARCHIVE_OPTIONS_H
#define ARCHIVE_OPTIONS_H

struct archive_options {
	/* Output directory: nonexistent, or empty and owned by the caller. NULL for a dry run. */
	const char *directory;
	bool includes_cmdlines; /* Copy recorded command lines, which may contain secrets. */
	/* Called with the path of each archived file. May be NULL. */
	void (*on_file)(const char *path, void *context);
	void *context;
	/* If *@interrupted becomes non-zero, archive_create() fails with -EINTR. May be NULL. */
	const volatile int *interrupted;
};

#endif
