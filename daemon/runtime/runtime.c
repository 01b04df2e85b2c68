#include "daemon/runtime/runtime.h"

#include <stdarg.h>
#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/bpf/shared.h"
#include "daemon/runtime/lru.h"
#include "daemon/runtime/reader.h"
#include "daemon/runtime/settings.h"
#include "daemon/target/process_table_state.h"
#include "libutil/cleanup.h"

#define RUNTIMES_MAX 32
/* A runtime that is not ready is first retried in every poll cycle, and then less often. */
#define FAST_RETRY_COUNT 50
#define RETRY_BACKOFF_CYCLES 16
#define DIAGNOSTICS_MAX 8 /* per process */

struct bpf_program_state {
	const struct runtime_bpf_program *program; /* NULL if the runtime has no BPF program */
	struct program_setting setting;
	uint64_t sequence; /* value of bpf_update_count when the setting was last applied */
	bool needs_retry;  /* the process had not finished its exec */
};

struct attachment {
	/* must be first: the LRU entry is cast to its attachment */
	struct lru_entry lru_entry;
	const struct runtime *runtime;
	void *state;
	unsigned int runtime_index;
	struct attachment *next; /* sorted by @runtime_index */
	uint64_t mapping_start;	 /* start address of the mapping that matched */
	bool is_inherited;
	struct bpf_program_state bpf_state;
	struct probe_data probe_data; /* for the current sample */
};

struct attachment_list {
	struct attachment *first;
	uint32_t segment_generation;
	unsigned int retry_count;
	uint64_t next_retry_cycle; /* poll cycle in which to retry pending mappings; 0 if none */
	ARRAY(char *) diagnostics;
	/* bit mask of the runtimes whose attach() returned -ENOTSUP */
	uint32_t unsupported_mask;
	/* set during attach(), before it is added to the list */
	struct attachment *attaching;
};

#define for_each_attachment(attachment, process)                                                   \
	for (struct attachment *attachment = (process)->runtimes->first; attachment;               \
	     attachment = attachment->next)

static struct lru_list lru_lists[RUNTIMES_MAX];
static uint64_t bpf_update_count;

static void detach_all_runtimes(struct process *process)
{
	autofree struct attachment_list *list = take_ptr(&process->runtimes);
	while (list->first) {
		autofree struct attachment *attachment = list->first;
		list->first = attachment->next;
		lru_update_entry(&lru_lists[attachment->runtime_index], &attachment->lru_entry, 0);
		attachment->runtime->detach(attachment->state);
	}
	array_for_each(diagnostic, &list->diagnostics)
		free(*diagnostic);
	array_free(&list->diagnostics);
}

void runtime_add_diagnostic(struct process *process, const char *format, ...)
{
	struct error diagnostic;
	va_list args;
	va_start(args, format);
	vsnprintf(diagnostic.message, sizeof(diagnostic.message), format, args);
	va_end(args);

	struct attachment_list *list = process->runtimes;
	array_for_each(existing, &list->diagnostics)
		if (strcmp(*existing, diagnostic.message) == 0)
			return;
	segment_output_add_diagnostic(process->output, "%s", diagnostic.message);
	char *copy = list->diagnostics.count < DIAGNOSTICS_MAX ? strdup(diagnostic.message) : NULL;
	if (copy && !array_push(&list->diagnostics, copy))
		free(copy);
}

static int apply_bpf_setting(struct process *process, struct bpf_program_state *state)
{
	state->sequence = bpf_update_count;
	int ret = process_set_bpf_program(process, state->program->name, &state->setting);
	state->needs_retry = ret == -EAGAIN;
	if (state->needs_retry)
		reader_request_fast_poll(process);
	return state->needs_retry ? 0 : ret;
}

static struct bpf_program_state *find_bpf_state(struct process *process,
						const struct runtime_bpf_program *program)
{
	for_each_attachment(attachment, process)
		if (attachment->bpf_state.program == program)
			return &attachment->bpf_state;
	return &process->runtimes->attaching->bpf_state;
}

