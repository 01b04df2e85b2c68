/* The BPF maps through which the scheduler and memory hooks communicate with the recorder. */
#ifndef HOOK_MAPS_H
#define HOOK_MAPS_H
#include <stddef.h>
#include <stdint.h>

struct hook_maps {
	size_t ring_size; /* 0 if no hook is attached; the descriptors are then invalid */
	int ring_fd;
	int watermark_fd; /* a ring buffer that gets a record when the ring is a quarter full */
	int control_fd;	  /* holds one struct hook_control */
};

#endif
