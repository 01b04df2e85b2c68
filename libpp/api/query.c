#include "libpp/api/query.h"

#include <time.h>

#include "libpp/formats/openmetrics.h"
#include "libpp/query/load.h"

#define PROFILE_FLAGS                                                                              \
	(DETAIL_FLAGS | MEASURE_FLAGS | SYSREPORT_MY_CODE | SYSREPORT_SHARES |                     \
	 SYSREPORT_SERVICES | SYSREPORT_ALL_PROCESSES)

static void destroy_profile(struct handle *handle)
{
	struct sysreport_profile *profile = (struct sysreport_profile *)handle;
	profile_destroy(profile->data);
	buffer_free(&profile->metrics);
}

void sysreport_profile_close(struct sysreport_profile **profile)
{
	if (profile)
		handle_release(take_ptr(profile));
}

int query_validate_call(const char *null_argument, unsigned int flags)
{
	struct error *err = handle_get_error();
	int ret = handle_validate_call(err, null_argument, flags, PROFILE_FLAGS);
	if (ret == 0 && __builtin_popcount(flags & MEASURE_FLAGS) > 1)
		return error_set(
			err, EINVAL,
			"flags %#x select several measures; use only one of "
			"SYSREPORT_OFF_CPU, SYSREPORT_WALL, SYSREPORT_WAKERS and SYSREPORT_MEMORY",
			flags);
	return ret;
}

static enum profile_measure get_measure(unsigned int flags)
{
	if (flags & SYSREPORT_OFF_CPU)
		return MEASURE_OFF_CPU;
	if (flags & SYSREPORT_WALL)
		return MEASURE_WALL;
	if (flags & SYSREPORT_MEMORY)
		return MEASURE_MEMORY;
	return flags & SYSREPORT_WAKERS ? MEASURE_WAKERS : MEASURE_CPU;
}

struct load_request {
	const struct specs *specs;
	const struct load_options *options;
	struct profile **result;
	struct error *err;
};

static int run_load_request(void *context)
{
	const struct load_request *request = context;
	return load_profile(request->specs, request->options, request->result, request->err);
}

static int load_selected_samples(struct sysreport_profile *profile, const char *store,
				 const char *const *arguments, struct error *err)
{
	size_t argument_count = 0;
	while (arguments && arguments[argument_count])
		argument_count++;
	cleanup(specs_free) struct specs specs = {};
	int ret = specs_parse(arguments, argument_count, time(NULL), &specs, err);
	if (ret < 0)
		return ret;

	struct load_options options = {
		.session_dir = store,
		.measure = get_measure(profile->flags),
		.my_code = profile->flags & SYSREPORT_MY_CODE,
		.all_processes = profile->flags & SYSREPORT_ALL_PROCESSES,
		.compare_shares = profile->flags & SYSREPORT_SHARES,
		.symbols = { .warn = handle_add_warning, .context = profile },
		.needs = NEED_FUNCTIONS | NEED_STACKS | NEED_TGID | NEED_TID | NEED_USER |
			 NEED_CGROUP | NEED_SERVICE | NEED_CMDLINE |
			 (profile->flags & SYSREPORT_LINES ? NEED_LINES : 0) |
			 (profile->flags & SYSREPORT_INLINES ? NEED_INLINES : 0),
	};
	struct load_request request = { &specs, &options, &profile->data, err };
	ret = run_load_request(&request);
	if (ret == -ENODATA) {
		ret = load_retry_usage_only(&options, run_load_request, &request, err);
		if (ret == 0)
			handle_add_warning(err->message, profile);
	}
	if (ret < 0)
		return ret;
	report_append_warnings(profile->data, &profile->handle.warnings);
	/*
	 * Release the symbol tables: rows and stacks do not need them, and the caller may hold many
	 * profiles.
	 */
	profile_release_backend(profile->data);
	return 0;
}

int sysreport_profile_query(const char *store, const char *const *specification, unsigned int flags,
			    struct sysreport_profile **result)
{
	struct error *err = handle_get_error();
	int ret = query_validate_call(NAME_IF_NULL(result), flags);
	if (ret < 0)
		return ret;
	cleanup(sysreport_profile_close) struct sysreport_profile *profile =
		malloc(sizeof(*profile));
	if (!profile)
		return error_no_memory(err);
	*profile = (struct sysreport_profile){ .handle.destroy = destroy_profile, .flags = flags };
	if ((ret = load_selected_samples(profile, store, specification, err)) == 0)
		*result = take_ptr(&profile);
	return ret;
}

const char *sysreport_profile_measure(const struct sysreport_profile *profile)
{
	return profile ? measure_get_name(profile->data->measure) : "";
}

int sysreport_profile_format_openmetrics(struct sysreport_profile *profile, const char **text)
{
	int ret = handle_validate_call(profile, NAME_IF_NULL(text), 0, 0);
	if (ret < 0)
		return ret;
	if (!profile->metrics.size) {
		const struct report_options options = { .attribute_to_inlined = profile->flags &
										SYSREPORT_INLINES };
		cleanup(buffer_free) struct buffer out = {};
		ret = openmetrics_append_report(
			&(struct report){ &options, .profile = profile->data }, &out,
			handle_get_error());
		if (ret < 0)
			return ret;
		buffer_add_u8(&out, 0);
		if (out.failed)
			return error_no_memory(handle_get_error());
		profile->metrics = out;
		out = (struct buffer){};
	}
	*text = (const char *)profile->metrics.data;
	return 0;
}

int sysreport_profile_status(const struct sysreport_profile *profile)
{
	int ret = handle_validate_call(profile, NULL, 0, 0);
	if (ret < 0)
		return ret;
	if (profile->exit_status < 0)
		return error_set(handle_get_error(), ECHILD,
				 "the command's exit status is unavailable: SIGCHLD is ignored, or "
				 "another thread reaped the child process");
	return profile->exit_status;
}

const char *sysreport_profile_warnings(struct sysreport_profile *profile)
{
	return profile ? buffer_get_text(&profile->handle.warnings) : "";
}