static struct program_setting make_bpf_setting(const struct runtime_bpf_program *program,
					       const void *config)
{
	struct program_setting setting = { .flags = program->flags };
	if (config)
		memcpy(setting.config, config, program->config_size);
	uint64_t name_hash = XXH3_64bits(program->name, strlen(program->name));
	setting.cookie = XXH3_64bits_withSeed(config, program->config_size - program->mutable_size,
					      name_hash);
	return setting;
}

int runtime_set_bpf_program(struct process *process, const struct runtime_bpf_program *program,
			    const void *config, struct error *err)
{
	if (program->config_size > PROGRAM_CONFIG_MAX)
		return error_set(err, EINVAL, "no %s: config_size %zu exceeds %d", program->feature,
				 program->config_size, PROGRAM_CONFIG_MAX);
	struct bpf_program_state *state = find_bpf_state(process, program);
	*state = (struct bpf_program_state){ .program = program,
					     .setting = make_bpf_setting(program, config) };
	bpf_update_count++;
	int ret = apply_bpf_setting(process, state);
	if (ret == -ENOTSUP)
		return error_set(err, ENOTSUP, "no %s: BPF is not available", program->feature);
	/*
	 * A process that has exited may still have run the BPF program of its parent or executable.
	 */
	if (ret < 0 && ret != -ESRCH)
		return error_sys(err, -ret, "no %s: cannot enable the BPF program",
				 program->feature);
	return 0;
}

static bool image_has_runtime(struct process *process, struct mapping *mapping,
			      unsigned int runtime_index)
{
	const struct runtime *runtime = runtime_table[runtime_index];
	if (!runtime->matches_file || !mapping->image)
		return false;
	bool is_program = mapping->start == process->program.start;
	if (!is_program &&
	    (!runtime->library_prefix || strncmp(mapping->image->base_name, runtime->library_prefix,
						 strlen(runtime->library_prefix)) != 0))
		return false;

	struct image *image = mapping_get_image(process, mapping);
	const struct elf_file *file;
	if (image && !(image->checked_runtime_mask >> runtime_index & 1) &&
	    (file = image_get_elf(process, mapping))) {
		image->checked_runtime_mask |= 1U << runtime_index;
		image->matched_runtime_mask |= (uint32_t)runtime->matches_file(file)
					       << runtime_index;
	}
	return image && image->matched_runtime_mask >> runtime_index & 1;
}

static struct attachment *find_attachment(struct process *process, const struct runtime *runtime)
{
	if (process && process->runtimes)
		for_each_attachment(attachment, process)
			if (attachment->runtime == runtime)
				return attachment;
	return NULL;
}

/*
 * If @process inherited @mapping, attach its fork parent's runtimes and return the parent.
 * Otherwise return NULL.
 */
static struct process *prepare_fork_parent(struct process *process, const struct mapping *mapping)
{
	struct process *parent = process_get_fork_parent(process);
	const struct mapping *original =
		parent ? process_find_mapping(parent, mapping->start) : NULL;
	if (!original || original->time != mapping->time)
		return NULL;
	/* A parent that only forks and waits may never be sampled. */
	runtime_prepare_process(parent);
	return parent->runtimes && original->image == mapping->image ? parent : NULL;
}

/*
 * Initialize @attachment from the fork parent of @process. Returns -ENOENT if there is nothing to
 * inherit, in which case the caller must call the runtime's attach().
 */
static int inherit_attachment(struct process *process, const struct mapping *mapping,
			      struct attachment *attachment)
{
	const struct runtime *runtime = attachment->runtime;
	struct process *parent =
		runtime->inherit_state ? prepare_fork_parent(process, mapping) : NULL;
	if (!parent)
		return -ENOENT;
	struct attachment *source = find_attachment(parent, runtime);
	if (!source && parent->runtimes->unsupported_mask >> attachment->runtime_index & 1) {
		array_for_each(diagnostic, &parent->runtimes->diagnostics)
			runtime_add_diagnostic(process, "%s", *diagnostic);
		return -ENOTSUP;
	}
	if (!source || source->mapping_start != mapping->start)
		return -ENOENT;
	attachment->state = runtime->inherit_state(source->state, process);
	if (!attachment->state)
		return -ENOMEM;
	attachment->bpf_state = source->bpf_state;
	attachment->is_inherited = true;
	return 0;
}

