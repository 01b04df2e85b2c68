/* Tests redaction with fixed names, and its properties with seeded random names. */
#include <fnmatch.h>
#include <stdio.h>

#include "libdb/format/redact.h"
#include "libpp/fleet/decode.h"
#include "libpp/fleet/wire.h"
#include "tests/unit/test.h"

#define SECRET "hunter2"
#define MARKER "\\[redacted-??????]"
#define ITERATIONS 20000

static struct pool storage;
static unsigned int seed = 1;

#define RANDOM_ELEMENT(items) ((items)[rand_r(&seed) % ARRAY_SIZE(items)])

static struct dynsym_entry redact_function(const char *name, const char *file, uint32_t flags)
{
	struct dynsym_entry entry = { .name = name, .file = file, .flags = flags };
	assert_int_equal(redact_entry(&entry, &storage), 0);
	return entry;
}

static void assert_matches(const char *pattern, const char *text)
{
	if (fnmatch(pattern, text, 0) != 0)
		fail_msg("%s does not match %s", text, pattern);
}

TEST(test_ordinary_names_are_unchanged)
{
	static const char *const names[] = {
		"get size",
		"block (2 levels) in Books::Ledger#==",
		"Kernel#`",
		"Hash#[]=",
		"Array#empty?",
		"data::read(blob::id const&)",
		"RegExp::exec",
		"Builtin:RegExpPrototypeTest",
		"operator\"\"_km(long double)",
		"main::{lambda(int)#1}::operator()",
		"Pair<'a, 'b, 'c>::swap",
		"Chars<'a', 'b'>::size",
		"foldl'_go'",
		"void [App] App.Foo::Run(int32)[OptimizedTier1]",
		"$'Elixir.Foo':'-bar/1-fun-0-'/2",
		"TRACE_1::data:12",
		"routes./users/:id",
	};
	static const char *const files[] = {
		"/home/O'Brien/My Project (old)/app/[id]/page.js",
		"/src/C#/year=2024/a;b.cs",
		"file:///srv/my%20app/a.mjs",
		"https://unpkg.com:443/@scope/name@1.0/a.js",
		"http://[::1]:3000/@fs/a.js",
		"webpack://@scope/name/./src/a.ts",
		"webpack-internal:///(rsc)/./app/page.tsx",
		"node:internal/data_url",
		"evalmachine.<anonymous>",
		"[worker eval]",
		"<frozen importlib._bootstrap>",
		"<attrs generated init app.Foo>",
		"(eval at /srv/a.rb:3)",
		"<internal:kernel>",
		"my script.py",
		"{{project}}/setup.py",
		"java/util/TreeMap.java",
		"-e",
		"?",
	};
	for (size_t i = 0; i < ARRAY_SIZE(names) * ARRAY_SIZE(files); i++) {
		const char *name = names[i % ARRAY_SIZE(names)];
		const char *file = files[i / ARRAY_SIZE(names)];
		struct dynsym_entry entry = redact_function(name, file, DYNSYM_MACHINE_CODE);
		assert_string_equal(entry.name, name);
		assert_string_equal(entry.file, file);
	}
}

