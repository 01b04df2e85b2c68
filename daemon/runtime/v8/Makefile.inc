daemon_libdaemon_a_SOURCES += \
	daemon/runtime/v8/build.c daemon/runtime/v8/build.h \
	daemon/runtime/v8/code.c daemon/runtime/v8/code.h \
	daemon/runtime/v8/code_header.c daemon/runtime/v8/code_header.h \
	daemon/runtime/v8/frames.c daemon/runtime/v8/frames.h \
	daemon/runtime/v8/function.c daemon/runtime/v8/function.h \
	daemon/runtime/v8/heap.c daemon/runtime/v8/heap.h \
	daemon/runtime/v8/machine_code.h \
	daemon/runtime/v8/maglev.c \
	daemon/runtime/v8/positions.c \
	daemon/runtime/v8/script.c daemon/runtime/v8/script.h \
	daemon/runtime/v8/v8.c \
	daemon/runtime/v8/v8_shared.h
BPF_FILES += daemon/runtime/v8/v8.bpf.c

check_PROGRAMS += tests/fuzz/v8
tests_fuzz_v8_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
