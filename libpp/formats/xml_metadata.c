/* The XML metadata: options, events and classes before the counts, and symbol tables after them. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/utsname.h>

#include "libdb/format/dynsym.h"
#include "libpp/formats/cells.h"
#include "libpp/formats/xml.h"
#include "libpp/query/load_options.h"
#include "libpp/symbols/symtab.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* A larger function has no `bytes` element. */
#define CODE_SIZE_MAX (16 << 20)
#define OPEN_BINARIES_MAX 256
#define ASCII_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static void add_attribute_name(struct buffer *out, const char *name)
{
	buffer_add_u8(out, ' ');
	quote_append_raw(out, name);
	buffer_add_u8(out, '=');
}

void xml_add_text_attribute(struct buffer *out, const char *name, const char *text)
{
	static const struct quoting quoting = { "\"&<>", { "&quot;", "&amp;", "&lt;", "&gt;" } };
	add_attribute_name(out, name);
	quote_append_text(out, text, &quoting);
}

void xml_add_number_attribute(struct buffer *out, const char *name, uint64_t number)
{
	add_attribute_name(out, name);
	buffer_add_u8(out, '"');
	cells_add_number(out, number, 0);
	buffer_add_u8(out, '"');
}

void xml_add_address_attribute(struct buffer *out, const char *name, uint64_t address)
{
	buffer_printf(out, " %s=\"%0*" PRIx64 "\"", name, address > UINT32_MAX ? 16 : 8, address);
}

/*
 * Append the attribute @name with the comma-separated @items, which end after @count elements or at
 * a NULL. An empty list appends nothing.
 */
static void add_list_attribute(struct buffer *out, const char *name, const char *const *items,
			       size_t count)
{
	cleanup(buffer_free) struct buffer list = {};
	for (size_t i = 0; items && i < count && items[i]; i++)
		buffer_printf(&list, "%s%s", i ? "," : "", items[i]);
	if (list.size)
		xml_add_text_attribute(out, name, buffer_get_text(&list));
	out->failed |= list.failed;
}

static void add_string_list_attribute(struct buffer *out, const char *name,
				      const struct string_list *strings)
{
	add_list_attribute(out, name, (const char *const *)strings->entries.items,
			   strings->entries.count);
}

static void add_options(struct xml_document *xml)
{
	static const struct load_options default_options;
	const struct report_options *options = xml->options;
	const struct load_options *load = xml->report->load ?: &default_options;
	const struct profile_source *source = &xml->profile->sources[0];
	struct buffer *out = &xml->out;
	quote_append_raw(out, "<options");
	add_list_attribute(out, "session", source->sessions.items, source->sessions.count);
	quote_append_raw(out, options->debug_info ? " debuginfo=\"true\"" : "");
	quote_append_raw(out, options->details ? " details=\"true\"" : "");
	quote_append_raw(out, load->exclude_dependent ? " excludedependent=\"true\"" : "");
	add_string_list_attribute(out, "excludesymbols", &options->exclude_symbols);
	add_string_list_attribute(out, "includesymbols", &options->include_symbols);
	add_list_attribute(out, "imagepath", load->symbols.image_path, SIZE_MAX);
	const char *const merged[] = { "lib", "unitmask" };
	add_list_attribute(out, "merge", merged + !options->merge_libraries,
			   options->merge_libraries + load->merge_unit_masks);
	quote_append_raw(out, "/>\n");
}

/* Return the number of events with an id below @end that have samples. */
static uint32_t count_sampled_events(const struct profile *profile, uint32_t end)
{
	uint32_t number = 0;
	for (uint32_t id = 0; id < end; id++)
		number += profile_has_event(profile, profile->events.items[id]);
	return number;
}

static void add_setup(struct xml_document *xml)
{
	struct buffer *out = &xml->out;
	quote_append_raw(out, "<setup>\n");
	array_for_each(event, &xml->profile->events) {
		if (!profile_has_event(xml->profile, *event))
			continue;
		quote_append_raw(out, "<eventsetup");
		xml_add_number_attribute(out, "id",
					 count_sampled_events(xml->profile, (*event)->id));
		xml_add_text_attribute(out, "eventname", (*event)->info.name);
		xml_add_number_attribute(out, "unitmask", (*event)->info.unit_mask);
		xml_add_number_attribute(out, "setupcount", (*event)->info.period);
		quote_append_raw(out, "/>\n");
	}
	quote_append_raw(out, "</setup>\n");
}

