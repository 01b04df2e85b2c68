libpp_libpp_la_SOURCES += \
	libpp/annotate/annotate.c libpp/annotate/annotate.h \
	libpp/annotate/annotations.c libpp/annotate/annotations.h \
	libpp/annotate/assembly.c \
	libpp/annotate/code.c libpp/annotate/code.h \
	libpp/annotate/definitions.c libpp/annotate/definitions.h \
	libpp/annotate/listing.c libpp/annotate/listing.h \
	libpp/annotate/options.h \
	libpp/annotate/source.c \
	libpp/annotate/source_columns.c libpp/annotate/source_columns.h \
	libpp/annotate/source_files.c libpp/annotate/source_files.h \
	libpp/annotate/source_origin.c libpp/annotate/source_origin.h

check_PROGRAMS += tests/fuzz/annotate
tests_fuzz_annotate_LDADD = $(FUZZ_LIBS) $(PP_LIBS)

check_PROGRAMS += tests/unit/annotate
tests_unit_annotate_LDADD = $(PP_LIBS) $(UNIT_LIBS)
