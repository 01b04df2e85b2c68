libpp_libpp_la_SOURCES += \
	libpp/symbols/build.c libpp/symbols/build.h \
	libpp/symbols/cache.c libpp/symbols/cache.h \
	libpp/symbols/files.c \
	libpp/symbols/index_selection.c \
	libpp/symbols/jumps.h \
	libpp/symbols/line_table.c libpp/symbols/line_table.h \
	libpp/symbols/lines.c libpp/symbols/lines.h \
	libpp/symbols/names.c libpp/symbols/names.h \
	libpp/symbols/packages.c \
	libpp/symbols/populate.c libpp/symbols/populate.h \
	libpp/symbols/populate_options.h \
	libpp/symbols/protocol.h \
	libpp/symbols/spawn.c libpp/symbols/spawn.h \
	libpp/symbols/symtab.c libpp/symbols/symtab.h \
	libpp/symbols/symtab_private.h \
	libpp/symbols/tail_calls.c libpp/symbols/tail_calls.h \
	libpp/symbols/worker_request.c libpp/symbols/worker_request.h

# Looks addresses up for tests/e2e/test_symbols.py.
noinst_PROGRAMS += bin/test-lookup
bin_test_lookup_SOURCES = tests/unit/lookup.c
bin_test_lookup_LDADD = $(PP_LIBS)

check_PROGRAMS += tests/fuzz/jump_responses
tests_fuzz_jump_responses_LDADD = $(FUZZ_LIBS) $(PP_LIBS)
