daemon_libdaemon_a_SOURCES += \
	daemon/runtime/ruby/build.c daemon/runtime/ruby/build.h \
	daemon/runtime/ruby/cache.c daemon/runtime/ruby/cache.h \
	daemon/runtime/ruby/machine_code.h \
	daemon/runtime/ruby/names.c daemon/runtime/ruby/names.h \
	daemon/runtime/ruby/ruby.c \
	daemon/runtime/ruby/ruby_digest.h \
	daemon/runtime/ruby/ruby_shared.h \
	daemon/runtime/ruby/shared_cache.c daemon/runtime/ruby/shared_cache.h \
	daemon/runtime/ruby/stack.c daemon/runtime/ruby/stack.h \
	daemon/runtime/ruby/yjit.h
BPF_FILES += daemon/runtime/ruby/ruby.bpf.c

check_PROGRAMS += tests/fuzz/ruby_names
tests_fuzz_ruby_names_SOURCES = tests/fuzz/ruby_names.c
tests_fuzz_ruby_names_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
