#include "libsym/dynamic_ksyms.h"

#include <stdio.h>

#include "libsym/kallsyms.h"
#include "libutil/cleanup.h"

#define PERF_SYMBOLS_MAX 65536
/* The size limit of a symbol outside any module, for which no end address is available. */
#define UNBOUNDED_SIZE_MAX (64 << 10)

static void parse_modules(const char *text, struct kernel_module_list *list)
{
	for (const char *end; *text; text = end + (*end != 0)) {
		end = strchrnul(text, '\n');
		const char *size = memchr(text, ' ', end - text);
		const char *start = memmem(text, end - text, " 0x", 3);
		struct kernel_module *module = size && start ? array_add(&list->entries) : NULL;
		if (!module)
			continue;
		snprintf(module->image_name, sizeof(module->image_name), "[%.*s]",
			 (int)(size - text), text);
		module->size = strtoull(size, NULL, 10);
		module->start = strtoull(start, NULL, 16);
	}
}

void dynamic_ksyms_free(struct dynamic_ksyms *ksyms)
{
	array_for_each(symbol, &ksyms->perf_symbols.entries)
		free((char *)symbol->name);
	array_free(&ksyms->perf_symbols);
	array_free(&ksyms->modules);
	array_free(&ksyms->kallsyms_symbols);
	pool_free(&ksyms->names);
}

/* Aliases are sorted in reverse alphabetical order, because a lookup returns the last one. */
static int compare_symbols(const void *left, const void *right)
{
	const struct dynamic_ksym *a = left, *b = right;
	return COMPARE(a->start, b->start) ?: strcmp(b->name, a->name);
}

static const char *intern_name(struct dynamic_ksyms *ksyms, const char *name, size_t length)
{
	long index = pool_intern(&ksyms->names, name, length);
	return index < 0 ? NULL : ksyms->names.entries.items[index].data;
}

static const struct kernel_module *find_module(const struct kernel_module_list *modules,
					       const char *image_name, uint64_t address)
{
	array_for_each(module, &modules->entries)
		if (address - module->start < module->size &&
		    strcmp(module->image_name, image_name) == 0)
			return module;
	return NULL;
}

void dynamic_ksyms_load_kallsyms(struct dynamic_ksyms *ksyms, const char *kallsyms,
				 const char *modules)
{
	array_free(&ksyms->kallsyms_symbols);
	pool_free(&ksyms->names);
	struct cursor text = cursor_create(kallsyms, strlen(kallsyms));
	for (struct kallsyms_line line; kallsyms_read_line(&text, &line);) {
		if (!line.module_length || !line.address || !kallsyms_is_code(&line))
			continue;
		struct dynamic_ksym symbol = {
			.start = line.address,
			.name = intern_name(ksyms, line.name, line.name_length),
			.image_name = intern_name(ksyms, line.module - 1, line.module_length + 2),
		};
		if (!symbol.name || !symbol.image_name ||
		    !array_push(&ksyms->kallsyms_symbols.entries, symbol)) {
			/* With an incomplete list, symbols would extend over the missing ones. */
			array_free(&ksyms->kallsyms_symbols);
			return;
		}
	}
	array_sort(&ksyms->kallsyms_symbols.entries, compare_symbols);

	cleanup(array_free) struct kernel_module_list list = {};
	parse_modules(modules, &list);
	array_for_each(symbol, &ksyms->kallsyms_symbols.entries) {
		const struct kernel_module *module =
			find_module(&list, symbol->image_name, symbol->start);
		symbol->size =
			module ? module->start + module->size - symbol->start : UNBOUNDED_SIZE_MAX;
		module = find_module(&ksyms->modules, symbol->image_name, symbol->start);
		/*
		 * BPF programs and trampolines belong to no module; perf records report their
		 * removal.
		 */
		bool is_outside_modules = strcmp(symbol->image_name, "[bpf]") == 0 ||
					  strncmp(symbol->image_name, "[__builtin__", 12) == 0;
		symbol->valid_since_ns = module ? module->first_seen_ns : 0;
		/* The symbol's module was unloaded while kallsyms was being read. */
		if (!module && !is_outside_modules && ksyms->modules_read_ns)
			symbol->valid_since_ns = INT64_MAX;
		if (symbol + 1 <
		    ksyms->kallsyms_symbols.entries.items + ksyms->kallsyms_symbols.entries.count)
			symbol->size = MIN(symbol->size, symbol[1].start - symbol->start);
	}
}

/* Return the number of symbols that start at or below @address. */
static size_t count_symbols_up_to(const struct dynamic_ksym_list *symbols, uint64_t address)
{
	return bisect(i, symbols->entries.count, symbols->entries.items[i].start <= address);
}

struct dynamic_ksym *dynamic_ksyms_find_in_list(const struct dynamic_ksym_list *symbols,
						uint64_t address)
{
	size_t count = count_symbols_up_to(symbols, address);
	struct dynamic_ksym *symbol = count ? &symbols->entries.items[count - 1] : NULL;
	return symbol && address - symbol->start < symbol->size ? symbol : NULL;
}

struct dynamic_ksym *dynamic_ksyms_find_symbol(struct dynamic_ksyms *ksyms, uint64_t address)
{
	return dynamic_ksyms_find_in_list(&ksyms->perf_symbols, address)
		       ?: dynamic_ksyms_find_in_list(&ksyms->kallsyms_symbols, address);
}

void dynamic_ksyms_apply_record(struct dynamic_ksyms *ksyms, uint64_t start, uint64_t size,
				const char *name)
{
	struct dynamic_ksym *old = dynamic_ksyms_find_in_list(&ksyms->kallsyms_symbols, start);
	if (old)
		old->size = start - old->start;

	struct dynamic_ksym_list *symbols = &ksyms->perf_symbols;
	size_t insert_index = count_symbols_up_to(symbols, start);
	if ((old = dynamic_ksyms_find_in_list(symbols, start))) {
		free((char *)old->name);
		memmove(old, old + 1, (symbols->entries.count-- - insert_index--) * sizeof(*old));
	}
	if (!name || symbols->entries.count >= PERF_SYMBOLS_MAX ||
	    !array_reserve(&symbols->entries, symbols->entries.count + 1))
		return;
	struct dynamic_ksym added = { .start = start, .size = size, .name = strdup(name) };
	if (!added.name)
		return;
	added.image_name = strncmp(name, "bpf_", 4) == 0 ? "[bpf]" : "[trampolines]";
	struct dynamic_ksym *slot = symbols->entries.items + insert_index;
	memmove(slot + 1, slot, (symbols->entries.count++ - insert_index) * sizeof(*slot));
	*slot = added;
}

void dynamic_ksyms_update_modules(struct dynamic_ksyms *ksyms, const char *modules, int64_t time_ns)
{
	struct kernel_module_list list = {};
	parse_modules(modules, &list);
	ksyms->is_up_to_date &= list.entries.count == ksyms->modules.entries.count;
	array_for_each(module, &list.entries) {
		const struct kernel_module *old =
			find_module(&ksyms->modules, module->image_name, module->start);
		bool is_unchanged = old && old->start == module->start && old->size == module->size;
		module->first_seen_ns = is_unchanged ? old->first_seen_ns : time_ns;
		ksyms->is_up_to_date &= is_unchanged;
	}
	array_free(&ksyms->modules);
	ksyms->modules = list;
	ksyms->modules_read_ns = time_ns;
}
