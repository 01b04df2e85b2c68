#include "pp/top/loader.h"

#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "libutil/units.h"
#include "pp/top/page_loader.h"

#define STOP_TIMEOUT_NS (200 * NSEC_PER_MSEC)
/* Findings read minutes of history. Their interval is long enough to keep them to this share. */
#define FINDINGS_CPU_SHARE 0.002
#define FINDINGS_INTERVAL_MIN_NS (10 * NSEC_PER_SEC)

struct loader {
	pthread_t thread;
	int event_fd;

	/* Only the thread uses these fields. */
	struct top_query *query;
	struct sparklines *sparklines;
	uint64_t findings_serial;
	int64_t findings_end, next_findings_ns;

	pthread_mutex_t lock; /* protects all following fields */
	pthread_cond_t request_available;
	struct load_request request;
	bool has_request, is_stopping;
	ARRAY(struct load_result) results;
};

void load_result_free(struct load_result *result)
{
	page_destroy(result->page);
	array_free(&result->coverage.spans);
	sparklines_destroy(result->sparklines);
	findings_destroy(result->findings);
}

/* Takes ownership of the contents of @result. */
static void publish_result(struct loader *loader, struct load_result result)
{
	pthread_mutex_lock(&loader->lock);
	if (!array_push(&loader->results, result))
		load_result_free(&result);
	pthread_mutex_unlock(&loader->lock);
	eventfd_write(loader->event_fd, 1);
}

/* Publish the page of @request, and return its range, which is empty after a failure. */
static struct time_range publish_page(struct loader *loader, const struct load_request *request)
{
	cleanup(page_destroy_p) struct page *page = page_create();
	struct error err = {};
	int ret = page ? top_query_extend(loader->query, &err) : error_no_memory(&err);
	if (ret == 0)
		ret = page_loader_load(loader->query, &request->scope, &request->cursor, page,
				       &err);
	struct recorded_times coverage = loader->query->coverage;
	if (ret == 0 && !array_unshare(&coverage.spans))
		ret = error_no_memory(&err);
	if (ret != 0) {
		publish_result(loader, (struct load_result){ *request, .error = err });
		return (struct time_range){};
	}
	struct time_range range = page->range;
	publish_result(loader,
		       (struct load_result){ *request, take_ptr(&page), .coverage = coverage });
	return range;
}

/* A failure leaves the page without sparklines. The page itself reports a damaged store. */
static void publish_sparklines(struct loader *loader, const struct load_request *request,
			       struct time_range range)
{
	struct sparklines *sparklines = nullptr;
	struct error err;
	if (sparklines_load(loader->query, &request->scope, range, loader->sparklines, &sparklines,
			    &err) < 0)
		return;
	sparklines_destroy(loader->sparklines);
	loader->sparklines = sparklines;
	publish_result(loader,
		       (struct load_result){ *request, .sparklines = sparklines_copy(sparklines) });
}

