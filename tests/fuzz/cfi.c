/* Parses the input as .eh_frame, a DWARF expression, machine code and a Go function table. */
#include "daemon/runtime/go/go_table.h"
#include "daemon/unwind/code.h"
#include "daemon/unwind/expression.h"
#include "daemon/unwind/fde_table.h"
#include "tests/fuzz/fuzz.h"

#define ADDRESS 0x1000

static struct sample sample = { .range_count = 1 };
static const struct regs regs = { .value[REG_SP] = ADDRESS, .valid_mask = (1 << REG_COUNT) - 1 };

static void apply_rule(const struct rule *rule)
{
	struct regs caller;
	if (rule_apply(rule, &sample, &regs, &caller))
		fuzz_require(sample.word_size == 8 || caller.value[REG_PC] <= UINT32_MAX);
}

static bool read_input(void *source, uint64_t address, void *data, size_t size)
{
	fuzz_require(sample_read_memory(source, address, data, size));
	return true;
}

static void parse_as_frame_table(const uint8_t *data, size_t size, bool is_debug)
{
	struct fde_table table = { .section = { .region = { .extent = { ADDRESS, 0, size },
							    .memory = data },
						.word_size = sample.word_size,
						.is_debug = is_debug } };
	for (uint64_t pc = 2 * ADDRESS; pc < 2 * ADDRESS + 32; pc += 3) {
		struct fde fde;
		struct rule rule;
		if (fde_table_find(&table, -1, pc, &fde) < 0)
			continue;
		fuzz_require(pc - fde.start < fde.size);
		if (fde_compute_rule(&fde, pc, &rule))
			apply_rule(&rule);
	}
	fde_table_close(&table);
}

static void parse_as_machine_code(size_t size)
{
	struct code_reader code = { .read = read_input,
				    .source = &sample,
				    .start = ADDRESS,
				    .end = ADDRESS + size,
				    .word_size = sample.word_size };
	struct rule rule;
	uint64_t middle = ADDRESS + size / 2;
	if (code_infer_rule(&code, ADDRESS, true, 100, &rule)) {
		fuzz_require(!rule_is_root(&rule));
		apply_rule(&rule);
	}
	if (code_get_stub_rule(&code, middle, true, &rule) ||
	    code_infer_rule_from_entry(&code, ADDRESS, middle, &rule))
		apply_rule(&rule);
	code_find_call_before(&code, middle, &middle);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	sample.ranges[0] = (struct memory_range){ ADDRESS, size, data };
	for (sample.word_size = 4; size && sample.word_size <= 8; sample.word_size += 4) {
		uint64_t value = 0;
		parse_as_frame_table(data, size, false);
		parse_as_frame_table(data, size, true);
		parse_as_machine_code(size);
		expression_evaluate(data, size, &sample, &regs, &value, &value);
	}
	struct go_table table = { .region = { .extent = { 0, 0, size }, .memory = data } };
	if (go_table_open(&table))
		fuzz_require(go_table_find_frame(&table, 5).size <= INT32_MAX);
	go_table_close(&table);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	/* A CIE, and an FDE for 0x2000 with saved state, a register rule and expressions. */
	static const char frames[] = "\x14\0\0\0\0\0\0\0\1zR\0\1\x78\x10\1\x1b\x0c\7\x08\x90\1\0\0"
				     "\x2a\0\0\0\x1c\0\0\0\xe0\x0f\0\0\x20\0\0\0\0"
				     "\x41\x0e\x10\x86\2\x43\x0d\6\x0a\x44\x09\x10\5\x44\x0b\xc6"
				     "\x44\x0f\3\x77\x08\6\x44\x10\3\2\x77\0\0";
	static const char expression[] = "\x77\x08\6\x12\x31\x16\x17\x1c\x28\1\0\x96\x0b\1\2\x1b";
	static const char code[] = "\x55\x48\x89\xe5\x53\x48\x83\xec\x18\x74\5\xe8\0\0\0\0"
				   "\x48\x8b\x5d\xf8\xc9\xc3";
	static const uint64_t go[] = { 0x08010000fffffff1, 1,  0, 0, 0, 0, 0, 136, 72,
				       16ULL << 32,	   32, 0, 0, 1, 0, 0, 0,   0x1010040200 };
	struct rule rule;
	fuzz_require(
		fde_table_find_rule_in_memory(frames, sizeof(frames), ADDRESS, 8, 0x2004, &rule));
	fuzz_require(rule.cfa.reg == REG_BP && rule.cfa.offset == 16);
	add(frames, sizeof(frames));
	add(expression, sizeof(expression) - 1);
	add(code, sizeof(code));
	add(go, sizeof(go));
}
