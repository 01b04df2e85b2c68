/* Runs the recorder on a capture. */
#ifndef PLAYER_H
#define PLAYER_H
#include "tests/replay/capture_file.h"

/*
 * Replay @capture and print its stacks (stack_printer.h). Call this only once in a process, because
 * the runtime readers have global caches.
 */
void player_replay_capture(const struct capture *capture);

#endif
