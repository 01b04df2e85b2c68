/* The part of a process's state that invocation.h maintains. */
#ifndef INVOCATION_STATE_H
#define INVOCATION_STATE_H
#include <stdint.h>

#define COMM_SIZE 16

/* How the current program of a process was started. Each string is NULL if it is unknown. */
struct invocation {
	char exec_comm[COMM_SIZE]; /* from the exec record; "" if there was none */
	char *script;
	char *name;		 /* the name that was run, if argv[0] confirms it */
	char *cmdline;		 /* only with --record-cmdline */
	uint64_t start_stack;	 /* identifies the exec that the strings belong to; 0 if not read */
	bool is_read;		 /* the strings are final */
	bool is_inherited;	 /* the strings are copies of those of the fork parent */
	bool may_have_lost_exec; /* the fork parent may run another program */
	int64_t first_attempt_ns, last_attempt_ns;
};

#endif
