/* The OProfile XML format: the rows of -l, -d or -c, nested by program or thread, then by image. */
#include "libpp/formats/xml.h"

#include "libpp/formats/cells.h"
#include "libutil/error.h"

/* The elements that enclose a symbol. Without --separate=tgid,tid, a process is a `binary`. */
enum level {
	LEVEL_PROCESS,
	LEVEL_THREAD,
	LEVEL_MODULE,
	LEVEL_COUNT
};

/*
 * The part of a row that belongs to one thread. If threads are not separated, each row has one
 * entry, whose thread ids are PROFILE_ALL.
 */
struct entry {
	const struct table_row *row;
	const struct profile_class *thread; /* The first class of the thread. */
	size_t rank;
};

struct xml_writer {
	struct xml_document xml;
	bool has_threads;
	uint32_t *next_class; /* For each class: the next class of the same thread, or 0. */
	/* For each function: its XML id plus 1, or 0 if unassigned. */
	uint32_t *symbol_ids;
	uint64_t *sums; /* Indexed by XML class. */
	ARRAY(struct entry) entries;
};

static void writer_free(struct xml_writer *writer)
{
	struct xml_document *xml = &writer->xml;
	array_for_each(symbol, &xml->symbols)
		buffer_free(&symbol->details);
	array_free(&xml->symbols);
	table_free(&xml->table);
	buffer_free(&xml->out);
	free(xml->class_indexes);
	free(writer->next_class);
	free(writer->symbol_ids);
	free(writer->sums);
	array_free(&writer->entries);
}

static bool has_samples(const struct xml_writer *writer, const struct profile_class *thread,
			const uint64_t *counts)
{
	uint32_t class = thread->id;
	while (!counts[class] && writer->next_class[class])
		class = writer->next_class[class];
	return counts[class];
}

static void accumulate_counts(struct xml_writer *writer, const struct profile_class *thread,
			      const uint64_t *counts)
{
	uint32_t class = thread->id;
	do
		writer->sums[writer->xml.class_indexes[class]] += counts[class];
	while ((class = writer->next_class[class]));
}

/* Append a `count` element for each nonzero element of ->sums, and reset ->sums. */
static void add_counts(struct xml_writer *writer, struct buffer *out)
{
	for (uint32_t class = 0; class < writer->xml.class_count; class++) {
		if (!writer->sums[class])
			continue;
		if (writer->xml.has_class_names)
			buffer_printf(out, "<count class=\"c%u\">", class);
		else
			quote_append_raw(out, "<count>");
		cells_add_number(out, writer->sums[class], 0);
		quote_append_raw(out, "</count>");
		writer->sums[class] = 0;
	}
}

static const char *get_image_path(const struct table_row *row)
{
	return row->location->image->info.path;
}

static bool is_in_module(const struct xml_writer *writer, const struct table_row *row)
{
	return writer->has_threads || get_image_path(row) != row->application->info.path;
}

static int compare_paths(const char *a, const char *b)
{
	return a == b ? 0 : strcmp(a, b);
}

/* Compare @a and @b. Returns 0 if they have the same enclosing elements down to @level. */
static int compare_entries_to_level(const struct entry *a, const struct entry *b, enum level level)
{
	const char *program = a->row->application->info.path;
	int order = COMPARE(a->thread->tgid, b->thread->tgid)
			    ?: compare_paths(program, b->row->application->info.path);
	if (order || level == LEVEL_PROCESS)
		return order;
	order = COMPARE(a->thread->tid, b->thread->tid);
	if (order || level == LEVEL_THREAD)
		return order;
	return COMPARE(get_image_path(a->row) != program, get_image_path(b->row) != program)
		       ?: compare_paths(get_image_path(a->row), get_image_path(b->row));
}

static int compare_entries(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;
	return compare_entries_to_level(a, b, LEVEL_MODULE) ?: COMPARE(a->rank, b->rank);
}

static bool build_entries(struct xml_writer *writer)
{
	const struct profile *profile = writer->xml.profile;
	const struct table *table = &writer->xml.table;
	cleanup(map_free) struct map last_classes = {};
	cleanup(array_free) ARRAY(const struct profile_class *) threads = {};
	array_for_each(item, &profile->classes) {
		const struct profile_class *class = *item;
		uint64_t key = (uint64_t)class->tgid << 32 | class->tid;
		uint64_t previous = map_get(&last_classes, key);
		if (previous)
			writer->next_class[previous - 1] = class->id;
		if (!map_put(&last_classes, key, class->id + 1) ||
		    (!previous && !array_push(&threads, class)))
			return false;
	}
	for (size_t rank = 0; rank < table->rows.count; rank++) {
		const struct table_row *row = table->rows.items[rank];
		array_for_each(thread, &threads)
			if ((has_samples(writer, *thread, row->self) ||
			     has_samples(writer, *thread, row->inclusive)) &&
			    !array_push(&writer->entries, (struct entry){ row, *thread, rank }))
				return false;
	}
	array_sort(&writer->entries, compare_entries);
	return true;
}

