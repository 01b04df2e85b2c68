/*
 * Computes the location of a __thread variable in an x86-64 executable or shared library, for use
 * with tls_get_address() in a BPF program (daemon/bpf/tls.h). No FS base is needed.
 *
 * @binary is the file that defines the variable. Each function returns 0, -ENOENT, or -EAGAIN if
 * the loader has not yet relocated the file or the process cannot be read.
 */
#ifndef TLS_H
#define TLS_H
#include "daemon/bpf/tls.h"
#include "daemon/runtime/binary.h"
#include "libutil/error.h"

/* Locate the variable at @offset in the PT_TLS segment. @offset equals its symbol's value. */
int tls_find_by_offset(const struct binary *binary, uint64_t offset, struct tls_location *location,
		       struct error *err);

/* Locate the variable called @name in .dynsym or .symtab. */
int tls_find_symbol(const struct binary *binary, const char *name, struct tls_location *location,
		    struct error *err);

/* For stripped images: locate the only TLS variable that the short function @function accesses. */
int tls_find_in_function(const struct binary *binary, const char *function,
			 struct tls_location *location, struct error *err);

#endif
