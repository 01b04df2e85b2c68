#include "daemon/supervisor/store_check.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/supervisor/log.h"
#include "daemon/supervisor/store_access.h"
#include "libdb/maintenance/check.h"
#include "libutil/error.h"

static void log_problem(const char *text, void *)
{
	log_error("%s", text);
}

static int check_store_at_path(const char *path, struct error *err)
{
	cleanup(store_close_p) struct store *store = nullptr;
	int ret = store_open(path, STORE_READ, &store, err);
	if (ret < 0)
		return ret;
	struct check_totals totals;
	ret = check_store(store, log_problem, nullptr, &totals, err);
	if (ret < 0)
		return ret;
	printf("%s: %" PRIu64 " samples in %" PRIu64 " segments, %" PRIu64
	       " symbol indexes, %" PRIu64 " problems\n",
	       path, totals.sample_count, totals.segment_count, totals.index_count,
	       totals.problem_count);
	return totals.problem_count ? EXIT_FAILURE : EXIT_SUCCESS;
}

int store_check_run(const struct options *options, struct error *err)
{
	autofree char *path = options_get_store_dir(options, err);
	return path ? check_store_at_path(path, err) : -err->code;
}

static int repair_store_at_path(const char *path, struct error *err)
{
	cleanup(store_close_p) struct store *store = nullptr;
	int ret = store_access_open(path, STORE_WRITE, &store, err);
	if (ret < 0)
		return ret;
	ret = store_repair(store, err);
	store_access_log_messages(store);
	return ret;
}

int store_check_run_repair(const struct options *options, struct error *err)
{
	autofree char *path = options_get_store_dir(options, err);
	if (!path)
		return -err->code;
	int ret = repair_store_at_path(path, err);
	return ret < 0 ? ret : check_store_at_path(path, err);
}
