# What tests/e2e/test_guest.py puts into its QEMU guest.
noinst_PROGRAMS += bin/test-load-probes
bin_test_load_probes_SOURCES = tests/guest/load_bpf_programs.c
bin_test_load_probes_LDADD = $(DAEMON_LIBS)

EXTRA_DIST += tests/guest/fetch-kernel tests/guest/init tests/guest/work.c tests/guest/stalling_fs.c
EXTRA_DIST += tests/guest/vmm.c