TEST(test_redaction_preserves_identifying_prefix)
{
	static const char *const cases[][4] = {
		{ "f", "data:text/javascript,x=1", "f", "data:" MARKER },
		{ "f", "https://u:p@host/a.js", "f", "https://host/a.js" },
		{ "f", "https://u:p/q@host/a.js#k", "f", "https://host/a.js\\?" MARKER },
		{ "f", "/srv/a.mjs?k=v", "f", "/srv/a.mjs\\?" MARKER },
		{ "f", "SELECT 1", "f", MARKER },
		{ "(anonymous b?c=d:7)", "/x.js?a/b?c=d", "(anonymous x.js\\?" MARKER ":7)",
		  "/x.js\\?" MARKER },
		{ "RegExp:a+", "", "(regular expression) " MARKER, "" },
		{ "<Expression 'a.b'>", "/t.html", "<Expression " MARKER, "/t.html" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct dynsym_entry entry = redact_function(cases[i][0], cases[i][1], 0);
		assert_matches(cases[i][2], entry.name);
		assert_matches(cases[i][3], entry.file);
	}
	assert_matches("pg://" MARKER, redact_url("pg://bob:" SECRET, &storage));
}

static const char *const script_formats[] = {
	"data:text/javascript,let key = /%s/ + ' /x' + y",
	"DATA:;base64,%s",
	"blob:https://host/%s",
	"javascript:login(%s)",
	"https://host/a.js?%s",
	"wss://host:80/a b#x/%s",
	"https://host/a;jsessionid=%s",
	"file:///srv/a.mjs?x y=%s",
	"/srv/tool?%s",
	"/srv/a.mjs#%s",
	"key = %s",
	"login(\"%s\")",
	"login('a', '%s').x",
	"a;b='%s'",
	"/* a */ key = %s",
};

static const char *generate_script(unsigned int number)
{
	char secret[32], text[128];
	snprintf(secret, sizeof(secret), SECRET "x%u", number);
	snprintf(text, sizeof(text), RANDOM_ELEMENT(script_formats), secret);
	return pool_intern_string(&storage, text);
}

static void assert_idempotent(struct dynsym_entry entry)
{
	struct dynsym_entry second_pass = redact_function(entry.name, entry.file, entry.flags);
	assert_string_equal(second_pass.name, entry.name);
	assert_string_equal(second_pass.file, entry.file);
}

TEST(test_redacted_scripts_are_distinct_and_contain_no_secret)
{
	cleanup(pool_free) struct pool distinct = {};
	for (unsigned int i = 0; i < ITERATIONS; i++) {
		const char *script = generate_script(i), *slash = strrchr(script, '/');
		char name[160];
		snprintf(name, sizeof(name), "(anonymous %s:1)", slash ? slash + 1 : script);
		const struct dynsym_line lines[] = { { 0, 1, "/a.js" }, { 4, 2, script } };
		struct dynsym_entry entry = { .name = i % 2 ? name : "f",
					      .file = i % 4 ? script : "/a.js",
					      .flags = DYNSYM_MACHINE_CODE,
					      .size = sizeof(SECRET),
					      .code = (const uint8_t *)SECRET,
					      .line_count = ARRAY_SIZE(lines),
					      .lines = lines };
		cleanup(dynsym_table_free) struct dynsym_table table = {};
		dynsym_encode_entry(&entry, &table.serialized);
		assert_null(memmem(table.serialized.data, table.serialized.size, SECRET,
				   strlen(SECRET)));
		assert_int_equal(dynsym_decode_table(&table), 0);
		assert_idempotent(table.entries.items[0]);
		assert_string_equal(table.entries.items[0].lines[0].file, "/a.js");
		assert_non_null(
			pool_intern_string(&distinct, table.entries.items[0].lines[1].file));
	}
	/* With a 24-bit hash, about two collisions are expected among this many scripts. */
	assert_in_range(distinct.entries.count, ITERATIONS - 10, ITERATIONS);
}

/* Version 0.1 split a JIT's `NAME SCRIPT` at the first ` /`, or else at the last space. */
TEST(test_split_script_name_contains_no_secret)
{
	for (unsigned int i = 0; i < ITERATIONS; i++) {
		char text[160];
		snprintf(text, sizeof(text), "f %s", generate_script(i));
		char *space = strstr(text, " /") ?: strrchr(text, ' ');
		*space = '\0';
		struct dynsym_entry entry = redact_function(text, space + 1, DYNSYM_MACHINE_CODE);
		if (strstr(entry.name, SECRET) || strstr(entry.file, SECRET))
			fail_msg("%s, in %s", entry.name, entry.file);
		assert_idempotent(entry);
	}
}

static const char *generate_random_text(void)
{
	static const char *const tokens[] = { "a",    "data:",	 "blob:",	"://", ":", "/",
					      "@",    "?",	 "#",		"\"",  "'", " = ",
					      " ",    ";",	 ".c",		"1",   "(", "\n",
					      "\xff", "RegExp:", "(anonymous ", "ab",  "[" };
	cleanup(buffer_free) struct buffer text = {};
	for (int count = rand_r(&seed) % (rand_r(&seed) % 100 ? 10 : 3000); count > 0; count--)
		buffer_printf(&text, "%s", RANDOM_ELEMENT(tokens));
	return pool_intern_string(&storage, buffer_get_text(&text));
}

TEST(test_redaction_is_idempotent)
{
	for (unsigned int i = 0; i < 10 * ITERATIONS; i++) {
		assert_idempotent(
			redact_function(generate_random_text(), generate_random_text(), i % 2));
		const char *text = redact_url(generate_random_text(), &storage);
		assert_string_equal(redact_url(text, &storage), text);
	}
}

TEST(test_legacy_fleet_frames_are_redacted)
{
	cleanup(buffer_free) struct buffer reply = {};
	buffer_add_u64(&reply, 1);
	wire_add_string(&reply, "[javascript]");
	buffer_add_u8(&reply, IMAGE_DYNSYM);
	wire_add_string(&reply, "");
	wire_add_string(&reply, "(anonymous javascript," SECRET ":1)");
	wire_add_string(&reply, "(anonymous javascript," SECRET ":1)");
	wire_add_string(&reply, "data:text/javascript," SECRET);
	buffer_add_u8(&reply, 0);
	buffer_add_u64(&reply, 0);
	buffer_add_u32(&reply, 0);

	cleanup(profile_destroy_p) struct profile *profile = profile_create(1);
	const struct load_options options = {};
	cleanup(decode_free) struct reply_decoder decode = { .profile = profile,
							     .options = &options };
	assert_int_equal(decode_frames(&decode, &reply, NULL), 0);
	const struct profile_function *function = profile->locations.items[0]->function;
	assert_matches("(anonymous data:" MARKER ":1)", function->name);
	assert_string_equal(function->raw_name, function->name);
	assert_matches("data:" MARKER, function->file);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_ordinary_names_are_unchanged),
		cmocka_unit_test(test_redaction_preserves_identifying_prefix),
		cmocka_unit_test(test_redacted_scripts_are_distinct_and_contain_no_secret),
		cmocka_unit_test(test_split_script_name_contains_no_secret),
		cmocka_unit_test(test_redaction_is_idempotent),
		cmocka_unit_test(test_legacy_fleet_frames_are_redacted),
	};
	int failure_count = cmocka_run_group_tests(tests, NULL, NULL);
	pool_free(&storage);
	return failure_count;
}
