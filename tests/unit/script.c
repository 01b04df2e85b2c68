/* Tests finding the script in the command lines of interpreters. */
#include "daemon/target/script.h"

#include "libutil/array.h"
#include "libutil/cleanup.h"
#include "tests/unit/test.h"

/* @command_line has `|` between its arguments. @script is "" if there is none. */
struct script_case {
	const char *executable, *command_line, *script;
};

static bool read_argument_file(void *, const char *path, struct buffer *contents)
{
	static const char *const files[][2] = {
		{ "options", "# -jar old.jar\n-Xmx1g -cp \"a b:\\\n    c\" -Dkey='x # y'\n" },
		{ "classpath", "a.jar:b.jar\n" },
		{ "main", "-ea\r\ncom.example.Main secret\r\n" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		if (strcmp(path, files[i][0]) == 0)
			buffer_printf(contents, "%s", files[i][1]);
	return contents->size;
}

static enum script_result find_script(const struct script_case *test, char *script)
{
	autofree char *arguments = strdup(test->command_line);
	for (char *position = arguments; strsep(&position, "|");)
		;
	*script = 0;
	return script_find(&(struct command_line){ test->executable, arguments,
						   strlen(test->command_line) + 1,
						   read_argument_file, NULL },
			   script);
}

static void assert_scripts(const struct script_case *cases, size_t case_count)
{
	for (size_t i = 0; i < case_count; i++) {
		char script[SCRIPT_NAME_SIZE];
		bool is_found = find_script(&cases[i], script) == SCRIPT_FOUND;
		if (strcmp(script, cases[i].script) != 0 || is_found != (*script != 0))
			fail_msg("%s: got '%s', expected '%s'", cases[i].command_line, script,
				 cases[i].script);
	}
}

TEST(test_script_follows_options)
{
	static const struct script_case cases[] = {
		{ "/usr/bin/python3.11", "python3|/srv/worker.py|--queue=mail", "worker.py" },
		{ "python3.13t", "/venv/bin/python|-uOO|-W|ignore|-Xdev|bin/celery|x", "celery" },
		{ "python3.11", "python3|-um|http.server|80", "http.server" },
		{ "python3.11", "python3|-mpip|install", "pip" },
		{ "python3.11", "python3|--|-odd.py", "-odd.py" },
		{ "python3.11", "python3|/srv/app/", "app" },
		{ "/my apps/python3", "/my apps/python3|my job.py", "my job.py" },
		{ "pypy3-c", "pypy3|--jit|off|a.py", "a.py" },
		{ "ruby3.1", "ruby|-W0|-Ilib|-r|json|--enable|yjit|bin/rails|s", "rails" },
		{ "ruby3.1", "ruby|-W:no-deprecated|-S|rake", "rake" },
		{ "node", "nodejs|-r|./preload.js|--max-old-space-size=9|bin/www", "www" },
		{ "node", "node|--title|secret|--new-flag|server.mjs|secret", "server.mjs" },
		{ "deno", "deno|run|-A|--allow-net|main.ts", "main.ts" },
		{ "java", "java|-Dkey=secret|-jar|-Xmx1g|/opt/app-1.2.jar|secret", "app-1.2.jar" },
		{ "java", "java|-cp|a.jar|--add-opens|a/b=c|org.a.Main$B|x", "org.a.Main$B" },
		{ "java", "java|-p|mods|-m|app/org.a.Main|x", "app/org.a.Main" },
		{ "java", "java|--module=app|x", "app" },
		{ "java", "java|--source|17|src/Tool.java|x", "Tool.java" },
		{ "java", "java|@options|Main|@main", "Main" },
		{ "java", "java|-cp|@classpath|Main", "Main" },
		{ "java", "java|@options|@main|other", "com.example.Main" },
		{ "java", "java|@unreadable|-jar|app.jar", "app.jar" },
		{ "dash", "/bin/sh|-|./backup|secret", "backup" },
		{ "bash", "bash|--norc|-euo|pipefail|+O|extglob|run.sh", "run.sh" },
		{ "busybox", "sh|-e|/init", "init" },
		{ "busybox", "/bin/busybox|ash|/init", "init" },
		{ "perl", "perl|-w|-Mlib=secret|-I|lib|-d:NYTProf|-i.bak|a.pl", "a.pl" },
		{ "php8.2", "php|-d|key=secret|artisan|queue:work", "artisan" },
		{ "php8.2", "php|-f|job.php|secret", "job.php" },
		{ "luajit-2.1.0", "luajit|-e|key='secret'|-O3|a.lua", "a.lua" },
		{ "mawk", "awk|-v|key=secret|-f|sum.awk|input", "sum.awk" },
		{ "R", "R|--no-echo|--file=fit.R|--args|secret", "fit.R" },
		{ "dotnet", "dotnet|exec|Api.dll", "Api.dll" },
	};
	assert_scripts(cases, ARRAY_SIZE(cases));
}

TEST(test_inline_code_and_other_arguments_are_no_script)
{
	static const struct script_case cases[] = {
		{ "python3.11", "python3|-c|secret|a.py", "" },
		{ "python3.11", "python3|-Iucsecret|a.py", "" },
		{ "python3.11", "python3|-|secret", "" },
		{ "python3.11", "python3|/dev/fd/63|secret", "" },
		{ "python3.11", "python3|-Z|secret", "" },
		{ "python3.11", "python3|-W", "" },
		{ "ruby", "ruby|-ne|secret|a.rb", "" },
		{ "ruby", "ruby|-Kue|secret", "" },
		{ "node", "node|-pe|secret", "" },
		{ "node", "node|--eval=code|secret", "" },
		{ "node", "node|--new-option|secret|a.js", "" },
		{ "deno", "deno|eval|secret.js", "" },
		{ "deno", "deno|run|https://user:secret@host/a.ts", "" },
		{ "java", "java|@unreadable|secret", "" },
		{ "java", "java|@unreadable|-m|secret", "" },
		{ "bash", "-bash|-lc|secret|name", "" },
		{ "bash", "bash|-s|secret", "" },
		{ "zsh", "zsh|-oerrexit|a.zsh|secret", "" },
		{ "busybox", "cat|secret", "" },
		{ "perl", "perl|-de|secret", "" },
		{ "perl", "perl|-0777lpE|secret", "" },
		{ "php", "php|-r|secret", "" },
		{ "php", "php|--|secret", "" },
		{ "gawk", "awk|secret|input", "" },
		{ "php-fpm8.2", "php|secret", "" },
		{ "cat", "python3|secret", "" },
	};
	assert_scripts(cases, ARRAY_SIZE(cases));
}

TEST(test_title_is_detected)
{
	static const struct script_case cases[] = {
		{ "python3.11", "gunicorn: worker [secret]||||", "" },
		{ "python3.11", "a title that ends inside|ret|secret", "" },
		{ "python3.11", "worker --with /usr/bin/python3|secret", "" },
		{ "node", "node server.js --key secret", "" },
		{ "ruby", "perl|secret", "" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char script[SCRIPT_NAME_SIZE];
		assert_int_equal(find_script(&cases[i], script), SCRIPT_OVERWRITTEN);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_script_follows_options),
		cmocka_unit_test(test_inline_code_and_other_arguments_are_no_script),
		cmocka_unit_test(test_title_is_detected),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
