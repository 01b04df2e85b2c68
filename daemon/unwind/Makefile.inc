daemon_libdaemon_a_SOURCES += \
	daemon/unwind/cfi.c daemon/unwind/cfi.h \
	daemon/unwind/code.h \
	daemon/unwind/expression.c daemon/unwind/expression.h \
	daemon/unwind/fde.c daemon/unwind/fde.h \
	daemon/unwind/fde_program.c \
	daemon/unwind/fde_table.c daemon/unwind/fde_table.h \
	daemon/unwind/lookup.c daemon/unwind/lookup.h \
	daemon/unwind/probe_sites.h \
	daemon/unwind/region.c daemon/unwind/region.h \
	daemon/unwind/rule.c daemon/unwind/rule.h \
	daemon/unwind/walk.c daemon/unwind/walk.h
DAEMON_LIBS += -lZydis

check_PROGRAMS += tests/unit/cfi tests/fuzz/cfi
tests_unit_cfi_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS) -ldw -lelf
tests_fuzz_cfi_LDADD = $(DAEMON_LIBS) $(FUZZ_LIBS)
