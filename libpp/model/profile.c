#include "libpp/model/profile.h"

#include <math.h>
#include <pwd.h>
#include <stdckdint.h>

#include "libutil/error.h"

struct profile *profile_create(uint32_t source_count)
{
	struct profile *profile = calloc(1, sizeof(*profile));
	if (!profile || !tree_init(&profile->stacks)) {
		free(profile);
		return NULL;
	}
	profile->source_count = source_count;
	return profile;
}

#define free_items(array, keys)                                                                    \
	do {                                                                                       \
		array_for_each(item, array)                                                        \
			free(*item);                                                               \
		array_free(array);                                                                 \
		pool_free(keys);                                                                   \
	} while (0)

void profile_clear(struct profile *profile)
{
	free_items(&profile->classes, &profile->class_keys);
	array_free(&profile->samples);
	map_free(&profile->samples_by_hash);
	for (size_t diff_index = 0; diff_index < ARRAY_SIZE(profile->sources); diff_index++) {
		struct profile_source *source = &profile->sources[diff_index];
		array_free(&source->stores);
		array_free(&source->sessions);
		array_free(&source->spans);
		array_free(&source->damage_messages);
		array_free(&source->no_waits_reasons);
		array_free(&source->oom_kills);
		array_free(&source->usage_changes);
		array_free(&source->usage);
		*source = (struct profile_source){};
	}
}

void profile_release_backend(struct profile *profile)
{
	struct profile_backend *backend = take_ptr(&profile->backend);
	if (backend)
		backend->destroy(backend);
}

void profile_destroy(struct profile *profile)
{
	if (!profile)
		return;
	profile_clear(profile);
	free_items(&profile->images, &profile->image_keys);
	free_items(&profile->functions, &profile->function_keys);
	free_items(&profile->locations, &profile->location_keys);
	free_items(&profile->tasks, &profile->task_keys);
	free_items(&profile->events, &profile->event_keys);
	tree_free(&profile->stacks);
	array_free(&profile->diagnostics);
	pool_free(&profile->strings);
	profile_release_backend(profile);
	free(profile);
}

/* Replace *@text with its interned copy. Returns false when out of memory. */
static bool intern_string(struct profile *profile, const char **text)
{
	*text = pool_intern_string(&profile->strings, *text ?: "");
	return *text;
}

/*
 * Return the item of @array whose key is the variadic arguments, adding a copy of @prototype if
 * there is none. Returns NULL when out of memory.
 */
#define intern_item(array, keys, prototype, ...)                                                   \
	({                                                                                         \
		const uint64_t key_[] = { __VA_ARGS__ };                                           \
		long id_ = pool_intern(keys, key_, sizeof(key_));                                  \
		if (id_ == (long)(array)->count && array_reserve(array, (array)->count + 1) &&     \
		    ((array)->items[id_] = malloc(sizeof(prototype)))) {                           \
			(prototype).id = (array)->count++;                                         \
			*(array)->items[id_] = (prototype);                                        \
		}                                                                                  \
		id_ >= 0 && id_ < (long)(array)->count ? (array)->items[id_] : NULL;               \
	})

const struct profile_image *profile_add_image(struct profile *profile,
					      const struct image_info *prototype)
{
	struct profile_image image = { .info = *prototype };
	if (!intern_string(profile, &image.info.path) || !intern_string(profile, &image.info.key) ||
	    !intern_string(profile, &image.info.build_id))
		return NULL;
	image.base_name = basename(image.info.path);
	return intern_item(&profile->images, &profile->image_keys, image, prototype->kind,
			   (uintptr_t)image.info.path, (uintptr_t)image.info.key);
}

/* Give @function the source position that it has in a later build, as @rebuilt. */
static void move_function(struct profile_function *function, const struct profile_function *rebuilt)
{
	if (!rebuilt->line)
		return;
	if (function->line)
		function->line_shift += (int64_t)rebuilt->line - function->line;
	function->file = rebuilt->file;
	function->line = rebuilt->line;
}

struct profile_function *profile_add_function(struct profile *profile,
					      const struct profile_function *prototype)
{
	struct profile_function function = *prototype;
	bool is_mangled = prototype->raw_name && prototype->raw_name != prototype->name;
	if (!intern_string(profile, &function.name) || !intern_string(profile, &function.file) ||
	    (is_mangled && !intern_string(profile, &function.raw_name)))
		return NULL;
	if (!is_mangled)
		function.raw_name = function.name;

	/*
	 * Named functions are matched across builds by name, but a name such as `image+0x10` is
	 * valid only within one build. Static functions with the same name in one build are
	 * distinguished by their start offset. Dynamic symbols have no stable address, so they are
	 * distinguished by their position in the source and their signature.
	 */
	bool is_dynsym = image_is_dynsym(prototype->image->info.kind);
	uintptr_t image_key = prototype->has_symbol ? (uintptr_t)prototype->image->info.path
						    : (uintptr_t)prototype->image;
	for (uint64_t duplicate_index = 0;; duplicate_index++) {
		struct profile_function *found = intern_item(
			&profile->functions, &profile->function_keys, function, image_key,
			(uintptr_t)function.raw_name, is_dynsym ? (uintptr_t)function.file : 0,
			is_dynsym ? (uint64_t)prototype->line << 32 | prototype->column : 0,
			prototype->signature, duplicate_index * 2 + prototype->is_inlined);
		if (!found || is_dynsym || prototype->is_inlined || !prototype->has_symbol)
			return found;
		if (found->image != prototype->image && profile->source_count == 2)
			move_function(found, &function);
		if (found->image != prototype->image || found->start == prototype->start)
			return found;
	}
}

