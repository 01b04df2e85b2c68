noinst_LTLIBRARIES += libpp/libpp.la
libpp_libpp_la_SOURCES = \
	libpp/model/code_origin.c libpp/model/code_origin.h \
	libpp/model/cost.c libpp/model/cost.h \
	libpp/model/difference.c libpp/model/difference.h \
	libpp/model/evidence.c libpp/model/evidence.h \
	libpp/model/finish.c \
	libpp/model/function_pairing.c libpp/model/function_pairing.h \
	libpp/model/line_alignment.c libpp/model/line_alignment.h \
	libpp/model/measure.h \
	libpp/model/memory_history.c libpp/model/memory_history.h \
	libpp/model/memory_netting.c libpp/model/memory_netting.h \
	libpp/model/memory_runs.c \
	libpp/model/memory_usage.h \
	libpp/model/path_pairing.c libpp/model/path_pairing.h \
	libpp/model/profile.c libpp/model/profile.h \
	libpp/model/rewrite.c libpp/model/rewrite.h \
	libpp/model/java_packages.c libpp/model/java_packages.h \
	libpp/model/mixed_versions.c libpp/model/mixed_versions.h libpp/model/pairing_group.h \
	libpp/model/pairing_member.h \
	libpp/model/speed_ratio.c libpp/model/speed_ratio.h \
	libpp/model/stable_names.c libpp/model/stable_names.h \
	libpp/model/service_names.c libpp/model/service_names.h \
	libpp/model/thread_state.h \
	libpp/model/time_fields.c libpp/model/time_fields.h \
	libpp/model/times.c libpp/model/times.h \
	libpp/model/tree.c libpp/model/tree.h \
	libpp/model/versions.c libpp/model/versions.h \
	libpp/model/wait_credit.c \
	libpp/model/wait_frame.h \
	libpp/model/wait_frames.c libpp/model/wait_frames.h \
	libpp/model/wait_rules.c libpp/model/wait_rules.h \
	libpp/model/weights.h \
	libpp/query/canonical_name.h \
	libpp/query/diagnose.c libpp/query/diagnose.h \
	libpp/query/load.c libpp/query/load.h \
	libpp/query/load_inputs.c libpp/query/load_inputs.h \
	libpp/query/load_options.h \
	libpp/query/memory_loader.c libpp/query/memory_loader.h \
	libpp/query/my_code.c libpp/query/my_code.h \
	libpp/query/query_context.c libpp/query/query_context.h \
	libpp/query/scan.c libpp/query/scan.h \
	libpp/query/scan_memory.c libpp/query/scan_memory.h \
	libpp/query/scan_state.h \
	libpp/query/scan_waits.c libpp/query/scan_waits.h \
	libpp/query/segment_reader.c libpp/query/segment_reader.h \
	libpp/query/select.c libpp/query/select.h \
	libpp/query/spec.c libpp/query/spec.h \
	libpp/query/stack_loader.c libpp/query/stack_loader.h \
	libpp/query/stored_memory.c libpp/query/stored_memory.h \
	libpp/query/symbolization_batch.c libpp/query/symbolization_batch.h \
	libpp/query/symbolization_batch_waits.c \
	libpp/query/tail_call_frames.c \
	libpp/query/usage_pruning.c libpp/query/usage_pruning.h \
	libpp/query/wait_loader.c libpp/query/wait_loader.h \
	libpp/views/calltree.c libpp/views/calltree.h \
	libpp/views/function_filter.c libpp/views/function_filter.h \
	libpp/views/header.c \
	libpp/views/header_memory.c libpp/views/header_memory.h \
	libpp/views/ranking.c libpp/views/ranking.h \
	libpp/views/report.c libpp/views/report.h \
	libpp/views/report_finding.h \
	libpp/views/row_field.h \
	libpp/views/table.c libpp/views/table.h \
	libpp/views/table_calls.c \
	libpp/views/task_fields.c libpp/views/task_fields.h \
	libpp/views/timeline.c libpp/views/timeline.h \
	libpp/views/usage_table.c libpp/views/usage_table.h \
	libpp/formats/cells.c libpp/formats/cells.h \
	libpp/formats/csv.c \
	libpp/formats/decimal.c libpp/formats/decimal.h \
	libpp/formats/folded.c \
	libpp/formats/gmon.c \
	libpp/formats/json.c libpp/formats/json.h \
	libpp/formats/openmetrics.c libpp/formats/openmetrics.h \
	libpp/formats/pprof.c \
	libpp/formats/quote.c libpp/formats/quote.h \
	libpp/formats/records.c libpp/formats/records.h \
	libpp/formats/records_keys.c libpp/formats/records_keys.h \
	libpp/formats/records_usage.c \
	libpp/formats/records_views.c \
	libpp/formats/registry.c libpp/formats/registry.h \
	libpp/formats/text.c libpp/formats/text.h \
	libpp/formats/text_counts.c \
	libpp/formats/text_groups.c \
	libpp/formats/text_symbols.c \
	libpp/formats/text_times.c \
	libpp/formats/text_tree.c \
	libpp/formats/text_usage.c \
	libpp/formats/xml.c libpp/formats/xml.h \
	libpp/formats/xml_metadata.c
libpp_libpp_la_LIBADD = -lm
PP_LIBS = libpp/libpp.la $(DB_LIBS)

check_PROGRAMS += tests/unit/difference
tests_unit_difference_SOURCES = tests/unit/difference.c tests/unit/profile_fixture.h
tests_unit_difference_LDADD = $(PP_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/my_code
tests_unit_my_code_LDADD = $(PP_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/openmetrics
tests_unit_openmetrics_LDADD = $(PP_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/text_views
tests_unit_text_views_LDADD = $(PP_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/code_origin
tests_unit_code_origin_LDADD = $(PP_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/times
tests_unit_times_LDADD = $(PP_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/query_context
tests_unit_query_context_LDADD = $(PP_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/versions
tests_unit_versions_LDADD = $(PP_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/wait_rules
tests_unit_wait_rules_LDADD = $(PP_LIBS) $(UNIT_LIBS)

include $(srcdir)/libpp/symbols/Makefile.inc
include $(srcdir)/libpp/annotate/Makefile.inc
include $(srcdir)/libpp/fleet/Makefile.inc
include $(srcdir)/libpp/archive/Makefile.inc
include $(srcdir)/libpp/explain/Makefile.inc
include $(srcdir)/libpp/formats/html/Makefile.inc
