BPF_FILES += daemon/runtime/python/cpython.bpf.c daemon/runtime/python/pypy.bpf.c
daemon_libdaemon_a_SOURCES += \
	daemon/runtime/python/cpython.c \
	daemon/runtime/python/cpython_build.c daemon/runtime/python/cpython_build.h \
	daemon/runtime/python/cpython_code.c daemon/runtime/python/cpython_code.h \
	daemon/runtime/python/cpython_lines.c daemon/runtime/python/cpython_lines.h \
	daemon/runtime/python/cpython_shared.h \
	daemon/runtime/python/pypy.c \
	daemon/runtime/python/pypy_build.c daemon/runtime/python/pypy_build.h \
	daemon/runtime/python/pypy_code.c daemon/runtime/python/pypy_code.h \
	daemon/runtime/python/pypy_ids.c daemon/runtime/python/pypy_ids.h \
	daemon/runtime/python/pypy_search.c daemon/runtime/python/pypy_search.h \
	daemon/runtime/python/pypy_shared.h \
	daemon/runtime/python/pypy_stack.h \
	daemon/runtime/python/symbols.h
EXTRA_DIST += daemon/runtime/python/cpython_layouts.inc daemon/runtime/python/generate-layouts

check_PROGRAMS += tests/fuzz/cpython tests/fuzz/pypy
tests_fuzz_cpython_SOURCES = tests/fuzz/cpython.c tests/fuzz/python_memory.h
tests_fuzz_cpython_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
tests_fuzz_cpython_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=segment_output_intern_dynsym
check_PROGRAMS += tests/unit/pypy_ids
tests_unit_pypy_ids_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_fuzz_pypy_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
tests_fuzz_pypy_LDFLAGS = $(tests_fuzz_cpython_LDFLAGS)
