# It is built in bin/.libs, from where file_find_program() leads to the programs in bin/.
lib_LTLIBRARIES = bin/libsysreport.la
include_HEADERS = libpp/api/sysreport.h
bin_libsysreport_la_SOURCES = \
	libpp/api/counts.c libpp/api/counts.h \
	libpp/api/handle.c libpp/api/handle.h \
	libpp/api/memory.c \
	libpp/api/query.c libpp/api/query.h \
	libpp/api/record.c \
	libpp/api/resolver.c libpp/api/resolver.h \
	libpp/api/resolver_targets.c \
	libpp/api/rows.c \
	libpp/api/stacks.c
bin_libsysreport_la_LIBADD = $(PP_LIBS) -lm
bin_libsysreport_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:1 -Wl,-z,defs \
	-Wl,--version-script=$(srcdir)/libpp/api/sysreport.map
EXTRA_bin_libsysreport_la_DEPENDENCIES = libpp/api/sysreport.map

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = libsysreport.pc
libsysreport.pc: libpp/api/libsysreport.pc.in Makefile
	$(AM_V_GEN)sed -e 's|[@]libdir@|$(libdir)|' -e 's|[@]includedir@|$(includedir)|' \
		-e 's|[@]VERSION@|$(VERSION)|' $< >$@
CLEANFILES += libsysreport.pc

EXTRA_DIST += libpp/api/libsysreport.pc.in libpp/api/sysreport.map
EXTRA_DIST += examples python/pyproject.toml python/sysprofd

check_PROGRAMS += tests/unit/library
tests_unit_library_LDADD = bin/libsysreport.la $(UNIT_LIBS)
tests_unit_library_LDFLAGS = $(AM_LDFLAGS) -no-install
