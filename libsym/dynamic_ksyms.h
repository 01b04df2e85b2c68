/* Symbols of dynamically loaded kernel code: modules, BPF programs and trampolines. */
#ifndef DYNAMIC_KSYMS_H
#define DYNAMIC_KSYMS_H
#include "libutil/pool.h"

struct dynamic_ksym {
	uint64_t start, size;
	const char *name, *image_name; /* for example "[ext4]" */
	/* before this time, the address may have belonged to another module */
	int64_t valid_since_ns;
	uint32_t segment_generation;
	uint64_t base_frame;
};

struct dynamic_ksym_list {
	ARRAY(struct dynamic_ksym) entries; /* sorted by address */
};

struct kernel_module {
	char image_name[64];
	uint64_t start, size;
	int64_t first_seen_ns; /* time when the module was first listed */
};

struct kernel_module_list {
	ARRAY(struct kernel_module) entries;
};

/* The symbols and modules of the running kernel. Zero-initialize before use. */
struct dynamic_ksyms {
	struct dynamic_ksym_list kallsyms_symbols; /* from kallsyms, which is read on first use */
	struct pool names;
	/* from perf ksymbol records; each owns its name */
	struct dynamic_ksym_list perf_symbols;
	struct kernel_module_list modules;
	bool is_up_to_date; /* the modules have not changed since kallsyms was read */
	int64_t kallsyms_read_ns, modules_read_ns;
	uint64_t checked_poll_cycle, uevent_sequence;
};

void dynamic_ksyms_free(struct dynamic_ksyms *ksyms);

/*
 * Replace the kallsyms symbols by parsing @kallsyms and @modules, the contents of /proc/kallsyms
 * and /proc/modules.
 */
void dynamic_ksyms_load_kallsyms(struct dynamic_ksyms *ksyms, const char *kallsyms,
				 const char *modules);

/* Apply a perf ksymbol record: add the symbol @name at @start, or remove it if @name is NULL. */
void dynamic_ksyms_apply_record(struct dynamic_ksyms *ksyms, uint64_t start, uint64_t size,
				const char *name);

/* Return the symbol that contains @address, or NULL. */
struct dynamic_ksym *dynamic_ksyms_find_symbol(struct dynamic_ksyms *ksyms, uint64_t address);

/* Return the symbol in @symbols that contains @address, or NULL. */
struct dynamic_ksym *dynamic_ksyms_find_in_list(const struct dynamic_ksym_list *symbols,
						uint64_t address);

/* Update the module list from @modules, the contents of /proc/modules as read by @time_ns. */
void dynamic_ksyms_update_modules(struct dynamic_ksyms *ksyms, const char *modules,
				  int64_t time_ns);

#endif
