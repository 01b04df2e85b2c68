/* The states into which reports divide the time of a thread. */
#ifndef THREAD_STATE_H
#define THREAD_STATE_H

/* Each ROW(identifier, name) defines STATE_identifier, which users know as @name. */
#define THREAD_STATES(ROW)                                                                         \
	ROW(RUNNING, "running")                                                                    \
	ROW(RUNNABLE, "runnable")                                                                  \
	ROW(CPU_QUOTA, "cpu-quota")                                                                \
	ROW(DISK, "disk")                                                                          \
	ROW(RECLAIM, "reclaim")                                                                    \
	ROW(LOCK, "lock")                                                                          \
	ROW(NETWORK, "network")                                                                    \
	ROW(PIPE, "pipe")                                                                          \
	ROW(CHILD, "child")                                                                        \
	ROW(SLEEP, "sleep")                                                                        \
	ROW(IDLE, "idle")                                                                          \
	ROW(OTHER, "other")

#define THREAD_STATE_ENUMERATOR(identifier, name) STATE_##identifier,
enum thread_state {
	THREAD_STATES(THREAD_STATE_ENUMERATOR) THREAD_STATE_COUNT
};

#define THREAD_STATE_NAME(identifier, name) name,
static inline const char *thread_state_get_name(enum thread_state state)
{
	static const char *const names[] = { THREAD_STATES(THREAD_STATE_NAME) };
	return names[state];
}

#endif
