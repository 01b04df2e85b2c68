/*
 * For the tables in which a commit can change any minute of its segment. All rows of a changed
 * segment are computed, and those are sent whose digest differs from the server's.
 */
#ifndef UPLOAD_DIGESTS_H
#define UPLOAD_DIGESTS_H
#include "libpp/fleet/upload.h"

/* The server's row for one minute. */
struct remote_row {
	int64_t minute;
	uint64_t digest;
	struct cursor host_and_labels;
};

/* The server's rows of one segment. */
struct remote_digests {
	struct buffer reply;
	ARRAY(struct remote_row) rows; /* sorted; they point into @reply */
};

void upload_free_digests(struct remote_digests *digests);

/* Fill the zero-initialized @digests with the rows of @request in @table. Returns 0 or -errno. */
int upload_read_digests(struct upload *upload, enum schema_table table,
			const struct upload_request *request, struct remote_digests *digests,
			struct error *err);

/*
 * Return whether the row of @request with @header and @digest must be sent. If so, set the
 * ->host_and_labels of @header.
 */
bool upload_needs_row(const struct remote_digests *digests, const struct upload_request *request,
		      uint64_t digest, struct encode_row_header *header);

#endif
