/*
 * Fuzzes fleet server replies. The first byte selects the load options, and the remaining bytes are
 * decoded as each type of reply.
 */
#include "libpp/fleet/decode_memory.h"
#include "libpp/fleet/decode_waits.h"
#include "libpp/fleet/wire.h"
#include "libpp/model/weights.h"
#include "tests/fuzz/fuzz.h"

/* Every microsecond must be in a sample or be counted as idle, even if names are missing. */
static void check_waits(const struct buffer *reply, const struct load_options *options,
			enum profile_measure measure)
{
	cleanup(profile_destroy_p) struct profile *profile = profile_create(1);
	fuzz_require(profile);
	profile->measure = measure;
	profile->bucket_seconds = 60;
	cleanup(decode_free) struct reply_decoder decode = { profile, options, .format = 2 };
	cleanup(array_free) struct decode_wait_list waits = {};
	decode_waits(&decode, reply, &waits, NULL);
	decode_frames(&decode, reply, NULL);
	const struct spec spec = {};
	if (decode_add_waits(&decode, &waits, reply, &spec, 0, NULL) < 0)
		fuzz_require(
			decode_add_waits(&decode, &waits, &(struct buffer){}, &spec, 0, NULL) == 0);

	uint64_t microseconds = 0;
	array_for_each(item, &waits.entries)
		microseconds += item->wait.microseconds;
	fuzz_require(profile->sources[0].total + profile->sources[0].idle_microseconds ==
		     microseconds);
	array_for_each(sample, &profile->samples)
		fuzz_require(sample->node && sample->state < THREAD_STATE_COUNT);
}

/* Return the reply that follows a length byte at @input. */
static struct buffer read_reply(struct cursor *input)
{
	size_t length = cursor_read_u8(input);
	struct cursor reply = cursor_read_slice(input, MIN(length, cursor_get_remaining(input)));
	return (struct buffer){ .data = (uint8_t *)reply.data, .size = reply.size };
}

