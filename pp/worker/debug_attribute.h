/* Reads the attributes of DWARF entries. */
#ifndef WORKER_DEBUG_ATTRIBUTE_H
#define WORKER_DEBUG_ATTRIBUTE_H
#include <elfutils/libdw.h>

/* Return the string @attribute of @entry or of its abstract origin, or NULL if absent. */
const char *debug_get_string_attribute(Dwarf_Die *entry, unsigned int attribute);
/* Return the numeric @attribute of @entry, or 0 if absent. Abstract origins are not searched. */
uint64_t debug_get_number_attribute(Dwarf_Die *entry, unsigned int attribute);

#endif