const struct profile_location *profile_add_location(struct profile *profile,
						    const struct profile_location *prototype)
{
	struct profile_location location = *prototype;
	if (!intern_string(profile, &location.file))
		return NULL;
	/* A JIT compiler can reuse an address for different code of the same function. */
	bool is_dynsym = image_is_dynsym(prototype->image->info.kind);
	return intern_item(&profile->locations, &profile->location_keys, location,
			   (uint64_t)prototype->function->id << 32 | prototype->image->id,
			   (uint64_t)prototype->flags << 32 | prototype->line,
			   (uintptr_t)location.file, prototype->address,
			   is_dynsym ? (uintptr_t)prototype->symtab : 0,
			   is_dynsym ? prototype->offset : 0);
}

const struct profile_task *profile_add_task(struct profile *profile,
					    const struct profile_task *prototype)
{
	struct profile_task task = *prototype;
	if (!intern_string(profile, &task.comm) || !intern_string(profile, &task.thread) ||
	    !intern_string(profile, &task.cgroup) || !intern_string(profile, &task.host) ||
	    !intern_string(profile, &task.labels) || !intern_string(profile, &task.service) ||
	    !intern_string(profile, &task.container) || !intern_string(profile, &task.script) ||
	    !intern_string(profile, &task.cmdline) || !intern_string(profile, &task.parent_comm) ||
	    (task.user && !intern_string(profile, &task.user)))
		return NULL;
	return intern_item(&profile->tasks, &profile->task_keys, task, prototype->tgid,
			   prototype->tid, prototype->uid, prototype->application->id,
			   (uintptr_t)task.comm, (uintptr_t)task.thread, (uintptr_t)task.cgroup,
			   (uintptr_t)task.host, (uintptr_t)task.labels, (uintptr_t)task.user,
			   (uintptr_t)task.service, (uintptr_t)task.container,
			   (uintptr_t)task.script, (uintptr_t)task.cmdline,
			   (uintptr_t)task.parent_comm, task.parent_tgid, task.start_ms);
}

const char *profile_get_user_name(const struct profile_task *task)
{
	if (task->user)
		return *task->user ? task->user : NULL;
	const struct passwd *user = task->uid == PROFILE_ALL ? NULL : getpwuid(task->uid);
	return user ? user->pw_name : NULL;
}

struct profile_event *profile_add_event(struct profile *profile, const struct event_info *prototype)
{
	struct profile_event event = { .info = *prototype };
	if (!intern_string(profile, &event.info.name) ||
	    !intern_string(profile, &event.info.description))
		return NULL;
	return intern_item(&profile->events, &profile->event_keys, event,
			   (uintptr_t)event.info.name, prototype->unit_mask,
			   prototype->period_ns != 0);
}

struct profile_event *profile_add_measure_event(struct profile *profile)
{
	static const char *const descriptions[MEASURE_COUNT] = {
		[MEASURE_OFF_CPU] = "Time that threads waited",
		[MEASURE_WALL] = "Time that threads ran or waited",
		[MEASURE_WAKERS] = "Time that threads waited, by the code that ended each wait",
	};
	const struct event_info event = {
		.name = measure_get_name(profile->measure),
		.description = descriptions[profile->measure],
		.period = 1000,
		.period_ns = 1000,
		.unit = UNIT_OFF_CPU_NANOSECONDS,
	};
	return profile_add_event(profile, &event);
}

struct profile_event *profile_add_memory_event(struct profile *profile, enum memory_metric metric)
{
	static const char *const descriptions[MEMORY_METRIC_COUNT] = {
		[METRIC_RESIDENT] =
			"Resident growth: pages first touched in this time and still held",
		[METRIC_LIVE] =
			"Live allocations: bytes that malloc returned in this time, not yet freed",
		[METRIC_ALLOCATED] = "All allocations: bytes that malloc returned in this time",
	};
	const struct event_info event = {
		.name = memory_metric_get_name(metric),
		.description = descriptions[metric],
		.period = 1,
		.unit = UNIT_BYTES,
	};
	return profile_add_event(profile, &event);
}

long profile_add_class(struct profile *profile, const struct profile_class *prototype,
		       struct error *err)
{
	struct profile_class class = *prototype;
	const struct profile_class *found =
		intern_item(&profile->classes, &profile->class_keys, class, prototype->event->id,
			    prototype->cpu, prototype->tgid, prototype->tid);
	if (!found)
		return error_no_memory(err);
	if (found->id >= PROFILE_CLASSES_MAX)
		return error_set(err, E2BIG,
				 "--separate produces more than %d columns; use --by, or select "
				 "fewer samples",
				 PROFILE_CLASSES_MAX);
	return found->id;
}

