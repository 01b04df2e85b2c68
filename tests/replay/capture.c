/*
 * Linked into a copy of sysprofd, this saves the recorder's input to the file `capture` in the
 * store (see format.h). It supports a recording of a command or a pid, with one event. The
 * environment variable CAPTURE_SOURCE names the workload's source file, which is saved too.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "daemon/recorder/drain.h"
#include "daemon/recorder/followed.h"
#include "daemon/recorder/recorder.h"
#include "daemon/target/broker_client.h"
#include "libsym/key_cache.h"
#include "libutil/file.h"
#include "libutil/procfs.h"
#include "tests/replay/format.h"

#define SAMPLE_COUNT_MAX 48

DECLARE_WRAPPER(broker_client_init);
DECLARE_WRAPPER(drain_process_records);
DECLARE_WRAPPER(followed_accept_sample);
DECLARE_WRAPPER(fstat);
DECLARE_WRAPPER(key_cache_compute_key);
DECLARE_WRAPPER(recorder_main);
DECLARE_WRAPPER(ring_read_record);
DECLARE_WRAPPER(unsampled_start);
DECLARE_WRAPPER(walk_unwind_user_stack);

/* Set in the recorder's main thread, except during reads that a replay does not repeat. */
static thread_local bool is_capturing;
static const struct recorder_setup *recorder_setup;
static struct target_access broker_access;
static struct buffer output;
static struct buffer current_record;
static uint64_t cycle_number = 1;
static size_t sample_count;
static struct map object_ids;	  /* inode key -> object id */
static struct map last_cycles;	  /* entry key -> cycle_number of its last read */
static struct map payload_hashes; /* entry key -> hash of its last version */

/* Add a version of @key, unless it is unchanged or was already read in this poll cycle. */
static void add_version(enum capture_type type, uint64_t key, const void *payload, size_t size)
{
	uint64_t hash = XXH3_64bits(payload, size);
	if (map_get(&last_cycles, key) != cycle_number && map_get(&payload_hashes, key) != hash) {
		capture_append_entry(&output, type, key, payload, size);
		map_put(&payload_hashes, key, hash);
	}
	map_put(&last_cycles, key, cycle_number);
}

static void end_cycle(enum capture_type type, const struct scheduler *scheduler)
{
	const struct perf_events *perf_events = recorder_setup->perf_events;
	struct capture_cycle cycle = { .poll_cycle = scheduler->poll_cycle,
				       .now_ns = scheduler->now_ns,
				       .realtime_offset_ns = scheduler->realtime_offset_ns,
				       .end_ns = units_get_time_ns(CLOCK_MONOTONIC),
				       .sample_type = perf_events->sources.sample_types[0],
				       .scope = perf_events->scope,
				       .target_pid = perf_events->target };
	capture_append_entry(&output, type, 0, &cycle, sizeof(cycle));
	cycle_number++;
}

static uint64_t get_inode_key(int fd)
{
	struct stat st;
	return __real_fstat(fd, &st) == 0 ? map_mix_hash(st.st_dev, st.st_ino) : 1;
}

/* Return the id of the object that @fd reads, or 0 if the read is not to be captured. */
static uint64_t find_object_id(int fd)
{
	return is_capturing ? map_get(&object_ids, get_inode_key(fd)) : 0;
}

int __wrap_fstat(int fd, struct stat *st)
{
	int ret = __real_fstat(fd, st);
	uint64_t id = ret == 0 ? find_object_id(fd) : 0;
	if (id)
		add_version(CAPTURE_STAT, capture_make_key(CAPTURE_STAT, id, 0), st, sizeof(*st));
	return ret;
}