/* Append the start of a `symbol` tag for @row. ->symbols has capacity for every function. */
static struct xml_symbol *begin_symbol(struct xml_writer *writer, const struct table_row *row)
{
	struct xml_document *xml = &writer->xml;
	const struct profile_function *function = row->location->function;
	uint32_t *id = &writer->symbol_ids[function->id];
	if (!*id) {
		xml->symbols.items[xml->symbols.count++] =
			(struct xml_symbol){ .function = function };
		*id = xml->symbols.count;
	}
	quote_append_raw(&xml->out, "<symbol");
	xml_add_number_attribute(&xml->out, "idref", *id - 1);
	return &xml->symbols.items[*id - 1];
}

static void add_details(struct xml_writer *writer, const struct entry *entry,
			struct xml_symbol *symbol)
{
	struct buffer *details = &symbol->details;
	xml_add_number_attribute(&writer->xml.out, "detaillo", symbol->detail_count);
	array_for_each(child, &entry->row->children) {
		const struct profile_location *location = (*child)->location;
		if (!has_samples(writer, entry->thread, (*child)->self))
			continue;
		quote_append_raw(details, "<detaildata");
		xml_add_number_attribute(details, "id", symbol->detail_count++);
		xml_add_address_attribute(details, "vmaoffset", location->address);
		if (*location->file && location->file != symbol->function->file)
			xml_add_text_attribute(details, "file", location->file);
		if (*location->file)
			xml_add_number_attribute(details, "line", location->line);
		buffer_add_u8(details, '>');
		accumulate_counts(writer, entry->thread, (*child)->self);
		add_counts(writer, details);
		quote_append_raw(details, "</detaildata>\n");
	}
	xml_add_number_attribute(&writer->xml.out, "detailhi", symbol->detail_count - 1);
}

/*
 * Append @row as a caller or callee of @entry. If @counts is @row->self, mark it as the self entry.
 */
static void add_caller_or_callee(struct xml_writer *writer, const struct entry *entry,
				 const struct table_row *row, const uint64_t *counts)
{
	struct buffer *out = &writer->xml.out;
	bool in_module = is_in_module(writer, entry->row) || is_in_module(writer, row);
	if (counts != row->self && !has_samples(writer, entry->thread, counts))
		return;
	if (in_module) {
		quote_append_raw(out, "<module");
		xml_add_text_attribute(out, "name", get_image_path(row));
		buffer_add_u8(out, '>');
	}
	begin_symbol(writer, row);
	quote_append_raw(out, counts == row->self ? " self=\"true\">" : ">");
	accumulate_counts(writer, entry->thread, counts);
	add_counts(writer, out);
	quote_append_raw(out, in_module ? "</symbol></module>\n" : "</symbol>\n");
}

static void add_symbol(struct xml_writer *writer, const struct entry *entry)
{
	const struct table_row *row = entry->row;
	struct buffer *out = &writer->xml.out;
	struct xml_symbol *symbol = begin_symbol(writer, row);
	if (writer->xml.options->details)
		add_details(writer, entry, symbol);
	buffer_add_u8(out, '>');
	if (writer->xml.options->view == VIEW_CALLGRAPH) {
		quote_append_raw(out, "\n<callers>\n");
		array_for_each(arc, &row->callers)
			add_caller_or_callee(writer, entry, (*arc)->caller, (*arc)->counts);
		quote_append_raw(out, "</callers>\n<callees>\n");
		array_for_each(arc, &row->callees)
			add_caller_or_callee(writer, entry, (*arc)->callee, (*arc)->counts);
		add_caller_or_callee(writer, entry, row, row->self);
		quote_append_raw(out, "</callees>\n");
	}
	accumulate_counts(writer, entry->thread, row->self);
	add_counts(writer, out);
	quote_append_raw(out, "</symbol>\n");
}

/* Return the name of the element that encloses @entry at @level, or NULL if there is none. */
static const char *get_element_name(const struct xml_writer *writer, const struct entry *entry,
				    enum level level)
{
	if (level == LEVEL_PROCESS)
		return writer->has_threads ? "process" : "binary";
	if (level == LEVEL_THREAD)
		return writer->has_threads ? "thread" : NULL;
	return is_in_module(writer, entry->row) ? "module" : NULL;
}

