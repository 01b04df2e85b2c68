noinst_LTLIBRARIES += libdb/libdb.la
libdb_libdb_la_SOURCES = \
	libdb/format/block.c libdb/format/block.h \
	libdb/format/dynsym.c libdb/format/dynsym.h \
	libdb/format/dynsym_entry.h \
	libdb/format/dynsym_identity.h \
	libdb/format/frame.h \
	libdb/format/memory.h \
	libdb/format/model.h \
	libdb/format/redact.c libdb/format/redact.h \
	libdb/format/rows.c libdb/format/rows.h \
	libdb/format/segment_data.c libdb/format/segment_data.h \
	libdb/format/session_name.c libdb/format/session_name.h \
	libdb/format/stack_tree.c libdb/format/stack_tree.h \
	libdb/format/store_types.h \
	libdb/format/usage_codec.c libdb/format/usage_codec.h \
	libdb/format/wait.h \
	libdb/format/wait_codec.c libdb/format/wait_codec.h \
	libdb/format/wait_kinds.h \
	libdb/format/wait_run.c libdb/format/wait_run.h \
	libdb/amendment.c libdb/amendment.h \
	libdb/batch.h \
	libdb/cached_segment.c libdb/cached_segment.h \
	libdb/catalog.c libdb/catalog.h \
	libdb/catalog_file.c \
	libdb/commit.c \
	libdb/control.c libdb/control.h \
	libdb/database.c libdb/database.h \
	libdb/format1.c libdb/format1.h \
	libdb/identity.c libdb/identity.h \
	libdb/inventory.c libdb/inventory.h \
	libdb/manifest.c libdb/manifest.h \
	libdb/manifest_file.c libdb/manifest_file.h \
	libdb/migration.c libdb/migration.h \
	libdb/preview.c libdb/preview.h \
	libdb/quarantine.c libdb/quarantine.h \
	libdb/recovery.c libdb/recovery.h \
	libdb/removal.c libdb/removal.h \
	libdb/retention_limits.h \
	libdb/segment.c libdb/segment.h \
	libdb/segment_cache.c libdb/segment_cache.h \
	libdb/segment_copier.c libdb/segment_copier.h \
	libdb/segment_directory.c libdb/segment_directory.h \
	libdb/segment_file.c libdb/segment_file.h \
	libdb/segment_files.c \
	libdb/segment_memory.c \
	libdb/segment_private.c libdb/segment_private.h \
	libdb/segment_waits.c \
	libdb/session.c \
	libdb/settings_file.c libdb/settings_file.h \
	libdb/stack_copier.c libdb/stack_copier.h \
	libdb/store.c libdb/store.h \
	libdb/store_clock.c libdb/store_clock.h \
	libdb/store_path.c libdb/store_path.h \
	libdb/store_private.c libdb/store_private.h \
	libdb/wait_buffer.c libdb/wait_buffer.h \
	libdb/writer.c libdb/writer.h \
	libdb/maintenance/check.c libdb/maintenance/check.h \
	libdb/maintenance/deletion_log.c libdb/maintenance/deletion_log.h \
	libdb/maintenance/dynsym_accounting.c libdb/maintenance/dynsym_accounting.h \
	libdb/maintenance/index_trim.c libdb/maintenance/index_trim.h \
	libdb/maintenance/repair.c \
	libdb/maintenance/retention.c libdb/maintenance/retention.h \
	libdb/maintenance/retention_dynsym.c libdb/maintenance/retention_dynsym.h \
	libdb/maintenance/retention_forecast.c libdb/maintenance/retention_forecast.h \
	libdb/maintenance/retention_plan.c libdb/maintenance/retention_plan.h \
	libdb/maintenance/retention_segments.c libdb/maintenance/retention_segments.h \
	libdb/maintenance/retention_state.c libdb/maintenance/retention_state.h \
	libdb/maintenance/retention_symbols.c libdb/maintenance/retention_symbols.h \
	libdb/maintenance/rollup.c libdb/maintenance/rollup.h \
	libdb/maintenance/rollup_memory.c libdb/maintenance/rollup_memory.h \
	libdb/maintenance/totals.c libdb/maintenance/totals.h \
	libdb/maintenance/usage_history.c libdb/maintenance/usage_history.h
libdb_libdb_la_LIBADD = -lsqlite3 -lzstd

check_PROGRAMS += tests/unit/store tests/fuzz/store_files
tests_unit_store_LDADD = $(DB_LIBS) $(UNIT_LIBS)
tests_fuzz_store_files_LDADD = $(FUZZ_LIBS) $(DB_LIBS)

noinst_PROGRAMS += bin/test-long-store
bin_test_long_store_SOURCES = tests/unit/long_store.c
bin_test_long_store_LDADD = $(DB_LIBS)

noinst_PROGRAMS += bin/test-edit-store
bin_test_edit_store_SOURCES = tests/unit/edit_store.c
bin_test_edit_store_LDADD = $(DB_LIBS)

check_PROGRAMS += tests/fuzz/manifest tests/unit/store_recovery
tests_fuzz_manifest_LDADD = $(FUZZ_LIBS) $(DB_LIBS)
tests_unit_store_recovery_LDADD = $(DB_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/store_waits tests/unit/store_waits_damage tests/unit/store_size
tests_unit_store_waits_SOURCES = tests/unit/store_waits.c tests/unit/store_fixture.h \
	tests/unit/wait_fixture.h
tests_unit_store_waits_LDADD = $(DB_LIBS) $(UNIT_LIBS)
tests_unit_store_waits_damage_LDADD = $(DB_LIBS) $(UNIT_LIBS)
tests_unit_store_size_LDADD = $(DB_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/store_memory tests/unit/store_rollup
tests_unit_store_memory_SOURCES = tests/unit/store_memory.c tests/unit/memory_fixture.h
tests_unit_store_memory_LDADD = $(DB_LIBS) $(UNIT_LIBS)
tests_unit_store_rollup_LDADD = $(DB_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/retention_clock tests/unit/retention_space
tests_unit_retention_clock_SOURCES = tests/unit/retention_clock.c tests/unit/retention_fixture.h
tests_unit_retention_clock_LDADD = $(DB_LIBS) $(UNIT_LIBS)
tests_unit_retention_space_LDADD = $(DB_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/segment_cache tests/fuzz/preview
tests_unit_segment_cache_SOURCES = tests/unit/segment_cache.c tests/unit/preview_fixture.h
tests_unit_segment_cache_LDADD = $(DB_LIBS) $(UNIT_LIBS)
tests_fuzz_preview_LDADD = $(FUZZ_LIBS) $(DB_LIBS)