/* This interposes the C library's function, because --wrap does not apply to libelf's calls. */
__attribute__((visibility("default"))) ssize_t pread(int fd, void *data, size_t size, off_t offset)
{
	uint64_t id = find_object_id(fd);
	for (uint64_t start = offset & -CAPTURE_PAGE_SIZE; id && start < offset + size;
	     start += CAPTURE_PAGE_SIZE) {
		uint8_t page[CAPTURE_PAGE_SIZE] = {};
		if (syscall(SYS_pread64, fd, page, sizeof(page), start) <= 0)
			break;
		add_version(CAPTURE_PAGE, capture_make_page_key(id, start), page, sizeof(page));
	}
	return syscall(SYS_pread64, fd, data, size, offset);
}

/* Return the object id for @fd, the response to @request, or 0 for a text file in /proc. */
static uint64_t register_object(const struct broker_request *request, int fd)
{
	uint64_t id;
	switch (request->kind) {
	case BROKER_MEMORY:
		id = request->pid;
		break;
	case BROKER_EXECUTABLE:
	case BROKER_MAPPED_FILE:
	case BROKER_JIT_FILE:
		id = find_object_id(fd) ?: CAPTURE_FIRST_FILE_ID + object_ids.count;
		break;
	default:
		return 0;
	}
	map_put(&object_ids, get_inode_key(fd), id);
	struct stat st;
	if (id >= CAPTURE_FIRST_FILE_ID)
		__wrap_fstat(fd, &st);
	return id;
}

static int send_request(struct target_access *access, struct broker_request *request,
			const char *path, int *fd)
{
	int result = broker_access.send_request(access, request, path, fd);
	/* Omit the requests that describe the machine and not the workload. */
	if (!request->pid)
		return result;
	bool has_fd = result >= 0 && fd;
	uint64_t id = has_fd ? register_object(request, *fd) : 0;
	cleanup(buffer_free) struct buffer response = {};
	buffer_add_u32(&response, result);
	buffer_add_u64(&response, id);
	if (request->kind == BROKER_CGROUP) {
		buffer_printf(&response, "0::/\n");
	} else if (has_fd && !id) {
		file_read_to_end(*fd, &response, PROCFS_SIZE_MAX);
		lseek(*fd, 0, SEEK_SET);
	}
	add_version(CAPTURE_RESPONSE, capture_make_response_key(request->kind, request->pid, path),
		    response.data, response.size);
	return result;
}

struct target_access *__wrap_broker_client_init(struct broker_client *client, int socket)
{
	struct target_access *access = __real_broker_client_init(client, socket);
	broker_access = *access;
	access->send_request = send_request;
	return access;
}

/* A build key is a hash of much of the file, so a replay does not compute it. */
int __wrap_key_cache_compute_key(int directory_fd, int fd, const char *build_id,
				 char key[static BUILD_KEY_SIZE])
{
	bool was_capturing = is_capturing;
	is_capturing = false;
	int ret = __real_key_cache_compute_key(directory_fd, fd, build_id, key);
	is_capturing = was_capturing;
	return ret;
}

void __wrap_ring_read_record(struct ring *ring, struct record *record)
{
	uint64_t position = ring->tail;
	__real_ring_read_record(ring, record);
	current_record.size = 0;
	for (; position < ring->tail; position++)
		buffer_add_u8(&current_record, ring->data[position & (ring->size - 1)]);
	if (record->type == PERF_RECORD_MMAP2 || record->type == PERF_RECORD_COMM ||
	    record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT)
		capture_append_entry(&output, CAPTURE_RECORD, 0, current_record.data,
				     current_record.size);
}

/* The recorder unwinds the vDSO with its own copy, which depends on the running kernel. */
static bool is_in_vdso(struct process_table *table, const struct sample *sample)
{
	struct process *process = process_table_get(table, sample->pid);
	const struct mapping *mapping = process ? process_find_mapping(process, sample->ip) : NULL;
	return mapping && mapping->image && mapping->image->kind == IMAGE_VDSO;
}

