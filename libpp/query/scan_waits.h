/* The part of a scan that reads the waits of a segment. */
#ifndef SCAN_WAITS_H
#define SCAN_WAITS_H

struct segment_reader;

/* Add to the batch the waits that may be selected. Returns 0 or -errno. */
int scan_waits_read(struct segment_reader *reader);

/* Record in the profile whether the segment has waits, or why not. Returns 0 or -ENOMEM. */
int scan_waits_add_metadata(const struct segment_reader *reader);

#endif
