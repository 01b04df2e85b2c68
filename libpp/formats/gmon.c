/* The gmon.out format for gprof: an address histogram and the call arcs of a single binary. */
#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/gmon_out.h>

#include "libpp/query/load_options.h"
#include "libpp/symbols/symtab_private.h"
#include "libpp/views/table.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* The finest address resolution that gprof supports. */
#define BIN_BYTES 2
/*
 * A longer run of empty bins ends a histogram record, which keeps the file small for large
 * binaries.
 */
#define GAP_MAX 512

struct bin {
	uint64_t index, count;
};

struct gmon_writer {
	const struct report *report;
	const struct profile_image *image;
	struct symtab *symtab;
	size_t pointer_size;
	ARRAY(struct bin) bins;
	uint64_t included_count;
	uint32_t unit; /* The number of the profile's counts in one count of the file. */
	struct table table;
	struct buffer out;
};

static void gmon_free(struct gmon_writer *gmon)
{
	array_free(&gmon->bins);
	table_free(&gmon->table);
	buffer_free(&gmon->out);
}

/*
 * Choose the image to export: the one that contains all samples (as with lib-image:) if there is
 * one, otherwise the only application. Returns 0 or -errno.
 */
static int choose_image(struct gmon_writer *gmon, struct error *err)
{
	const struct profile *profile = gmon->report->profile;
	const struct profile_image *image = NULL, *program = NULL, *other_program = NULL;
	bool has_multiple_images = false;
	array_for_each(sample, &profile->samples) {
		const struct profile_image *leaf =
			profile_get_node_location(profile, profile_get_self_node(sample))->image;
		const struct profile_image *application =
			profile->tasks.items[sample->task]->application;
		image = image ?: leaf;
		has_multiple_images |= leaf != image;
		program = program ?: application;
		other_program = application != program ? application : other_program;
	}
	if (!image)
		return error_set(err, ENODATA, "there are no samples to export with --format=gmon");
	if (has_multiple_images && other_program && other_program->info.path == program->info.path)
		return error_set(err, EINVAL,
				 "--format=gmon supports one binary, and %s was sampled in several "
				 "builds; choose one with since: or session:",
				 program->info.path);
	if (has_multiple_images && other_program)
		return error_set(err, EINVAL,
				 "--format=gmon supports one binary; choose with image:%s or "
				 "image:%s, or a library with lib-image:",
				 program->base_name, other_program->base_name);
	gmon->image = has_multiple_images ? program : image;
	if (gmon->image->info.kind != IMAGE_ELF && gmon->image->info.kind != IMAGE_KERNEL)
		return error_set(err, EINVAL,
				 "gprof needs an ELF file, and %s is not one; use --format=pprof",
				 gmon->image->info.path);
	return 0;
}

/*
 * Return whether @location is exported. gprof attributes code to the preceding function if it has
 * no symbol, or a local symbol that contains `$` or `.`, so such code is excluded. gprof is meant
 * to accept `.constprop.N`, but version 2.40 ignores some of those symbols.
 */
static bool is_location_included(const struct gmon_writer *gmon,
				 const struct profile_location *location)
{
	static const char *const ignored_suffixes[] = {
		"$",	      "..",	     ".part.",	".isra.",      ".cold",
		".lto_priv.", ".__uniq.",    ".llvm.",	".localalias", "._omp_fn.",
		"@plt",	      ".constprop.", ".clone.",
	};
	if (location->image != gmon->image || !location->function->has_symbol)
		return false;
	const char *suffix = strpbrk(location->function->raw_name, "$.@");
	for (size_t i = 0; suffix && i < ARRAY_SIZE(ignored_suffixes); i++)
		if (strstr(suffix, ignored_suffixes[i]))
			return false;
	return true;
}

/* Return an address that gprof attributes to the function of @location. */
static uint64_t get_histogram_address(const struct profile_location *location)
{
	const struct profile_function *function = location->function;
	uint64_t offset = location->address - function->address;
	/* A `.cold` part is outside the function's range, under a symbol that gprof ignores. */
	if (function->size && offset >= function->size)
		return function->address;
	/* A last byte at an even address would share its bin with the next function. */
	return location->address - (offset && offset == function->size - 1);
}

static int compare_bins(const void *left, const void *right)
{
	const struct bin *a = left, *b = right;
	return COMPARE(a->index, b->index);
}

