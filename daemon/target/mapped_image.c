#include "daemon/target/mapped_image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/auxv.h>

#include "daemon/ipc/channel.h"
#include "daemon/ipc/status.h"
#include "daemon/target/overlay.h"
#include "daemon/target/process_table_state.h"
#include "libsym/key_cache.h"
#include "libsym/symbol_index.h"
#include "libutil/file.h"

#define VDSO_SIZE_MAX 65536
#define ANCESTORS_MAX 8
/* File timestamps come from a clock that advances only at timer ticks, which can be delayed. */
#define FILE_TIME_LAG_MAX_NS (50 * NSEC_PER_MSEC)

/*
 * Set @mapping->image to the image with the same path and the key @hash. Returns that image, or
 * NULL when out of memory.
 */
static struct image *switch_image(struct image_table *images, struct mapping *mapping,
				  uint64_t hash)
{
	struct image *old = mapping->image;
	mapping->image = image_get_by_hash(images, old->kind, old->path, &old->id, hash);
	image_put(images, old);
	return mapping->image;
}

/* Only @mapping is affected, because a later mapping of the file may be readable again. */
static void mark_mapping_unreadable(struct image_table *images, struct mapping *mapping)
{
	struct image *placeholder =
		switch_image(images, mapping, map_mix_hash(mapping->image->hash, 1));
	if (placeholder)
		placeholder->state =
			strncmp(placeholder->path, "/memfd:", 7) ? IMAGE_UNREADABLE : IMAGE_NOT_ELF;
}

static int save_vdso(struct process *process, const struct mapping *mapping)
{
	struct image_table *images = process->table->images;
	char name[NAME_MAX], key[BUILD_KEY_SIZE];
	if (mapping->image->state == IMAGE_READY) {
		snprintf(name, sizeof(name), "%s.elf", mapping->image->key);
		int fd = openat(images->symbols_dir_fd, name, O_RDONLY | O_CLOEXEC);
		if (fd >= 0)
			return fd;
	}

	/*
	 * All 64-bit processes share one vDSO. Use the recorder's copy, which no profiled process
	 * can have modified.
	 */
	uint8_t bytes[VDSO_SIZE_MAX];
	size_t size = mapping->end - mapping->start;
	const Elf64_Ehdr *local_vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
	if (mapping->start > UINT32_MAX && local_vdso)
		size = local_vdso->e_shoff + local_vdso->e_shnum * local_vdso->e_shentsize;
	else
		local_vdso = NULL;
	if (size > sizeof(bytes) ||
	    (!local_vdso && !process_read_memory(process, mapping->start, bytes, size)))
		return -EFAULT;
	const void *contents = local_vdso ?: (const void *)bytes;

	build_key_compute_from_bytes(contents, size, key);
	snprintf(name, sizeof(name), "%s.elf", key);
	if (utimensat(images->symbols_dir_fd, name, NULL, 0) < 0)
		file_replace(images->symbols_dir_fd, name, contents, size);
	int fd = openat(images->symbols_dir_fd, name, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/*
 * Return the pid of the nearest running ancestor. Its root directory can still give access to a
 * container's files after a short-lived process and its parent have exited.
 */
static uint32_t find_live_ancestor(const struct process *process)
{
	const struct process_table *processes = process->table;
	uint32_t pid = process->parent_pid;
	for (int i = 0; i < ANCESTORS_MAX; i++) {
		const struct process *ancestor = map_get_pointer(&processes->processes, pid);
		if (!ancestor || ancestor->is_multithreaded ||
		    (!ancestor->exit_ns && !map_get(&processes->pending_exit_pids, pid)))
			break;
		pid = ancestor->parent_pid;
	}
	return pid;
}

/* Open the file of @mapping. Returns a descriptor and sets *@match, or returns -errno. */
static int open_mapped_file(struct process *process, const struct mapping *mapping,
			    enum mapped_file_match *match)
{
	*match = MAPPED_FILE_STILL_MAPPED;
	if (mapping->image->kind == IMAGE_VDSO)
		return save_vdso(process, mapping);
	struct broker_request request = { .kind = BROKER_MAPPED_FILE,
					  .pid = process->proc_tid,
					  .parent_pid = find_live_ancestor(process),
					  .start = mapping->start,
					  .end = mapping->end,
					  .file_id = mapping->image->id };
	struct target_access *access = process->table->access;
	int fd, ret = access->send_request(access, &request, mapping->image->path, &fd);
	if (ret < 0)
		return ret;
	*match = ret;
	return fd;
}

int process_open_mapped_file(struct process *process, const struct mapping *mapping)
{
	enum mapped_file_match match;
	autoclose int fd = mapping->image ? open_mapped_file(process, mapping, &match) : -ENOENT;
	return fd >= 0 && match == MAPPED_FILE_COPIED_UP ? -ENOENT : take_fd(&fd);
}

/* Set image->state from @fd and, for an ELF file, the build id, build key and code segments. */
static void read_build_identity(const struct image_table *images, struct image *image, int fd)
{
	cleanup(elf_file_close) struct elf_file elf = {};
	char magic[SELFMAG];
	if (file_read_at(fd, magic, sizeof(magic), 0) < 0 || memcmp(magic, ELFMAG, SELFMAG) != 0) {
		image->state = IMAGE_NOT_ELF;
		return;
	}
	image->state = IMAGE_UNREADABLE;
	if (elf_file_open(&elf, fd) < 0)
		return;
	elf_file_get_build_id(&elf, image->build_id);
	if (key_cache_compute_key(images->symbols_dir_fd, fd,
				  image->kind == IMAGE_VDSO ? "" : image->build_id, image->key) < 0)
		return;
	/*
	 * Drop the key's owner suffix: the store's copy of the vDSO is owned by the recording user.
	 */
	if (image->kind == IMAGE_VDSO)
		image->key[build_key_get_base_length(image->key)] = 0;
	array_for_each(segment, &elf.segments) {
		struct elf_extent code = { segment->p_vaddr, segment->p_offset, segment->p_filesz };
		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) &&
		    !array_push(&image->code_segments, code))
			return;
	}
	image->state = IMAGE_READY;
}

