#include "libpp/model/code_origin.h"

#include <fnmatch.h>
#include <stdio.h>

#include "libpp/model/wait_frames.h"
#include "libutil/array.h"

/* Native code also has one of these flags if its name shows the language. */
#define LANGUAGE_GO (LANGUAGE_OTHER_JIT << 1)
#define LANGUAGE_RUST (LANGUAGE_OTHER_JIT << 2)

/* The text that a rule's patterns are compared with. */
enum subject {
	/* These are compared with the patterns of wait_frames.h. */
	SUBJECT_NAME, /* Without the return type. */
	SUBJECT_GO_ROOT_PACKAGE,
	/* These are compared with globs. */
	SUBJECT_IMAGE_NAME,
	SUBJECT_LIBRARY_PATH, /* The image's path, or "" if it is not a shared library. */
	SUBJECT_FILE,
	SUBJECT_JIT_NAME, /* A name from a JIT symbol file, which often includes a path. */
	/* The file of top-level code, or "" if the file's name has an extension. */
	SUBJECT_LAUNCHER_FILE,
	SUBJECT_COUNT
};

#define RULE(origin, languages, subject, ...)                                                      \
	{ ORIGIN_##origin, languages, SUBJECT_##subject, PATTERNS(__VA_ARGS__) }

/* The first match applies. wait_frames.c recognizes the standard libraries of managed languages. */
static const struct rule {
	enum code_origin origin;
	unsigned int languages;
	enum subject subject;
	const char *const *patterns;
} rules[] = {
	/* Native images. */
	RULE(RUNTIME, LANGUAGE_NATIVE, IMAGE_NAME, "python", "python[23]", "python[23].[0-9]*",
	     "libpython[23]*.so*", "pypy", "pypy3*", "libpypy*.so*", "ruby", "ruby[0-9].[0-9]*",
	     "libruby*.so*", "node", "nodejs", "libnode.so*", "libuv.so*", "java", "libjvm.so",
	     "libjli.so", "libjava.so", "libjimage.so", "libjsvml.so", "libsimdsort.so",
	     "libcoreclr.so", "libclrjit.so"),
	RULE(SHARED_LIBRARY, LANGUAGE_NATIVE, LIBRARY_PATH, "/lib/*", "/lib32/*", "/lib64/*",
	     "/usr/lib/*", "/usr/lib32/*", "/usr/lib64/*", "*/lib/python3*/*", "*/lib/pypy3*/*",
	     "*/site-packages/*", "*/dist-packages/*", "*/lib/ruby/*", "*/gems/*-[0-9]*/*",
	     "*/node_modules/*", "*conda*/lib/*", "*mamba*/lib/*", "*/miniforge*/lib/*"),
	RULE(SHARED_LIBRARY, LANGUAGE_NATIVE, IMAGE_NAME, "libnio.so", "libnet.so", "libzip.so",
	     "libverify.so", "libmanagement*.so", "libssl.so*", "libcrypto.so*", "libz.so*",
	     "libzstd.so*", "liblz4.so*", "liblzma.so*", "libbz2.so*", "libsqlite3.so*",
	     "libffi.so*", "libgomp.so*", "libomp.so*", "libjemalloc.so*", "libtcmalloc*.so*",
	     "libmimalloc.so*", "libopenblas*.so*", "libmkl_*.so*", "libboost_*.so*", "libicu*.so*",
	     "libnetty_*.so", "libsysprofd*.so*"),

	/* Code that is compiled or linked into the program's own binary. */
	RULE(C_RUNTIME, LANGUAGE_NATIVE, NAME, "*@plt", "_start", "__libc_*", "__GI_*", "__mem*",
	     "__str*", "__cxa_*", "__pthread_*", "__lll_*", "__futex_*", "__syscall_*", "__clone*",
	     "_dl_*", "_IO_*", "_Unwind_*", "_int_malloc", "_int_free*", "_int_realloc", "malloc",
	     "calloc", "realloc", "free", "memcpy", "memmove", "memset", "memcmp", "strlen",
	     "start_thread", "clone3", "operator new*", "operator delete*", "__rust_*",
	     "__rustc::*", "__rdl_*"),
	RULE(RUNTIME, LANGUAGE_GO, NAME, "runtime", "runtime/internal/*", "internal/runtime/*"),
	RULE(RUNTIME, LANGUAGE_NATIVE, NAME, "aeshashbody", "memeqbody", "cmpbody", "indexbytebody",
	     "indexbody", "countbody", "gogo", "gcWriteBarrier", "callRet", "crosscall*", "x_cgo_*",
	     "_cgo_*", "type:*", "caml_*"),
	RULE(STANDARD_LIBRARY, LANGUAGE_GO, GO_ROOT_PACKAGE, "archive", "bufio", "bytes", "cmp",
	     "compress", "container", "context", "crypto", "database", "debug", "embed", "encoding",
	     "errors", "expvar", "flag", "fmt", "go", "hash", "html", "image", "index", "internal",
	     "io", "iter", "log", "maps", "math", "mime", "net", "os", "path", "plugin", "reflect",
	     "regexp", "runtime", "slices", "sort", "strconv", "strings", "sync", "syscall",
	     "testing", "text", "time", "unicode", "unique", "vendor", "weak"),
	RULE(STANDARD_LIBRARY, LANGUAGE_RUST, NAME, "core::*", "alloc::*", "hashbrown::*",
	     "<core::*", "<alloc::*", "<std::*", "<hashbrown::*", "<&T as *", "<&mut T as *",
	     "<T as core::*", "<T as alloc::*", "<str as core::*", "<[T] as core::*"),
	RULE(STANDARD_LIBRARY, LANGUAGE_NATIVE, NAME, "std::*", "__gnu_cxx::*", "__cxxabiv1::*",
	     "Stdlib", "Stdlib__*", "camlStdlib*"),
	RULE(STANDARD_LIBRARY, LANGUAGE_NATIVE, FILE, "*/include/c++/*", "/usr/include/*",
	     "*/sysroot/usr/include/*", "*/lib/gcc/*/include/*", "*/lib/clang/*/include/*",
	     "/rustc/*", "/rust/deps/*", "*/lib/rustlib/*"),
	RULE(DEPENDENCY, LANGUAGE_NATIVE, FILE, "*/.cargo/registry/*", "*/cargo/registry/*",
	     "*/.cargo/git/*", "*/pkg/mod/*", "*@v[0-9]*/*.go", "*/vendor/*.go", "*/.conan2/*",
	     "*/vcpkg_installed/*", "*/_deps/*-src/*"),
	RULE(DEPENDENCY, LANGUAGE_NATIVE, NAME, "boost::*", "absl::*", "google::protobuf::*",
	     "golang.org/x/*", "google.golang.org/*"),
	RULE(DEPENDENCY, LANGUAGE_RUST, NAME, "tokio::*", "<tokio::*", "hyper::*", "<hyper::*",
	     "serde::*", "serde_json::*", "<serde_json::*", "futures_util::*", "<futures_util::*",
	     "rayon::*", "rayon_core::*", "<rayon_core::*", "mio::*", "parking_lot*"),

	/* Interpreted languages. A package manager generates a launcher for each command. */
	RULE(DEPENDENCY, LANGUAGE_PYTHON, FILE, "*/site-packages/*", "*/dist-packages/*",
	     "*.egg/*"),
	RULE(DEPENDENCY, LANGUAGE_PYTHON | LANGUAGE_RUBY, LAUNCHER_FILE, "*/bin/*", "*/sbin/*"),
	RULE(STANDARD_LIBRARY, LANGUAGE_PYTHON, FILE, "*/lib-python/*", "*/lib_pypy/*",
	     "<builtin>*"),
	RULE(DEPENDENCY, LANGUAGE_RUBY, FILE, "*/gems/*-[0-9]*/*", "*/bundler/gems/*",
	     "*/vendor_ruby/*", "*/site_ruby/*"),
	RULE(STANDARD_LIBRARY, LANGUAGE_RUBY, FILE, "/usr/share/ruby/*", "/usr/share/rubygems/*"),
	RULE(DEPENDENCY, LANGUAGE_JAVASCRIPT, FILE, "*/node_modules/*", "/usr/share/nodejs/*",
	     "/usr/lib/nodejs/*"),
	RULE(STANDARD_LIBRARY, LANGUAGE_JAVASCRIPT, NAME, "(regular expression)",
	     "(unknown JavaScript)"),

	/* A Java frame does not name its jar, so dependencies are recognized by their packages.
	 * java_packages.h adds those that are not listed. */
	RULE(STANDARD_LIBRARY, LANGUAGE_JAVA, NAME, "*$$Lambda*", "*CGLIB$$*", "*$HibernateProxy*",
	     "kotlin", "scala", "groovy", "clojure.lang", "clojure.core*"),
	RULE(DEPENDENCY, LANGUAGE_JAVA, NAME, "*.shaded", "*.shadow", "*.repackaged", "akka",
	     "ch.qos.logback", "com.amazonaws", "com.datastax", "com.fasterxml",
	     "com.github.benmanes", "com.github.luben", "com.google.common", "com.google.gson",
	     "com.google.inject", "com.google.protobuf", "com.ibm.websphere", "com.ibm.ws",
	     "com.lmax", "com.microsoft.sqlserver", "com.mongodb", "com.mysql", "com.zaxxer",
	     "datadog", "feign", "fish.payara", "io.dropwizard", "io.github.resilience4j",
	     "io.grpc", "io.ktor", "io.lettuce", "io.micrometer", "io.micronaut", "io.netty",
	     "io.opentelemetry", "io.prometheus", "io.quarkus", "io.reactivex", "io.smallrye",
	     "io.undertow", "io.vertx", "jakarta", "junit", "kotlinx", "net.bytebuddy", "okhttp3",
	     "okio", "oracle.jdbc", "oracle.net", "org.apache", "org.aspectj", "org.bouncycastle",
	     "org.bson", "org.codehaus", "org.eclipse", "org.elasticsearch", "org.glassfish",
	     "org.graalvm", "org.h2", "org.hibernate", "org.jboss", "org.joda", "org.jooq",
	     "org.json", "org.junit", "org.mariadb", "org.mybatis", "org.objectweb",
	     "org.postgresql", "org.rocksdb", "org.slf4j", "org.springframework", "org.sqlite",
	     "org.thymeleaf", "org.xerial", "org.xnio", "org.yaml", "reactor", "redis.clients",
	     "retrofit2", "software.amazon", "weblogic"),

	/* Names from perf maps and jitdump files: Node's, CPython's, HotSpot's and .NET's. */
	RULE(DEPENDENCY, LANGUAGE_OTHER_JIT, JIT_NAME, "*/node_modules/*", "*/site-packages/*",
	     "*/dist-packages/*"),
	RULE(STANDARD_LIBRARY, LANGUAGE_OTHER_JIT, JIT_NAME, "*node:*", "Builtin:*",
	     "BytecodeHandler:*", "RegExp*:*", "py::*/lib/python3*", "py::*<frozen *",
	     "Interpreter", "* \\[System.*", "* \\[Microsoft.*"),
	RULE(STANDARD_LIBRARY, LANGUAGE_OTHER_JIT, NAME, "java", "javax", "jdk", "sun"),
};

/* Return the part of the C++ or Java @name after its return type, if it starts with one. */
static const char *skip_return_type(const char *name)
{
	const char *start = name;
	int depth = 0;
	for (const char *position = name; *position; position++) {
		bool is_word_start = position == name || strchr(": ", position[-1]);
		if (depth == 0 &&
		    (*position == '(' ||
		     (is_word_start && strncmp(position, "operator", strlen("operator")) == 0)))
			return start;
		depth += (*position == '<') - (*position == '>');
		if (depth == 0 && *position == ' ')
			start = position + 1;
	}
	return name;
}

/* Return whether @raw_name has Rust's v0 mangling, or the hash of its legacy mangling. */
static bool is_rust_name(const char *raw_name)
{
	if (fnmatch("_R[A-Z]*", raw_name, 0) == 0)
		return true;
	for (const char *hash = raw_name; (hash = strstr(hash, "17h")); hash++)
		if (strspn(hash + 3, "0123456789abcdef") == 16 && hash[3 + 16] == 'E')
			return true;
	return false;
}

/* A Go name is qualified with a period, which a C name has only before a compiler's suffix. */
static bool is_go_name(const struct code_description *code)
{
	const char *period = strchr(code->name, '.');
	return period && strncmp(code->raw_name, "_Z", 2) != 0 &&
	       !wait_frames_match_name(PATTERNS("part", "isra", "constprop", "cold", "lto_priv",
						"llvm", "localalias"),
				       period + 1);
}

static unsigned int get_languages(const struct code_description *code, enum frame_language language)
{
	if (language != LANGUAGE_NATIVE)
		return language;
	if (is_rust_name(code->raw_name))
		return LANGUAGE_NATIVE | LANGUAGE_RUST;
	return LANGUAGE_NATIVE | (is_go_name(code) ? LANGUAGE_GO : 0);
}

static bool is_shared_library(const char *name)
{
	return fnmatch("*.so", name, 0) == 0 || fnmatch("*.so.*", name, 0) == 0 ||
	       fnmatch("*.node", name, 0) == 0;
}

static bool is_launcher(const struct code_description *code)
{
	return !strchr(basename(code->file), '.') &&
	       wait_frames_match_name(PATTERNS("<module>", "<main>", "<top (required)>"),
				      code->name);
}

static bool match_rule(const struct rule *rule, const char *text)
{
	if (!*text)
		return false;
	if (rule->subject <= SUBJECT_GO_ROOT_PACKAGE)
		return wait_frames_match_name(rule->patterns, text);
	for (const char *const *pattern = rule->patterns; *pattern; pattern++)
		if ((**pattern == '*' || **pattern == *text) && fnmatch(*pattern, text, 0) == 0)
			return true;
	return false;
}

/* Return the origin that the first matching rule gives, or ORIGIN_PROGRAM. */
static enum code_origin apply_rules(const struct code_description *code, unsigned int languages)
{
	const char *image_name = basename(code->image_path);
	char root_package[32];
	snprintf(root_package, sizeof(root_package), "%.*s", (int)strcspn(code->name, "/"),
		 code->name);
	/* The path of a module, such as `go.example.org/api`, starts with a host name. */
	if (strchr(root_package, '.') && code->name[strcspn(code->name, "/[(")] == '/')
		*root_package = 0;
	bool has_return_type = !(languages & (LANGUAGE_GO | LANGUAGE_RUST)) &&
			       (languages & (LANGUAGE_NATIVE | LANGUAGE_OTHER_JIT));
	const char *const subjects[SUBJECT_COUNT] = {
		[SUBJECT_NAME] = has_return_type ? skip_return_type(code->name) : code->name,
		[SUBJECT_GO_ROOT_PACKAGE] = root_package,
		[SUBJECT_IMAGE_NAME] = image_name,
		[SUBJECT_LIBRARY_PATH] = is_shared_library(image_name) ? code->image_path : "",
		[SUBJECT_FILE] = code->file,
		[SUBJECT_JIT_NAME] = code->name,
		[SUBJECT_LAUNCHER_FILE] = is_launcher(code) ? code->file : "",
	};
	for (const struct rule *rule = rules; rule < rules + ARRAY_SIZE(rules); rule++)
		if ((rule->languages & languages) && match_rule(rule, subjects[rule->subject]))
			return rule->origin;
	return ORIGIN_PROGRAM;
}

enum code_origin code_origin_classify(const struct code_description *code)
{
	const struct wait_frame frame = { .name = code->name,
					  .image = basename(code->image_path),
					  .file = code->file,
					  .is_managed = code->image_kind == IMAGE_DYNSYM };
	if (image_is_kernel(code->image_kind))
		return ORIGIN_KERNEL;
	if (code->image_kind == IMAGE_ANON || code->image_kind == IMAGE_UNKNOWN)
		return ORIGIN_SHARED_LIBRARY;
	if (!frame.is_managed && wait_frames_is_c_runtime(frame.image))
		return ORIGIN_C_RUNTIME;

	struct normalized_frame normalized = wait_frames_normalize(&frame);
	enum code_origin origin = apply_rules(code, get_languages(code, normalized.language));
	if (origin == ORIGIN_PROGRAM && normalized.is_in_standard_library)
		return ORIGIN_STANDARD_LIBRARY;
	return origin;
}
