/* The registry of output formats. */
#ifndef FORMATS_REGISTRY_H
#define FORMATS_REGISTRY_H
#include "libpp/views/report.h"

/* Return the format called @name, or NULL with the valid names listed in @err. */
const struct format *format_find(const char *name, struct error *err);

#endif