static void add_classes(struct xml_document *xml)
{
	const struct profile *profile = xml->profile;
	struct profile_class *const *classes = profile->classes.items;
	bool has_unit_masks = false,
	     has_multiple_events = count_sampled_events(profile, profile->events.count) > 1;
	array_for_each(class, &profile->classes)
		has_unit_masks |= (*class)->event->info.unit_mask != 0;
	xml->has_class_names =
		has_unit_masks || has_multiple_events || classes[0]->cpu != PROFILE_ALL;

	struct buffer *out = &xml->out;
	size_t start = out->size;
	quote_append_raw(out, "<classes>\n");
	for (uint32_t id = 0; id < profile->classes.count; id++) {
		const struct profile_class *class = classes[id];
		uint32_t first = 0;
		while (classes[first]->event != class->event || classes[first]->cpu != class->cpu)
			first++;
		xml->class_indexes[id] =
			first < id ? xml->class_indexes[first] : xml->class_count++;
		if (first < id)
			continue;
		buffer_printf(out, "<class name=\"c%u\"", xml->class_indexes[id]);
		if (class->cpu != PROFILE_ALL)
			xml_add_number_attribute(out, "cpu", class->cpu);
		if (has_multiple_events)
			xml_add_number_attribute(out, "event",
						 count_sampled_events(profile, class->event->id));
		if (has_unit_masks)
			xml_add_number_attribute(out, "mask", class->event->info.unit_mask);
		quote_append_raw(out, "/>\n");
	}
	quote_append_raw(out, "</classes>\n");
	if (!xml->has_class_names)
		out->size = start;
}

/*
 * The schema declares `processor` as an NCName, which has no spaces. CPU reports contain the
 * unmodified model name, because released versions wrote that.
 */
static void add_processor_attribute(const struct profile *profile, struct buffer *out)
{
	const char *model = profile->sources[0].cpu_model ?: "";
	if (!measure_has_waits(profile->measure))
		return xml_add_text_attribute(out, "processor", model);
	buffer_printf(out, " processor=\"%s", *model && strchr(ASCII_LETTERS, *model) ? "" : "_");
	for (; *model; model++)
		buffer_add_u8(out, strchr(ASCII_LETTERS "0123456789.-", *model) ? *model : '_');
	buffer_add_u8(out, '"');
}

int xml_begin_document(struct xml_document *xml)
{
	const struct profile *profile = xml->profile;
	const struct profile_class *last = profile->classes.items[profile->classes.count - 1];
	struct buffer *out = &xml->out;
	xml->class_indexes = calloc(profile->classes.count, sizeof(*xml->class_indexes));
	if (!xml->class_indexes)
		return error_no_memory(xml->err);

	struct utsname system_info = {};
	uname(&system_info);
	quote_append_raw(
		out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<profile schemaversion=\"3.1\"");
	xml_add_text_attribute(out, "cputype", system_info.machine);
	add_processor_attribute(profile, out);
	if (last->cpu != PROFILE_ALL)
		xml_add_number_attribute(out, "separatedcpus", last->cpu + 1);
	xml_add_number_attribute(out, "mhz", profile->sources[0].mhz);
	xml_add_text_attribute(out, "title", xml->options->title ?: "");
	quote_append_raw(out, ">\n");
	add_options(xml);
	add_setup(xml);
	add_classes(xml);
	return 0;
}

static int add_symbol_table(struct xml_document *xml)
{
	struct buffer *out = &xml->out;
	int ret = 0;
	quote_append_raw(out, "<symboltable>\n");
	for (size_t id = 0; id < xml->symbols.count && !ret; id++) {
		const struct profile_function *function = xml->symbols.items[id].function;
		quote_append_raw(out, "<symboldata");
		xml_add_number_attribute(out, "id", id);
		xml_add_text_attribute(out, "name", function->name);
		if (xml->options->debug_info && *function->file) {
			xml_add_text_attribute(out, "file", function->file);
			xml_add_number_attribute(out, "line", function->line);
		}
		if (xml->options->show_address && !function->is_inlined &&
		    table_has_address(function->symtab, function->start))
			xml_add_address_attribute(out, "startingaddr", function->address);
		quote_append_raw(out, "/>\n");
		ret = report_flush_buffer(out, xml->file, false, xml->err);
	}
	quote_append_raw(out, "</symboltable>\n");
	return ret;
}