static int collect_bins(struct gmon_writer *gmon, struct error *err)
{
	const struct profile *profile = gmon->report->profile;
	array_for_each(sample, &profile->samples) {
		const struct profile_location *location =
			profile_get_node_location(profile, profile_get_self_node(sample));
		if (!is_location_included(gmon, location))
			continue;
		uint64_t address = get_histogram_address(location);
		if (!array_push(&gmon->bins, (struct bin){ address / BIN_BYTES, sample->count }))
			return error_no_memory(err);
		gmon->included_count += sample->count;
		gmon->symtab = location->symtab;
	}
	if (!gmon->included_count)
		return error_set(err, ENODATA,
				 "no sample is in a function that %s has a symbol for; "
				 "choose a library with lib-image:, or use --format=pprof",
				 gmon->image->info.path);

	array_sort(&gmon->bins, compare_bins);
	size_t last = 0;
	for (size_t i = 1; i < gmon->bins.count; i++) {
		if (gmon->bins.items[i].index == gmon->bins.items[last].index)
			gmon->bins.items[last].count += gmon->bins.items[i].count;
		else
			gmon->bins.items[++last] = gmon->bins.items[i];
	}
	gmon->bins.count = last + 1;
	return 0;
}

static uint64_t scale_count(const struct gmon_writer *gmon, uint64_t count)
{
	return (count + gmon->unit / 2) / gmon->unit;
}

/* A bin has 16 bits, so choose a unit of at most one second in which the longest wait fits. */
static void scale_bins_to_time_unit(struct gmon_writer *gmon)
{
	array_for_each(bin, &gmon->bins)
		while (scale_count(gmon, bin->count) > UINT16_MAX &&
		       gmon->unit < MICROSECONDS_PER_SECOND)
			gmon->unit *= 10;
	array_for_each(bin, &gmon->bins)
		bin->count = scale_count(gmon, bin->count);
}

static bool is_elf32_file(const char *root, const char *path, void *)
{
	char full_path[2 * PATH_MAX];
	snprintf(full_path, sizeof(full_path), "%s%s", root, path);
	autoclose int fd = file_open_regular(AT_FDCWD, full_path, 0);
	uint8_t class;
	return fd >= 0 && file_read_at(fd, &class, 1, EI_CLASS) == 0 && class == ELFCLASS32;
}

/*
 * Set ->pointer_size to the address size of the binary, as gprof expects; 8 if the binary is
 * missing. Verifying which file matches the build is slower than the rest of the export, so it is
 * done only if some candidate file is 32-bit.
 */
static int find_pointer_size(struct gmon_writer *gmon, struct error *err)
{
	gmon->pointer_size = 8;
	if (!gmon->symtab || (!build_visit_search_paths(&gmon->symtab->build, BUILD_FILE_BINARY,
							is_elf32_file, NULL) &&
			      !build_visit_search_paths(&gmon->symtab->build, BUILD_FILE_DEBUG,
							is_elf32_file, NULL)))
		return 0;
	struct symtab_files files;
	int ret = symtab_get_files(gmon->symtab, &files, err);
	if (ret == 0 && is_elf32_file("", *files.binary ? files.binary : files.debug, NULL))
		gmon->pointer_size = 4;
	return ret;
}

static void add_address(struct gmon_writer *gmon, uint64_t address)
{
	if (gmon->pointer_size == 4)
		buffer_add_u32(&gmon->out, address);
	else
		buffer_add_u64(&gmon->out, address);
}

/*
 * Append a histogram record with up to UINT16_MAX samples from each of @bins, and subtract those
 * from the bins. Returns whether any samples remain. gprof sums records with the same range.
 */
static bool add_histogram(struct gmon_writer *gmon, struct bin *bins, size_t bin_count)
{
	bool has_waits = measure_has_waits(gmon->report->profile->measure);
	/* The name of the dimension, and its abbreviation in the last byte. */
	char dimension[16] = { [15] = has_waits ? 's' : '1' };
	snprintf(dimension, sizeof(dimension), "%s", has_waits ? "seconds" : "samples");
	struct buffer *out = &gmon->out;
	size_t length = bins[bin_count - 1].index - bins->index + 1;
	buffer_add_u8(out, GMON_TAG_TIME_HIST);
	add_address(gmon, bins->index * BIN_BYTES);
	add_address(gmon, (bins->index + length) * BIN_BYTES);
	buffer_add_u32(out, length);
	buffer_add_u32(out, has_waits ? MICROSECONDS_PER_SECOND / gmon->unit : 1);
	buffer_add(out, dimension, sizeof(dimension));

	uint8_t *counts = buffer_reserve(out, length * sizeof(uint16_t));
	if (!counts)
		return false;
	memset(counts, 0, length * sizeof(uint16_t));
	out->size += length * sizeof(uint16_t);
	bool has_remainder = false;
	for (struct bin *bin = bins; bin < bins + bin_count; bin++) {
		uint16_t part = MIN(bin->count, UINT16_MAX), stored = htole16(part);
		memcpy(counts + (bin->index - bins->index) * sizeof(part), &stored, sizeof(part));
		bin->count -= part;
		has_remainder |= bin->count != 0;
	}
	return has_remainder;
}

