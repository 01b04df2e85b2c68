#include "daemon/recorder/preview_sender.h"

#include <errno.h>

#include "daemon/ipc/channel.h"
#include "daemon/recorder/event_loop.h"
#include "daemon/recorder/memory_tracker.h"
#include "libdb/preview.h"
#include "libutil/file.h"

/* Return a memfd with the preview, or -errno. */
static int create_preview_file(struct event_loop *loop)
{
	cleanup(buffer_free) struct buffer contents = {};
	int ret = committer_encode_queued_batches(loop->committer, &contents);
	/* While samples are dropped, the last queued batch has ended the segment. */
	if (ret == 0 && !loop->drain.processor.is_dropping) {
		memory_tracker_flush(loop->drain.memory);
		int64_t end_ns = loop->scheduler.now_ns + loop->scheduler.realtime_offset_ns;
		cleanup(batch_free_p) struct batch *batch =
			writer_copy_pending_batch(loop->output.writer, end_ns / NSEC_PER_MSEC);
		ret = batch ? preview_encode_batch(batch, &contents) : -ENOMEM;
	}
	return ret < 0 ? ret : file_create_memfd("preview", contents.data, contents.size);
}

void preview_sender_send(struct event_loop *loop)
{
	autoclose int fd = create_preview_file(loop);
	struct channel_message reply = { .kind = CHANNEL_PREVIEWED, .result = MIN(fd, 0) };
	channel_send_message(loop->setup->supervisor_fd, &reply, NULL, fd);
}
