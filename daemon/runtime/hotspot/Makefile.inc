daemon_libdaemon_a_SOURCES += \
	daemon/runtime/hotspot/blob.c daemon/runtime/hotspot/blob.h \
	daemon/runtime/hotspot/history.c daemon/runtime/hotspot/history.h \
	daemon/runtime/hotspot/hotspot.c daemon/runtime/hotspot/hotspot.h \
	daemon/runtime/hotspot/jvm.h \
	daemon/runtime/hotspot/layout.c daemon/runtime/hotspot/layout.h \
	daemon/runtime/hotspot/method.c daemon/runtime/hotspot/method.h \
	daemon/runtime/hotspot/pc_info.c daemon/runtime/hotspot/pc_info.h \
	daemon/runtime/hotspot/threads.c daemon/runtime/hotspot/threads.h

check_PROGRAMS += tests/fuzz/hotspot
tests_fuzz_hotspot_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
