/* SPDX-License-Identifier: MIT */
#include "agents/writer.h"

#include <elf.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "agents/jitdump_file.h"
#include "agents/jitdump_format.h"

#define FILE_SIZE_MAX (1ULL << 30)
#define CODE_SIZE_MAX (16 << 20) /* larger code is recorded without its bytes */
#define STRING_LENGTH_MAX 4095

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int saved_errno, saved_cancel_state;
static struct jitdump_file file;
static uint64_t file_size, load_count;

/*
 * The lock holder allocates memory, so fork() must acquire this lock before the allocator's locks.
 * Prepare handlers run in reverse order of registration, and the host's allocator has registered
 * its handlers by the time of the first call.
 */
static void register_fork_handlers(void)
{
	pthread_atfork(writer_lock, writer_unlock, writer_unlock);
}

void writer_lock(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error = errno, cancel_state;
	pthread_once(&once, register_fork_handlers);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
	saved_errno = error;
	saved_cancel_state = cancel_state;
}

void writer_unlock(void)
{
	int error = saved_errno, cancel_state = saved_cancel_state;
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
	errno = error;
}

__attribute__((destructor)) static void clean_up_at_exit(void)
{
	/* exit() may be called from a signal handler that interrupted the lock holder. */
	if (pthread_mutex_trylock(&lock) != 0)
		return;
	jitdump_file_clean_up(&file);
	pthread_mutex_unlock(&lock);
}