/* Discard the samples that are not saved, so that they cause no reads and fill no caches. */
bool __wrap_followed_accept_sample(struct process_table *table, const struct sample *sample)
{
	if (!__real_followed_accept_sample(table, sample) || sample->in_kernel ||
	    is_in_vdso(table, sample) || sample_count == SAMPLE_COUNT_MAX)
		return false;
	sample_count++;
	capture_append_entry(&output, CAPTURE_RECORD, 0, current_record.data, current_record.size);
	return true;
}

struct symbol_query {
	const char *path;
	uint64_t offset, address;
};

static bool add_symbol_if_match(const char *name, const GElf_Sym *symbol, void *context)
{
	const struct symbol_query *query = context;
	uint64_t distance = query->address - symbol->st_value;
	if (GELF_ST_TYPE(symbol->st_info) != STT_FUNC || distance >= symbol->st_size)
		return false;
	cleanup(buffer_free) struct buffer payload = {};
	buffer_add_u64(&payload, query->offset - distance);
	buffer_add_u64(&payload, symbol->st_size);
	buffer_add_string(&payload, query->path);
	buffer_add_string(&payload, name);
	add_version(CAPTURE_SYMBOL, XXH3_64bits(payload.data, payload.size), payload.data,
		    payload.size);
	return true;
}

/* Save the ELF symbol of @frame, if it is a native frame. */
static void add_symbol(const struct walk_frame *frame)
{
	static struct map visited_frames;
	const struct image *image = frame->mapping ? frame->mapping->image : NULL;
	if (!image || image->state != IMAGE_READY || map_get(&visited_frames, frame->frame) ||
	    frame_get_image(frame->frame) != frame_get_image(image->first_frame))
		return;
	map_put(&visited_frames, frame->frame, 1);
	/* Use a separate handle: the data that libelf caches would hide the recorder's reads. */
	cleanup(elf_file_close) struct elf_file file = {};
	struct symbol_query query = { image->path, frame_get_offset(frame->frame), 0 };
	if (image_offset_to_address(image, query.offset, &query.address) &&
	    elf_file_open(&file, image->fd) == 0)
		elf_file_visit_symbols(&file, true, add_symbol_if_match, &query);
}

void __wrap_walk_unwind_user_stack(struct walk *walk)
{
	__real_walk_unwind_user_stack(walk);
	is_capturing = false;
	for (size_t i = 0; i < walk->frame_count; i++)
		add_symbol(&walk->frames[i]);
	is_capturing = true;
}

/* The recorder calls this at the end of its startup. */
bool __wrap_unsampled_start(struct unsampled_accounting *unsampled,
			    struct sample_processor *processor, uint32_t target_pid)
{
	end_cycle(CAPTURE_START, processor->table->scheduler);
	return __real_unsampled_start(unsampled, processor, target_pid);
}

size_t __wrap_drain_process_records(struct drain *drain, int64_t end)
{
	size_t stored_count = __real_drain_process_records(drain, end);
	end_cycle(CAPTURE_CYCLE, drain->processor.table->scheduler);
	return stored_count;
}

int __wrap_recorder_main(const struct recorder_setup *setup)
{
	cleanup(buffer_free) struct buffer source_code = {};
	if (file_read_path(AT_FDCWD, getenv("CAPTURE_SOURCE") ?: "", &source_code, SIZE_MAX) < 0) {
		fputs("CAPTURE_SOURCE must name a readable file\n", stderr);
		return EXIT_FAILURE;
	}
	capture_append_entry(&output, CAPTURE_SOURCE_CODE, 0, source_code.data, source_code.size);
	map_for_each(slot, &setup->perf_events->sources.by_id) {
		const uint64_t fields[] = { slot->key, slot->value };
		capture_append_entry(&output, CAPTURE_EVENT_ID, 0, fields, sizeof(fields));
	}

	recorder_setup = setup;
	is_capturing = true;
	int exit_status = __real_recorder_main(setup);
	if (output.failed ||
	    file_replace(setup->store_dir_fd, "capture", output.data, output.size) < 0)
		return EXIT_FAILURE;
	return exit_status;
}
