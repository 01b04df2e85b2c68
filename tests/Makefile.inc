# Each directory's Makefile.inc adds its own tests to check_PROGRAMS:
#   tests/unit/NAME is a cmocka program, with $(UNIT_LIBS);
#   tests/fuzz/NAME is a parser's harness (tests/fuzz/fuzz.h), with $(FUZZ_LIBS).
TESTS = tests/reports $(check_PROGRAMS)
AM_TESTS_ENVIRONMENT = export SRCDIR='$(abs_srcdir)' SYSPROFD_BIN='$(abs_builddir)/bin';
UNIT_LIBS = -lcmocka
FUZZ_LIBS = tests/fuzz/libdriver.la

check_LTLIBRARIES = tests/fuzz/libdriver.la
tests_fuzz_libdriver_la_SOURCES = tests/fuzz/driver.c tests/fuzz/fuzz.h

EXTRA_DIST += tests/reports tests/unit/mock_target.h
EXTRA_DIST += tests/fuzz/run tests/coverage tests/bench tests/e2e tests/matrix tests/programs

# The end-to-end tests need root. PYTEST_FLAGS='-k NAME' picks some.
check-e2e: all
	SYSPROFD_BIN='$(abs_builddir)/bin' PYTHONDONTWRITEBYTECODE=1 \
		/usr/bin/python3 -m pytest -p no:cacheprovider $(PYTEST_FLAGS) $(srcdir)/tests/e2e
.PHONY: check-e2e

coverage:
	$(srcdir)/tests/coverage $(abs_builddir)/coverage-build
.PHONY: coverage
