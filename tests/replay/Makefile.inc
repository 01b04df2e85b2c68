# See "Replay tests" in doc/internals/testing.md.
noinst_PROGRAMS += bin/test-capture
bin_test_capture_SOURCES = daemon/main.c tests/replay/capture.c tests/replay/format.h
bin_test_capture_LDFLAGS = -Wl,--wrap=broker_client_init,--wrap=drain_process_records \
	-Wl,--wrap=followed_accept_sample,--wrap=fstat,--wrap=key_cache_compute_key \
	-Wl,--wrap=recorder_main,--wrap=ring_read_record,--wrap=unsampled_start \
	-Wl,--wrap=walk_unwind_user_stack
bin_test_capture_LDADD = $(DAEMON_LIBS)

noinst_PROGRAMS += bin/test-replay
bin_test_replay_SOURCES = tests/replay/main.c tests/unit/replay.c \
	tests/replay/captured_target.c tests/replay/captured_target.h \
	tests/replay/capture_file.c tests/replay/capture_file.h \
	tests/replay/player.c tests/replay/player.h \
	tests/replay/reducer.c tests/replay/reducer.h \
	tests/replay/stack_printer.c tests/replay/stack_printer.h
bin_test_replay_LDFLAGS = -Wl,--wrap=clock_gettime,--wrap=fstat,--wrap=key_cache_compute_key \
	-Wl,--wrap=writer_add_diagnostic,--wrap=writer_add_row,--wrap=writer_intern_dynsym_entry \
	-Wl,--wrap=writer_intern_image,--wrap=writer_intern_node
bin_test_replay_LDADD = $(DAEMON_LIBS) -lzstd

check_PROGRAMS += tests/replay/stacks
tests_replay_stacks_LDADD = libutil/libutil.la $(UNIT_LIBS)

EXTRA_DIST += tests/replay/README tests/replay/captures tests/replay/regenerate
