/* Uploads the CPU samples of a segment into `minutes`. */
#ifndef UPLOAD_SAMPLES_H
#define UPLOAD_SAMPLES_H
#include "libpp/fleet/upload.h"

/* Send the rows that the server lacks. They may stay buffered until upload_flush(). */
int upload_samples(struct upload *upload, const struct upload_request *request, struct error *err);

#endif
