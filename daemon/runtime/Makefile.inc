daemon_libdaemon_a_SOURCES += \
	daemon/runtime/binary.h \
	daemon/runtime/build_cache.c daemon/runtime/build_cache.h \
	daemon/runtime/code_quota.c daemon/runtime/code_quota.h \
	daemon/runtime/frame_merge.c daemon/runtime/frame_merge.h \
	daemon/runtime/lru.c daemon/runtime/lru.h \
	daemon/runtime/reader.h \
	daemon/runtime/registry.c \
	daemon/runtime/runtime.c daemon/runtime/runtime.h \
	daemon/runtime/settings.h \
	daemon/runtime/tls.h \
	daemon/runtime/utf8.h \
	daemon/runtime/go/go.c \
	daemon/runtime/go/go_table.c daemon/runtime/go/go_table.h \
	daemon/runtime/ocaml/ocaml.c
include $(srcdir)/daemon/runtime/hotspot/Makefile.inc
include $(srcdir)/daemon/runtime/jit/Makefile.inc
include $(srcdir)/daemon/runtime/python/Makefile.inc
include $(srcdir)/daemon/runtime/ruby/Makefile.inc
include $(srcdir)/daemon/runtime/v8/Makefile.inc

BPF_FILES += daemon/runtime/go/go.bpf.c daemon/runtime/ocaml/ocaml.bpf.c

check_PROGRAMS += tests/unit/runtime tests/unit/frame_merge
tests_unit_runtime_SOURCES = tests/unit/runtime.c daemon/runtime/runtime.c daemon/runtime/lru.c \
	daemon/target/broker_client.c
tests_unit_runtime_CFLAGS = $(AM_CFLAGS)
tests_unit_runtime_LDADD = libutil/libutil.la $(UNIT_LIBS)
check_PROGRAMS += tests/unit/program_list
tests_unit_program_list_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/build_cache
tests_unit_build_cache_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/runtime_machine_code
tests_unit_runtime_machine_code_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_unit_frame_merge_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)

# One library for each model of thread-local storage. Each uses its own variables, not the test's.
TLS_MODELS = tests/unit/tls_dynamic.so tests/unit/tls_initial.so tests/unit/tls_descriptor.so
tls_flags_initial = -ftls-model=initial-exec
tls_flags_descriptor = -mtls-dialect=gnu2
tests/unit/tls_%.so: tests/unit/tls_library.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CCLD)gcc -O2 -shared -fPIC -Wl,-Bsymbolic $(tls_flags_$*) -o $@ $<
CLEANFILES += $(TLS_MODELS)
check_PROGRAMS += tests/unit/tls
tests_unit_tls_SOURCES = tests/unit/tls.c tests/unit/tls_library.c daemon/arch/x86_64/runtime/tls.c
tests_unit_tls_CFLAGS = $(AM_CFLAGS) -O2
tests_unit_tls_LDFLAGS = -export-dynamic
tests_unit_tls_LDADD = libutil/libutil.la $(UNIT_LIBS)
EXTRA_tests_unit_tls_DEPENDENCIES = $(TLS_MODELS)
