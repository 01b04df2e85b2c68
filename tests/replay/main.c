/*
 * test-replay COMMAND CAPTURE [SEED]. These commands write to stdout:
 *
 *   stacks   the recorder's output for CAPTURE. With SEED, the process's memory is corrupted.
 *   source   the source code of the captured workload
 *   reduce   a smaller capture with the same stacks
 */
#include <err.h>
#include <stdio.h>

#include "tests/replay/captured_target.h"
#include "tests/replay/player.h"
#include "tests/replay/reducer.h"

static void print_source_code(const struct capture *capture)
{
	array_for_each(entry, &capture->entries)
		if (entry->type == CAPTURE_SOURCE_CODE)
			fwrite(entry->payload.data, 1, entry->payload.size, stdout);
}

int main(int argc, char **argv)
{
	if (argc != 3 && argc != 4)
		errx(EXIT_FAILURE, "usage: test-replay stacks|source|reduce CAPTURE [SEED]");
	static struct capture capture;
	capture_load(&capture, argv[2]);
	if (argc == 4)
		captured_target_enable_corruption(strtoul(argv[3], NULL, 0));

	if (strcmp(argv[1], "stacks") == 0)
		player_replay_capture(&capture);
	else if (strcmp(argv[1], "source") == 0)
		print_source_code(&capture);
	else if (strcmp(argv[1], "reduce") == 0)
		reducer_write_capture(&capture);
	else
		errx(EXIT_FAILURE, "unknown command '%s'", argv[1]);
	return EXIT_SUCCESS;
}
