/*
 * PyPy assigns increasing ids to code objects and never reuses them. After a fork, the parent and
 * the child continue from the same id, so an id denotes the same code in both only if it was
 * assigned before the fork. This history records the highest id that a process had assigned at each
 * time.
 */
#ifndef PYPY_IDS_H
#define PYPY_IDS_H
#include <stddef.h>
#include <stdint.h>

#define PYPY_ID_HISTORY_SIZE 16

/* A zero-initialized history is empty. */
struct pypy_id_history {
	size_t count;
	struct {
		int64_t time;
		uint32_t highest_id;
	} entries[PYPY_ID_HISTORY_SIZE]; /* sorted by both fields */
};

/* Record that @id existed at @time, on CLOCK_MONOTONIC. @time must not decrease between calls. */
void pypy_id_history_add(struct pypy_id_history *history, int64_t time, uint32_t id);

/* Return the highest id that is known to have existed before @time, or 0 if there is none. */
uint32_t pypy_id_history_get_limit(const struct pypy_id_history *history, int64_t time);

#endif
