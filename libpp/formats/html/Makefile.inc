# In execution order: each script comes after the scripts that it imports.
HTML_PARTS = \
	libpp/formats/html/page.html \
	libpp/formats/html/page.css \
	libpp/formats/html/data.js \
	libpp/formats/html/trees.js \
	libpp/formats/html/format.js \
	libpp/formats/html/difference.js \
	libpp/formats/html/model.js \
	libpp/formats/html/search.js \
	libpp/formats/html/flame_tree.js \
	libpp/formats/html/frame_keys.js \
	libpp/formats/html/fragment.js \
	libpp/formats/html/history.js \
	libpp/formats/html/widgets.js \
	libpp/formats/html/palette.js \
	libpp/formats/html/header.js \
	libpp/formats/html/filters.js \
	libpp/formats/html/findings.js \
	libpp/formats/html/timeline.js \
	libpp/formats/html/flame.js \
	libpp/formats/html/columns.js \
	libpp/formats/html/functions.js \
	libpp/formats/html/lines.js \
	libpp/formats/html/viewer.js
# Each viewer consists of HTML_PARTS and one of these lists.
HTML_CPU_PARTS = libpp/formats/html/cpu_main.js
HTML_WAIT_PARTS = \
	libpp/formats/html/wait.css \
	libpp/formats/html/amount_model.js \
	libpp/formats/html/wait_model.js \
	libpp/formats/html/wait_palette.js \
	libpp/formats/html/wait_columns.js \
	libpp/formats/html/wait_legend.js \
	libpp/formats/html/wait_main.js
HTML_MEMORY_PARTS = \
	libpp/formats/html/amount_model.js \
	libpp/formats/html/memory_model.js \
	libpp/formats/html/memory_main.js
HTML_VIEWERS = \
	libpp/formats/html/viewer.html \
	libpp/formats/html/wait_viewer.html \
	libpp/formats/html/memory_viewer.html

libpp_libpp_la_SOURCES += \
	libpp/formats/html.c \
	libpp/formats/html_annotations.c libpp/formats/html_annotations.h
EXTRA_DIST += libpp/formats/html/bundle $(HTML_PARTS) $(HTML_CPU_PARTS) $(HTML_WAIT_PARTS)
EXTRA_DIST += $(HTML_MEMORY_PARTS)
EXTRA_DIST += $(addprefix libpp/formats/html/,eslint.config.mjs package.json package-lock.json)
CLEANFILES += $(HTML_VIEWERS) libpp/formats/html/viewers.inc
BUILT_SOURCES += libpp/formats/html/viewers.inc

# The prerequisites of a viewer are its command line.
HTML_BUNDLE = $(MKDIR_P) $(@D) && $^ >$@.new && mv $@.new $@
libpp/formats/html/viewer.html: libpp/formats/html/bundle $(HTML_PARTS) $(HTML_CPU_PARTS)
	$(AM_V_GEN)$(HTML_BUNDLE)
libpp/formats/html/wait_viewer.html: libpp/formats/html/bundle $(HTML_PARTS) $(HTML_WAIT_PARTS)
	$(AM_V_GEN)$(HTML_BUNDLE)
libpp/formats/html/memory_viewer.html: libpp/formats/html/bundle $(HTML_PARTS) $(HTML_MEMORY_PARTS)
	$(AM_V_GEN)$(HTML_BUNDLE)

# The checksums are for ccache, which does not notice a change in a file that #embed reads.
libpp/formats/html/viewers.inc: $(HTML_VIEWERS)
	$(AM_V_GEN)for viewer in $^; do \
		printf 'static_assert(true, "%s");\n' "$$(cksum <$$viewer)"; \
		printf 'static const char html_%s[] = {\n#embed <%s> suffix(, 0)\n};\n' \
			$$(basename $$viewer .html) $$viewer; \
	done >$@

# Generates the large store that tests/e2e/html_report and tests/bench/html use.
noinst_PROGRAMS += bin/test-wide-store
bin_test_wide_store_SOURCES = tests/unit/wide_store.c
bin_test_wide_store_LDADD = $(DB_LIBS)
