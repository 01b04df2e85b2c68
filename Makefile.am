ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -I$(srcdir) -I. --embed-dir=. -D_GNU_SOURCE -DPKGLIBEXECDIR='"$(pkglibexecdir)"' \
	-DSYSCONFDIR='"$(sysconfdir)"' -DBINDIR='"$(bindir)"' -DPKGLIBDIR='"$(pkglibdir)"'
WARNINGS = -std=gnu23 -Wall -Wextra -Wshadow -Wmissing-prototypes $(WERROR)
PLAIN_CFLAGS = $(WARNINGS) $(ZERO_PADDING) -fvisibility=hidden -fstack-protector-strong -pthread
AM_CFLAGS = $(PLAIN_CFLAGS) $(SANITIZE)
AM_LDFLAGS = -Wl,--as-needed,--build-id
ARFLAGS = cr
# libtool runs once for each object, and dash interprets it in a third of the time that bash takes.
LIBTOOL = /bin/sh $(top_builddir)/libtool

# Programs are built into bin/, where they find each other before they are installed.
bin_PROGRAMS =
pkglibexec_PROGRAMS =
noinst_PROGRAMS =
noinst_LIBRARIES =
noinst_LTLIBRARIES =
dist_man_MANS =
check_PROGRAMS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

SOURCE_DIRECTORIES = agents daemon examples libdb libpp libsym libutil pp tests
DB_LIBS = libdb/libdb.la libsym/libsym.la libutil/libutil.la

include $(srcdir)/tests/Makefile.inc
include $(srcdir)/libutil/Makefile.inc
include $(srcdir)/libsym/Makefile.inc
include $(srcdir)/libdb/Makefile.inc
include $(srcdir)/daemon/Makefile.inc
include $(srcdir)/libpp/Makefile.inc
include $(srcdir)/libpp/api/Makefile.inc
include $(srcdir)/pp/Makefile.inc
include $(srcdir)/pp/top/Makefile.inc
include $(srcdir)/pp/worker/Makefile.inc
include $(srcdir)/agents/Makefile.inc
include $(srcdir)/dist/Makefile.inc
include $(srcdir)/tests/guest/Makefile.inc
include $(srcdir)/tests/replay/Makefile.inc

EXTRA_DIST += README.md CONTRIBUTING.md bootstrap doc

# The compilation database for clangd and clang-tidy. Its flags are those that clang understands.
DATABASE_CFLAGS = -I$(abs_srcdir) -I$(abs_builddir) --embed-dir=$(abs_builddir) \
	-I$(abs_srcdir)/agents -I$(abs_srcdir)/libpp/api $(WARNINGS) -D_GNU_SOURCE \
	$(foreach name,PKGLIBEXECDIR PKGLIBDIR SYSCONFDIR BINDIR PACKAGE PACKAGE_STRING \
		PACKAGE_NAME PACKAGE_VERSION COLLECTOR,-D$(name)=__FILE__)
compile_commands.json: Makefile $(BUILT_SOURCES) FORCE
	$(AM_V_GEN)cd $(srcdir) && find $(SOURCE_DIRECTORIES) -name '*.c' | sort | awk \
		-v root='$(abs_srcdir)' -v c='$(DATABASE_CFLAGS)' -v bpf='-I. $(BPF_CFLAGS)' ' \
		{ printf "%s{\"directory\": \"%s\", \"file\": \"%s\", ", NR == 1 ? "[" : ",", root, $$0; \
		  printf "\"command\": \"clang %s -c %s\"}\n", /\.bpf\.c$$/ ? bpf : c, $$0 } \
		END { print "]" }' >$(abs_builddir)/$@
CLEANFILES += compile_commands.json
