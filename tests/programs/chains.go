// Uses CPU time in a frameless leaf under deep recursion, in C, and on the system stack.
package main

/*
#include <stdlib.h>

int flush_recorder(void)
{
	return system(getenv("FLUSH_COMMAND"));
}

__attribute__((noinline)) long in_c(void)
{
	volatile long sum = 0;
	for (int i = 0; i < 300000; i++)
		sum += i;
	return sum;
}
*/
import "C"

import "runtime"

var sink int

//go:noinline
func leaf() {
	for i := 0; i < 300000; i++ {
		sink += i
	}
}

//go:noinline
func recurse(remaining int) {
	if remaining > 1 {
		recurse(remaining - 1)
	} else {
		leaf()
	}
}

//go:noinline
func viaC() {
	sink += int(C.in_c())
}

//go:noinline
func viaSystemStack() {
	var callers [8]uintptr
	for i := 0; i < 1000; i++ {
		sink += runtime.Callers(0, callers[:])
	}
}

func main() {
	// The recorder attaches its BPF program after it reads the first sample.
	for i := 0; i < 100; i++ {
		leaf()
	}
	C.flush_recorder()
	for i := 0; i < 500; i++ {
		recurse(2000)
		viaC()
		viaSystemStack()
	}
}
