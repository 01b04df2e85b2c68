/*
 * Serves the recorder's broker requests, file and memory reads, and clock reads from a capture. The
 * state is global, because it replaces functions of the C library.
 */
#ifndef CAPTURED_TARGET_H
#define CAPTURED_TARGET_H
#include "daemon/target/access.h"
#include "libutil/cursor.h"
#include "tests/replay/format.h"

/* Make @payload, which must remain valid and be writable, the current version of @key. */
void captured_target_set_version(uint64_t key, struct cursor payload);
bool captured_target_has_version(uint64_t key);

/* Set the clocks to the end of @cycle. */
void captured_target_set_clocks(const struct capture_cycle *cycle);

/* From now on, overwrite some of the process memory that is read. @seed selects the changes. */
void captured_target_enable_corruption(unsigned int seed);

/* If corruption is enabled, randomly decide whether to change a few of the @size @bytes. */
void captured_target_corrupt_bytes(uint8_t *bytes, size_t size);

/* Call @callback for each page that is read. @read_size is the size of the entire read. */
void captured_target_set_read_callback(void (*callback)(uint64_t key, size_t read_size));

/* Implements target_access.send_request. A request that was not captured fails with -ENOENT. */
int captured_target_send_request(struct target_access *access, struct broker_request *request,
				 const char *path, int *fd);

#endif
