/*
 * The protocol between libpp and sysprofd-symbols.
 *
 * `sysprofd-symbols ask KIND` reads a struct build (build_encode()) and the request body from
 * stdin. On success it writes the response to stdout and exits with 0. On failure it writes one
 * line to stderr.
 *
 * Most request types are keyed: the body is a sorted list of distinct u64 keys, and the response is
 * a batch that libpp can cache for later reports. A batch consists of:
 * - a u8 lifetime and a warning string;
 * - a u32 size and the string table;
 * - for each key: the u64 key, a uleb size and the record.
 *
 * Records refer to a string by its uleb offset in the string table. Offset 0 is "".
 */
#ifndef SYMBOLS_PROTOCOL_H
#define SYMBOLS_PROTOCOL_H

#define WORKER_NAME "sysprofd-symbols"
#define WORKER_BINARY_FD 3 /* The binary, if it is not opened by path. May be closed. */
#define WORKER_EXTRA_FD 4  /* for `index`, the process's root; for `ask`, the saved index */
/* Exit status after a timeout or SIGKILL. A retry may succeed. */
#define WORKER_EXIT_ABORTED 3
#define WORKER_MESSAGE_MAX (1U << 30)

/* These values are stored in cache files and must not change. */
enum response_lifetime {
	/* Valid until a file of the build is created, deleted or modified. */
	RESPONSE_UNTIL_CHANGE = 0,
	RESPONSE_FINAL = 1,	  /* valid permanently */
	RESPONSE_UNCACHEABLE = 2, /* incomplete because an auxiliary file was missing */
};

#endif
