/* Usage: tail_calls MILLISECONDS. Each run_ function reaches burn_cpu() through tail calls. */
#include <stdlib.h>
#include <time.h>

#define FRAME __attribute__((noipa))

static volatile unsigned int sink;

int enter_library(int value);

static FRAME __attribute__((unused)) int burn_cpu(int value)
{
	for (int i = 0; i < 20000; i++)
		sink += value;
	return value;
}

#ifdef LIBRARY
static FRAME int burn_library_cpu(int value)
{
	for (int i = 0; i < 20000; i++)
		sink ^= value;
	return value;
}

FRAME int enter_library(int value)
{
	return burn_library_cpu(value + 1);
}
#else
#define DEFINE_TAIL_CALL(name, target)                                                             \
	static FRAME int name(int value)                                                           \
	{                                                                                          \
		return target(value + 1);                                                          \
	}

DEFINE_TAIL_CALL(forward_third, burn_cpu)
DEFINE_TAIL_CALL(forward_second, forward_third)
DEFINE_TAIL_CALL(forward_first, forward_second)

DEFINE_TAIL_CALL(merge_branches, burn_cpu)
DEFINE_TAIL_CALL(take_left_branch, merge_branches)
DEFINE_TAIL_CALL(take_right_branch, merge_branches)

static FRAME int select_branch(int value)
{
	return value & 1 ? take_left_branch(value) : take_right_branch(value);
}

/* The only direct tail-call path goes through this function, which is never called. */
DEFINE_TAIL_CALL(take_dead_branch, burn_cpu)
static int (*volatile pointer)(int) = burn_cpu;

static FRAME int call_pointer(int value)
{
	return value < 0 ? take_dead_branch(value) : pointer(value);
}

DEFINE_TAIL_CALL(finish_switch, burn_cpu)

static FRAME int use_jump_table(int value)
{
	switch (value & 7) {
	case 0:
		sink += 3;
		break;
	case 1:
		sink ^= 5;
		break;
	case 2:
		sink *= 7;
		break;
	case 3:
		sink -= 11;
		break;
	case 4:
		sink |= 13;
		break;
	case 5:
		sink <<= 1;
		break;
	default:
		break;
	}
	return finish_switch(value);
}

static FRAME int check_counter(int counter);

static FRAME int decrement_counter(int counter)
{
	return check_counter(counter - 1);
}

static FRAME int check_counter(int counter)
{
	return counter > 0 ? decrement_counter(counter) : burn_cpu(counter);
}

static FRAME __attribute__((cold)) int run_rare_path(int value)
{
	return burn_cpu(value) + 1;
}

/* Calls run_rare_path() from its .cold section. */
static FRAME int call_cold_path(int value)
{
	int sum = burn_cpu(value);
	if (value >= 0)
		sum += run_rare_path(value) * run_rare_path(sum);
	return sum + value;
}

DEFINE_TAIL_CALL(take_dead_case, run_rare_path)

/* The executed tail call is in the .cold section, reachable only through the jump table. */
static FRAME int select_cold_case(int value)
{
	switch (value) {
	case 0:
		return take_dead_case(1);
	case 1:
		return sink * 3;
	case 2:
		return sink + 5;
	case 3:
		sink++;
		return run_rare_path(2);
	case 4:
		return sink ^ 7;
	case 5:
		return sink - 9;
	default:
		__builtin_unreachable();
	}
}

DEFINE_TAIL_CALL(call_library, enter_library)

static FRAME int recurse_to_depth(int depth);

DEFINE_TAIL_CALL(forward_recursion, recurse_to_depth)

static FRAME int recurse_to_depth(int depth)
{
	int result = depth > 0 ? forward_recursion(depth - 2) : burn_cpu(depth);
	sink++;
	return result;
}

#define DEFINE_RUNNER(name, call)                                                                  \
	static FRAME void name(int value)                                                          \
	{                                                                                          \
		sink += call + value;                                                              \
	}

DEFINE_RUNNER(run_chain, forward_first(value))
DEFINE_RUNNER(run_fork, select_branch(value))
DEFINE_RUNNER(run_indirect, call_pointer(value))
DEFINE_RUNNER(run_switch, use_jump_table(value))
DEFINE_RUNNER(run_loop, decrement_counter(5))
DEFINE_RUNNER(run_cold, call_cold_path(value))
DEFINE_RUNNER(run_cold_switch, select_cold_case(3))
DEFINE_RUNNER(run_library, call_library(value))
DEFINE_RUNNER(run_recursion, recurse_to_depth(3))

int main(int argc, char **argv)
{
	long ticks = argc > 1 ? strtol(argv[1], NULL, 10) * (CLOCKS_PER_SEC / 1000) : 0;
	for (int value = 0; clock() < ticks; value++) {
		run_chain(value);
		run_fork(value);
		run_indirect(value);
		run_switch(value);
		run_loop(value);
		run_cold(value);
		run_cold_switch(value);
		run_library(value);
		run_recursion(value);
	}
	return 0;
}
#endif
