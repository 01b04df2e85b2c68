/*
 * Decodes the input as a preview, and reads its first segment. The blocks in a preview have
 * checksums, so their columns are mutated by manifest.c and store_files.c instead.
 */
#include <errno.h>

#include "libdb/cached_segment.h"
#include "libdb/store_private.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/preview_fixture.h"

static void read_first_segment(struct store *store, const struct preview *preview)
{
	cleanup(cached_segment_destroy_p) struct cached_segment *cached =
		calloc(1, sizeof(*cached));
	cached->committed = segment_create(store, -1, -1);
	fuzz_require(cached_segment_extend(cached, preview, preview->batches.items[0].start_ms) ==
		     0);
	cleanup(segment_close_p) struct segment *segment = nullptr;
	int ret = cached_segment_open_snapshot(cached, &segment);
	fuzz_require(ret == 0 || ret == -EBADMSG);
	if (ret == 0 && cached->pending_batches.count)
		fuzz_require(compute_digest(&(struct digest){ .segment = segment }) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	cleanup(preview_free) struct preview preview = {};
	buffer_add(&preview.contents, data, size);
	int ret = preview_decode(&preview, nullptr);
	fuzz_require(ret == 0 || ret == -EBADMSG);
	struct store store = {};
	if (ret == 0 && preview.batches.count)
		read_first_segment(&store, &preview);
	pool_free(&store.session_names);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	struct random_writer state = random_writer_create(START_SECOND);
	cleanup(buffer_free) struct buffer encoded = {};
	for (int i = 0; i < 2; i++) {
		add_random_second(&state, 4);
		cleanup(batch_free_p) struct batch *batch =
			writer_finalize_batch(state.writer, state.second * 1000);
		fuzz_require(preview_encode_batch(batch, &encoded) == 0);
		add(encoded.data, encoded.size);
	}
	writer_destroy(state.writer);
}
