/* The machine's CPUs and their performance monitoring units, from sysfs. */
#ifndef CPUS_H
#define CPUS_H
#include <stdint.h>

#define CPUS_MAX 8192
#define CPUS_ONLINE "/sys/devices/system/cpu/online"
#define CPUS_PRESENT "/sys/devices/system/cpu/present"
#define PMUS_DIR "/sys/bus/event_source/devices"

struct error;

struct cpu_list {
	uint64_t bits[CPUS_MAX / 64];
};

static inline bool cpus_is_in_list(const struct cpu_list *list, uint32_t cpu)
{
	return list->bits[cpu / 64] >> cpu % 64 & 1;
}

/* Parse @text, a CPU list such as `0-3,8`, into @list. Returns false if it is malformed. */
bool cpus_parse_list(const char *text, struct cpu_list *list);
/* Read the CPU list in the file @path into @list. Returns 0 or -errno. */
int cpus_read_list(const char *path, struct cpu_list *list, struct error *err);

/* Return the perf event type of the PMU of @cpu in @pmus_dir on a hybrid processor; otherwise 0. */
uint32_t cpus_get_hybrid_pmu(const char *pmus_dir, uint32_t cpu);

/*
 * Return the integer in the /proc or /sys file @path, or @default_value if it is unreadable or
 * empty.
 */
int64_t cpus_read_number(const char *path, int64_t default_value);

/* Set @model and *@mhz to the first CPU's model name and frequency, or to "" and 0 if unknown. */
void cpus_read_model(char *model, unsigned int model_size, uint32_t *mhz);

#endif
