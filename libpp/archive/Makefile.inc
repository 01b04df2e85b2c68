libpp_libpp_la_SOURCES += \
	libpp/archive/archive.c libpp/archive/archive.h \
	libpp/archive/archive_context.c libpp/archive/archive_context.h \
	libpp/archive/builds.c \
	libpp/archive/memory.c libpp/archive/memory.h \
	libpp/archive/options.h \
	libpp/archive/samples.c \
	libpp/archive/waits.c libpp/archive/waits.h
