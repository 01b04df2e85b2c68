/* Tests the rules of --my-code on the names and paths of real programs. */
#include "libpp/model/code_origin.h"
#include "libutil/array.h"
#include "tests/unit/test.h"

#define MANGLED(name, raw_name, file) { IMAGE_ELF, "/srv/app", name, raw_name, file }
#define NATIVE(name, file) MANGLED(name, name, file)
#define RUST(name, file) MANGLED(name, "_ZN3app1f17h0123456789abcdefE", file)
#define IMAGE(path) { IMAGE_ELF, path, "work", "work", "" }
#define MANAGED(image, name, file) { IMAGE_DYNSYM, image, name, name, file }
#define JAVA(name) MANAGED("[java]", name, "")
#define PYTHON(name, file) MANAGED("[python]", name, file)
#define RUBY(name, file) MANAGED("[ruby]", name, file)
#define JAVASCRIPT(name, file) MANAGED("[javascript]", name, file)
#define JIT(name) MANAGED("[jit]", name, "")

static void assert_origins(enum code_origin expected, const struct code_description *codes,
			   size_t count)
{
	for (const struct code_description *code = codes; code < codes + count; code++)
		if (code_origin_classify(code) != expected)
			fail_msg("%s in %s (%s) has origin %d, expected %d", code->name,
				 code->image_path, code->file, code_origin_classify(code),
				 expected);
}

#define ASSERT_ORIGINS(expected, ...)                                                              \
	do {                                                                                       \
		const struct code_description codes[] = { __VA_ARGS__ };                           \
		assert_origins(expected, codes, ARRAY_SIZE(codes));                                \
	} while (0)

/* clang-format off */
TEST(test_own_code_that_resembles_a_library_is_kept)
{
	ASSERT_ORIGINS(ORIGIN_PROGRAM,
		IMAGE("/usr/sbin/nginx"), IMAGE("/usr/lib/postgresql/15/bin/postgres"),
		IMAGE("/opt/app/lib/libledger.so.1"), IMAGE("/usr/local/lib/libledger.so"),
		IMAGE("/srv/python-indexer"), IMAGE("/srv/libmixer.so"),
		NATIVE("", ""), NATIVE("start", ""), NATIVE("free_list", ""),
		NATIVE("sort", ""), NATIVE("sort.isra.0", ""), NATIVE("runtime.cold", ""),
		MANGLED("core::Engine::step()", "_ZN4core6Engine4stepEv", ""),
		MANGLED("std::vector<int> parse<int>(char const*)", "_Z5parseIiE", ""),
		MANGLED("Money::operator std::string() const", "_ZNK5MoneycvSsEv", ""),
		MANGLED("bool operator< <int>(Key<int>, std::string)", "_ZltIiE", ""),
		NATIVE("main.(*Server).handle", "/src/app/main.go"),
		NATIVE("main.Map[net/http.Header]", ""), NATIVE("go.example.org/api.Get", ""),
		NATIVE("github.com/example/app/log.Write", "github.com/example/app/log/log.go"),
		RUST("<app::Order as core::fmt::Debug>::fmt", "/src/app/src/order.rs"),
		JAVA("com.example.Billing.lambda$handle$0"), JAVA("javabeans.Shop.sell"),
		JAVA("org.apachefriends.Site.render"), JAVA("com.example.Api$ProxyHandler.invoke"),
		PYTHON("<module>", "/srv/bin/worker.py"), PYTHON("main", "/usr/local/bin/backup"),
		PYTHON("<module>", "<string>"), RUBY("Ledger#sum", "/srv/gems/ledger/lib/ledger.rb"),
		JAVASCRIPT("recommend", "/app/server.js"), JIT("JS:*recommend /app/server.js:3:9"),
		JIT("long com.example.Tax.compute(java.lang.String)"));
}

TEST(test_runtimes_are_recognized)
{
	ASSERT_ORIGINS(ORIGIN_KERNEL,
		{ IMAGE_KERNEL, "/proc/kallsyms", "schedule", "schedule", "" },
		{ IMAGE_KERNEL_DYNSYM, "[ext4]", "ext4_sync_file", "ext4_sync_file", "" });
	ASSERT_ORIGINS(ORIGIN_C_RUNTIME,
		IMAGE("/usr/lib/x86_64-linux-gnu/libc.so.6"), IMAGE("/opt/gcc/lib64/libstdc++.so.6"),
		IMAGE("/lib/ld-musl-x86_64.so.1"), { IMAGE_VDSO, "[vdso]", "", "", "" },
		NATIVE("deflate@plt", ""), NATIVE("__memmove_avx_unaligned_erms", ""),
		NATIVE("_start", ""), MANGLED("operator new(unsigned long)", "_Znwm", ""),
		MANGLED("__rustc::__rust_alloc", "_RNvCs1_7___rustc12___rust_alloc", ""));
	ASSERT_ORIGINS(ORIGIN_RUNTIME,
		IMAGE("/usr/bin/python3.11"), IMAGE("/opt/env/lib/libpython3.14.so.1.0"),
		IMAGE("/usr/lib/x86_64-linux-gnu/libruby-3.1.so.3.1.2"), IMAGE("/usr/local/bin/node"),
		IMAGE("/opt/jdk/lib/server/libjvm.so"), NATIVE("runtime.gcBgMarkWorker.func2", ""),
		NATIVE("internal/runtime/maps.(*Map).Get", ""), NATIVE("memeqbody", ""),
		MANGLED("runtime.usleep", "runtime.usleep.abi0", ""));
}