/* Return the CPU time of this thread and of the symbol workers. */
static int64_t get_cpu_time_ns(void)
{
	struct rusage usage = {};
	getrusage(RUSAGE_CHILDREN, &usage);
	return units_get_time_ns(CLOCK_THREAD_CPUTIME_ID) +
	       (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * NSEC_PER_SEC +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

static void publish_findings_if_due(struct loader *loader, const struct load_request *request,
				    struct time_range range)
{
	if (request->findings_serial == loader->findings_serial &&
	    (range.end == loader->findings_end ||
	     units_get_time_ns(CLOCK_MONOTONIC) < loader->next_findings_ns))
		return;
	int64_t start_cpu_ns = get_cpu_time_ns();
	struct findings *findings = nullptr;
	struct error err;
	if (findings_load(loader->query, range, &findings, &err) < 0)
		return;
	int64_t interval_ns = (int64_t)((get_cpu_time_ns() - start_cpu_ns) / FINDINGS_CPU_SHARE);
	loader->next_findings_ns =
		units_get_time_ns(CLOCK_MONOTONIC) + MAX(interval_ns, FINDINGS_INTERVAL_MIN_NS);
	loader->findings_serial = request->findings_serial;
	loader->findings_end = range.end;
	publish_result(loader, (struct load_result){ *request, .findings = findings });
}

/* Returns false if the thread must stop. */
static bool wait_for_request(struct loader *loader, struct load_request *request)
{
	pthread_mutex_lock(&loader->lock);
	while (!loader->has_request && !loader->is_stopping)
		pthread_cond_wait(&loader->request_available, &loader->lock);
	bool is_stopping = loader->is_stopping;
	*request = loader->request;
	loader->has_request = false;
	query_context_set_cancelled(loader->query->options.query_context, is_stopping);
	pthread_mutex_unlock(&loader->lock);
	return !is_stopping;
}

static void *run_loader_thread(void *argument)
{
	struct loader *loader = argument;
	/* The handler of SIGTSTP belongs to ncurses, which is not thread-safe. */
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGTSTP);
	pthread_sigmask(SIG_BLOCK, &signals, nullptr);

	for (struct load_request request; wait_for_request(loader, &request);) {
		struct time_range range = publish_page(loader, &request);
		if (range.start == range.end)
			continue;
		if (screen_shows_tasks(request.scope.screen))
			publish_sparklines(loader, &request, range);
		publish_findings_if_due(loader, &request, range);
	}
	return nullptr;
}

static void destroy_loader(struct loader *loader)
{
	array_for_each(result, &loader->results)
		load_result_free(result);
	array_free(&loader->results);
	sparklines_destroy(loader->sparklines);
	close_fd(&loader->event_fd);
	free(loader);
}
DEFINE_CLEANUP(struct loader *, destroy_loader)

int loader_start(struct top_query *query, struct loader **result, struct error *err)
{
	cleanup(destroy_loader_p) struct loader *loader = malloc(sizeof(*loader));
	if (!loader)
		return error_no_memory(err);
	*loader = (struct loader){ .event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
				   .query = query,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .request_available = PTHREAD_COND_INITIALIZER };
	int code = loader->event_fd < 0
			   ? errno
			   : pthread_create(&loader->thread, nullptr, run_loader_thread, loader);
	if (code)
		return error_sys(err, code, "cannot start the loader thread");
	*result = take_ptr(&loader);
	return 0;
}

bool loader_stop(struct loader *loader)
{
	pthread_mutex_lock(&loader->lock);
	loader->is_stopping = true;
	query_context_set_cancelled(loader->query->options.query_context, true);
	pthread_cond_signal(&loader->request_available);
	pthread_mutex_unlock(&loader->lock);

	int64_t deadline_ns = units_get_time_ns(CLOCK_MONOTONIC) + STOP_TIMEOUT_NS;
	const struct timespec deadline = { deadline_ns / NSEC_PER_SEC, deadline_ns % NSEC_PER_SEC };
	if (pthread_clockjoin_np(loader->thread, nullptr, CLOCK_MONOTONIC, &deadline) != 0)
		return false;
	destroy_loader(loader);
	return true;
}

void loader_submit_request(struct loader *loader, const struct load_request *request,
			   bool is_urgent)
{
	pthread_mutex_lock(&loader->lock);
	loader->request = *request;
	loader->has_request = true;
	if (is_urgent)
		query_context_set_cancelled(loader->query->options.query_context, true);
	pthread_cond_signal(&loader->request_available);
	pthread_mutex_unlock(&loader->lock);
}

int loader_get_fd(const struct loader *loader)
{
	return loader->event_fd;
}

bool loader_take_result(struct loader *loader, struct load_result *result)
{
	eventfd_read(loader->event_fd, &(eventfd_t){});
	pthread_mutex_lock(&loader->lock);
	struct load_result *results = loader->results.items;
	bool has_result = loader->results.count;
	if (has_result) {
		*result = results[0];
		memmove(results, results + 1, --loader->results.count * sizeof(*results));
	}
	pthread_mutex_unlock(&loader->lock);
	return has_result;
}