static bool is_unchanged(const struct image *image, const struct stat *st)
{
	return image->state != IMAGE_UNRESOLVED && image->size == st->st_size &&
	       memcmp(&image->ctime, &st->st_ctim, sizeof(image->ctime)) == 0;
}

/*
 * A file's ctime also changes when it is renamed, linked or deleted, so a new ctime requires
 * comparing the build keys.
 */
static bool has_same_build(const struct image_table *images, const struct image *image, int fd,
			   const struct stat *st)
{
	if (image->state == IMAGE_UNRESOLVED || is_unchanged(image, st))
		return image->state != IMAGE_UNRESOLVED;
	struct image current = { .kind = image->kind };
	read_build_identity(images, &current, fd);
	array_free(&current.code_segments);
	return current.state == image->state && strcmp(current.key, image->key) == 0;
}

/* Record the metadata @st in @image, and take ownership of @fd, which may be -1. */
static void cache_file(struct image_table *images, struct image *image, int fd,
		       const struct stat *st)
{
	image->ctime = st->st_ctim;
	image->mtime = st->st_mtim;
	image->size = st->st_size;
	image->verified_ns = image->last_used_ns = images->scheduler->now_ns;
	if (image->state != IMAGE_READY || image->fd >= 0) {
		close(fd);
		return;
	}
	image->fd = fd;
	images->open_file_count++;
}

/*
 * Give @mapping a new image. The old image moves to another hash key and remains valid for its
 * other mappings.
 */
static struct image *replace_build(struct image_table *images, struct mapping *mapping)
{
	struct image *old = mapping->image;
	uint64_t hash = old->hash, old_build_hash = map_mix_hash(hash, (uintptr_t)old);
	if (!map_put_pointer(&images->images, old_build_hash, old))
		return NULL;
	map_remove(&images->images, hash);
	old->hash = old_build_hash;
	return switch_image(images, mapping, hash);
}

/* Return true if @file_time (CLOCK_REALTIME) is later than @time (CLOCK_MONOTONIC). */
static bool is_changed_after(const struct scheduler *scheduler, const struct timespec *file_time,
			     int64_t time)
{
	return file_time->tv_sec * NSEC_PER_SEC + file_time->tv_nsec >
	       time + scheduler->realtime_offset_ns;
}

/*
 * Return true if @fd, whose build has not been identified yet, has the contents that @mapping maps.
 */
