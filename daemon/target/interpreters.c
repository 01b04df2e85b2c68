#include "daemon/target/interpreters.h"

#include <ctype.h>

#include "libutil/array.h"

#define NO_SCRIPT(...) [OPTION_KIND_NO_SCRIPT] = { __VA_ARGS__ }
#define SCRIPT_FILE(...) [OPTION_KIND_FILE] = { __VA_ARGS__ }
#define MODULE(...) [OPTION_KIND_MODULE] = { __VA_ARGS__ }
#define VALUE(...) [OPTION_KIND_VALUE] = { __VA_ARGS__ }
#define SUFFIX(...) [OPTION_KIND_SUFFIX] = { __VA_ARGS__ }
#define FLAG(...) [OPTION_KIND_FLAG] = { __VA_ARGS__ }

/* clang-format off */
static const struct interpreter interpreters[] = {
	{ .names = "python pypy platform-python", .extensions = ".py .pyc .pyz .pex",
	  .options = { NO_SCRIPT("c", NULL), MODULE("m", NULL),
		       VALUE("WXQ", "--check-hash-based-pycs --jit"),
		       FLAG("3bBdEiIOPqRsStuvx", NULL) } },
	{ .names = "ruby", .extensions = ".rb .ru",
	  .options = { NO_SCRIPT("e", NULL),
		       VALUE("CEIrX", "--enable --disable --encoding --external-encoding "
			     "--internal-encoding --backtrace-limit --crash-report --dump --parser"),
		       SUFFIX("Fix:", NULL),
		       FLAG("0123456789acdlnpsSUvwWy", "--enable-* --disable-* --jit --yjit --zjit "
			    "--mjit --rjit --yjit-* --verbose --debug") } },
	{ .names = "node nodejs", .extensions = ".js .mjs .cjs .ts .mts .cts",
	  .subcommands = "inspect",
	  .options = { NO_SCRIPT("ep", "--eval --print --run"),
		       VALUE("Cr", "--require --import --loader --experimental-loader --conditions "
			     "--title --input-type --env-file --env-file-if-exists "
			     "--inspect-port --debug-port --allow-fs-read --allow-fs-write "
			     "--watch-path --test-reporter --test-reporter-destination "
			     "--test-global-setup --test-name-pattern --test-skip-pattern "
			     "--test-coverage-exclude --test-coverage-include --bench-reporter "
			     "--bench-reporter-destination --snapshot-blob --config-file "
			     "--disable-warning --redirect-warnings --unhandled-rejections "
			     "--dns-result-order --max-http-header-size --icu-data-dir "
			     "--openssl-config --localstorage-file --diagnostic-dir --vfs-load"),
		       FLAG("ci", "--no-* --inspect --inspect-brk --inspect-wait --expose-gc "
			    "--enable-source-maps --experimental-vm-modules --perf-* --watch "
			    "--interpreted-frames-native-stack --trace-warnings --use-openssl-ca "
			    "--preserve-symlinks*") } },
	{ .names = "deno bun", .extensions = ".js .mjs .cjs .jsx .ts .mts .cts .tsx",
	  .subcommands = "run serve", .operand_kind = OPERAND_FILE_WITH_EXTENSION,
	  .options = { NO_SCRIPT("ep", "--eval --print"),
		       VALUE("c", "--config --preload --require --import"), FLAG("Abq", NULL) } },
	{ .names = "java", .extensions = ".java .jar .war", .operand_kind = OPERAND_CLASS_OR_FILE,
	  .options = { NO_SCRIPT(NULL, "-d --describe-module"), MODULE(NULL, "-m --module"),
		       VALUE(NULL, "-cp -classpath --class-path -p --module-path "
			     "--upgrade-module-path --add-modules --limit-modules --add-exports "
			     "--add-opens --add-reads --patch-module --enable-native-access "
			     "--enable-final-field-mutation --source"),
		       FLAG(NULL, "-*") } },
	{ .names = "sh bash rbash dash ash hush ksh mksh zsh yash", .is_shell = true,
	  .extensions = ".sh .bash .zsh .ksh",
	  .options = { NO_SCRIPT("cs", NULL), VALUE("oO", "--rcfile --init-file --emulate"),
		       FLAG("abefhiklmnprtuvxBCEHPT", "--login --noprofile --norc --posix "
			    "--noediting --restricted --verbose") } },
	{ .names = "fish", .extensions = ".fish",
	  .options = { NO_SCRIPT("c", "--command"), VALUE("Cdfop", "--init-command"),
		       FLAG("ilnNP", NULL) } },
	{ .names = "perl", .extensions = ".pl",
	  .options = { NO_SCRIPT("eEV", NULL), VALUE("I", NULL), SUFFIX("CDFimMx:=", NULL),
		       FLAG("0123456789acdfglnpsStTuUwWX", NULL) } },
	{ .names = "php", .extensions = ".php .phar",
	  .options = { NO_SCRIPT("aBErR", "-- --run --interactive --process-*"),
		       SCRIPT_FILE("fF", "--file"),
		       VALUE("cdStz", "--php-ini --define --server --docroot --zend-extension"),
		       FLAG("CeHnq", "--no-php-ini") } },
	{ .names = "lua luajit", .extensions = ".lua",
	  .options = { VALUE("ejl", NULL), SUFFIX("O", NULL), FLAG("EivW", NULL) } },
	{ .names = "awk gawk mawk nawk", .extensions = ".awk", .operand_kind = OPERAND_OTHER,
	  .options = { NO_SCRIPT("e", "--source"), SCRIPT_FILE("Ef", "--file --exec"),
		       VALUE("FilvW", "--assign --field-separator --include --load"),
		       FLAG("bM", NULL) } },
	{ .names = "tclsh wish", .extensions = ".tcl",
	  .options = { VALUE(NULL, "-encoding") } },
	{ .names = "R", .extensions = ".R .r", .operand_kind = OPERAND_OTHER,
	  .options = { NO_SCRIPT("e", "--args"), SCRIPT_FILE("f", "--file"),
		       FLAG("qs", "--no-* --slave --vanilla --quiet") } },
	{ .names = "julia", .extensions = ".jl",
	  .options = { NO_SCRIPT("eE", "--eval --print"), MODULE("m", "--module"),
		       VALUE("CJLpt", "--load --threads --procs --sysimage"), SUFFIX("gO", NULL),
		       FLAG("iq", "--project") } },
	{ .names = "dotnet mono mono-sgen", .extensions = ".dll .exe", .subcommands = "exec",
	  .operand_kind = OPERAND_FILE_WITH_EXTENSION,
	  .options = { VALUE(NULL, "--runtimeconfig --depsfile --additionalprobingpath "
			     "--roll-forward --fx-version") } },
};
/* clang-format on */

