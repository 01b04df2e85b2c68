/*
 * Replays each capture and compares its stacks with the call chains in the workload's source code.
 */
#include <fnmatch.h>
#include <stdio.h>
#include <sys/wait.h>

#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/file.h"
#include "tests/unit/test.h"

#define SAMPLE_COUNT_MIN 24
#define CORRUPTION_ROUND_COUNT 4
#define PATTERNS_MAX 4

/*
 * A pattern is an extended glob for a stack in the format of stack_printer.h. `{TEXT}` stands for
 * the number of the first source line that contains TEXT.
 */
struct workload {
	const char *name;
	/* Every stack matches @root, or @worker_root if it is of one of the runtime's threads. */
	const char *root, *worker_root;
	/* Each of these matches the end of some stack. */
	const char *chains[PATTERNS_MAX];
	/* Every stack that contains the frame @leaf matches one of @chains. */
	const char *leaf;
	/* If set, @chains omit the native frames. */
	bool is_managed;
};

#define C_ROOT(program) program "`_start;libc.so.6`__libc_start_main;libc.so.6+0x+([0-9a-f]);"

#define JAVA_ROOT "libc.so.6+*;libjli.so`JavaMain;*;demo.Ledger.main (Ledger.java:{-> reconcile});*"
#define JAVA_LEAF_LINES "@({long burnCpu}|{// burnCpu}|{return value;})"
#define JAVA_CHAIN(inlined, function, call, leaf_line)                                             \
	"demo.Ledger.repeat (Ledger.java:{work.applyAsLong})?( inlined)"                           \
	";demo.Ledger$$Lambda.applyAsLong" inlined                                                 \
	";demo.Ledger.lambda$main$2 (Ledger.java:{-> reconcile})" inlined                          \
	";demo.Ledger.reconcile (Ledger.java:{" call "})" inlined ";demo.Ledger." function         \
	" (Ledger.java:{// " function "})" inlined ";demo.Ledger.burnCpu (Ledger.java:" leaf_line  \
	")"

#define CPYTHON_CHAIN(function, call, line)                                                        \
	"main (shapes.py:{workload()});split (shapes.py:{" call "});Ledger." function              \
	" (shapes.py:{" line "});burn_cpu (shapes.py:@({def burn_cpu}|{total = 0}|"                \
	"{in range(iterations)}|{total * 31}|{return total}))"

#define PYPY_CHAIN(function)                                                                       \
	"main (shapes.py:{def main});split (shapes.py:{def split});" function                      \
	" (shapes.py:{def " function "});burn_cpu (shapes.py:{def burn_cpu})"

#define RUBY_CHAIN(function, call, line)                                                           \
	"Books::Ledger#run_iteration (ruby_split.rb:{.each do});Array#each"                        \
	";block in Books::Ledger#run_iteration (ruby_split.rb:{" call "})"                         \
	";Books::Ledger" function " (ruby_split.rb:{" line "})"

#define V8_CHAIN(function)                                                                         \
	"reconcile (split.js:{// calls " function "})?( inlined);" function                        \
	" (split.js:@({function " function "}|{// " function "'s loop}))?( inlined)"

