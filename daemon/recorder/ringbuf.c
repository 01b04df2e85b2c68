#include "daemon/recorder/ringbuf.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

int ringbuf_map(struct ringbuf *ringbuf, int fd, size_t size)
{
	size_t page_size = getpagesize();
	void *consumer_page = mmap(NULL, page_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	uint8_t *producer_page =
		mmap(NULL, page_size + 2 * size, PROT_READ, MAP_SHARED, fd, page_size);
	if (consumer_page == MAP_FAILED || producer_page == MAP_FAILED)
		return -errno;
	*ringbuf = (struct ringbuf){ .consumer_position = consumer_page,
				     .producer_position = (void *)producer_page,
				     .data = producer_page + page_size,
				     .size = size };
	return 0;
}

bool ringbuf_discard_records(const struct ringbuf *ringbuf)
{
	unsigned long producer_position =
		__atomic_load_n(ringbuf->producer_position, __ATOMIC_ACQUIRE);
	return __atomic_exchange_n(ringbuf->consumer_position, producer_position,
				   __ATOMIC_SEQ_CST) != producer_position;
}
