#include "daemon/supervisor/malloc_program.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <signal.h>

#include "daemon/bpf/objects.h"
#include "daemon/supervisor/bpf_objects.h"
#include "daemon/supervisor/hooks.h"
#include "libutil/map.h"

#define BATCH_SIZE 4096
#define RESEND_RUNS_MAX 4096

enum process_state {
	PROCESS_EXISTS = 1,
	PROCESS_IS_REAPED,
};

int malloc_program_load(const struct hooks *hooks, struct bpf_object **result)
{
	cleanup(bpf_object__close_p) struct bpf_object *object = bpf_objects_open(
		&(struct embedded_object){ .bytes = malloc_object, .size = sizeof(malloc_object) });
	if (!object)
		return -errno;
	int ret = hooks_share_maps(hooks, object);
	if (ret == 0)
		ret = bpf_object__load(object);
	if (ret == 0)
		*result = take_ptr(&object);
	return ret;
}

int malloc_program_set_period(const struct bpf_object *object, uint64_t period_bytes)
{
	return bpf_map_update_elem(bpf_object__find_map_fd_by_name(object, "periods"),
				   &(uint32_t){}, &period_bytes, BPF_ANY);
}

int malloc_program_add_site(const struct bpf_object *object, uint32_t event_index,
			    const struct malloc_site *site)
{
	uint32_t key = malloc_make_site_key(event_index, site->file_offset);
	return bpf_map_update_elem(bpf_object__find_map_fd_by_name(object, "sites"), &key, site,
				   BPF_ANY);
}

void malloc_program_resend_lost_frees(const struct bpf_object *object)
{
	int program_fd =
		bpf_program__fd(bpf_object__find_program_by_name(object, "resend_lost_frees"));
	for (int i = 0; i < RESEND_RUNS_MAX; i++) {
		LIBBPF_OPTS(bpf_test_run_opts, options);
		if (bpf_prog_test_run_opts(program_fd, &options) < 0 || !options.retval)
			return;
	}
}

/* @states caches the results by pid. */
static bool is_process_reaped(struct map *states, uint32_t pid)
{
	enum process_state state = map_get(states, pid);
	if (!state) {
		state = kill(pid, 0) < 0 && errno == ESRCH ? PROCESS_IS_REAPED : PROCESS_EXISTS;
		map_put(states, pid, state);
	}
	return state == PROCESS_IS_REAPED;
}

void malloc_program_delete_stale_blocks(const struct bpf_object *object)
{
	int map_fd = bpf_object__find_map_fd_by_name(object, "blocks");
	autofree struct malloc_block_key *keys = calloc(BATCH_SIZE, sizeof(*keys));
	autofree struct malloc_block *blocks = calloc(BATCH_SIZE, sizeof(*blocks));
	cleanup(map_free) struct map states = {};
	uint32_t next_bucket = 0;
	for (int ret = 0; keys && blocks && ret == 0;) {
		uint32_t block_count = BATCH_SIZE;
		ret = bpf_map_lookup_batch(map_fd, &next_bucket, &next_bucket, keys, blocks,
					   &block_count, NULL);
		/* The last batch ends with -ENOENT. */
		for (uint32_t i = 0; (ret == 0 || ret == -ENOENT) && i < block_count; i++)
			if (is_process_reaped(&states, blocks[i].pid))
				bpf_map_delete_elem(map_fd, &keys[i]);
	}
}
