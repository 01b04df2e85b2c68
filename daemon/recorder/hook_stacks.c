#include "daemon/recorder/hook_stacks.h"

#include <stdio.h>

#include "daemon/recorder/followed.h"

#define FRAME_CLASSES_MAX 16384

enum frame_class {
	CLASS_ORDINARY = 1,
	CLASS_HOOK,	 /* the BPF program, or the tracing code that calls it */
	CLASS_INTERRUPT, /* the outermost function of a hardware or software interrupt's handler */
};

static const struct {
	const char *prefix;
	enum frame_class class;
} class_prefixes[] = {
	{ "bpf_", CLASS_HOOK },
	{ "__bpf_", CLASS_HOOK },
	{ "__traceiter_", CLASS_HOOK },
	{ "__trace_", CLASS_HOOK },
	{ "trace_", CLASS_HOOK },
	{ "finish_task_switch", CLASS_HOOK },
	{ "handle_softirqs", CLASS_INTERRUPT },
	{ "__do_softirq", CLASS_INTERRUPT },
	{ "asm_sysvec_", CLASS_INTERRUPT },
	{ "asm_common_interrupt", CLASS_INTERRUPT },
	{ "asm_spurious_interrupt", CLASS_INTERRUPT },
	{ "asm_exc_nmi", CLASS_INTERRUPT },
	{ "exc_xen_hypervisor_callback", CLASS_INTERRUPT },
	{ "fred_extint", CLASS_INTERRUPT },
	{ "fred_sysvec_", CLASS_INTERRUPT },
	{ "common_interrupt", CLASS_INTERRUPT },
};

static enum frame_class find_frame_class(const struct kernel_info *kernel, uint64_t return_address)
{
	struct index_symbol symbol;
	if (!kernel->index)
		return CLASS_ORDINARY;
	/* The JIT-compiled program is outside the kernel's text. */
	if (!symbol_index_find_function(kernel->index,
					return_address - 1 - kernel->regions[0].address, &symbol))
		return CLASS_HOOK;
	for (size_t i = 0; i < ARRAY_SIZE(class_prefixes); i++)
		if (strncmp(symbol.name, class_prefixes[i].prefix,
			    strlen(class_prefixes[i].prefix)) == 0)
			return class_prefixes[i].class;
	return CLASS_ORDINARY;
}

static enum frame_class get_frame_class(struct hook_stacks *stacks, uint64_t return_address)
{
	enum frame_class class = map_get(&stacks->frame_classes, return_address);
	if (class)
		return class;
	if (stacks->frame_classes.count == FRAME_CLASSES_MAX)
		map_free(&stacks->frame_classes);
	class = find_frame_class(stacks->processor->kernel->info, return_address);
	map_put(&stacks->frame_classes, return_address, class);
	return class;
}

/* Return the number of innermost kernel frames of @event that are not a part of its stack. */
static size_t count_hook_frames(struct hook_stacks *stacks, const struct hook_event *event)
{
	size_t frame_count = 0;
	for (size_t i = 0; i + 1 < event->kernel_depth; i++) {
		uint64_t address = event->kernel_stack[i];
		if (event->type == HOOK_EVENT_CLAIMED
			    ? !address
			    : get_frame_class(stacks, address) == CLASS_HOOK)
			frame_count = i + 1;
		else if (event->type !=
			 HOOK_EVENT_MEMORY) /* two hooks, with a fault between them */
			break;
	}
	return frame_count;
}

void hook_stacks_begin_event(struct hook_stacks *stacks, const struct hook_event *event)
{
	struct sample *sample = &stacks->sample;
	sample->time = event->time;
	sample->pid = event->task.pid;
	sample->tid = event->task.tid;
	sample->cpu = event->cpu;
	sample->uid = event->uid;
	sample->cgroup_id = event->cgroup_id;
	sample->event = STORE_EVENTS_MAX;
	sample->ip = event->thread.regs.ip;
	sample->in_kernel = event->type != HOOK_EVENT_MEMORY || !(event->flags & HOOK_HAS_CONTEXT);
	sample->range_count = sample->probe_data_count = sample->word_size = 0;
	if (event->flags & HOOK_HAS_CONTEXT)
		sample->word_size = regs_convert_user_regs(&sample->regs, &event->thread.regs);

	size_t first_index = count_hook_frames(stacks, event);
	sample->kernel_callchain = (const uint64_t *)event->kernel_stack + first_index;
	sample->kernel_depth = event->kernel_depth - first_index;
}

bool hook_stacks_is_target(struct hook_stacks *stacks)
{
	return !run_scope_is_per_task(stacks->processor->run->scope) ||
	       followed_accept_sample(stacks->processor->table, &stacks->sample);
}

