#include "daemon/target/kernel_modules.h"

#include "libutil/units.h"

/*
 * Reading /proc/kallsyms takes tens of milliseconds, and some code never appears in it, so rereads
 * are rate-limited.
 */
#define KALLSYMS_REREAD_INTERVAL_NS (900 * NSEC_PER_SEC)

/* Loading or unloading a module raises a uevent, and the uevent counter is cheap to read. */
void kernel_modules_check_changes(struct kernel_modules *modules)
{
	struct dynamic_ksyms *symbols = &modules->symbols;
	cleanup(buffer_free) struct buffer text = {};
	bool is_first_check = !symbols->checked_poll_cycle;
	symbols->checked_poll_cycle = modules->scheduler->poll_cycle;
	access_read_file(modules->access, BROKER_UEVENT_COUNT, 0, &text);
	uint64_t uevent_count = strtoull(buffer_get_text(&text), NULL, 10);
	if (uevent_count && uevent_count == symbols->uevent_sequence)
		return;
	symbols->uevent_sequence = uevent_count;

	access_read_file(modules->access, BROKER_MODULES, 0, &text);
	dynamic_ksyms_update_modules(symbols, buffer_get_text(&text),
				     is_first_check ? 0 : units_get_time_ns(CLOCK_MONOTONIC));
}

void kernel_modules_read_symbols(struct kernel_modules *modules)
{
	struct dynamic_ksyms *symbols = &modules->symbols;
	cleanup(buffer_free) struct buffer kallsyms = {}, module_list = {};
	symbols->kallsyms_read_ns = modules->scheduler->now_ns;
	if (access_read_file(modules->access, BROKER_KALLSYMS, 0, &kallsyms) < 0)
		kallsyms.size = 0;
	/*
	 * Read the modules last, so that a module loaded during the read of kallsyms counts as new.
	 */
	access_read_file(modules->access, BROKER_MODULES, 0, &module_list);
	symbols->is_up_to_date = true;
	dynamic_ksyms_update_modules(symbols, buffer_get_text(&module_list),
				     units_get_time_ns(CLOCK_MONOTONIC));
	dynamic_ksyms_load_kallsyms(symbols, buffer_get_text(&kallsyms),
				    buffer_get_text(&module_list));
}

uint64_t kernel_modules_get_frame(struct kernel_modules *modules, uint64_t address, int64_t time)
{
	struct dynamic_ksyms *symbols = &modules->symbols;
	struct dynamic_ksym *symbol = dynamic_ksyms_find_in_list(&symbols->perf_symbols, address);
	if (!symbol) {
		if (symbols->checked_poll_cycle != modules->scheduler->poll_cycle)
			kernel_modules_check_changes(modules);
		if ((!symbols->is_up_to_date &&
		     symbols->kallsyms_read_ns != modules->scheduler->now_ns) ||
		    (modules->scheduler->now_ns - symbols->kallsyms_read_ns >
			     KALLSYMS_REREAD_INTERVAL_NS &&
		     !dynamic_ksyms_find_in_list(&symbols->kallsyms_symbols, address)))
			kernel_modules_read_symbols(modules);
		if (!(symbol = dynamic_ksyms_find_in_list(&symbols->kallsyms_symbols, address)) ||
		    time < symbol->valid_since_ns)
			return 0;
	}
	if (symbol->segment_generation != modules->output->generation) {
		struct image_info owner = { IMAGE_KERNEL_DYNSYM, symbol->image_name, "", "" };
		struct dynsym_entry entry = { .name = symbol->name,
					      .flags = DYNSYM_MACHINE_CODE,
					      .size = symbol->size };
		uint32_t image =
			frame_get_image(segment_output_intern_image(modules->output, &owner));
		symbol->base_frame =
			image ? writer_intern_dynsym_entry(modules->output->writer, image, &entry)
			      : 0;
		symbol->segment_generation = modules->output->generation;
	}
	return symbol->base_frame ? dynsym_make_frame(symbol->base_frame, address - symbol->start)
				  : 0;
}
