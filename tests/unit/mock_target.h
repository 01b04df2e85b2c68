/* The recorder's components without a supervisor, for tests of the code that reads processes. */
#ifndef MOCK_TARGET_H
#define MOCK_TARGET_H
#include "daemon/runtime/settings.h"
#include "daemon/target/broker_client.h"
#include "daemon/target/process_table.h"

struct mock_target {
	struct scheduler scheduler;
	struct segment_output output;
	struct broker_client broker;
	struct image_table images;
	struct runtime_settings runtime_settings;
	struct process_table table;
};

/* Connect the components of @target. Every broker request fails. @writer may be NULL. */
static inline void mock_target_init(struct mock_target *target, struct writer *writer)
{
	*target = (struct mock_target){
		.output = { .writer = writer, .generation = 1 },
		.images = { .scheduler = &target->scheduler,
			    .symbols_dir_fd = -1,
			    .supervisor_fd = -1 },
		.table = { .scheduler = &target->scheduler,
			   .output = &target->output,
			   .images = &target->images,
			   .runtime_settings = &target->runtime_settings },
	};
	target->table.access = broker_client_init(&target->broker, -1);
}

/* Return a process, outside the table, whose memory is the file @memory_fd. */
static inline struct process mock_target_make_process(struct mock_target *target, int memory_fd)
{
	return (struct process){ .table = &target->table,
				 .scheduler = &target->scheduler,
				 .output = &target->output,
				 .memory_fd = memory_fd };
}

#endif
