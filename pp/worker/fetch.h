/* Downloads debug files from the servers in $DEBUGINFOD_URLS, without parsing them. */
#ifndef WORKER_FETCH_H
#define WORKER_FETCH_H

/*
 * Download the debug file for @build_id and return its path in the debuginfod cache, or NULL if no
 * server has it. The caller frees the path.
 */
char *fetch_debug_file(const char *build_id);

#endif
