#include "libdb/preview.h"

#include "libdb/batch.h"
#include "libutil/error.h"

#define PREVIEW_VERSION 1

void preview_free(struct preview *preview)
{
	buffer_free(&preview->contents);
	array_free(&preview->batches);
}

static int encode_manifest(const struct batch *batch, struct buffer *out)
{
	cleanup(array_free) ARRAY(struct manifest_image_update) updates = {};
	array_for_each(block, &batch->blocks) {
		const struct manifest_image_update update = { .image = block->image,
							      .added_samples = block->sample_count,
							      .added_value = block->value };
		if (block->kind == FILE_SAMPLES && !array_push(&updates, update))
			return -ENOMEM;
	}
	struct manifest_commit commit = batch_describe_commit(batch, (struct manifest_state){});
	commit.image_updates = MANIFEST_LIST(&updates);

	cleanup(segment_close_p) struct segment *empty_segment = segment_create(nullptr, 0, -1);
	if (!empty_segment)
		return -ENOMEM;
	empty_segment->commit_count = batch->sequence;
	return manifest_encode_commit(empty_segment, &commit, out);
}

static void append_with_size(struct buffer *out, const struct buffer *data)
{
	buffer_add_uleb(out, data->size);
	buffer_add(out, data->data, data->size);
}

int preview_encode_batch(const struct batch *batch, struct buffer *out)
{
	cleanup(buffer_free) struct buffer manifest = {}, blocks = {};
	int ret = encode_manifest(batch, &manifest);
	for (size_t i = 0; ret == 0 && i < batch->blocks.count; i++)
		ret = block_serialize(&batch->blocks.items[i], &blocks);
	if (ret < 0)
		return ret;
	buffer_add_u8(out, PREVIEW_VERSION);
	buffer_add_zigzag(out, batch->info.start_ms);
	buffer_add_uleb(out, batch->sequence);
	append_with_size(out, &manifest);
	append_with_size(out, &blocks);
	return out->failed ? -ENOMEM : 0;
}

int preview_decode(struct preview *preview, struct error *err)
{
	struct cursor input = cursor_create(preview->contents.data, preview->contents.size);
	preview->batches.count = 0;
	while (cursor_get_remaining(&input)) {
		uint8_t version = cursor_read_u8(&input);
		if (version != PREVIEW_VERSION)
			return error_set(err, EBADMSG,
					 "the daemon's preview has version %u, and this program "
					 "reads version %d; restart the daemon",
					 version, PREVIEW_VERSION);
		struct preview_batch batch = { .start_ms = cursor_read_zigzag(&input) };
		batch.sequence = cursor_read_uleb(&input);
		batch.manifest = cursor_read_slice(&input, cursor_read_uleb(&input));
		batch.blocks = cursor_read_slice(&input, cursor_read_uleb(&input));
		if (input.failed)
			return error_set(err, EBADMSG, "the daemon's preview is truncated");
		if (!array_push(&preview->batches, batch))
			return error_no_memory(err);
	}
	return 0;
}
