/*
 * Tracks all processes from the kernel's perf records, which must be supplied in timestamp order.
 */
#ifndef PROCESS_TABLE_H
#define PROCESS_TABLE_H
#include "daemon/target/process.h"
#include "daemon/target/process_table_state.h"

struct procfs_mapping;
struct procfs_stat;
struct sample;

/*
 * Return the process @pid, reading it from /proc if it is not in the table. Returns NULL when out
 * of memory.
 */
struct process *process_table_get(struct process_table *table, uint32_t pid);

/*
 * Return the process of @sample and set *@thread to its thread. If records were lost, the process
 * is reread from /proc. Returns NULL when out of memory.
 */
struct process *process_table_get_for_sample(struct process_table *table,
					     const struct sample *sample, struct thread **thread);

/* Read /proc/@pid/stat into @stat through the broker. Returns false on failure. */
bool process_table_read_stat(struct process_table *table, uint32_t pid, struct procfs_stat *stat);

/* Cache @path as the path of the cgroup @id, for processes that exit before /proc can be read. */
void process_table_set_cgroup_path(struct process_table *table, uint64_t id, const char *path);

/* Remove the process @pid if it is in the table. */
void process_table_remove(struct process_table *table, uint32_t pid);

/* Handlers for PERF_RECORD_FORK, PERF_RECORD_COMM, PERF_RECORD_MMAP2 and PERF_RECORD_EXIT. */
void process_table_handle_fork(struct process_table *table, uint32_t pid, uint32_t tid,
			       uint32_t parent_pid, uint32_t parent_tid, int64_t time);
void process_table_handle_comm(struct process_table *table, uint32_t pid, uint32_t tid,
			       const char *comm, bool is_exec, int64_t time);
void process_table_handle_mmap(struct process_table *table, uint32_t pid,
			       const struct procfs_mapping *proc_mapping, int64_t time);
void process_table_handle_exit(struct process_table *table, uint32_t pid, uint32_t tid,
			       int64_t time);

/*
 * Remove the threads and processes whose exit grace period has expired. Call it only between
 * samples.
 */
void process_table_remove_exited(struct process_table *table);

/* Mark as exited the processes whose exit records were lost. Call it only between samples. */
void process_table_detect_lost_exits(struct process_table *table);

/*
 * If the total mapping count exceeds its limit, free the longest mapping lists, which are reread on
 * demand. Call it only between samples.
 */
void process_table_enforce_mapping_limit(struct process_table *table);

/*
 * Close the /proc/PID/mem descriptors last used before @idle_since. Call it only between samples.
 */
void process_table_close_idle_files(struct process_table *table, int64_t idle_since);

void process_table_free(struct process_table *table);

#endif
