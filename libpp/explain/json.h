/* The JSON form of an explanation. Its field names are a stable interface: see doc/formats.md. */
#ifndef EXPLAIN_JSON_H
#define EXPLAIN_JSON_H
#include <stdio.h>

#include "libpp/explain/finding.h"

struct error;

/* Write one object, with a record in `rows` for each finding. Returns 0 or -errno. */
int explanation_write_json(const struct explanation *explanation, FILE *file, struct error *err);

#endif
