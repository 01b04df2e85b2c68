AC_INIT([sysprofd], [0.2])
AC_CONFIG_SRCDIR([libdb/store.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[
#if __GNUC__ < 16 && __clang_major__ < 22
#error
#endif]])], [], [AC_MSG_ERROR([$CC is too old for C23: set CC to GCC 16 or to clang 22])])
# Structs are hashed, compared, and sent to the kernel and to less trusted processes, but GCC's
# initializers may leave their padding and the rest of their unions undefined. Clang's do not.
AC_CHECK_DECL([__clang__], [], [AC_SUBST([ZERO_PADDING], [-fzero-init-padding-bits=all])])
AM_PROG_AR
LT_INIT([disable-static])
AC_CANONICAL_HOST
AS_CASE([$host], [x86_64-*linux*], [], [AC_MSG_ERROR([sysprofd runs on x86-64 Linux only])])

AC_ARG_ENABLE([sanitizers],
	[AS_HELP_STRING([--enable-sanitizers], [build with AddressSanitizer and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
	[SANITIZE="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZE])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
AS_IF([test "$enable_werror" = yes], [WERROR=-Werror])
AC_SUBST([WERROR])

# NEED(header, library, function, Debian package): everything missing is named at once, below.
AC_DEFUN([NEED], [
	found=yes
	AC_CHECK_HEADER([$1], [], [found=no], [#define PACKAGE "sysprofd"])
	m4_ifval([$2], [AC_CHECK_LIB([$2], [$3], [:], [found=no])])
	AS_IF([test $found = no], [missing="$missing $4"])])

NEED([bfd.h], [bfd], [bfd_init], [binutils-dev])
NEED([dis-asm.h], [], [], [binutils-dev])
NEED([libiberty/demangle.h], [iberty], [cplus_demangle], [libiberty-dev])
NEED([libdeflate.h], [deflate], [libdeflate_zlib_decompress], [libdeflate-dev])
NEED([elfutils/debuginfod.h], [], [], [libdebuginfod-dev])
NEED([popt.h], [popt], [poptGetContext], [libpopt-dev])
NEED([sqlite3.h], [sqlite3], [sqlite3_open_v2], [libsqlite3-dev])
NEED([gelf.h], [elf], [elf_begin], [libelf-dev])
NEED([elfutils/libdw.h], [dw], [dwarf_begin], [libdw-dev])
NEED([bpf/libbpf.h], [bpf], [bpf_object__open_mem], [libbpf-dev])
NEED([perfmon/pfmlib.h], [pfm], [pfm_initialize], [libpfm4-dev])
NEED([zstd.h], [zstd], [ZSTD_compress], [libzstd-dev])
NEED([zlib.h], [z], [deflate], [zlib1g-dev])
NEED([lzma.h], [lzma], [lzma_code], [liblzma-dev])
NEED([seccomp.h], [seccomp], [seccomp_init], [libseccomp-dev])
NEED([sys/capability.h], [cap], [cap_init], [libcap-dev])
NEED([json-c/json.h], [json-c], [json_object_new_object], [libjson-c-dev])
NEED([curses.h], [ncursesw], [newterm], [libncurses-dev])
NEED([xxhash.h], [], [], [libxxhash-dev])
NEED([Zydis/Zydis.h], [Zydis], [ZydisDecoderDecodeFull], [libzydis-dev])

# libcurl is loaded when a server is named, so its header is all that the build needs.
AC_CHECK_HEADER([curl/curl.h], [fleet=yes],
	[AC_MSG_WARN([without libcurl4-openssl-dev there is no syspush and no sysreport --fleet])])
AM_CONDITIONAL([FLEET], [test "$fleet" = yes])

# The shared libbfd changes its name with every release of binutils, so the archive is preferred.
# Its companions must be those beside it: a compiler may bring others.
bfd_dir=`$CC -print-file-name=libbfd.a | xargs dirname`
BFD_LIBS=
for library in opcodes bfd sframe iberty; do
	AS_IF([test -f "$bfd_dir/lib$library.a"], [BFD_LIBS="$BFD_LIBS $bfd_dir/lib$library.a"])
done
AS_CASE([$BFD_LIBS], [*opcodes*bfd*iberty*], [], [BFD_LIBS="-lopcodes -lbfd -liberty"])
AC_SUBST([BFD_LIBS])

AC_ARG_VAR([CLANG], [the compiler for BPF programs])
AC_CHECK_PROGS([CLANG], [clang-22 clang])
AS_IF([printf '#if __clang_major__ < 22\n#error\n#endif\n' | ${CLANG:-false} -E - >/dev/null 2>&1],
	[], [missing="$missing clang-22"])
AC_SUBST([MULTIARCH], [$host_cpu-linux-gnu])

AS_IF([test -n "$missing"],
	[AC_MSG_ERROR([install these packages (Debian's names), or run ./bootstrap deps:$missing])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
