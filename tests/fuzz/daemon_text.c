/* Fuzzes the daemon's text parsers: configuration, event specifications, /proc and sysfs. */
#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/events.h"
#include "daemon/supervisor/options.h"
#include "daemon/target/kernel_modules.h"
#include "libutil/error.h"
#include "libutil/procfs.h"
#include "tests/fuzz/fuzz.h"

static void parse_settings(const uint8_t *data, size_t size, const char *text)
{
	struct error err = {};
	cleanup(options_free) struct options options = {};
	if (options_parse_config(&options, "file", data, size, &err) < 0)
		fuzz_require(strncmp(err.message, "file", 4) == 0 && !strchr(err.message, '\n'));
	fuzz_require(options.events.count <= STORE_EVENTS_MAX);

	struct event_spec spec;
	if (event_split_spec(text, &spec, &err) == 0)
		fuzz_require(*spec.name && (spec.includes_kernel || spec.includes_user));
	int64_t milliseconds;
	int ret = units_parse_duration(text, &milliseconds, &err);
	if (ret == 0)
		fuzz_require(milliseconds >= 0);
	int64_t unambiguous;
	if (units_parse_unambiguous_duration(text, &unambiguous, &err) == 0)
		fuzz_require(ret == 0 && unambiguous == milliseconds &&
			     strpbrk(text, "smhdwySMHDWY"));
}

static void parse_kernel_files(char *text)
{
	struct cpu_list cpus;
	cpus_parse_list(text, &cpus);
	struct procfs_stat stat;
	if (procfs_parse_stat(text, &stat))
		fuzz_require(strlen(stat.comm) < sizeof(stat.comm));
	struct procfs_schedstat schedstat = {};
	if (!procfs_parse_schedstat(text, &schedstat))
		fuzz_require(!schedstat.run_delay_ns && !schedstat.timeslice_count);
	struct procfs_cpu_times times = {};
	if (!procfs_parse_cpu_times(text, &times))
		fuzz_require(!times.busy_ticks && !times.steal_ticks);
	uint64_t number;
	procfs_parse_status_number(text, "NStgid", INT32_MAX, &number);
	autofree char *cgroup = procfs_parse_cgroup(text);
	fuzz_require(*cgroup && !strchr(cgroup, '\n'));

	cleanup(dynamic_ksyms_free) struct dynamic_ksyms code = {};
	dynamic_ksyms_load_kallsyms(&code, text, text);
	array_for_each(symbol, &code.kallsyms_symbols.entries)
		fuzz_require(!symbol->size ||
			     dynamic_ksyms_find_symbol(&code, symbol->start) == symbol);

	for (struct procfs_mapping mapping; procfs_parse_next_code_mapping(&text, &mapping);)
		fuzz_require(!strchr(mapping.path, '\n'));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	autofree char *text = strndup((const char *)data, size);
	parse_settings(data, size, text);
	parse_kernel_files(text);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	static const char *const seeds[] = {
		"# comment\r\nFrequency = 199 # fast\nevent: "
		"cpu-clock,faults\nno_bpf\nsession='a'\n",
		"sched:sched_switch:10:0x1:1:0",
		"1h 30.5min",
		"1y 6mo 2w 3h30m",
		"0-3,8,10-11\n",
		"2597601 8274733 6\n",
		"cpu  25 5 8 76 2 0 5 3 0 0\ncpu0 12 2 4 40 1 0 1 1 0 0\n",
		"7 (a) b) S 1 7 7 0 -1 4194304 1 0 0 0 3 4 0 0 20 0 2 0 9 9 9 9 4096 8192 65536 0 "
		"0",
		"Name:\tx\nNStgid:\t70\t1\n9:name=systemd:/a.slice\n0::/b\n",
		("ffffffffc0001000 t f\t[m]\nffffffffc0001040 T g\t[m]\nffffffffc0009000 t "
		 "b\t[bpf]\n"
		 "m 8192 0 - Live 0xffffffffc0001000\n"),
		"400000-401000 r-xp 00001000 fe:00 12   /a b (deleted)\n7000-8000 rwxp 0 00:00 0 "
		"\n",
	};
	for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
		add(seeds[i], strlen(seeds[i]));
}
