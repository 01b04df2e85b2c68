/* Loads a profile from the fleet tables. */
#ifndef FLEET_H
#define FLEET_H
#include "libpp/query/load.h"
#include "libpp/views/report.h"

/*
 * Like load_profile(), but reads from the server at @url, with the options in @report->load. A
 * request for data that a fleet does not store fails before any query is sent.
 */
int fleet_load_profile(const char *url, const struct specs *specs, const struct report *report,
		       const struct format *format, struct profile **profile, struct error *err);

#endif
