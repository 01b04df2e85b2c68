noinst_LTLIBRARIES += pp/libtools.la
pp_libtools_la_SOURCES = pp/tool.c pp/tool.h pp/tool_options.c pp/tool_paths.c pp/tool_typos.c
TOOL_LIBS = pp/libtools.la $(PP_LIBS) -lpopt

bin_PROGRAMS += bin/sysreport
bin_sysreport_SOURCES = pp/sysreport.c pp/explain_command.c pp/explain_command.h
bin_sysreport_LDADD = $(FLEET_LIBS) $(TOOL_LIBS)
dist_man_MANS += doc/sysreport.1

bin_PROGRAMS += bin/sysannotate
bin_sysannotate_SOURCES = pp/sysannotate.c
bin_sysannotate_LDADD = $(TOOL_LIBS)
dist_man_MANS += doc/sysannotate.1

bin_PROGRAMS += bin/sysarchive
bin_sysarchive_SOURCES = pp/sysarchive.c
bin_sysarchive_LDADD = $(TOOL_LIBS)
dist_man_MANS += doc/sysarchive.1

# Writes the store that tests/e2e/test_reports.py reads.
noinst_PROGRAMS += bin/test-sample-store
bin_test_sample_store_SOURCES = tests/unit/sample_store.c
bin_test_sample_store_LDADD = $(DB_LIBS)

FIXTURE_STACKS = tests/unit/fixture_stacks.c tests/unit/fixture_stacks.h

# Writes the store that tests/e2e/test_service_selection.py reads.
noinst_PROGRAMS += bin/test-service-store
bin_test_service_store_SOURCES = tests/unit/service_store.c $(FIXTURE_STACKS)
bin_test_service_store_LDADD = $(DB_LIBS)

# Writes the store that the tests of memory reports read.
noinst_PROGRAMS += bin/test-memory-store
bin_test_memory_store_SOURCES = tests/unit/memory_store.c $(FIXTURE_STACKS)
bin_test_memory_store_LDADD = $(DB_LIBS)

check_PROGRAMS += tests/unit/memory_reports
tests_unit_memory_reports_SOURCES = tests/unit/memory_reports.c $(FIXTURE_STACKS)
tests_unit_memory_reports_LDADD = $(PP_LIBS) $(UNIT_LIBS)

# Writes the store that tests/e2e/test_off_cpu_reports.py reads.
noinst_PROGRAMS += bin/test-off-cpu-store
bin_test_off_cpu_store_SOURCES = tests/unit/off_cpu_store.c
bin_test_off_cpu_store_LDADD = $(DB_LIBS)

# Writes the stores that tests/e2e/test_explain.py reads.
noinst_PROGRAMS += bin/test-scripted-store
bin_test_scripted_store_SOURCES = tests/unit/scripted_store.c $(FIXTURE_STACKS)
bin_test_scripted_store_LDADD = $(DB_LIBS)

check_PROGRAMS += tests/fuzz/spec
tests_fuzz_spec_LDADD = $(FUZZ_LIBS) $(PP_LIBS)

# bash-completion loads a file by the name of the command.
completiondir = $(datadir)/bash-completion/completions
COMPLETED = sysprofd sysreport sysannotate sysarchive syspush systop
EXTRA_DIST += pp/completion.bash
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)'
	for tool in $(COMPLETED); do \
		$(INSTALL_DATA) $(srcdir)/pp/completion.bash '$(DESTDIR)$(completiondir)'/$$tool || exit; \
	done
uninstall-local:
	for tool in $(COMPLETED); do rm -f '$(DESTDIR)$(completiondir)'/$$tool; done
