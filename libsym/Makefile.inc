noinst_LTLIBRARIES += libsym/libsym.la
libsym_libsym_la_SOURCES = \
	libsym/boot.c libsym/boot.h \
	libsym/build_hash.c libsym/build_hash.h \
	libsym/build_key.c libsym/build_key.h \
	libsym/build_key_syntax.c \
	libsym/cold_symbol.c libsym/cold_symbol.h \
	libsym/dynamic_ksyms.c libsym/dynamic_ksyms.h \
	libsym/kallsyms.c libsym/kallsyms.h \
	libsym/kernel_index.c libsym/kernel_index.h \
	libsym/key_cache.c libsym/key_cache.h \
	libsym/symbol_files.c libsym/symbol_files.h \
	libsym/symbol_index.c libsym/symbol_index.h \
	libsym/symbol_quota.c libsym/symbol_quota.h
