#include "tests/replay/reducer.h"

#include <err.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "libutil/file.h"
#include "libutil/map.h"
#include "tests/replay/captured_target.h"
#include "tests/replay/player.h"

/* A read of at least this size is part of a scan. */
#define SCAN_SIZE_MIN (20 << 10)

enum page_flag {
	PAGE_READ = 1,
	PAGE_SCANNED = 2,
};

/* The observations of the last replay, in memory that is shared with its process. */
struct trace {
	uint64_t memory_read_hash;
	uint8_t page_flags[]; /* indexed by the values of page_numbers */
};

static struct trace *trace;
static struct map page_numbers; /* page key -> a number from 1 */

static void trace_read(uint64_t key, size_t read_size)
{
	trace->page_flags[map_get(&page_numbers, key)] |=
		PAGE_READ | (read_size >= SCAN_SIZE_MIN ? PAGE_SCANNED : 0);
	if (!capture_is_file_page(key))
		trace->memory_read_hash = map_mix_hash(trace->memory_read_hash, key + read_size);
}

static uint8_t get_page_flags(const struct capture_entry *entry)
{
	return trace->page_flags[map_get(&page_numbers, entry->key)];
}

/*
 * Replay @capture in a child process, and return a hash of its output. With @includes_reads, the
 * hash also covers its memory reads, which shows whether a reader still finds its optional symbols.
 */
static uint64_t compute_replay_hash(const struct capture *capture, bool includes_reads)
{
	memset(trace, 0, sizeof(*trace) + page_numbers.count + 1);
	autoclose int output_fd = file_create_memfd("output", "", 0);
	pid_t pid = fork();
	if (pid == 0) {
		dup2(output_fd, STDOUT_FILENO);
		captured_target_set_read_callback(trace_read);
		player_replay_capture(capture);
		_exit(fflush(stdout) != 0);
	}
	int status;
	cleanup(buffer_free) struct buffer output = {};
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		err(EXIT_FAILURE, "cannot run the replay process");
	if (status != 0)
		errx(EXIT_FAILURE, "replay process %d failed with wait status %#x", pid, status);
	if (lseek(output_fd, 0, SEEK_SET) < 0 || file_read_to_end(output_fd, &output, SIZE_MAX) < 0)
		err(EXIT_FAILURE, "cannot read the output of replay process %d", pid);
	return XXH3_64bits_withSeed(output.data, output.size,
				    includes_reads ? trace->memory_read_hash : 0);
}

struct reduction {
	const struct capture *capture;
	bool is_file_pass;
	uint64_t expected_hash;
};

/* Zero @page_count @pages and return true, unless that changes the hash. */
static bool try_zero_pages(const struct reduction *reduction, struct capture_entry **pages,
			   size_t page_count)
{
	for (size_t i = 0; i < page_count; i++)
		pages[i]->payload.size = 0;
	if (compute_replay_hash(reduction->capture, reduction->is_file_pass) ==
	    reduction->expected_hash)
		return true;
	for (size_t i = 0; i < page_count; i++)
		pages[i]->payload.size = CAPTURE_PAGE_SIZE;
	return false;
}

/* Zero the unneeded ones among @page_count @pages, of which at least one is needed. */
static void bisect_pages(const struct reduction *reduction, struct capture_entry **pages,
			 size_t page_count)
{
	if (page_count <= 1)
		return;
	size_t half = page_count / 2;
	if (!try_zero_pages(reduction, pages, half)) {
		bisect_pages(reduction, pages, half);
		if (try_zero_pages(reduction, pages + half, page_count - half))
			return;
	}
	bisect_pages(reduction, pages + half, page_count - half);
}

static void zero_scanned_pages(struct capture *capture, bool is_file_pass)
{
	struct reduction reduction = { capture, is_file_pass,
				       compute_replay_hash(capture, is_file_pass) };
	cleanup(array_free) ARRAY(struct capture_entry *) pages = {};
	bool has_scan = false;
	array_for_each(entry, &capture->entries) {
		if (entry->type != CAPTURE_PAGE || !entry->payload.size ||
		    capture_is_file_page(entry->key) != is_file_pass)
			continue;
		bool is_scanned = get_page_flags(entry) & PAGE_SCANNED;
		has_scan |= is_scanned;
		/* A scan of memory also follows the pointers that it finds, to any page. */
		if ((is_scanned || !is_file_pass) && !array_push(&pages, entry))
			abort();
	}
	if (has_scan && !try_zero_pages(&reduction, pages.items, pages.count))
		bisect_pages(&reduction, pages.items, pages.count);
}

void reducer_write_capture(struct capture *capture)
{
	array_for_each(entry, &capture->entries)
		if (entry->type == CAPTURE_PAGE && !map_get(&page_numbers, entry->key))
			map_put(&page_numbers, entry->key, page_numbers.count + 1);
	trace = mmap(NULL, sizeof(*trace) + page_numbers.count + 1, PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (trace == MAP_FAILED)
		err(EXIT_FAILURE, "cannot map the trace of %zu pages", page_numbers.count);

	zero_scanned_pages(capture, false);
	zero_scanned_pages(capture, true);
	compute_replay_hash(capture, false);
	cleanup(buffer_free) struct buffer output = {};
	array_for_each(entry, &capture->entries)
		if (entry->type != CAPTURE_PAGE || get_page_flags(entry) & PAGE_READ)
			capture_append_entry(&output, entry->type, entry->key, entry->payload.data,
					     entry->payload.size);
	if (output.failed || file_write(STDOUT_FILENO, output.data, output.size) < 0)
		errx(EXIT_FAILURE, "cannot write the reduced capture");
}