/* clang-format off */
static const struct workload workloads[] = {
	{ .name = "c_library",
	  .root = C_ROOT("chains") "chains`main;chains`run_library*",
	  .chains = { "chains`run_library;libc.so.6`qsort*;libc.so.6+*" } },
	{ .name = "c_signal",
	  .root = C_ROOT("chains") "chains`main;chains`run_signal;*",
	  .chains = { "chains`run_signal;libc.so.6`@(raise|gsignal);libc.so.6+*"
		      ";chains`handle_signal;chains`burn_cpu;chains`leaf" },
	  .leaf = "chains`leaf" },
	{ .name = "go",
	  .root = "chains_go`runtime.goexit*",
	  .chains = { "chains_go`main.main;chains_go`main.recurse;*;chains_go`main.leaf",
		      "chains_go`main.main;chains_go`main.viaC;*`runtime.cgocall;*;chains_go`in_c",
		      "chains_go`main.main;chains_go`main.viaSystemStack;*`runtime.systemstack*" },
	  .leaf = "chains_go`in_c" },
	{ .name = "ocaml",
	  .root = C_ROOT("chains_ml") "chains_ml`main;*`camlChains?entry*",
	  .chains = { "*?entry;*?recurse_*;*?leaf_+([0-9])",
		      "*?entry;*?via_c_*;chains_ml`caml_md5_string;*",
		      "*?entry;*?via_callback_*;*`caml_callback*;*?finaliser_*;*?leaf_+([0-9])" },
	  .leaf = "leaf_" },
	{ .name = "hotspot_interpreted",
	  .root = JAVA_ROOT,
	  .chains = { JAVA_CHAIN("", "heavy", "// first call", "{// burnCpu}"),
		      JAVA_CHAIN("", "light", "// second call", "{// burnCpu}") },
	  .leaf = "burnCpu",
	  .is_managed = true },
	{ .name = "hotspot_compiled",
	  .worker_root = "libc.so.6+*;libjvm.so`*thread_native_entry*",
	  .root = JAVA_ROOT,
	  .chains = { JAVA_CHAIN(" inlined", "heavy", "// first call", JAVA_LEAF_LINES),
		      JAVA_CHAIN(" inlined", "light", "// second call", JAVA_LEAF_LINES) },
	  .leaf = "burnCpu",
	  .is_managed = true },
	{ .name = "v8",
	  .worker_root = "libc.so.6+*;node`*PlatformWorkerThread*",
	  .root = C_ROOT("node") "*;(anonymous split.js:1) (split.js:{main();});*main (split.js:*",
	  .chains = { V8_CHAIN("heavy"), V8_CHAIN("light"),
		      "main (split.js:{// calls reconcile});*heavy (split.js:{// heavy's loop})*" },
	  .leaf = "heavy (",
	  .is_managed = true },
	{ .name = "cpython",
	  .root = C_ROOT("python3.*([0-9])") "*;<module> (shapes.py:*);main (shapes.py:*",
	  .chains = { CPYTHON_CHAIN("heavy", "# three parts", "burn_cpu(3 * UNIT)"),
		      CPYTHON_CHAIN("light", "# one part", "burn_cpu(UNIT)") },
	  .leaf = "burn_cpu",
	  .is_managed = true },
	{ .name = "pypy",
	  .root = "pypy3.9+*`pypy_main_startup;*;<module> (shapes.py:1);main (shapes.py:*",
	  .chains = { PYPY_CHAIN("heavy"), PYPY_CHAIN("light") },
	  .leaf = "burn_cpu",
	  .is_managed = true },
	{ .name = "ruby",
	  .root = C_ROOT("ruby3.*([0-9])") "*;<main> (ruby_split.rb:{else ledger.run});*"
		  "Books::Ledger#run (ruby_split.rb:{run_iteration while true})*",
	  .chains = { RUBY_CHAIN("#heavy", "# line: call", "# line: heavy"),
		      RUBY_CHAIN(".light", "Ledger.light(n)", "# line: light") },
	  .leaf = "Ledger#heavy",
	  .is_managed = true },
	/* A and B have the same code and addresses, and no frame pointer. */
	{ .name = "jitdump",
	  .root = C_ROOT("toy_jit") "toy_jit`main;*",
	  .chains = { "toy_jit`run_a;A", "toy_jit`run_b;B" },
	  .leaf = "`run_" },
};
/* clang-format on */

/* Append the output of `test-replay @command` for @workload to @output. @seed may be NULL. */
static void run_replay(const struct workload *workload, const char *command, const char *seed,
		       struct buffer *output)
{
	char program[PATH_MAX], capture[PATH_MAX];
	snprintf(program, sizeof(program), "%s/test-replay", getenv("SYSPROFD_BIN"));
	snprintf(capture, sizeof(capture), "%s/tests/replay/captures/%s.zst", getenv("SRCDIR"),
		 workload->name);
	int pipe_fds[2];
	assert_int_equal(pipe(pipe_fds), 0);
	pid_t pid = fork();
	if (pid == 0) {
		dup2(pipe_fds[1], STDOUT_FILENO);
		execl(program, program, command, capture, seed, NULL);
		_exit(127);
	}
	close(pipe_fds[1]);
	assert_int_equal(file_read_to_end(pipe_fds[0], output, SIZE_MAX), 0);
	close(pipe_fds[0]);
	int status;
	assert_int_equal(waitpid(pid, &status, 0), pid);
	if (status != 0)
		fail_msg("`%s %s %s %s` ended with wait status %#x", program, command, capture,
			 seed ?: "", status);
}

static size_t count_newlines(const char *text, size_t size)
{
	size_t newline_count = 0;
	for (size_t i = 0; i < size; i++)
		newline_count += text[i] == '\n';
	return newline_count;
}