/* Add the counts of @sample to the equal element of ->samples, or append it. */
static int merge_sample(struct profile *profile, const struct profile_sample *sample)
{
	/* Resolve hash collisions by linear probing. */
	uint64_t key = map_mix_hash((uint64_t)sample->node << 32 | sample->task,
				    (uint64_t)sample->time << 22 | sample->state << 18 |
					    sample->class << 2 | sample->diff_index << 1 |
					    sample->is_truncated);
	for (uint64_t found; (found = map_get(&profile->samples_by_hash, key)); key++) {
		struct profile_sample *existing = &profile->samples.items[found - 1];
		if (existing->node == sample->node && existing->task == sample->task &&
		    existing->time == sample->time && existing->class == sample->class &&
		    existing->diff_index == sample->diff_index &&
		    existing->is_truncated == sample->is_truncated &&
		    existing->state == sample->state && existing->self_node == sample->self_node) {
			existing->count += sample->count;
			if (ckd_add(&existing->sample_count, existing->sample_count,
				    sample->sample_count))
				existing->sample_count = UINT32_MAX;
			return 0;
		}
	}
	if (!array_push(&profile->samples, *sample) ||
	    !map_put(&profile->samples_by_hash, key, profile->samples.count))
		return -ENOMEM;
	return 0;
}

int profile_add_sample(struct profile *profile, const struct profile_sample *sample,
		       double squared_weights)
{
	struct profile_class *class = profile->classes.items[sample->class];
	class->total[sample->diff_index] += sample->count;
	class->squared_weights[sample->diff_index] += squared_weights;
	class->sample_counts[sample->diff_index] += sample->sample_count;
	profile->sources[sample->diff_index].total += sample->count;
	profile->sources[sample->diff_index].truncated_count +=
		sample->is_truncated ? sample->count : 0;
	return merge_sample(profile, sample);
}

int profile_merge_equal_samples(struct profile *profile)
{
	cleanup(array_free) typeof(profile->samples) samples = profile->samples;
	profile->samples = (typeof(samples)){};
	map_free(&profile->samples_by_hash);
	array_for_each(sample, &samples)
		if (merge_sample(profile, sample) < 0)
			return -ENOMEM;
	map_free(&profile->samples_by_hash);
	return 0;
}

int profile_add_span(struct profile_source *source, int64_t start_ms, int64_t end_ms)
{
	return array_push(&source->spans, (struct profile_span){ start_ms, end_ms }) ? 0 : -ENOMEM;
}

int profile_add_oom_kill(struct profile *profile, uint32_t diff_index,
			 const struct profile_oom_kill *prototype)
{
	struct profile_oom_kill kill = *prototype;
	if (!intern_string(profile, &kill.kill.limit_cgroup) ||
	    !intern_string(profile, &kill.service) || !intern_string(profile, &kill.comm))
		return -ENOMEM;
	return array_push(&profile->sources[diff_index].oom_kills, kill) ? 0 : -ENOMEM;
}

int profile_add_text(struct profile *profile, void *array, const char *text)
{
	ARRAY(const char *) texts;
	memcpy(&texts, array, sizeof(texts));
	if (!intern_string(profile, &text))
		return -ENOMEM;
	array_for_each(existing, &texts)
		if (*existing == text)
			return 0;
	if (!array_push(&texts, text))
		return -ENOMEM;
	memcpy(array, &texts, sizeof(texts));
	return 0;
}

int profile_compare_counts(const struct profile *profile, const uint64_t *a, const uint64_t *b)
{
	for (uint32_t i = 0; i < profile_get_column_count(profile); i++) {
		uint32_t column = i ^ (profile->source_count - 1);
		if (a[column] != b[column])
			return COMPARE(b[column], a[column]);
	}
	return 0;
}

double profile_get_busy_seconds(const struct profile *profile, uint32_t diff_index)
{
	/* Use only the first clock event, because a second one would count the same time again. */
	const char *clock = nullptr;
	double nanoseconds = 0;
	array_for_each(item, &profile->classes) {
		const struct event_info *event = &(*item)->event->info;
		if (!clock && event->period_ns)
			clock = event->name;
		if (clock == event->name)
			nanoseconds += (double)(*item)->total[diff_index] * event->period_ns;
	}
	return nanoseconds / 1e9;
}

uint64_t profile_count_samples(const struct profile *profile, uint32_t diff_index)
{
	if (!measure_has_sample_counts(profile->measure))
		return profile->sources[diff_index].total;
	uint64_t sample_count = 0;
	array_for_each(class, &profile->classes)
		sample_count += (*class)->sample_counts[diff_index];
	return sample_count;
}

double profile_count_effective_samples(const struct profile_class *class, uint32_t diff_index)
{
	double total = class->total[diff_index];
	return class->squared_weights[diff_index]
		       ? total * total / class->squared_weights[diff_index]
		       : 0;
}