/* Iterate over the words of @list. Each is the @length bytes at @word. */
#define for_each_word(word, length, list)                                                          \
	for (const char *word = (list) ?: ""; ((length) = strcspn(word, " "));                     \
	     word += (length) + (word[length] == ' '))

bool interpreter_list_contains(const char *list, const char *text, size_t length)
{
	size_t word_length;
	for_each_word(word, word_length, list)
	{
		bool is_prefix = word[word_length - 1] == '*';
		size_t fixed_length = word_length - is_prefix;
		if ((is_prefix ? length >= fixed_length : length == fixed_length) &&
		    memcmp(word, text, fixed_length) == 0)
			return true;
	}
	return false;
}

bool interpreter_is_program_name(const char *name)
{
	for (const char *position = name; *position; position++)
		if (!isalnum((unsigned char)*position) && !strchr("._+-", *position))
			return false;
	return *name;
}

/* Accepts the suffixes of python3.13t, pypy3-c and luajit-2.1.0. */
static bool is_version_suffix(const char *suffix)
{
	return !*suffix || (isdigit((unsigned char)suffix[*suffix == '-']) &&
			    interpreter_is_program_name(suffix));
}

const struct interpreter *interpreter_find(const char *name)
{
	for (size_t i = 0, length; i < ARRAY_SIZE(interpreters); i++)
		for_each_word(word, length, interpreters[i].names)
		{
			if (strncmp(name, word, length) == 0 && is_version_suffix(name + length))
				return &interpreters[i];
		}
	return NULL;
}
