/* Limits the descriptors that the recorder inherits from the privileged supervisor. */
#ifndef DESCRIPTORS_H
#define DESCRIPTORS_H
#include "daemon/ipc/recorder_setup.h"

/*
 * Close every descriptor that @setup does not name, and redirect stdin and stdout to /dev/null.
 * Returns 0 or -errno.
 */
int descriptors_close_inherited(const struct recorder_setup *setup, struct error *err);

#endif
