/* The runtime readers, in the order in which they try to unwind a frame. */
#ifndef RUNTIME_LIST_H
#define RUNTIME_LIST_H

/*
 * Each ROW(identifier, name) refers to the struct runtime `identifier_runtime`, and @name is its
 * value for --disable-runtime. Readers that use a runtime's internals precede the reader of JIT
 * files.
 */
#define RUNTIME_LIST(ROW)                                                                          \
	ROW(hotspot, "hotspot")                                                                    \
	ROW(v8, "node")                                                                            \
	ROW(ruby, "ruby")                                                                          \
	ROW(cpython, "cpython")                                                                    \
	ROW(pypy, "pypy")                                                                          \
	ROW(go, "go")                                                                              \
	ROW(ocaml, "ocaml")                                                                        \
	ROW(jit, "jit")

#endif
