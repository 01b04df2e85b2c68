/* The thread that runs all queries, so that the terminal never waits for one. */
#ifndef TOP_LOADER_H
#define TOP_LOADER_H
#include "pp/top/findings.h"
#include "pp/top/sparklines.h"

struct loader;

struct load_request {
	uint64_t serial;
	struct scope scope; /* Its strings must outlive the loader. */
	struct time_cursor cursor;
	/* Findings are loaded when this changes, and at intervals while the time advances. */
	uint64_t findings_serial;
};

/*
 * A request gives up to three results in this order: a page or an error, sparklines, and findings.
 * The other fields of a result are empty.
 */
struct load_result {
	struct load_request request;
	struct page *page;
	struct recorded_times coverage; /* set with @page */
	struct error error;
	struct sparklines *sparklines;
	struct findings *findings;
};

void load_result_free(struct load_result *result);

/* Start a thread that uses @query until loader_stop(). Returns 0 or -errno. */
[[nodiscard]] int loader_start(struct top_query *query, struct loader **loader, struct error *err);

/*
 * Cancel the current request and free @loader. Returns false if the thread is still waiting for a
 * symbol worker or the disk; the caller must then exit without freeing the query or its inputs.
 */
[[nodiscard]] bool loader_stop(struct loader *loader);

/* Replace the waiting request with @request. If @is_urgent, also cancel the running one. */
void loader_submit_request(struct loader *loader, const struct load_request *request,
			   bool is_urgent);

/* Return a descriptor that is readable while a result may be available. */
int loader_get_fd(const struct loader *loader);

/* Move the oldest result to *@result, which the caller frees. Returns false if there is none. */
bool loader_take_result(struct loader *loader, struct load_result *result);

#endif