/* Attach runtime @runtime_index to @process, and insert the attachment into the list at @link. */
static int attach_runtime(struct process *process, struct mapping *mapping,
			  unsigned int runtime_index, struct attachment **link)
{
	autofree struct attachment *attachment = malloc(sizeof(*attachment));
	if (!attachment)
		return -ENOMEM;
	*attachment = (struct attachment){ .runtime = runtime_table[runtime_index],
					   .runtime_index = runtime_index,
					   .next = *link,
					   .mapping_start = mapping->start };
	struct error err = {};
	int ret = inherit_attachment(process, mapping, attachment);
	if (ret == -ENOENT) {
		process->runtimes->attaching = attachment;
		ret = attachment->runtime->attach(process, mapping, &attachment->state, &err);
		process->runtimes->attaching = NULL;
	}
	if (ret == -ENOTSUP)
		process->runtimes->unsupported_mask |= 1U << runtime_index;
	if (ret < 0 && ret != -EAGAIN && ret != -ESRCH && *err.message)
		runtime_add_diagnostic(process, "%s", err.message);
	if (ret == 0)
		*link = take_ptr(&attachment);
	return ret;
}

/* Attach runtime @runtime_index if it matches @mapping. Returns -EAGAIN to request a retry. */
static int try_attach_runtime(struct process *process, struct mapping *mapping,
			      unsigned int runtime_index)
{
	const struct runtime *runtime = runtime_table[runtime_index];
	bool is_match = runtime->matches_mapping && runtime->matches_mapping(process, mapping);
	if (!is_match && !image_has_runtime(process, mapping, runtime_index))
		return 0;
	if (!process->runtimes) {
		if (!(process->runtimes = calloc(1, sizeof(*process->runtimes))))
			return -ENOMEM;
		process->runtimes->segment_generation = reader_get_segment_generation(process);
		process->detach_runtimes = detach_all_runtimes;
	}

	struct attachment **link = &process->runtimes->first;
	while (*link && (*link)->runtime_index < runtime_index)
		link = &(*link)->next;
	if (!*link || (*link)->runtime_index != runtime_index)
		return attach_runtime(process, mapping, runtime_index, link);
	if (is_match && runtime->add_mapping)
		runtime->add_mapping((*link)->state, process, mapping);
	return 0;
}

static void check_new_mappings(struct process *process)
{
	bool any_retry = false;
	array_for_each(mapping, &process->mappings) {
		bool needs_retry = false;
		for (unsigned int runtime_index = 0;
		     !mapping->runtimes_checked && runtime_index < RUNTIMES_MAX &&
		     runtime_table[runtime_index];
		     runtime_index++)
			if (!(process->table->runtime_settings->disabled_mask >> runtime_index & 1))
				needs_retry |= try_attach_runtime(process, mapping,
								  runtime_index) == -EAGAIN;
		mapping->runtimes_checked = !needs_retry;
		any_retry |= needs_retry;
	}
	process->has_unchecked_mappings = false;

	struct attachment_list *list = process->runtimes;
	if (!list)
		return;
	bool is_fast_retry = any_retry && list->retry_count++ < FAST_RETRY_COUNT;
	unsigned int delay_cycles = is_fast_retry ? 1 : RETRY_BACKOFF_CYCLES;
	list->next_retry_cycle = any_retry ? reader_get_poll_cycle(process) + delay_cycles : 0;
	if (is_fast_retry)
		reader_request_fast_poll(process);
}

static void begin_segment(struct process *process)
{
	process->runtimes->segment_generation = reader_get_segment_generation(process);
	array_for_each(diagnostic, &process->runtimes->diagnostics)
		segment_output_add_diagnostic(process->output, "%s", *diagnostic);
	for_each_attachment(attachment, process)
		if (attachment->runtime->invalidate_cache)
			attachment->runtime->invalidate_cache(attachment->state);
}

