#include "daemon/supervisor/events_pfm.h"

#include <dlfcn.h>
#include <linux/perf_event.h>
#include <perfmon/pfmlib.h>
#include <string.h>

#include "libutil/error.h"

#define LIBPFM_SONAME "libpfm.so.4"
#define UNIT_MASK_SHIFT 8

/* A copy of pfm_perf_encode_arg_t, whose header conflicts with <linux/perf_event.h>. */
struct encoding_request {
	struct perf_event_attr *attr;
	char **full_name;
	size_t size;
	int index, cpu, flags, padding;
};

#define FUNCTIONS(ROW)                                                                             \
	ROW(initialize)                                                                            \
	ROW(get_pmu_info)                                                                          \
	ROW(get_os_event_encoding)                                                                 \
	ROW(get_event_info) ROW(get_event_attr_info) ROW(get_event_next) ROW(strerror)
#define FIELD(name) typeof(pfm_##name) *name;
#define LOAD_SYMBOL(name) &&(pfm.name = dlsym(library, "pfm_" #name))

static struct {
	FUNCTIONS(FIELD)
} pfm;

/* Relocating libpfm's tables dirties megabytes of private memory, so load it only on demand. */
static bool load_libpfm(void)
{
	void *library = dlopen(LIBPFM_SONAME, RTLD_NOW);
	return library FUNCTIONS(LOAD_SYMBOL) && pfm.initialize() == PFM_SUCCESS;
}

/* Set @info to the first present core PMU from index *@pmu on, and advance *@pmu past it. */
static bool find_next_core_pmu(int *pmu, pfm_pmu_info_t *info)
{
	while (*pmu < PFM_PMU_MAX) {
		*info = (pfm_pmu_info_t){ .size = sizeof(*info) };
		if (pfm.get_pmu_info((*pmu)++, info) == PFM_SUCCESS && info->is_present &&
		    info->type == PFM_PMU_TYPE_CORE)
			return true;
	}
	return false;
}

static int add_encoding(const struct event_spec *spec, const char *pmu, struct event *event)
{
	char name[512];
	snprintf(name, sizeof(name), "%s%s%s%s%s", pmu, *pmu ? "::" : "", spec->name,
		 *spec->mask_name ? ":" : "", spec->mask_name);
	struct perf_event_attr attr = { .size = sizeof(attr) };
	struct encoding_request request = { .attr = &attr, .size = sizeof(request) };
	int ret = pfm.get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &request);
	if (ret != PFM_SUCCESS || event->encoding_count == EVENT_ENCODINGS_MAX)
		return ret;

	if (attr.type == PERF_TYPE_RAW || attr.type >= PERF_TYPE_MAX) {
		if (spec->unit_mask)
			attr.config = (attr.config & ~(0xffULL << UNIT_MASK_SHIFT)) |
				      spec->unit_mask << UNIT_MASK_SHIFT;
		event->unit_mask = attr.config >> UNIT_MASK_SHIFT & 0xff;
	}
	event->encodings[event->encoding_count++] =
		(struct event_encoding){ attr.type, attr.config, attr.config1 };
	pfm_event_info_t info = { .size = sizeof(info) };
	if (pfm.get_event_info(request.index, PFM_OS_PERF_EVENT, &info) == PFM_SUCCESS)
		snprintf(event->description, sizeof(event->description), "%s", info.desc);
	return ret;
}

int events_pfm_find_event(const struct event_spec *spec, struct event *event, struct error *err)
{
	if (!load_libpfm())
		return error_set(err, ELIBACC,
				 "the event '%s' needs " LIBPFM_SONAME "; install libpfm4",
				 spec->name);
	pfm_pmu_info_t info;
	for (int pmu = 0; !strstr(spec->name, "::") && find_next_core_pmu(&pmu, &info);)
		add_encoding(spec, info.name, event);

	int ret = event->encoding_count ? PFM_SUCCESS : add_encoding(spec, "", event);
	if (ret == PFM_ERR_NOTFOUND)
		return -ENOENT;
	if (ret != PFM_SUCCESS)
		return error_set(err, EINVAL, "event '%s': %s; see sysprofd --list-events",
				 spec->name, pfm.strerror(ret));
	return 0;
}

static void print_event(FILE *out, int index)
{
	pfm_event_info_t event = { .size = sizeof(event) };
	if (pfm.get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
		return;
	fprintf(out, "  %-34s %s\n", event.name, event.desc);
	for (int i = 0; i < event.nattrs; i++) {
		pfm_event_attr_info_t mask = { .size = sizeof(mask) };
		if (pfm.get_event_attr_info(index, i, PFM_OS_NONE, &mask) == PFM_SUCCESS &&
		    mask.type == PFM_ATTR_UMASK)
			fprintf(out, "    0x%02llx %-27s %s\n", (unsigned long long)mask.code,
				mask.name, mask.desc);
	}
}

void events_pfm_print_events(FILE *out)
{
	pfm_pmu_info_t info;
	for (int pmu = 0; (pmu || load_libpfm()) && find_next_core_pmu(&pmu, &info);) {
		fprintf(out, "\nEvents of %s (%s), with their unit masks:\n", info.desc, info.name);
		for (int index = info.first_event; index != -1; index = pfm.get_event_next(index))
			print_event(out, index);
	}
}
