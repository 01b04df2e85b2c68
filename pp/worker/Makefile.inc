noinst_LIBRARIES += pp/worker/libworker.a
pp_worker_libworker_a_SOURCES = \
	pp/worker/assembly_x86_64.c \
	pp/worker/bfd_tables.c \
	pp/worker/call_sites.c pp/worker/call_sites.h \
	pp/worker/candidate_list.h \
	pp/worker/candidates.c pp/worker/candidates.h \
	pp/worker/confine.c pp/worker/confine.h \
	pp/worker/control_flow.h \
	pp/worker/control_flow_x86_64.c \
	pp/worker/debug_attribute.c pp/worker/debug_attribute.h \
	pp/worker/debug_info.c pp/worker/debug_info.h \
	pp/worker/debug_match.c pp/worker/debug_match.h \
	pp/worker/demangle.c pp/worker/demangle.h \
	pp/worker/elf_target.c pp/worker/elf_target.h \
	pp/worker/fetch.c pp/worker/fetch.h \
	pp/worker/go_table.c \
	pp/worker/jumps_x86_64.c \
	pp/worker/labels.c pp/worker/labels.h \
	pp/worker/line_program.c pp/worker/line_program.h \
	pp/worker/line_table_builder.c \
	pp/worker/object.c pp/worker/object.h \
	pp/worker/plt_x86_64.c \
	pp/worker/readers.h \
	pp/worker/request_handlers.c pp/worker/request_handlers.h \
	pp/worker/sections.c pp/worker/sections.h \
	pp/worker/source_lines.c pp/worker/source_lines.h \
	pp/worker/symbols.c \
	pp/worker/unwind_ranges.c
WORKER_LIBS = pp/worker/libworker.a $(PP_LIBS) $(BFD_LIBS) -lZydis -ldw -lelf -llzma -ldeflate -lzstd -lz

pkglibexec_PROGRAMS += bin/sysprofd-symbols
bin_sysprofd_symbols_SOURCES = pp/worker/main.c
bin_sysprofd_symbols_LDADD = $(WORKER_LIBS)

check_PROGRAMS += tests/unit/symbol_names tests/fuzz/symbol_readers
tests_unit_symbol_names_LDADD = $(WORKER_LIBS) $(UNIT_LIBS)
tests_fuzz_symbol_readers_LDADD = $(FUZZ_LIBS) $(WORKER_LIBS)