/* The BPF map evicts the settings of idle processes, so old settings are applied again. */
static void refresh_bpf_settings(struct process *process)
{
	for_each_attachment(attachment, process) {
		struct bpf_program_state *state = &attachment->bpf_state;
		if (state->program && (state->needs_retry || bpf_update_count - state->sequence >
								     PROGRAM_SETTINGS_MAX / 4))
			apply_bpf_setting(process, state);
	}
}

void runtime_prepare_process(struct process *process)
{
	struct attachment_list *list = process->runtimes;
	if (list && list->segment_generation != reader_get_segment_generation(process))
		begin_segment(process);
	if (list)
		refresh_bpf_settings(process);
	bool is_retry_due = list && list->next_retry_cycle &&
			    list->next_retry_cycle <= reader_get_poll_cycle(process);
	if ((process->has_unchecked_mappings || is_retry_due) && !process->is_quarantined)
		check_new_mappings(process);
}

size_t runtime_list_programs(const struct process *process,
			     struct runtime_program_use programs[PROGRAM_LIST_MAX])
{
	size_t program_count = 0;
	if (!process->runtimes)
		return 0;
	for_each_attachment(attachment, process) {
		const struct bpf_program_state *state = &attachment->bpf_state;
		if (state->program && program_count < PROGRAM_LIST_MAX)
			programs[program_count++] =
				(struct runtime_program_use){ state->program->name,
							      &state->setting };
	}
	return program_count;
}

void *runtime_get_parent_state(struct process *process, const struct runtime *runtime)
{
	const struct attachment *attachment = find_attachment(process, runtime);
	struct process *parent = process_get_fork_parent(process);
	struct attachment *source = find_attachment(parent, runtime);
	if (!attachment || !attachment->is_inherited || !source)
		return NULL;
	if (parent->runtimes->segment_generation != reader_get_segment_generation(parent))
		begin_segment(parent);
	/* The parent's caches can grow even if the parent has no samples. */
	if (runtime->get_memory_usage)
		lru_update_entry(&lru_lists[source->runtime_index], &source->lru_entry,
				 runtime->get_memory_usage(source->state));
	return source->state;
}

static void begin_walk(struct walk *walk)
{
	const struct sample *sample = walk->sample;
	for_each_attachment(attachment, walk->process) {
		const struct bpf_program_state *state = &attachment->bpf_state;
		attachment->probe_data = (struct probe_data){};
		for (size_t i = 0; state->program && i < sample->probe_data_count; i++)
			if (sample->probe_data[i].cookie == state->setting.cookie)
				attachment->probe_data = sample->probe_data[i];
	}
}

static enum step unwind_frame(struct walk *walk)
{
	for_each_attachment(attachment, walk->process) {
		const struct runtime *runtime = attachment->runtime;
		if (!runtime->unwind_frame)
			continue;
		walk->probe_data = &attachment->probe_data;
		enum step step = runtime->unwind_frame(attachment->state, walk);
		if (step != STEP_UNHANDLED)
			return step;
	}
	return STEP_UNHANDLED;
}

static void enforce_memory_limit(struct attachment *attachment)
{
	const struct runtime *runtime = attachment->runtime;
	struct lru_list *list = &lru_lists[attachment->runtime_index];
	lru_update_entry(list, &attachment->lru_entry,
			 runtime->get_memory_usage(attachment->state));
	for (struct lru_entry *oldest; (oldest = lru_evict_entry(list, runtime->memory_limit));)
		runtime->clear_cache(((struct attachment *)oldest)->state);
}

static void finish_walk(struct walk *walk)
{
	for_each_attachment(attachment, walk->process) {
		walk->probe_data = &attachment->probe_data;
		if (attachment->runtime->merge_frames && !walk->leaf_only)
			attachment->runtime->merge_frames(attachment->state, walk);
		if (attachment->runtime->get_memory_usage)
			enforce_memory_limit(attachment);
	}
}

const struct walk_hooks runtime_walk_hooks = { begin_walk, unwind_frame, finish_walk };
