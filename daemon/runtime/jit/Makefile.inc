daemon_libdaemon_a_SOURCES += \
	daemon/runtime/jit/code_history.c daemon/runtime/jit/code_history.h \
	daemon/runtime/jit/code_map.c daemon/runtime/jit/code_map.h \
	daemon/runtime/jit/format.c daemon/runtime/jit/format.h \
	daemon/runtime/jit/jit.c \
	daemon/runtime/jit/jitdump.c \
	daemon/runtime/jit/names.c daemon/runtime/jit/names.h \
	daemon/runtime/jit/perf_map.c \
	daemon/runtime/jit/sampled_code.c daemon/runtime/jit/sampled_code.h \
	daemon/runtime/jit/source.c daemon/runtime/jit/source.h \
	daemon/runtime/jit/ticks.h

check_PROGRAMS += tests/unit/jit_code_map tests/unit/jit_source tests/unit/agents \
	tests/fuzz/jitdump tests/fuzz/perf_map
JIT_TEST_SOURCES = tests/unit/jit_files.c tests/unit/jit_files.h
tests_unit_jit_code_map_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_unit_jit_source_SOURCES = tests/unit/jit_source.c $(JIT_TEST_SOURCES)
tests_unit_jit_source_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_unit_agents_SOURCES = tests/unit/agents.c $(JIT_TEST_SOURCES)
tests_unit_agents_CPPFLAGS = $(AM_CPPFLAGS) \
	-DCOLLECTOR='"$(abs_builddir)/agents/.libs/libsysprofd-vtune.so"'
tests_unit_agents_LDADD = agents/libopagent.la $(DAEMON_LIBS) $(UNIT_LIBS)
tests_fuzz_jitdump_SOURCES = tests/fuzz/jitdump.c $(JIT_TEST_SOURCES)
tests_fuzz_jitdump_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
tests_fuzz_perf_map_SOURCES = tests/fuzz/perf_map.c $(JIT_TEST_SOURCES)
tests_fuzz_perf_map_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