static int add_histograms(struct gmon_writer *gmon, FILE *file, struct error *err)
{
	struct bin *bins = gmon->bins.items;
	int ret = 0;
	for (size_t first = 0, end = 1; first < gmon->bins.count; first = end++) {
		while (end < gmon->bins.count && bins[end].index - bins[end - 1].index <= GAP_MAX)
			end++;
		for (bool has_remainder = true; has_remainder && !ret;) {
			has_remainder = add_histogram(gmon, bins + first, end - first);
			ret = report_flush_buffer(&gmon->out, file, false, err);
		}
	}
	return ret;
}

/*
 * Append the call arcs of -c. Their counts are samples or time, although gprof labels them as
 * calls.
 */
static int add_arcs(struct gmon_writer *gmon, struct error *err)
{
	static const struct report_options callgraph_options = { .view = VIEW_CALLGRAPH,
								 .merge_libraries = true,
								 .merge_states = true };
	int ret = table_build(
		&gmon->table,
		&(struct report){ &callgraph_options, .profile = gmon->report->profile }, err);
	if (ret < 0)
		return ret;
	array_for_each(row, &gmon->table.rows) {
		array_for_each(arc, &(*row)->callees) {
			const struct profile_location *caller = (*row)->location;
			const struct profile_location *callee = (*arc)->callee->location;
			if (!is_location_included(gmon, caller) ||
			    !is_location_included(gmon, callee))
				continue;
			buffer_add_u8(&gmon->out, GMON_TAG_CG_ARC);
			add_address(gmon, caller->function->address);
			add_address(gmon, callee->function->address);
			buffer_add_u32(&gmon->out,
				       MIN(scale_count(gmon, (*arc)->counts[0]), UINT32_MAX));
		}
	}
	return 0;
}

static void warn_excluded_samples(const struct gmon_writer *gmon)
{
	const struct load_options *load = gmon->report->load;
	uint64_t total = gmon->report->profile->sources[0].total;
	if (gmon->included_count == total || !load || !load->symbols.warn)
		return;
	char amount[64], text[512];
	if (measure_has_waits(gmon->report->profile->measure))
		snprintf(amount, sizeof(amount), "%.3f of %.3f seconds",
			 gmon->included_count / MICROSECONDS_PER_SECOND,
			 total / MICROSECONDS_PER_SECOND);
	else
		snprintf(amount, sizeof(amount), "%" PRIu64 " of %" PRIu64 " samples",
			 gmon->included_count, total);
	snprintf(text, sizeof(text),
		 "gmon.out contains %s: those in functions of %s that gprof can symbolize", amount,
		 gmon->image->info.path);
	load->symbols.warn(text, load->symbols.context);
}

static int write_gmon(const struct report *report, FILE *file, struct error *err)
{
	static const char header[sizeof(struct gmon_hdr)] = GMON_MAGIC "\1";
	cleanup(gmon_free) struct gmon_writer gmon = { .report = report, .unit = 1 };
	int ret = choose_image(&gmon, err);
	if (ret < 0)
		return ret;
	ret = collect_bins(&gmon, err);
	if (ret < 0)
		return ret;
	if (measure_has_waits(report->profile->measure))
		scale_bins_to_time_unit(&gmon);
	ret = find_pointer_size(&gmon, err);
	if (ret < 0)
		return ret;
	warn_excluded_samples(&gmon);
	buffer_add(&gmon.out, header, sizeof(header));
	ret = add_histograms(&gmon, file, err);
	if (ret < 0)
		return ret;
	ret = add_arcs(&gmon, err);
	if (ret < 0)
		return ret;
	return report_flush_buffer(&gmon.out, file, true, err);
}

static int check_gmon_options(const struct report_options *options, struct error *err)
{
	if (options->attribute_to_inlined)
		return error_set(err, EINVAL,
				 "gprof does not support inlined functions; omit --inline");
	return 0;
}

const struct format format_gmon = {
	.name = "gmon",
	.flags = FORMAT_BINARY | FORMAT_ONE_CLASS | FORMAT_LACKS_BYTES,
	.needs = NEED_STACKS | NEED_ADDRESSES,
	.check = check_gmon_options,
	.write = write_gmon,
};
