#include "libpp/query/query_context.h"

#include <stdatomic.h>

#include "libdb/control.h"
#include "libutil/file.h"

/* If the daemon does not answer within this time, loads see only the committed samples. */
#define PREVIEW_TIMEOUT_S 2
/* Each table maps a file, and new programs keep adding tables. Beyond this, all are discarded. */
#define SYMTAB_COUNT_MAX 2000

struct source_entry {
	struct query_source source;
	bool is_current; /* It was updated after the last query_context_extend(). */
};

struct query_context {
	ARRAY(struct source_entry *) entries;
	atomic_bool is_cancelled;
};

struct query_context *query_context_create(void)
{
	return calloc(1, sizeof(struct query_context));
}

static void close_store(struct query_source *source)
{
	populator_destroy(take_ptr(&source->populator));
	segment_cache_destroy(take_ptr(&source->segments));
	store_close(take_ptr(&source->store));
}

static void destroy_entry(struct source_entry *entry)
{
	close_store(&entry->source);
	free(entry->source.directory);
	free(entry->source.root);
	free(entry->source.session);
	free(entry);
}
DEFINE_CLEANUP(struct source_entry *, destroy_entry)

void query_context_destroy(struct query_context *context)
{
	if (!context)
		return;
	array_for_each(entry, &context->entries)
		destroy_entry(*entry);
	array_free(&context->entries);
	free(context);
}

void query_context_extend(struct query_context *context)
{
	array_for_each(entry, &context->entries)
		(*entry)->is_current = false;
}

void query_context_set_cancelled(struct query_context *context, bool is_cancelled)
{
	atomic_store(&context->is_cancelled, is_cancelled);
}

int query_context_check_cancelled(const struct query_context *context, struct error *err)
{
	if (context && atomic_load(&context->is_cancelled))
		return error_set(err, ECANCELED, "the query was cancelled");
	return 0;
}

static int read_preview(const struct query_source *source, struct preview *preview,
			struct error *err)
{
	const struct control_wait_options options = { .timeout_seconds = PREVIEW_TIMEOUT_S };
	autoclose int fd = control_request_preview(store_get_directory_fd(source->store),
						   source->session, &options, err);
	if (fd < 0)
		return fd;
	int ret = file_read_to_end(fd, &preview->contents, PREVIEW_SIZE_MAX);
	if (ret < 0)
		return error_sys(err, -ret, "cannot read the daemon's preview");
	return preview_decode(preview, err);
}

/* Set ->has_daemon, ->preview_error and @preview, which remains empty after a failure. */
static void request_preview(struct query_source *source, struct preview *preview)
{
	int ret = source->root ? -ESRCH : read_preview(source, preview, &source->preview_error);
	source->has_daemon = ret != -ESRCH;
	if (ret < 0)
		preview_free(preview);
	if (ret == 0 || ret == -ESRCH)
		source->preview_error = (struct error){};
}

static int update_populator(struct query_source *source, const struct populate_options *symbols)
{
	if (source->populator && populator_get_symtab_count(source->populator) <= SYMTAB_COUNT_MAX)
		return populator_refresh(source->populator);
	populator_destroy(source->populator);
	struct populate_options options = *symbols;
	options.root = source->root ?: options.root;
	source->populator = populator_create(&options);
	return source->populator ? 0 : -ENOMEM;
}

static int update_source(struct query_source *source, const struct populate_options *symbols,
			 struct error *err)
{
	if (source->store && store_is_replaced(source->store))
		close_store(source);
	int ret =
		source->store ? 0 : store_open(source->directory, STORE_READ, &source->store, err);
	if (ret < 0)
		return ret;
	if (!source->segments)
		source->segments = segment_cache_create(source->store, source->session);
	if (!source->segments || update_populator(source, symbols) < 0)
		return error_no_memory(err);

	cleanup(preview_free) struct preview preview = {};
	request_preview(source, &preview);
	return segment_cache_update(source->segments, &preview, err);
}

/* Returns NULL when out of memory. */
static struct source_entry *find_or_add_entry(struct query_context *context, const char *directory,
					      const char *root, const char *session)
{
	array_for_each(entry, &context->entries)
		if (strcmp((*entry)->source.directory, directory) == 0 &&
		    strcmp((*entry)->source.session, session) == 0)
			return *entry;
	cleanup(destroy_entry_p) struct source_entry *entry = calloc(1, sizeof(*entry));
	if (!entry)
		return nullptr;
	struct query_source *source = &entry->source;
	source->directory = strdup(directory);
	source->session = strdup(session);
	source->root = root ? strdup(root) : nullptr;
	if (!source->directory || !source->session || (root && !source->root) ||
	    !array_push(&context->entries, entry))
		return nullptr;
	return take_ptr(&entry);
}

int query_context_get_source(struct query_context *context, const char *directory, const char *root,
			     const char *session, const struct populate_options *symbols,
			     struct query_source **source, struct error *err)
{
	struct source_entry *entry = find_or_add_entry(context, directory, root, session);
	if (!entry)
		return error_no_memory(err);
	int ret = entry->is_current ? 0 : update_source(&entry->source, symbols, err);
	if (ret < 0)
		return ret;
	entry->is_current = true;
	*source = &entry->source;
	return 0;
}