/* The replies about memory refer to each other, so each gets its own part of @input. */
static void check_memory(struct cursor input, const struct load_options *options)
{
	cleanup(profile_destroy_p) struct profile *profile = profile_create(1);
	fuzz_require(profile);
	profile->measure = MEASURE_MEMORY;
	profile->bucket_seconds = 60;
	cleanup(decode_free) struct reply_decoder decode = { profile, options, .format = 2 };
	cleanup(decode_free_memory) struct decoded_memory memory = {};
	typeof(decode_memory_segments) *const decoders[] = { decode_memory_segments,
							     decode_memory_usage, decode_oom_kills,
							     decode_memory_bytes };
	for (size_t i = 0; i < ARRAY_SIZE(decoders); i++) {
		const struct buffer reply = read_reply(&input);
		decoders[i](&decode, &reply, &memory, NULL);
	}
	const struct spec spec = { .since = INT64_MIN, .until = INT64_MAX };
	fuzz_require(decode_add_memory(&decode, &memory, &(struct buffer){}, &spec, 0, NULL) == 0);

	size_t kill_count = 0;
	array_for_each(segment, &memory.segments)
		array_for_each(item, &segment->oom_kills)
			kill_count += item->process.task != PROFILE_ALL;
	fuzz_require(profile->sources[0].oom_kills.count == kill_count);
	array_for_each(sample, &profile->samples)
		fuzz_require(sample->node && sample->task < profile->tasks.count);
	array_for_each(change, &profile->sources[0].usage_changes)
		fuzz_require(change->task < profile->tasks.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;
	const struct buffer reply = { .data = (uint8_t *)data + 1, .size = size - 1 };
	const struct load_options options = {
		.needs = (*data & 1 ? NEED_CGROUP | NEED_USER | NEED_TIMES : 0) |
			 (*data & 2 ? NEED_INLINES : 0) | (*data & 64 ? NEED_SERVICE : 0),
		.no_inline = *data & 4,
	};
	check_waits(&reply, &options, *data & 32 ? MEASURE_WAKERS : MEASURE_OFF_CPU);
	check_memory(cursor_create(reply.data, reply.size), &options);

	cleanup(profile_destroy_p) struct profile *profile = profile_create(1);
	fuzz_require(profile);
	profile->bucket_seconds = 60;
	cleanup(decode_free) struct reply_decoder decode = { profile, &options,
							     .by_host = *data & 8,
							     .format = *data & 16 ? 2 : 1 };
	cleanup(buffer_free) struct buffer ids = {};
	decode_sums(&decode, 0, &reply, NULL);
	decode_frames(&decode, &reply, NULL);
	fuzz_require(decode_frame_ids(&reply, &ids, NULL) == decode_stacks(&decode, &reply, NULL));
	fuzz_require(ids.size <= size);
	fuzz_require(decode_add_samples(&decode, NULL) == 0);

	/* Every sum must be attributed to some frame, even if names are missing. */
	double expected_sum = 0, actual_sum = 0;
	array_for_each(sum, &decode.sums) {
		const struct profile_class *class = profile->classes.items[sum->sample.class];
		double weight = (double)sum->weight / event_get_weight(&class->event->info);
		expected_sum += sum->sample.count * weight * weight;
	}
	array_for_each(class, &profile->classes)
		actual_sum += (*class)->squared_weights[0];
	fuzz_require(actual_sum >= expected_sum * (1 - 1e-9) &&
		     actual_sum <= expected_sum * (1 + 1e-9));
	array_for_each(sample, &profile->samples)
		fuzz_require(sample->node &&
			     profile_get_node_location(profile, sample->node)->function);
	return 0;
}

static void add_sum(struct buffer *out, uint64_t period)
{
	wire_add_string(out, "cpu-clock");
	wire_add_string(out, "CPU time");
	buffer_add_u64(out, period);
	buffer_add_u64(out, 0);
	buffer_add_u64(out, period);
	wire_add_string(out, "/bin/sh");
	buffer_add_u8(out, IMAGE_ELF);
	wire_add_string(out, "sh");
	buffer_add_u8(out, false);
	buffer_add_u64(out, 7);
	buffer_add_u64(out, 100);
}

static void add_wait_with_waker(struct buffer *out, enum wait_object object)
{
	wire_add_string(out, "/bin/sh");
	buffer_add_u8(out, IMAGE_ELF);
	wire_add_string(out, "sh");
	buffer_add_u64(out, 7);
	const uint8_t fields[] = { false, WAIT_INTERRUPTIBLE, object, WAKER_TASK };
	buffer_add(out, fields, sizeof(fields));
	wire_add_string(out, "cat");
	buffer_add_u64(out, 8);
	buffer_add_u8(out, true);
	buffer_add_u64(out, 3);
	buffer_add_u64(out, 30000);
}

/* Append a little-endian field for each digit in @sizes, with its size and the next of @values. */
static void add_fields(struct buffer *out, const char *sizes, const uint64_t *values)
{
	for (; *sizes; sizes++)
		buffer_add(out, &(uint64_t){ htole64(*values++) }, *sizes - '0');
}

/* Append one reply about memory, with its length. A field of one zero byte is also an empty string.
 */
static void add_memory_reply(struct buffer *out, bool has_process, const char *sizes,
			     const uint64_t *values)
{
	cleanup(buffer_free) struct buffer reply = {};
	add_fields(&reply, "88", (uint64_t[]){ 1, 600'000ULL << SCHEMA_SEGMENT_ID_BITS });
	if (has_process)
		add_fields(&reply, "4811111", (uint64_t[]){ 7, 1000, 0, 0, IMAGE_ELF, 0, true });
	add_fields(&reply, sizes, values);
	buffer_add_u8(out, reply.size);
	buffer_add(out, reply.data, reply.size);
}

static void add_memory_seed(void (*add)(const void *data, size_t size))
{
	cleanup(buffer_free) struct buffer seed = {};
	buffer_add_u8(&seed, 0);
	add_memory_reply(&seed, false, "111488884111",
			 (uint64_t[]){ 0, 0, 0, 600, 720, 700'000, 1, 1, 1, 6, 1, 1 });
	add_memory_reply(&seed, true, "1818181818",
			 (uint64_t[]){ 1, 610'000, 1, 0, 1, 9000, 1, 0, 1, 0 });
	add_memory_reply(&seed, true, "8888181", (uint64_t[]){ 650'000, 9999, 0, 0, 0, 0, 0 });
	add_memory_reply(&seed, true, "81488888",
			 (uint64_t[]){ 7, 0, 620, 630'000, 8192, 2, 4096, 1 });
	add(seed.data, seed.size);
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	add_memory_seed(add);
	cleanup(buffer_free) struct buffer seed = {};
	buffer_add_u8(&seed, 0);
	add_sum(&seed, 1000);
	add_sum(&seed, 300);
	add(seed.data, seed.size);

	seed.size = 1;
	buffer_add_u64(&seed, 7);
	wire_add_string(&seed, "/bin/sh");
	buffer_add_u8(&seed, IMAGE_ELF);
	for (int i = 0; i < 4; i++)
		wire_add_string(&seed, "main");
	buffer_add_u8(&seed, 1);
	buffer_add_u32(&seed, 2);
	add(seed.data, seed.size);

	seed.size = 1;
	buffer_add_u64(&seed, 7);
	buffer_add_uleb(&seed, 2);
	buffer_add_u64(&seed, 7);
	buffer_add_u64(&seed, 8);
	add(seed.data, seed.size);

	seed.size = 0;
	buffer_add_u8(&seed, 32);
	add_wait_with_waker(&seed, WAIT_OBJECT_PIPE);
	add_wait_with_waker(&seed, WAIT_OBJECT_LISTENER);
	add(seed.data, seed.size);
}
