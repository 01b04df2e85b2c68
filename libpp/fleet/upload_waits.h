/*
 * Uploads the waits of a segment into `waits`. A commit can change any minute of its segment: it
 * can add a wait that began long before, or give an open wait its end and its waker. See
 * upload_digests.h.
 */
#ifndef UPLOAD_WAITS_H
#define UPLOAD_WAITS_H
#include "libpp/fleet/upload.h"

/*
 * Send the rows that differ from the server's. They may stay buffered until upload_flush(). A
 * segment without off-CPU time gets rows that state the reason.
 */
int upload_waits(struct upload *upload, const struct upload_request *request, struct error *err);

#endif
