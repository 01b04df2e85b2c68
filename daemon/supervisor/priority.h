/*
 * The daemon's CPU priority. On an overloaded machine, a thread of normal priority shares its CPU
 * with hundreds of others. The recorder then gets too little CPU time, and the rings overflow. The
 * threads of the supervisor and the recorder therefore run at a negative nice value while they use
 * at most 10% of their allowed CPUs. No other process inherits that value.
 */
#ifndef PRIORITY_H
#define PRIORITY_H
#include <stdint.h>
#include <sys/types.h>

/* A zeroed struct disables all priority changes. */
struct priority {
	bool is_enabled;
	int raised_nice, normal_nice; /* equal if raising the priority is not permitted */
	double cpu_budget;	      /* in CPUs */

	bool is_over_budget;
	double credit_seconds;		     /* the token bucket's balance, in CPU seconds */
	int64_t last_update_ns, cpu_time_ns; /* at the last update; 0 before the first */
};

/*
 * Raise the priority of the calling thread as far as is permitted. A process that was started with
 * a non-default nice value or scheduling policy is left unchanged.
 */
void priority_init(struct priority *priority);

/* Move the recorder to a new scheduler autogroup. Call this in the recorder, after the fork. */
void priority_create_autogroup(const struct priority *priority);

/* Set the current priority on each thread of this process and of @recorder_pid, which may be 0. */
void priority_apply_to_threads(const struct priority *priority, pid_t recorder_pid);

/*
 * Charge the CPU time of this process and of @recorder_pid to the budget, and lower or raise their
 * priority accordingly. Call this about once a second, with @now on CLOCK_MONOTONIC.
 */
void priority_update(struct priority *priority, pid_t recorder_pid, int64_t now);

#endif