bool hook_stacks_intern_thread(struct hook_stacks *stacks, const struct hook_event *event,
			       struct interned_stack *stack)
{
	struct sample *sample = &stacks->sample;
	/* An incomplete set of records could give a stack that lacks only its managed frames. */
	bool lacks_memory = sample->word_size && !(event->flags & HOOK_HAS_MEMORY);
	if (lacks_memory && sample->in_kernel)
		sample->word_size = 0;
	else if (lacks_memory)
		sample->range_count = sample->probe_data_count = 0;
	if (!sample_processor_intern_stack(stacks->processor, sample, stack))
		return false;
	stack->is_truncated |= lacks_memory;
	return true;
}

bool hook_stacks_intern_waiter(struct hook_stacks *stacks, const struct hook_event *event,
			       struct wait_info *info)
{
	struct interned_stack stack;
	if (!hook_stacks_intern_thread(stacks, event, &stack))
		return false;
	*info = (struct wait_info){ .task = stack.task,
				    .stack = stack.node,
				    .cpu = event->cpu,
				    .kind = event->kind,
				    .object = event->object,
				    .is_truncated = stack.is_truncated };
	return true;
}

/* Intern the sample's kernel frames alone. Returns the innermost node, or 0 on failure. */
static uint32_t intern_kernel_stack(struct hook_stacks *stacks)
{
	struct sample_processor *processor = stacks->processor;
	size_t frame_count = kernel_resolve_stack(processor->kernel, &stacks->sample,
						  processor->frames, HOOK_KERNEL_DEPTH_MAX)
				     .frame_count;
	long node = 0;
	while (frame_count && node >= 0)
		node = writer_intern_node(processor->table->output->writer, node,
					  processor->frames[--frame_count]);
	return MAX(node, 0);
}

/* Of a task outside the recording's target, only the name is stored. */
static long intern_outside_task(struct hook_stacks *stacks, const struct hook_task *task)
{
	char name[sizeof(task->comm) + 1];
	snprintf(name, sizeof(name), "%.*s", (int)sizeof(task->comm), task->comm);
	return writer_intern_task(stacks->processor->table->output->writer,
				  &(struct task_info){ .tgid = task->pid,
						       .tid = task->tid,
						       .uid = UINT32_MAX,
						       .comm = name,
						       .thread_name = name,
						       .cgroup = "" });
}

static struct waker intern_waking_task(struct hook_stacks *stacks, const struct hook_event *event)
{
	struct interned_stack stack;
	if (stacks->processor->run->scope == SCOPE_MACHINE ||
	    (event->flags & HOOK_HAS_MEMORY && hook_stacks_is_target(stacks))) {
		if (!hook_stacks_intern_thread(stacks, event, &stack))
			return (struct waker){};
		return (struct waker){ WAKER_TASK, stack.is_truncated, stack.task, stack.node };
	}
	long task = intern_outside_task(stacks, &event->task);
	if (task < 0)
		return (struct waker){};
	return (struct waker){ WAKER_TASK, stacks->sample.word_size != 0, task,
			       intern_kernel_stack(stacks) };
}

struct waker hook_stacks_intern_waker(struct hook_stacks *stacks, const struct hook_event *event)
{
	struct sample *sample = &stacks->sample;
	for (size_t i = 0; i < sample->kernel_depth; i++) {
		if (get_frame_class(stacks, sample->kernel_callchain[i]) != CLASS_INTERRUPT)
			continue;
		sample->kernel_depth = i + 1;
		return (struct waker){ .kind = WAKER_INTERRUPT,
				       .stack = intern_kernel_stack(stacks) };
	}
	/* Only a named and complete kernel stack shows that no interrupt is involved. */
	struct kernel *kernel = stacks->processor->kernel;
	if (!kernel->info->index || !sample->kernel_depth ||
	    !kernel_is_entry_point(kernel, sample->kernel_callchain[sample->kernel_depth - 1] - 1))
		return (struct waker){};
	return intern_waking_task(stacks, event);
}

struct waker hook_stacks_intern_cpu_holder(struct hook_stacks *stacks,
					   const struct hook_event *event)
{
	struct sample_processor *processor = stacks->processor;
	const struct hook_task *holder = &event->cpu_holder;
	if (event->is_cpu_idle)
		return (struct waker){ .kind = WAKER_IDLE_CPU };
	long task;
	if (processor->run->scope == SCOPE_MACHINE ||
	    (run_scope_is_per_task(processor->run->scope) &&
	     map_get(&processor->table->processes, holder->pid))) {
		/* With a word size, pid 0 is a task outside the pid namespace. */
		struct sample sample = {
			.time = event->time, .pid = holder->pid, .tid = holder->tid, .word_size = 8
		};
		task = sample_processor_intern_task(processor, &sample);
	} else {
		task = intern_outside_task(stacks, holder);
	}
	return task < 0 ? (struct waker){}
			: (struct waker){ .kind = WAKER_CPU_HOLDER, .task = task };
}