static uint64_t get_time_ns(void)
{
	struct timespec time = {};
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

/*
 * Append all of @buffers, or nothing on failure. Returns their file offset or -errno. The kernel
 * copies the data, so an invalid pointer fails with EFAULT instead of crashing.
 */
static int64_t append_buffers(const struct iovec *buffers, int buffer_count)
{
	uint64_t size = 0;
	for (int i = 0; i < buffer_count; i++)
		size += buffers[i].iov_len;

	/* A write beyond RLIMIT_FSIZE would kill the host process with SIGXFSZ. */
	struct rlimit limit;
	if (file_size + size > FILE_SIZE_MAX ||
	    (getrlimit(RLIMIT_FSIZE, &limit) == 0 && file_size + size > limit.rlim_cur))
		return -EFBIG;

	ssize_t written = TEMP_FAILURE_RETRY(pwritev(file.fd, buffers, buffer_count, file_size));
	if (written != (ssize_t)size) {
		int error = written < 0 ? errno : ENOSPC;
		return ftruncate(file.fd, file_size) < 0 ? -errno : -error;
	}
	file_size += size;
	return file_size - size;
}

/* Truncate the file to a new header. After a lost record, any earlier load may be stale. */
static int reset_file(void)
{
	file_size = 0;
	if (ftruncate(file.fd, 0) < 0)
		return -errno;
	struct jitdump_header header = { .magic = JITDUMP_MAGIC,
					 .version = 1,
					 .size = sizeof(header),
					 .machine = EM_X86_64,
					 .producer = JITDUMP_PRODUCER_AGENT,
					 .pid = file.pid,
					 .time = get_time_ns() };
	return append_buffers(&(struct iovec){ &header, sizeof(header) }, 1);
}

int writer_open(void)
{
	if (!jitdump_file_is_owned(&file)) {
		int ret = jitdump_file_create(&file);
		if (ret < 0)
			return ret;
		file_size = 0;
	}
	return file_size ? 0 : reset_file();
}

/* A record under construction. */
struct record {
	FILE *stream;
	char *data;
	size_t size;
};

static bool record_begin(struct record *record, const void *header, size_t size)
{
	record->stream = open_memstream(&record->data, &record->size);
	return record->stream && fwrite(header, size, 1, record->stream);
}

static void record_free(struct record *record)
{
	if (record->stream)
		fclose(record->stream);
	free(record->data);
}

#define RECORD(name) __attribute__((cleanup(record_free))) struct record name = {}

static void record_add_string(struct record *record, const char *text)
{
	fprintf(record->stream, "%.*s%c", STRING_LENGTH_MAX, text ? text : "", 0);
}

/* Fill in the prefix of @record. @trailing_size more bytes will be written after its data. */
static bool record_end(struct record *record, uint32_t id, size_t trailing_size)
{
	if (fflush(record->stream) != 0 || ferror(record->stream))
		return false;
	struct jitdump_prefix prefix = { id, record->size + trailing_size, get_time_ns() };
	memcpy(record->data, &prefix, sizeof(prefix));
	return true;
}

/* Build a record of type @id: JITDUMP_LINES, JITDUMP_LATE_LINES or JITDUMP_INLINE. */
static bool build_line_record(struct record *record, uint32_t id, const struct writer_code *code,
			      uint32_t depth)
{
	struct jitdump_inline header = {
		{ .address = code->address, .line_count = code->line_count }, code->size, depth
	};
	if (!record_begin(record, &header,
			  id == JITDUMP_INLINE ? sizeof(header) : sizeof(header.lines)))
		return false;
	if (id == JITDUMP_INLINE)
		record_add_string(record, code->name);
	for (size_t i = 0; i < code->line_count; i++) {
		const struct writer_line *line = &code->lines[i];
		struct jitdump_line entry = { line->address, line->line, 0 };
		fwrite(&entry, sizeof(entry), 1, record->stream);
		record_add_string(record, i && line->file == line[-1].file ? JITDUMP_SAME_FILE
									   : line->file);
	}
	return record_end(record, id, 0);
}

static int64_t append_load(const struct writer_code *code, bool with_bytes)
{
	struct jitdump_load header = { .pid = file.pid,
				       .tid = gettid(),
				       .vma = code->address,
				       .address = code->address,
				       .size = code->size,
				       .index = load_count++ };
	size_t byte_count = with_bytes ? code->size : 0;
	RECORD(lines);
	RECORD(load);
	if ((code->line_count && !build_line_record(&lines, JITDUMP_LINES, code, 0)) ||
	    !record_begin(&load, &header, sizeof(header)))
		return -ENOMEM;
	record_add_string(&load, code->name);
	if (!record_end(&load, with_bytes ? JITDUMP_LOAD : JITDUMP_LOAD_WITHOUT_CODE, byte_count))
		return -ENOMEM;
	struct iovec buffers[] = { { lines.data, lines.size },
				   { load.data, load.size },
				   { (void *)code->bytes, byte_count } };
	return append_buffers(buffers, 3);
}

int64_t writer_load_code(const struct writer_code *code)
{
	int64_t ret = writer_open();
	if (ret < 0)
		return ret;
	if (code->bytes && code->size <= CODE_SIZE_MAX && (ret = append_load(code, true)) >= 0)
		return ret;
	if ((ret = append_load(code, false)) >= 0)
		return ret;
	ret = reset_file();
	return ret < 0 ? ret : append_load(code, false);
}

static int append_record(void *data, size_t size)
{
	int64_t ret = writer_open();
	if (ret == 0)
		ret = append_buffers(&(struct iovec){ data, size }, 1);
	return ret < 0 ? ret : 0;
}

int writer_unload_code(uint64_t address, int64_t load_handle)
{
	struct jitdump_unload record = { { JITDUMP_UNLOAD, sizeof(record), get_time_ns() },
					 address,
					 load_handle };
	return append_record(&record, sizeof(record)) < 0 ? reset_file() : 0;
}

static int append_lines(uint32_t id, const struct writer_code *code, uint32_t depth)
{
	RECORD(record);
	if (!build_line_record(&record, id, code, depth))
		return -ENOMEM;
	return append_record(record.data, record.size);
}

int writer_add_lines(const struct writer_code *code)
{
	return append_lines(JITDUMP_LATE_LINES, code, 0);
}

int writer_add_inline(const struct writer_code *code, uint32_t depth)
{
	return append_lines(JITDUMP_INLINE, code, depth);
}
