noinst_LTLIBRARIES += libutil/libutil.la
libutil_libutil_la_SOURCES = \
	libutil/array.c libutil/array.h \
	libutil/buffer.c libutil/buffer.h \
	libutil/cgroup_owner.c libutil/cgroup_owner.h \
	libutil/cgroup_tree.c libutil/cgroup_tree.h \
	libutil/cleanup.h \
	libutil/clocks.c libutil/clocks.h \
	libutil/cursor.h \
	libutil/elf_file.c libutil/elf_file.h \
	libutil/elf_go.c libutil/elf_go.h \
	libutil/error.c libutil/error.h \
	libutil/escape.c libutil/escape.h \
	libutil/file.c libutil/file.h \
	libutil/keyword.c libutil/keyword.h \
	libutil/map.c libutil/map.h \
	libutil/mapped_file.c libutil/mapped_file.h \
	libutil/message.c libutil/message.h \
	libutil/pool.c libutil/pool.h \
	libutil/procfs.c libutil/procfs.h \
	libutil/safe_path.c libutil/safe_path.h \
	libutil/sandbox.c libutil/sandbox.h \
	libutil/string_list.c libutil/string_list.h \
	libutil/suggestion.c libutil/suggestion.h \
	libutil/time_format.c libutil/time_format.h \
	libutil/units.c libutil/units.h
libutil_libutil_la_LIBADD = -lelf -lseccomp -lcap

check_PROGRAMS += tests/unit/containers
tests_unit_containers_SOURCES = tests/unit/containers.c tests/unit/test.h
tests_unit_containers_LDADD = libutil/libutil.la $(UNIT_LIBS)
check_PROGRAMS += tests/unit/elf_symbols
tests_unit_elf_symbols_LDADD = libutil/libutil.la $(UNIT_LIBS)

check_PROGRAMS += tests/fuzz/elf_file
tests_fuzz_elf_file_LDADD = $(FUZZ_LIBS) libutil/libutil.la