/* Append @pattern to @output, with each `{TEXT}` replaced by its line number in @source_code. */
static void expand_pattern(const char *pattern, const char *source_code, struct buffer *output)
{
	for (const char *start; (start = strchr(pattern, '{'));) {
		buffer_add(output, pattern, start - pattern);
		int length = strcspn(++start, "}");
		const char *match = memmem(source_code, strlen(source_code), start, length);
		if (!match) {
			fail_msg("the workload's source code does not contain '%.*s'", length,
				 start);
			return;
		}
		buffer_printf(output, "%zu", 1 + count_newlines(source_code, match - source_code));
		pattern = start + length + 1;
	}
	buffer_printf(output, "%s", pattern);
}

/* Return true if @stack matches @pattern, from its start or, with @is_suffix, from any frame. */
static bool matches_pattern(const char *stack, const char *pattern, const char *source_code,
			    bool is_suffix)
{
	cleanup(buffer_free) struct buffer glob = {};
	buffer_printf(&glob, "%s", is_suffix ? "*;" : "");
	expand_pattern(pattern, source_code, &glob);
	return fnmatch(buffer_get_text(&glob), stack, FNM_EXTMATCH) == 0;
}

/* Append the frames of @stack that are not native to @output. */
static void append_managed_frames(const char *stack, struct buffer *output)
{
	autofree char *copy = strdup(stack);
	char *remaining = copy;
	for (const char *frame; (frame = strsep(&remaining, ";"));)
		if (!strchr(frame, '`') && !strstr(frame, "+0x"))
			buffer_printf(output, ";%s", frame);
}

static void test_stacks_match_source_code(void **state)
{
	const struct workload *workload = *state;
	cleanup(buffer_free) struct buffer source = {}, output = {};
	run_replay(workload, "source", NULL, &source);
	run_replay(workload, "stacks", NULL, &output);
	const char *source_code = buffer_get_text(&source);

	size_t sample_count = 0, match_counts[PATTERNS_MAX] = {};
	char *remaining = (char *)buffer_get_text(&output);
	for (const char *stack; *(stack = strsep(&remaining, "\n")); sample_count++) {
		if (workload->worker_root &&
		    matches_pattern(stack, workload->worker_root, source_code, false))
			continue;
		/* Diagnostics and truncated stacks do not match either. */
		if (!matches_pattern(stack, workload->root, source_code, false))
			fail_msg("expected the root %s in %s", workload->root, stack);
		cleanup(buffer_free) struct buffer managed_frames = {};
		if (workload->is_managed) {
			append_managed_frames(stack, &managed_frames);
			stack = buffer_get_text(&managed_frames);
		}
		bool has_match = false;
		for (size_t i = 0; i < PATTERNS_MAX && workload->chains[i]; i++) {
			bool is_match =
				matches_pattern(stack, workload->chains[i], source_code, true);
			match_counts[i] += is_match;
			has_match |= is_match;
		}
		if (!has_match && workload->leaf && strstr(stack, workload->leaf))
			fail_msg("unexpected call chain to %s: %s", workload->leaf, stack);
	}
	assert_in_range(sample_count, SAMPLE_COUNT_MIN, SIZE_MAX);
	for (size_t i = 0; i < PATTERNS_MAX && workload->chains[i]; i++)
		if (!match_counts[i])
			fail_msg("no stack ends with %s", workload->chains[i]);
}

static void test_corrupt_memory_causes_no_crash(void **state)
{
	const struct workload *workload = *state;
	cleanup(buffer_free) struct buffer intact_output = {};
	run_replay(workload, "stacks", NULL, &intact_output);
	bool has_changed = false;
	for (int round = 1; round <= CORRUPTION_ROUND_COUNT; round++) {
		cleanup(buffer_free) struct buffer output = {};
		char seed[16];
		snprintf(seed, sizeof(seed), "%d", round);
		run_replay(workload, "stacks", seed, &output);
		/* A sample may lose its names or callers, but is still recorded. */
		assert_in_range(count_newlines(buffer_get_text(&output), output.size),
				SAMPLE_COUNT_MIN, SIZE_MAX);
		has_changed |=
			strcmp(buffer_get_text(&output), buffer_get_text(&intact_output)) != 0;
	}
	assert_true(has_changed);
}

static int run_for_each_workload(const char *group_name, CMUnitTestFunction function)
{
	struct CMUnitTest tests[ARRAY_SIZE(workloads)];
	for (size_t i = 0; i < ARRAY_SIZE(workloads); i++)
		tests[i] = (struct CMUnitTest){ .name = workloads[i].name,
						.test_func = function,
						.initial_state = (void *)&workloads[i] };
	return cmocka_run_group_tests_name(group_name, tests, NULL, NULL);
}

int main(void)
{
	int failure_count = run_for_each_workload("stacks", test_stacks_match_source_code);
	failure_count += run_for_each_workload("corruption", test_corrupt_memory_causes_no_crash);
	return failure_count != 0;
}
