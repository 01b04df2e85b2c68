/* Tests which Java packages --my-code retains, depending on the main class. */
#include "libpp/query/my_code.h"

#include "tests/unit/profile_fixture.h"

/* One sample of a JVM. @frames are separated by semicolons, with the outermost first. */
struct java_sample {
	const char *script, *frames;
	const char *expected_frames;
};

static void add_java_sample(struct profile *profile, const struct java_sample *entry, int64_t time)
{
	const struct image_info launcher = { .kind = IMAGE_ELF, .path = "/usr/bin/java" };
	const struct image_info methods = { .kind = IMAGE_DYNSYM, .path = "[java]" };
	const struct profile_task task = { .application = profile_add_image(profile, &launcher),
					   .script = entry->script };
	struct profile_sample sample = { .count = 1,
					 .time = time,
					 .task = profile_add_task(profile, &task)->id };
	struct profile_function function = { .image = profile_add_image(profile, &methods),
					     .has_symbol = true };
	autofree char *frames = strdup(entry->frames);
	for (char *rest = frames; (function.name = strsep(&rest, ";"));)
		sample.node = add_frame(profile, sample.node, &function, 0);
	assert_int_equal(profile_add_sample(profile, &sample, 1), 0);
}

static void append_frames(const struct profile *profile, uint32_t node, struct buffer *out)
{
	uint32_t parent = profile->stacks.nodes.items[node].parent;
	if (parent)
		append_frames(profile, parent, out);
	buffer_printf(out, "%s%s", parent ? ";" : "",
		      profile_get_node_location(profile, node)->function->name);
}

static void check_samples(const struct java_sample *entries, size_t count)
{
	cleanup(profile_destroy_p) struct profile *profile =
		create_profile(MEASURE_CPU, (double[]){ 10, 10 });
	for (size_t i = 0; i < count; i++)
		add_java_sample(profile, &entries[i], i);
	assert_int_equal(my_code_filter_stacks(profile, &(struct load_options){}), 0);
	assert_int_equal(profile->samples.count, count);
	array_for_each(sample, &profile->samples) {
		cleanup(buffer_free) struct buffer frames = {};
		append_frames(profile, sample->node, &frames);
		assert_string_equal(buffer_get_text(&frames),
				    entries[sample->time].expected_frames);
		assert_string_equal(profile->tasks.items[sample->task]->script, "");
	}
}

#define CHECK_SAMPLES(...)                                                                         \
	do {                                                                                       \
		const struct java_sample entries[] = { __VA_ARGS__ };                              \
		check_samples(entries, ARRAY_SIZE(entries));                                       \
	} while (0)

#define REQUEST "org.server.Pool.run;com.example.tax.Tax.add;net.codec.Json.parse"

TEST(main_class_on_command_line_hides_other_organizations)
{
	CHECK_SAMPLES({ "com.example.shop.Main", REQUEST, "com.example.tax.Tax.add" },
		      { "shop/com.example.shop.Main", REQUEST, "com.example.tax.Tax.add" },
		      { "com.example.shop.Main", "org.server.Pool.run;java.lang.Thread.yield",
			"org.server.Pool.run" },
		      { "com.example.shop.Main", "model.Cart.add;com.examples.Set.add",
			"model.Cart.add" });
	CHECK_SAMPLES({ "io.github.shop.Main", "io.github.shop.Cart.add;io.github.sets.Set.add",
			"io.github.shop.Cart.add" });
}

TEST(main_method_applies_to_all_threads_of_its_jar)
{
	CHECK_SAMPLES({ "shop.jar", "com.example.shop.Main.main", "com.example.shop.Main.main" },
		      { "shop.jar", REQUEST, "com.example.tax.Tax.add" },
		      { "other.jar", REQUEST, REQUEST });
}

TEST(launcher_is_not_evidence)
{
	CHECK_SAMPLES({ "org.apache.catalina.startup.Tomcat", REQUEST, REQUEST },
		      { "org.server.Bootstrap", REQUEST, REQUEST },
		      { "clojure.main", REQUEST, REQUEST }, { "Main", REQUEST, REQUEST },
		      { "org.server.all.jar", REQUEST, REQUEST });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(main_class_on_command_line_hides_other_organizations),
		cmocka_unit_test(main_method_applies_to_all_threads_of_its_jar),
		cmocka_unit_test(launcher_is_not_evidence),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
