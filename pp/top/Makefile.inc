noinst_LTLIBRARIES += pp/top/libtop.la
pp_top_libtop_la_SOURCES = \
	pp/top/batch.c pp/top/batch.h \
	pp/top/code_page.c pp/top/code_page.h \
	pp/top/display.c pp/top/display.h \
	pp/top/findings.c pp/top/findings.h \
	pp/top/header.c pp/top/header.h \
	pp/top/help.c pp/top/help.h \
	pp/top/interactive.c pp/top/interactive.h \
	pp/top/keys.c pp/top/keys.h \
	pp/top/loader.c pp/top/loader.h \
	pp/top/navigation.c pp/top/navigation.h \
	pp/top/page.c pp/top/page.h \
	pp/top/page_loader.c pp/top/page_loader.h \
	pp/top/query.c pp/top/query.h \
	pp/top/scope.h \
	pp/top/screen.c pp/top/screen.h \
	pp/top/settings.h \
	pp/top/source_text.c pp/top/source_text.h \
	pp/top/sparklines.c pp/top/sparklines.h \
	pp/top/table_layout.c pp/top/table_layout.h \
	pp/top/task_page.c pp/top/task_page.h \
	pp/top/temporary_recording.c pp/top/temporary_recording.h \
	pp/top/terminal.c pp/top/terminal.h \
	pp/top/time_cursor.c pp/top/time_cursor.h
pp_top_libtop_la_LIBADD = -lncursesw -ltinfo

bin_PROGRAMS += bin/systop
bin_systop_SOURCES = pp/systop.c
bin_systop_LDADD = pp/top/libtop.la $(TOOL_LIBS)
dist_man_MANS += doc/systop.1

check_PROGRAMS += tests/unit/top_display
tests_unit_top_display_LDADD = pp/top/libtop.la $(PP_LIBS) $(UNIT_LIBS)
