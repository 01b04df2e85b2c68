#include "daemon/supervisor/cpus.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define FILE_SIZE_MAX 65536

DEFINE_CLEANUP(FILE *, fclose)

bool cpus_parse_list(const char *text, struct cpu_list *list)
{
	*list = (struct cpu_list){};
	while (isdigit((unsigned char)*text)) {
		char *end;
		unsigned long first = strtoul(text, &end, 10), last = first;
		if (*end == '-')
			last = strtoul(end + 1, &end, 10);
		if (first > last || last >= CPUS_MAX)
			return false;
		for (unsigned long cpu = first; cpu <= last; cpu++)
			list->bits[cpu / 64] |= 1ULL << cpu % 64;
		text = end + (*end == ',');
	}
	return !*text || *text == '\n';
}

int cpus_read_list(const char *path, struct cpu_list *list, struct error *err)
{
	cleanup(buffer_free) struct buffer text = {};
	int ret = file_read_path(AT_FDCWD, path, &text, FILE_SIZE_MAX);
	if (ret < 0)
		return error_sys(err, -ret, "cannot read %s", path);
	if (!cpus_parse_list(buffer_get_text(&text), list))
		return error_set(err, EINVAL, "%s is not a list of up to %d CPUs", path, CPUS_MAX);
	return 0;
}

int64_t cpus_read_number(const char *path, int64_t default_value)
{
	cleanup(buffer_free) struct buffer text = {};
	if (file_read_path(AT_FDCWD, path, &text, FILE_SIZE_MAX) < 0 || !text.size)
		return default_value;
	return strtoll(buffer_get_text(&text), NULL, 10);
}

uint32_t cpus_get_hybrid_pmu(const char *pmus_dir, uint32_t cpu)
{
	static const char *const pmu_names[] = { "cpu_core", "cpu_atom", "cpu_lowpower" };
	for (size_t i = 0; i < ARRAY_SIZE(pmu_names); i++) {
		char path[PATH_MAX];
		struct cpu_list list;
		snprintf(path, sizeof(path), "%s/%s/cpus", pmus_dir, pmu_names[i]);
		if (cpus_read_list(path, &list, NULL) < 0 || !cpus_is_in_list(&list, cpu))
			continue;
		snprintf(path, sizeof(path), "%s/%s/type", pmus_dir, pmu_names[i]);
		return cpus_read_number(path, 0);
	}
	return 0;
}

void cpus_read_model(char *model, unsigned int model_size, uint32_t *mhz)
{
	*model = 0;
	*mhz = 0;
	cleanup(fclose_p) FILE *file = fopen("/proc/cpuinfo", "re");
	for (char line[256]; file && !*mhz && fgets(line, sizeof(line), file);) {
		const char *value = strstr(line, ": ");
		if (value && strncmp(line, "model name", 10) == 0)
			snprintf(model, model_size, "%.*s", (int)strcspn(value + 2, "\n"),
				 value + 2);
		else if (value && strncmp(line, "cpu MHz", 7) == 0)
			*mhz = strtod(value + 2, NULL) + 0.5;
	}
}
