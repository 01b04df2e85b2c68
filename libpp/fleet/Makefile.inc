noinst_LTLIBRARIES += libpp/fleet/libfleet.la
libpp_fleet_libfleet_la_SOURCES = libpp/fleet/fleet.h
FLEET_LIBS = libpp/fleet/libfleet.la

if FLEET
libpp_fleet_libfleet_la_SOURCES += \
	libpp/fleet/client.c libpp/fleet/client.h \
	libpp/fleet/coverage.c libpp/fleet/coverage.h \
	libpp/fleet/decode.c libpp/fleet/decode.h \
	libpp/fleet/decode_memory.c libpp/fleet/decode_memory.h \
	libpp/fleet/decode_memory_loader.c \
	libpp/fleet/decode_stacks.c libpp/fleet/decode_stacks.h \
	libpp/fleet/decode_waits.c libpp/fleet/decode_waits.h \
	libpp/fleet/filter.c libpp/fleet/filter.h \
	libpp/fleet/fleet.c \
	libpp/fleet/read_memory.c libpp/fleet/read_memory.h \
	libpp/fleet/reader.h libpp/fleet/reader_header.c \
	libpp/fleet/schema.c libpp/fleet/schema.h \
	libpp/fleet/wire.h

bin_PROGRAMS += bin/syspush
bin_syspush_SOURCES = pp/syspush.c \
	libpp/fleet/encode.c libpp/fleet/encode.h \
	libpp/fleet/encode_memory.c libpp/fleet/encode_memory.h \
	libpp/fleet/encode_stacks.c libpp/fleet/encode_stacks.h \
	libpp/fleet/encode_waits.c libpp/fleet/encode_waits.h \
	libpp/fleet/push.c libpp/fleet/push.h \
	libpp/fleet/remote.c libpp/fleet/remote.h \
	libpp/fleet/shards.c libpp/fleet/shards.h \
	libpp/fleet/upload.c libpp/fleet/upload.h \
	libpp/fleet/upload_digests.c libpp/fleet/upload_digests.h \
	libpp/fleet/upload_memory.c libpp/fleet/upload_memory.h \
	libpp/fleet/upload_samples.c libpp/fleet/upload_samples.h \
	libpp/fleet/upload_waits.c libpp/fleet/upload_waits.h
bin_syspush_LDADD = $(FLEET_LIBS) $(TOOL_LIBS) -ldeflate
dist_man_MANS += doc/syspush.1

# Writes the stores that the tests in tests/e2e/fleet and tests/bench/fleet.py push.
noinst_PROGRAMS += bin/test-replay-store
bin_test_replay_store_SOURCES = tests/unit/replay_store.c
bin_test_replay_store_LDADD = $(DB_LIBS)

check_PROGRAMS += tests/fuzz/fleet_replies tests/unit/fleet_coverage tests/unit/redact
tests_unit_fleet_coverage_LDADD = $(FLEET_LIBS) $(PP_LIBS) $(UNIT_LIBS)
tests_unit_redact_LDADD = $(FLEET_LIBS) $(PP_LIBS) $(UNIT_LIBS)
tests_fuzz_fleet_replies_LDADD = $(FUZZ_LIBS) $(FLEET_LIBS) $(PP_LIBS)
else
libpp_fleet_libfleet_la_SOURCES += libpp/fleet/fleet_stub.c
endif
