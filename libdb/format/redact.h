/*
 * Redacting application data from the symbol names that a runtime reports. Runtimes accept any
 * string as the name of a script or function, including source text and URLs with credentials. The
 * sensitive part is replaced by `[redacted-DIGEST]`, where DIGEST is a 24-bit hash of that part, so
 * that distinct functions retain distinct names. doc/redaction.md lists the rules.
 *
 * Redaction is deterministic and idempotent, so it runs both when a store is written and when it is
 * read. Unchanged strings are returned as the same pointer; replacements are allocated in @storage.
 */
#ifndef REDACT_H
#define REDACT_H
#include "libdb/format/dynsym_entry.h"
#include "libutil/pool.h"

/*
 * Return @text without the credentials, query and fragment of its first URL, or without the payload
 * of a data:, blob: or javascript: URL. Used for thread names and diagnostics. Returns NULL when
 * out of memory.
 */
[[nodiscard]] const char *redact_url(const char *text, struct pool *storage);

/*
 * Redact the name, file and line table of @entry, and drop its machine code if that may embed the
 * redacted data. A modified line table is allocated in @storage. Returns 0 or -ENOMEM; after an
 * error, @entry must not be used.
 */
[[nodiscard]] int redact_entry(struct dynsym_entry *entry, struct pool *storage);

#endif