static void open_element(struct xml_writer *writer, const struct entry *first, enum level level)
{
	const char *element = get_element_name(writer, first, level);
	struct buffer *out = &writer->xml.out;
	if (!element)
		return;
	buffer_printf(out, "<%s", element);
	if (level == LEVEL_PROCESS && writer->has_threads)
		xml_add_number_attribute(out, "pid", first->thread->tgid);
	if (level == LEVEL_THREAD)
		xml_add_number_attribute(out, "tid", first->thread->tid);
	else
		xml_add_text_attribute(out, "name",
				       level == LEVEL_MODULE ? get_image_path(first->row)
							     : first->row->application->info.path);
	buffer_add_u8(out, '>');
	const struct entry *end = writer->entries.items + writer->entries.count;
	for (const struct entry *entry = first;
	     entry < end && !compare_entries_to_level(first, entry, level); entry++)
		accumulate_counts(writer, entry->thread, entry->row->self);
	add_counts(writer, out);
	buffer_add_u8(out, '\n');
}

static int add_entries(struct xml_writer *writer)
{
	struct xml_document *xml = &writer->xml;
	int ret = 0;
	for (size_t i = 0; i < writer->entries.count && !ret; i++) {
		const struct entry *entry = &writer->entries.items[i];
		for (int level = 0; level < LEVEL_COUNT; level++)
			if (!i || compare_entries_to_level(entry - 1, entry, level))
				open_element(writer, entry, level);
		add_symbol(writer, entry);
		for (int level = LEVEL_COUNT - 1; level >= 0; level--) {
			const char *element = get_element_name(writer, entry, level);
			if (element && (i + 1 == writer->entries.count ||
					compare_entries_to_level(entry, entry + 1, level)))
				buffer_printf(&xml->out, "</%s>\n", element);
		}
		ret = report_flush_buffer(&xml->out, xml->file, false, xml->err);
	}
	return ret;
}

static int write_xml(const struct report *report, FILE *file, struct error *err)
{
	const struct profile *profile = report->profile;
	const struct profile_class *first = profile->classes.items[0];
	if ((first->tgid == PROFILE_ALL) != (first->tid == PROFILE_ALL))
		return error_set(
			err, EINVAL,
			"XML nests each thread inside its process; use --separate=tgid,tid");

	/* The XML schema has no image summary without symbols. */
	struct report_options options = *report->options;
	options.view = options.view == VIEW_IMAGES ? VIEW_SYMBOLS : options.view;
	/* It has no states either, and lists each function of a module once. */
	options.merge_states = true;
	const struct report symbol_report = { &options, profile, .load = report->load };
	cleanup(writer_free) struct xml_writer writer = {
		.xml = { &symbol_report, &options, profile, .file = file, .err = err },
		.has_threads = first->tid != PROFILE_ALL,
		.next_class = calloc(profile->classes.count, sizeof(*writer.next_class)),
		.symbol_ids = calloc(profile->functions.count, sizeof(*writer.symbol_ids)),
		.sums = calloc(profile->classes.count, sizeof(*writer.sums)),
	};
	struct xml_document *xml = &writer.xml;
	int ret = table_build(&xml->table, &symbol_report, err);
	if (ret < 0)
		return ret;
	ret = xml_begin_document(xml);
	if (ret < 0)
		return ret;
	if (!writer.next_class || !writer.symbol_ids || !writer.sums ||
	    !array_reserve(&xml->symbols, profile->functions.count) || !build_entries(&writer))
		return error_no_memory(err);
	ret = add_entries(&writer);
	if (ret < 0)
		return ret;
	return xml_end_document(xml);
}

static int check_xml_options(const struct report_options *options, struct error *err)
{
	const char *option = NULL;
	if (options->accumulated)
		option = "-a";
	else if (options->global_percent)
		option = "-%";
	else if (options->inclusive)
		option = "--inclusive";
	if (option)
		return error_set(err, EINVAL,
				 "XML contains only self sample counts, so %s does not apply",
				 option);
	return 0;
}

const struct format format_xml = {
	.name = "xml",
	.flags = FORMAT_LACKS_BYTES,
	.views = 1 << VIEW_IMAGES | 1 << VIEW_SYMBOLS | 1 << VIEW_CALLGRAPH,
	.needs = NEED_FUNCTIONS,
	.check = check_xml_options,
	.write = write_xml,
};
