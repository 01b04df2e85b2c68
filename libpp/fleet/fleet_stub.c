/* A stub that replaces the rest of this directory if libcurl's header is missing. */
#include "libpp/fleet/fleet.h"
#include "libutil/error.h"

int fleet_load_profile(const char *url, const struct specs *specs, const struct report *report,
		       const struct format *format, struct profile **profile, struct error *err)
{
	(void)url, (void)specs, (void)report, (void)format, (void)profile;
	return error_set(err, ENOTSUP,
			 "this build does not support --fleet; install libcurl4-openssl-dev and "
			 "rerun configure");
}
