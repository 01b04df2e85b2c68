# Other programs load these, so they link nothing else of the package and no sanitizer. They stay
# loaded after dlclose(), since their dump and their fork handlers must outlive it.
AGENT_LDFLAGS = $(AM_LDFLAGS) -Wl,-z,nodelete -Wl,-z,defs

noinst_LTLIBRARIES += agents/libwriter.la
agents_libwriter_la_SOURCES = \
	agents/jitdump_file.c agents/jitdump_file.h \
	agents/jitdump_format.h \
	agents/writer.c agents/writer.h
agents_libwriter_la_CFLAGS = $(PLAIN_CFLAGS)

pkglib_LTLIBRARIES = agents/libopagent.la agents/libsysprofd-vtune.la
pkginclude_HEADERS = agents/opagent.h

agents_libopagent_la_SOURCES = agents/opagent.c
agents_libopagent_la_CFLAGS = $(PLAIN_CFLAGS)
agents_libopagent_la_LIBADD = agents/libwriter.la
agents_libopagent_la_LDFLAGS = $(AGENT_LDFLAGS) -version-info 1:1:0 \
	-Wl,--version-script=$(srcdir)/agents/opagent.map
EXTRA_agents_libopagent_la_DEPENDENCIES = agents/opagent.map

agents_libsysprofd_vtune_la_SOURCES = agents/vtune.c agents/vtune.h
agents_libsysprofd_vtune_la_CFLAGS = $(PLAIN_CFLAGS)
agents_libsysprofd_vtune_la_LIBADD = agents/libwriter.la
agents_libsysprofd_vtune_la_LDFLAGS = $(AGENT_LDFLAGS) -module -avoid-version \
	-Wl,--version-script=$(srcdir)/agents/vtune.map
EXTRA_agents_libsysprofd_vtune_la_DEPENDENCIES = agents/vtune.map

EXTRA_DIST += agents/COPYING agents/opagent.map agents/vtune.map
