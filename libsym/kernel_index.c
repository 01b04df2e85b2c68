#include "libsym/kernel_index.h"

#include "libsym/cold_symbol.h"
#include "libsym/kallsyms.h"
#include "libutil/error.h"

#define TEXT_SIZE_MAX (1U << 30)

struct kernel_lines {
	ARRAY(struct kallsyms_line) entries;
};

static const struct {
	const char *start, *end; /* if @end is NULL, the region is the function @start */
	enum region_kind kind;
} special_regions[] = {
	{ "__entry_text_start", "__entry_text_end", REGION_KERNEL_ENTRY },
	{ "__irqentry_text_start", "__irqentry_text_end", REGION_KERNEL_ENTRY },
	{ "asm_fred_entrypoint_user", NULL, REGION_KERNEL_ENTRY },
	{ "asm_fred_exit_user", NULL, REGION_KERNEL_ENTRY },
	{ "asm_fred_entrypoint_kernel", NULL, REGION_KERNEL_ENTRY },
	{ "__softirqentry_text_start", "__softirqentry_text_end", REGION_SOFTIRQ },
	{ "handle_softirqs", NULL, REGION_SOFTIRQ },
	{ "do_exit", NULL, REGION_NO_USER_STACK },
	{ "do_task_dead", NULL, REGION_NO_USER_STACK },
	{ "begin_new_exec", NULL, REGION_NO_USER_STACK },
	{ "bprm_execve", NULL, REGION_NO_USER_STACK },
	{ "load_elf_binary", NULL, REGION_NO_USER_STACK },
};

static bool name_contains(const struct kallsyms_line *line, const char *text)
{
	return memmem(line->name, line->name_length, text, strlen(text));
}

/* Among symbols with the same address, the one with the lowest rank is used. */
static int get_alias_rank(const struct kallsyms_line *line)
{
	bool is_section_boundary =
		name_contains(line, "text_start") || name_contains(line, "text_end") ||
		kallsyms_has_name(line, "_stext") || kallsyms_has_name(line, "_text") ||
		kallsyms_has_name(line, "_sinittext");
	/* System calls without arguments share one implementation between the ia32 and x64 ABIs. */
	return 16 * is_section_boundary + 8 * name_contains(line, "__ia32_") +
	       4 * (line->type == 't') + 2 * (line->name[0] == '_') + ((line->type | 0x20) == 'w');
}

static int compare_lines(const void *left, const void *right)
{
	const struct kallsyms_line *a = left, *b = right;
	return COMPARE(a->address, b->address) ?:
	       COMPARE(get_alias_rank(a), get_alias_rank(b)) ?:
	       COMPARE(a->name_length, b->name_length) ?:
							 memcmp(a->name, b->name, a->name_length);
}

static const struct kallsyms_line *find_line(const struct kernel_lines *lines, const char *name)
{
	array_for_each(line, &lines->entries)
		if (kallsyms_has_name(line, name))
			return line;
	return NULL;
}

/* Return the first line with a higher address than @line, or NULL. */
static const struct kallsyms_line *find_next_address_line(const struct kernel_lines *lines,
							  const struct kallsyms_line *line)
{
	for (const struct kallsyms_line *next = line;
	     next < lines->entries.items + lines->entries.count; next++)
		if (next->address > line->address)
			return next;
	return NULL;
}

static void add_region(struct index_builder *builder, uint64_t base, uint64_t start, uint64_t end,
		       enum region_kind kind)
{
	if (base <= start && start < end)
		index_builder_add_region(
			builder, &(struct index_region){ start - base, end - start, start, kind });
}

/* kallsyms lists every function but no sizes, so each symbol extends to the next address. */
static void add_code_range(struct index_builder *builder, const struct kernel_lines *lines,
			   uint64_t base, uint64_t range_start, uint64_t end)
{
	add_region(builder, base, range_start, end, REGION_CODE);
	cleanup(cold_symbol_resolver_free) struct cold_symbol_resolver resolver = {};
	array_for_each(line, &lines->entries)
		if (cold_symbol_get_base_length(line->name, line->name_length) != line->name_length)
			cold_symbol_request_parent(&resolver, line->name, line->name_length);
	array_for_each(line, &lines->entries)
		if (line->address >= range_start && line->address < end)
			cold_symbol_add_candidate(&resolver, line->name, line->name_length, 0,
						  line->address);

	for (const struct kallsyms_line *line = lines->entries.items, *next; line->address < end;
	     line = next) {
		next = find_next_address_line(lines, line);
		bool is_padding = line->name_length > 6 && memcmp(line->name, "__pfx_", 6) == 0;
		if (line->address < range_start || is_padding)
			continue;
		uint64_t start = line->address - base, size = next->address - line->address, parent;
		size_t base_length = cold_symbol_get_base_length(line->name, line->name_length);
		if (cold_symbol_find_parent(&resolver, line->name, line->name_length, 0, &parent))
			index_builder_add_entry(
				builder,
				&(struct index_symbol){ start, size, "", "", parent - base });
		else
			index_builder_add_function(builder, start, size, line->name, base_length);
	}
	builder->names.failed |= resolver.allocation_failed;
}

int kernel_index_encode(const void *text, size_t size, struct buffer *out, struct error *err)
{
	cleanup(array_free) struct kernel_lines lines = {};
	struct cursor cursor = cursor_create(text, size);
	for (struct kallsyms_line line; kallsyms_read_line(&cursor, &line);)
		if (!line.module_length &&
		    (kallsyms_is_code(&line) || kallsyms_has_name(&line, "_etext")) &&
		    !array_push(&lines.entries, line))
			return error_no_memory(err);
	array_sort(&lines.entries, compare_lines);

	const struct kallsyms_line *text_start = find_line(&lines, "_stext");
	const struct kallsyms_line *text_end = find_line(&lines, "_etext");
	if (text_start && !text_start->address)
		return error_set(err, EPERM,
				 "the kernel hides its addresses (kernel.kptr_restrict)");
	if (!text_start || !text_end ||
	    text_end->address - text_start->address - 1 >= TEXT_SIZE_MAX)
		return error_set(err, EINVAL, "the kernel's symbols lack _stext or _etext");

	cleanup(index_builder_free) struct index_builder builder = {};
	uint64_t base = text_start->address;
	add_code_range(&builder, &lines, base, base, text_end->address);
	/* Init text is freed after boot, but remains on the stack of the first CPU's idle task. */
	const struct kallsyms_line *init_start = find_line(&lines, "_sinittext");
	const struct kallsyms_line *init_end = find_line(&lines, "_einittext");
	if (init_start && init_end && init_start->address >= text_end->address &&
	    init_end->address - base < TEXT_SIZE_MAX)
		add_code_range(&builder, &lines, base, init_start->address, init_end->address);
	for (size_t i = 0; i < ARRAY_SIZE(special_regions); i++) {
		const struct kallsyms_line *start = find_line(&lines, special_regions[i].start);
		if (!start)
			continue;
		const char *end_name = special_regions[i].end;
		const struct kallsyms_line *end = end_name ? find_line(&lines, end_name)
							   : find_next_address_line(&lines, start);
		if (end)
			add_region(&builder, base, start->address, end->address,
				   special_regions[i].kind);
	}
	return symbol_index_encode(&builder, out) < 0 ? error_no_memory(err) : 0;
}
