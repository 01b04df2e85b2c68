/* Uploads the memory usage, the OOM kills and the byte rows of a segment into `memory`. */
#ifndef UPLOAD_MEMORY_H
#define UPLOAD_MEMORY_H
#include "libpp/fleet/upload.h"

/*
 * Send the rows that differ from the server's. They may stay buffered until upload_flush(). A
 * segment without memory data gets rows that state the reason.
 */
int upload_memory(struct upload *upload, const struct upload_request *request, struct error *err);

#endif
