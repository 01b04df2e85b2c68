// Alternates between Go code and embedded Python.
package main

// void run_python(void);
import "C"
import "runtime"

var sink int

//go:noinline
func hostInner() {
	for i := 0; i < 2000000; i++ {
		sink += i
	}
}

//go:noinline
func hostOuter() {
	hostInner()
	C.run_python()
}

func main() {
	runtime.LockOSThread()
	hostOuter()
	println("ready")
	for {
		hostOuter()
	}
}