static int add_detail_table(struct xml_document *xml)
{
	struct buffer *out = &xml->out;
	int ret = 0;
	quote_append_raw(out, "<detailtable>\n");
	for (size_t id = 0; id < xml->symbols.count && !ret; id++) {
		const struct buffer *details = &xml->symbols.items[id].details;
		buffer_printf(out, "<symboldetails id=\"%zu\">\n", id);
		buffer_add(out, details->data, details->size);
		out->failed |= details->failed;
		quote_append_raw(out, "</symboldetails>\n");
		ret = report_flush_buffer(out, xml->file, false, xml->err);
	}
	quote_append_raw(out, "</detailtable>\n");
	return ret;
}

/*
 * Close the descriptors in @binaries and empty it. It maps a symbol table to the descriptor of its
 * binary plus 2, or to 1 if the binary is not available.
 */
static void close_binaries(struct map *binaries)
{
	map_for_each(slot, binaries)
		close_fd(&(int){ slot->value - 2 });
	map_free(binaries);
}

/*
 * Read the machine code of @function into the empty buffer @code, from the dynamic symbol table or
 * the binary. @code stays empty if neither has it. Returns 0 or -errno.
 */
static int read_code(const struct profile_function *function, struct map *binaries,
		     struct buffer *code, struct error *err)
{
	if (!function->symtab)
		return 0;
	const struct dynsym_entry *entry =
		symtab_get_dynsym_entry(function->symtab, function->start);
	if (entry && entry->code)
		buffer_add(code, entry->code, entry->size);
	if (function->image->info.kind != IMAGE_ELF || !function->size ||
	    function->size > CODE_SIZE_MAX)
		return 0;

	uintptr_t key = (uintptr_t)function->symtab;
	if (!map_get(binaries, key)) {
		if (binaries->count == OPEN_BINARIES_MAX)
			close_binaries(binaries);
		struct symtab_files files;
		int ret = symtab_get_files(function->symtab, &files, err);
		if (ret < 0)
			return ret;
		autoclose int binary_fd = file_open_regular(AT_FDCWD, files.binary, 0);
		if (!map_put(binaries, key, MAX(binary_fd, -1) + 2))
			return error_no_memory(err);
		take_fd(&binary_fd);
	}
	int fd = map_get(binaries, key) - 2;
	uint8_t *destination = fd < 0 ? NULL : buffer_reserve(code, function->size);
	if (destination && file_read_at(fd, destination, function->size, function->start) == 0)
		code->size = function->size;
	return 0;
}

static void add_hex(struct buffer *out, struct buffer bytes)
{
	uint8_t *digits = buffer_reserve(out, 2 * bytes.size);
	if (!digits)
		return;
	for (size_t i = 0; i < bytes.size; i++) {
		uint8_t byte = bytes.data[i];
		digits[2 * i] = "0123456789ABCDEF"[byte / 16];
		digits[2 * i + 1] = "0123456789ABCDEF"[byte % 16];
	}
	out->size += 2 * bytes.size;
}

static int add_bytes_table(struct xml_document *xml)
{
	cleanup(buffer_free) struct buffer code = {};
	cleanup(close_binaries) struct map binaries = {};
	struct buffer *out = &xml->out;
	const char *start_tag = "<bytestable>\n";
	int ret = 0;
	for (size_t id = 0; id < xml->symbols.count && !ret; id++) {
		code.size = 0;
		ret = read_code(xml->symbols.items[id].function, &binaries, &code, xml->err);
		out->failed |= code.failed;
		if (ret || !code.size)
			continue;
		buffer_printf(out, "%s<bytes id=\"%zu\">", start_tag, id);
		start_tag = "";
		add_hex(out, code);
		quote_append_raw(out, "</bytes>\n");
		ret = report_flush_buffer(out, xml->file, false, xml->err);
	}
	quote_append_raw(out, *start_tag ? "" : "</bytestable>\n");
	return ret;
}

int xml_end_document(struct xml_document *xml)
{
	int ret = add_symbol_table(xml);
	if (ret < 0)
		return ret;
	if (xml->options->details) {
		ret = add_detail_table(xml);
		if (ret < 0)
			return ret;
		ret = add_bytes_table(xml);
		if (ret < 0)
			return ret;
	}
	quote_append_raw(&xml->out, "</profile>\n");
	return report_flush_buffer(&xml->out, xml->file, true, xml->err);
}