static bool has_mapped_contents(struct process *process, const struct mapping *mapping, int fd,
				const struct stat *st, enum mapped_file_match match)
{
	if (match == MAPPED_FILE_STILL_MAPPED)
		return true;
	if (match != MAPPED_FILE_COPIED_UP &&
	    !is_changed_after(process->scheduler, &st->st_ctim, mapping->time))
		return true;
	if (match == MAPPED_FILE_SAME_INODE)
		return false;

	/* A JIT modifies its backing file continually, and no symbols are read from such a file. */
	cleanup(elf_file_close) struct elf_file elf = {};
	if (elf_file_open(&elf, fd) < 0)
		return match == MAPPED_FILE_OVERLAY;
	char build_id[ELF_BUILD_ID_SIZE];
	elf_file_get_build_id(&elf, build_id);
	return overlay_compare_contents(process, mapping, &elf, !*build_id) == CONTENT_EQUAL;
}

/*
 * If the kernel reports the overlay's device and inode numbers, mappings from before and after a
 * copy-up share one image. A mapping that was read from /proc may even predate the start of its
 * process. A ctime shortly before the mapping may also belong to a change that followed it.
 */
static bool is_mapped_overlay_build(struct process *process, struct mapping *mapping)
{
	const struct image *image = mapping->image;
	bool may_be_changed = is_changed_after(process->scheduler, &image->build_ctime,
					       mapping->earliest_time - FILE_TIME_LAG_MAX_NS);
	if (!may_be_changed && mapping->earliest_time == mapping->time)
		return true;
	const struct elf_file *elf = image_get_elf(process, mapping);
	enum content_comparison comparison = CONTENT_UNREADABLE;
	if (elf)
		comparison = overlay_compare_contents(process, mapping, elf,
						      may_be_changed && !*image->build_id);
	return may_be_changed ? comparison == CONTENT_EQUAL : comparison != CONTENT_DIFFERENT;
}

static bool verify_mapped_build(struct process *process, struct mapping *mapping)
{
	struct image_table *images = process->table->images;
	struct image *image = mapping->image;
	struct stat st;
	if (image->fd >= 0 && fstat(image->fd, &st) == 0 &&
	    has_same_build(images, image, image->fd, &st)) {
		cache_file(images, image, -1, &st);
		return true;
	}

	enum mapped_file_match match;
	autoclose int fd =
		process->is_quarantined ? -EPERM : open_mapped_file(process, mapping, &match);
	if (fd < 0 || fstat(fd, &st) < 0)
		return false;
	if (!has_same_build(images, image, fd, &st)) {
		if (!has_mapped_contents(process, mapping, fd, &st, match))
			return false;
		if (image->state != IMAGE_UNRESOLVED && !(image = replace_build(images, mapping)))
			return false;
		process->table->status->crash_context.image_hash = image->hash;
		read_build_identity(images, image, fd);
		image->build_ctime = st.st_ctim;
	}
	image->is_on_overlayfs |= match == MAPPED_FILE_OVERLAY || match == MAPPED_FILE_COPIED_UP;
	cache_file(images, image, take_fd(&fd), &st);
	return true;
}

static bool resolve_build(struct process *process, struct mapping *mapping)
{
	struct shared_status *status = process->table->status;
	const struct image *image = mapping->image;
	if (image->state == IMAGE_UNRESOLVED ||
	    (mapping->time > image->verified_ns && image->kind != IMAGE_VDSO)) {
		status->crash_context.image_hash = image->hash;
		if (status_is_image_quarantined(status, image->hash, process->scheduler->now_ns) ||
		    !verify_mapped_build(process, mapping))
			return false;
	}
	image = mapping->image;
	return !image->is_on_overlayfs || image->state != IMAGE_READY ||
	       is_mapped_overlay_build(process, mapping);
}

void image_resolve(struct process *process, struct mapping *mapping)
{
	struct image_table *images = process->table->images;
	mapping->is_resolved = true;
	if (mapping->image && !resolve_build(process, mapping) && mapping->image)
		mark_mapping_unreadable(images, mapping);
	if (process->table->status)
		process->table->status->crash_context.image_hash = 0;
}

/*
 * After an overlayfs copy-up, an open descriptor reads the new file. This is checked only once per
 * poll cycle, before the descriptor or headers of @image are borrowed.
 */
