#include "daemon/runtime/hotspot/threads.h"

#include "daemon/runtime/utf8.h"
#include "libutil/cleanup.h"
#include "libutil/units.h"

#define THREADS_MAX 65536
#define RETRY_INTERVAL_NS NSEC_PER_SEC
#define KERNEL_NAME_LENGTH (COMM_SIZE - 1)
/* Each thread costs three reads, so this delay limits list reads to about 0.3% of the time. */
#define LIST_DELAY_PER_THREAD_NS NSEC_PER_MSEC

static uint32_t read_tid(const struct jvm *jvm, uint64_t thread)
{
	uint64_t os_thread = hotspot_read_field(&jvm->layout, thread, THREAD_OS);
	return os_thread ? hotspot_read_field(&jvm->layout, os_thread, OS_THREAD_ID) : 0;
}

static void add_thread(struct jvm *jvm, uint64_t thread)
{
	uint32_t tid = read_tid(jvm, thread);
	if (tid)
		map_put(&jvm->threads, tid, thread);
}

static void read_thread_list(struct jvm *jvm)
{
	const struct hotspot_layout *layout = &jvm->layout;
	map_free(&jvm->threads);
	jvm->thread_list_read_ns = units_get_time_ns(CLOCK_MONOTONIC);

	uint64_t list = hotspot_read_field(layout, 0, VM_THREADS);
	size_t thread_count =
		list ? MIN(hotspot_read_field(layout, list, THREADS_LENGTH), THREADS_MAX) : 0;
	autofree uint64_t *threads = thread_count ? malloc(8 * thread_count) : NULL;
	if (threads &&
	    process_read_memory(jvm->process, hotspot_read_field(layout, list, THREADS_DATA),
				threads, 8 * thread_count))
		for (size_t i = 0; i < thread_count; i++)
			add_thread(jvm, threads[i]);

	/* JDK 8 uses a linked list instead of an array. */
	for (uint64_t thread = list ? 0 : hotspot_read_field(layout, 0, VM_FIRST_THREAD);
	     thread && thread_count < THREADS_MAX;
	     thread = hotspot_read_field(layout, thread, THREAD_NEXT), thread_count++)
		add_thread(jvm, thread);
	jvm->next_thread_list_read_ns =
		jvm->sample_time_ns + thread_count * LIST_DELAY_PER_THREAD_NS;
}

/*
 * Return the address in a reference field of @object. The JVM variable @offset contains the field's
 * offset.
 */
static uint64_t read_reference_field(const struct jvm *jvm, uint64_t object,
				     enum hotspot_field offset)
{
	const struct hotspot_layout *layout = &jvm->layout;
	uint64_t field = object + hotspot_read_field(layout, 0, offset);
	if (!hotspot_read_field(layout, 0, VM_NARROW_OOPS))
		return process_read_word(jvm->process, field);
	uint32_t narrow;
	if (!process_read_memory(jvm->process, field, &narrow, sizeof(narrow)))
		return 0;
	return hotspot_read_field(layout, 0, VM_OOP_BASE) +
	       ((uint64_t)narrow << (hotspot_read_field(layout, 0, VM_OOP_SHIFT) & 7));
}

/*
 * Append the UTF-16 code unit @unit to @name. Returns false if it does not fit or is a surrogate.
 */
static bool append_code_unit(struct buffer *name, uint16_t unit)
{
	size_t old_size = name->size;
	utf8_append_code_point(name, unit);
	bool fits = name->size < THREAD_NAME_SIZE && (unit & 0xf800) != 0xd800;
	if (!fits)
		name->size = old_size;
	return fits;
}

static bool read_string(const struct jvm *jvm, uint64_t string, struct buffer *name)
{
	const struct hotspot_layout *layout = &jvm->layout;
	uint8_t is_utf16 = 1;
	if (hotspot_has_field(layout, VM_CODER_OFFSET) &&
	    !process_read_memory(jvm->process,
				 string + hotspot_read_field(layout, 0, VM_CODER_OFFSET), &is_utf16,
				 1))
		return false;

	/* An array's length follows the object header. Its elements were aligned until JDK 23. */
	uint64_t array = read_reference_field(jvm, string, VM_VALUE_OFFSET);
	uint64_t header = 16;
	if (hotspot_read_field(layout, 0, VM_COMPACT_HEADERS))
		header = 8;
	else if (hotspot_read_field(layout, 0, VM_NARROW_CLASSES))
		header = 12;
	uint64_t elements = roundup(header + 4, layout->version < 23 ? 8 : 4);
	size_t unit_size = is_utf16 ? 2 : 1;
	uint64_t size = (uint32_t)process_read_word(jvm->process, array + header);
	uint8_t bytes[2 * THREAD_NAME_SIZE];
	size = MIN(hotspot_has_field(layout, VM_CODER_OFFSET) ? size : 2 * size, sizeof(bytes));
	if (!process_read_memory(jvm->process, array + elements, bytes, size))
		return false;

	struct cursor units = cursor_create(bytes, size);
	while (cursor_get_remaining(&units) &&
	       append_code_unit(name, cursor_read_unsigned(&units, unit_size)))
		;
	return true;
}

static bool read_name(const struct jvm *jvm, uint64_t thread, struct buffer *name)
{
	uint64_t object = hotspot_read_field(&jvm->layout, thread, THREAD_OBJECT);
	/* Since JDK 16, the field is a handle to the object. */
	if (jvm->layout.version >= 16)
		object = process_read_word(jvm->process, object);
	return object && read_string(jvm, read_reference_field(jvm, object, VM_NAME_OFFSET), name);
}

void hotspot_resolve_thread_name(struct jvm *jvm, uint32_t tid)
{
	const struct thread *thread = map_get_pointer(&jvm->process->threads, tid);
	if (!thread || strlen(thread->name) != KERNEL_NAME_LENGTH ||
	    !hotspot_has_field(&jvm->layout, VM_NAME_OFFSET))
		return;
	/*
	 * Limit retries: the name may have exactly this length, or the thread may not be a Java
	 * thread.
	 */
	if (jvm->sample_time_ns < (int64_t)map_get(&jvm->name_retry_times, tid))
		return;

	if (!map_get(&jvm->threads, tid) && jvm->thread_list_read_ns < jvm->sample_time_ns) {
		if (jvm->sample_time_ns < jvm->next_thread_list_read_ns)
			return;
		read_thread_list(jvm);
	}
	map_put(&jvm->name_retry_times, tid, jvm->sample_time_ns + RETRY_INTERVAL_NS);

	/*
	 * The garbage collector may be moving the objects, so validate the name against the
	 * kernel's prefix. A later thread of the same pool can have the same address and prefix, so
	 * check the tid as well.
	 */
	cleanup(buffer_free) struct buffer name = {};
	uint64_t address = map_get(&jvm->threads, tid);
	if (address && read_name(jvm, address, &name) &&
	    strlen(buffer_get_text(&name)) > KERNEL_NAME_LENGTH &&
	    memcmp(name.data, thread->name, KERNEL_NAME_LENGTH) == 0 &&
	    read_tid(jvm, address) == tid)
		process_set_thread_name(jvm->process, tid, buffer_get_text(&name));
}