TEST(test_libraries_are_recognized)
{
	ASSERT_ORIGINS(ORIGIN_SHARED_LIBRARY,
		IMAGE("/usr/lib/x86_64-linux-gnu/libz.so.1.2.13"), IMAGE("/lib64/libxml2.so.2"),
		IMAGE("/venv/lib/python3.13/site-packages/numpy/_core/_multiarray_umath.so"),
		IMAGE("/app/node_modules/sharp/build/sharp.node"), IMAGE("/opt/jdk/lib/libnio.so"),
		{ IMAGE_ANON, "anon (tgid:1 range:0x1000-0x2000)", "", "", "" });
	ASSERT_ORIGINS(ORIGIN_STANDARD_LIBRARY,
		MANGLED("void std::__introsort_loop<int*, long>(int*, long)", "_ZSt16__", ""),
		MANGLED("std::vector<int, std::allocator<int> >::resize(unsigned long)", "_ZNSt", ""),
		NATIVE("operator[]", "/usr/local/include/c++/16/bits/stl_vector.h"),
		NATIVE("memcpy_checked", "/usr/include/x86_64-linux-gnu/bits/string_fortified.h"),
		NATIVE("net/http.(*conn).serve", ""), NATIVE("sort.Slice.func1.2", ""),
		RUST("<alloc::vec::Vec<T> as core::ops::drop::Drop>::drop", ""),
		MANGLED("core::slice::sort::stable::drift::sort", "_RINvNtCs1_4core5slice", ""),
		JAVA("java.util.HashMap.get"), JAVA("[stub] call_stub"),
		JAVA("demo.Ledger$$Lambda.applyAsLong"), JAVA("demo.Api$$SpringCGLIB$$0.get"),
		PYTHON("dumps", "/usr/lib/python3.11/json/__init__.py"),
		PYTHON("_find_and_load", "<frozen importlib._bootstrap>"),
		RUBY("Array#each", ""), RUBY("Set#add", "/usr/lib/ruby/3.1.0/set.rb"),
		JAVASCRIPT("emit", "node:events"), JAVASCRIPT("Builtins_ArrayPrototypeSort", ""),
		JAVASCRIPT("(regular expression)", ""), JIT("JS:^emit node:events:465:44"),
		JIT("java.lang.Object java.util.HashMap.get(java.lang.Object)"));
}

TEST(test_dependencies_are_recognized)
{
	ASSERT_ORIGINS(ORIGIN_DEPENDENCY,
		NATIVE("github.com/lib/pq.(*conn).recv", "/go/pkg/mod/github.com/lib/pq@v1.10.9/conn.go"),
		NATIVE("github.com/lib/pq.(*conn).recv", "github.com/lib/pq@v1.10.9/conn.go"),
		RUST("regex::Regex::find", "/home/u/.cargo/registry/src/index/regex-1.11.1/src/lib.rs"),
		RUST("tokio::runtime::task::raw::poll", ""),
		JAVA("org.springframework.web.servlet.DispatcherServlet.doDispatch"),
		JAVA("com.example.shaded.guava.Cache.get"),
		PYTHON("Template.render", "/venv/lib/python3.11/site-packages/jinja2/environment.py"),
		PYTHON("get", "/usr/lib/python3/dist-packages/requests/api.py"),
		PYTHON("<module>", "/venv/bin/gunicorn"), RUBY("<main>", "/usr/local/bundle/bin/puma"),
		RUBY("Rack::Head#call", "/usr/local/bundle/gems/rack-3.1.8/lib/rack/head.rb"),
		JAVASCRIPT("next", "/app/node_modules/express/lib/router/index.js"));
}
/* clang-format on */

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_own_code_that_resembles_a_library_is_kept),
		cmocka_unit_test(test_runtimes_are_recognized),
		cmocka_unit_test(test_libraries_are_recognized),
		cmocka_unit_test(test_dependencies_are_recognized),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