static void close_file_if_overwritten(struct image_table *images, struct image *image)
{
	if (!image->is_on_overlayfs || image->checked_cycle == images->scheduler->poll_cycle)
		return;
	image->checked_cycle = images->scheduler->poll_cycle;
	struct stat st;
	if (image->fd < 0)
		return;
	if (fstat(image->fd, &st) == 0 && has_same_build(images, image, image->fd, &st))
		cache_file(images, image, -1, &st);
	else
		image_close_file(images, image);
}

int image_get_fd(struct process *process, struct mapping *mapping)
{
	struct image_table *images = process->table->images;
	struct image *image = mapping->image;
	image->last_used_ns = images->scheduler->now_ns;
	if (process->is_quarantined)
		return -EPERM;
	if (process->table->status)
		process->table->status->crash_context.image_hash = image->hash;
	close_file_if_overwritten(images, image);
	if (image->fd >= 0)
		return image->fd;
	if (image->open_failed_cycle == images->scheduler->poll_cycle)
		return -ENOENT;

	enum mapped_file_match match;
	struct stat st;
	autoclose int fd = open_mapped_file(process, mapping, &match);
	if (fd < 0 || fstat(fd, &st) < 0 || !has_same_build(images, image, fd, &st)) {
		image->open_failed_cycle = images->scheduler->poll_cycle;
		return -ENOENT;
	}
	cache_file(images, image, take_fd(&fd), &st);
	return image->fd;
}

const struct elf_file *image_get_elf(struct process *process, struct mapping *mapping)
{
	struct image *image = mapping->image;
	int fd = image_get_fd(process, mapping);
	return fd >= 0 && (image->elf.elf || elf_file_open(&image->elf, fd) == 0) ? &image->elf
										  : NULL;
}

void image_add_to_segment(struct process *process, struct mapping *mapping)
{
	struct image_table *images = process->table->images;
	struct image *image = mapping->image;
	image->segment_generation = process->output->generation;
	image->first_frame = segment_output_intern_image(
		process->output,
		&(struct image_info){ image->kind, image->path, image->key, image->build_id });

	if (image->state == IMAGE_READY && !symbol_index_touch(images->symbols_dir_fd, image->key))
		image_request_index(process, mapping);
}

void image_request_index(struct process *process, struct mapping *mapping)
{
	struct image_table *images = process->table->images;
	struct image *image = mapping->image;
	/*
	 * The store's copy of the vDSO may also have been deleted. Reopening the image saves it
	 * again.
	 */
	if (image->kind == IMAGE_VDSO)
		image_close_file(images, image);
	struct channel_message request = { .kind = CHANNEL_INDEX, .pid = process->proc_tid };
	memcpy(request.build_key, image->key, sizeof(request.build_key));
	int fd = image_get_fd(process, mapping);
	request.mtime = image->mtime;
	request.file_size = image->kind == IMAGE_VDSO ? 0 : image->size;
	if (fd >= 0)
		channel_send_message(images->supervisor_fd, &request, image->path, fd);
}

bool mapping_get_load_bias(struct process *process, struct mapping *mapping, uint64_t *bias)
{
	const struct image *image = mapping_get_image(process, mapping);
	if (!image)
		return false;
	array_for_each(code, &image->code_segments) {
		if (mapping_overlaps_file_range(mapping, code->offset, code->size)) {
			*bias = mapping->start - mapping->offset + code->offset - code->address;
			return true;
		}
	}
	return false;
}

uint64_t mapping_get_frame(struct process *process, struct mapping *mapping, uint64_t address)
{
	if (!mapping)
		return 0;
	if (!mapping_is_anonymous(process, mapping)) {
		if (mapping->image->segment_generation != process->output->generation)
			image_add_to_segment(process, mapping);
		return mapping->image->first_frame +
		       ((address - mapping->start + mapping->offset) & FRAME_OFFSET_MASK);
	}
	if (mapping->segment_generation != process->output->generation) {
		char name[96];
		snprintf(name, sizeof(name), "anon (tgid:%u range:0x%" PRIx64 "-0x%" PRIx64 ")",
			 process->pid, mapping->start, mapping->end - 1);
		mapping->first_frame = segment_output_intern_image(
			process->output, &(struct image_info){ IMAGE_ANON, name, "", "" });
		mapping->segment_generation = process->output->generation;
	}
	return mapping->first_frame + ((address - mapping->start) & FRAME_OFFSET_MASK);
}
