/* syspush: upload the samples of a store to ClickHouse, or create the schema for them. */
#include <inttypes.h>

#include "libdb/store_path.h"
#include "libpp/fleet/push.h"
#include "libpp/fleet/schema.h"
#include "libutil/units.h"
#include "pp/tool.h"

#define DAY_MS (SCHEMA_DAY_SECONDS * 1000LL)
#define RETENTION_DAYS_MAX 7300

struct command {
	struct tool tool;
	struct push_options push;
	char *session_dir, *session, *host, *cluster, *retention;
	int init, upgrade, verbose, version;
};

static int parse_retention(const char *text, uint32_t *retention_days, struct error *err)
{
	int64_t retention_ms = 0;
	if (strcasecmp(text, "forever") != 0) {
		int ret = units_parse_duration(text, &retention_ms, err);
		if (ret < 0)
			return ret;
		if (retention_ms < DAY_MS || retention_ms > RETENTION_DAYS_MAX * DAY_MS)
			return error_set(err, EINVAL,
					 "--keep: %.80s is out of range (1d to %dd, or 'forever')",
					 text, RETENTION_DAYS_MAX);
	}
	*retention_days = howmany(retention_ms, DAY_MS);
	return 0;
}

/*
 * Set *@existing to the oldest schema among the servers at @urls, or leave it zeroed if none has
 * the database. Sets *@has_new_server if some server lacks the database.
 */
static int probe_servers(const char *const *urls, struct schema *existing, bool *has_new_server,
			 struct error *err)
{
	for (; *urls; urls++) {
		cleanup(client_close_p) struct client *client = NULL;
		struct schema schema = {};
		int ret = client_open(*urls, &client, err);
		if (ret == 0)
			ret = schema_probe(client, &schema, err);
		if (ret < 0)
			return ret;
		*has_new_server |= !schema.format;
		if (schema.format && (!existing->format || schema.format < existing->format))
			*existing = schema;
	}
	return 0;
}

static int create_schema(struct command *command, const char *const *urls)
{
	struct tool *tool = &command->tool;
	struct schema_options options = { command->cluster, .should_upgrade = command->upgrade };
	struct schema existing = {};
	bool has_new_server = false;
	int ret = parse_retention(command->retention ?: "90d", &options.retention_days, &tool->err);
	if (ret == 0)
		ret = probe_servers(urls, &existing, &has_new_server, &tool->err);
	if (ret < 0)
		return ret;
	if (command->upgrade && !existing.format)
		return error_set(&tool->err, ENOENT,
				 "--upgrade: the database does not exist; create it with --init");
	if (existing.format && !command->retention)
		options.retention_days = existing.retention_days;
	if (existing.format && existing.format < SCHEMA_FORMAT && !command->upgrade) {
		if (has_new_server)
			return error_set(&tool->err, ENOTSUP,
					 "the database has schema version %u; to add a server, use "
					 "--upgrade instead of --init",
					 existing.format);
		tool_warn(tool, "the database keeps schema version %u; see UPGRADING in syspush(1)",
			  existing.format);
	}
	for (; *urls && ret == 0; urls++) {
		cleanup(client_close_p) struct client *client = NULL;
		struct schema schema = {};
		ret = client_open(*urls, &client, &tool->err);
		if (ret == 0)
			ret = schema_create(client, &options, &schema, &tool->err);
		if (ret == 0 && options.retention_days && !schema.retention_days)
			tool_warn(tool, "%s: samples will not expire; see EXPIRY in syspush(1)",
				  *urls);
	}
	return ret;
}

static int push_samples(struct command *command, const char *url)
{
	struct tool *tool = &command->tool;
	command->push.session = command->session;
	command->push.host = command->host;
	if (command->verbose)
		command->push.symbols = tool->load.symbols;
	autofree char *store_path = command->session_dir ? strdup(command->session_dir)
							 : store_path_get_system_default();
	if (!store_path)
		return error_set(&tool->err, ENOENT,
				 "no default store, because there is no home directory ($HOME); "
				 "specify one with --session-dir");

	cleanup(client_close_p) struct client *client = NULL;
	cleanup(store_close_p) struct store *store = NULL;
	struct upload_stats totals = {};
	int ret = client_open(url, &client, &tool->err);
	/* Do not pass the password to the untrusted child processes that parse binaries. */
	unsetenv("SYSPROFD_FLEET_PASSWORD");
	if (ret < 0)
		return ret;
	ret = store_open(store_path, STORE_READ, &store, &tool->err);
	if (ret < 0)
		return ret;
	ret = push_store(client, store, &command->push, &totals, &tool->err);
	if (totals.damaged_count)
		tool_warn(tool,
			  "segments are damaged, and only the intact data is sent; run 'sysprofd "
			  "--check -d DIR' on %s",
			  store_path);
	if (totals.unsent_count)
		tool_warn(tool, "%" PRIu64 " " SCHEMA_UNSENT_TEXT, totals.unsent_count);
	if (ret == 0 && command->verbose)
		tool_warn(tool,
			  "sent %" PRIu64 " segments and %" PRIu64 " stacks in %" PRIu64 " bytes",
			  totals.segment_count, totals.stack_count, totals.byte_count);
	return ret;
}

static int run_command(struct command *command, poptContext popt, const struct poptOption *options)
{
	struct error *err = &command->tool.err;
	int option, ret;
	while ((option = poptGetNextOpt(popt)) > 0) {
		autofree char *label = poptGetOptArg(popt);
		ret = push_add_label(&command->push, label, err);
		if (ret < 0)
			return ret;
	}
	if (option != -1)
		return tool_diagnose_bad_option(&command->tool, popt, option, options);
	if (command->version)
		return MIN(puts("syspush (" PACKAGE ") " PACKAGE_VERSION), 0);

	const char *const *urls = poptGetArgs(popt);
	if (!urls || (urls[1] && !command->cluster))
		return error_set(err, EINVAL,
				 "specify one server URL, as in: syspush https://HOST:8443");
	bool changes_schema = command->init || command->upgrade;
	const struct keyword conflicts[] = {
		{ "--cluster requires --init or --upgrade", command->cluster && !changes_schema },
		{ "--keep requires --init", command->retention && !command->init },
		{ "--init and --upgrade cannot be combined", command->init && command->upgrade },
		{ "--init and --upgrade send no samples; omit --session-dir, --session, --host and "
		  "--label",
		  changes_schema && (command->session_dir || command->session || command->host ||
				     command->push.labels.entries.count) },
		{ "--host needs a name, not an empty string", command->host && !*command->host },
	};
	ret = tool_check_conflicts(&command->tool, conflicts, ARRAY_SIZE(conflicts));
	if (ret < 0)
		return ret;
	return changes_schema ? create_schema(command, urls) : push_samples(command, urls[0]);
}

int main(int argc, const char **argv)
{
	struct command command = {};
	tool_init(&command.tool, "syspush");
	const struct poptOption options[] = {
		{ "session-dir", 0, POPT_ARG_STRING, &command.session_dir, 0, "the store to send",
		  "DIR" },
		{ "session", 0, POPT_ARG_STRING, &command.session, 0, "send this named session",
		  "NAME" },
		{ "label", 0, POPT_ARG_STRING, NULL, 'l', "label the samples; repeatable",
		  "KEY=VALUE" },
		{ "host", 0, POPT_ARG_STRING, &command.host, 0, "override the recorded host name",
		  "NAME" },
		{ "init", 0, POPT_ARG_NONE, &command.init, 0, "create the tables", NULL },
		{ "upgrade", 0, POPT_ARG_NONE, &command.upgrade, 0,
		  "convert the tables of an earlier release", NULL },
		{ "cluster", 0, POPT_ARG_STRING, &command.cluster, 0,
		  "for this cluster; name each server", "NAME" },
		{ "keep", 0, POPT_ARG_STRING, &command.retention, 0,
		  "until samples expire (90d), or forever", "TIME" },
		{ "verbose", 'V', POPT_ARG_NONE, &command.verbose, 0, "print upload statistics",
		  NULL },
		{ "version", 'v', POPT_ARG_NONE, &command.version, 0, "print the version", NULL },
		POPT_AUTOHELP POPT_TABLEEND,
	};
	poptContext popt = poptGetContext(NULL, argc, argv, options, 0);
	if (!popt)
		return tool_finish(&command.tool, error_no_memory(&command.tool.err));
	poptSetOtherOptionHelp(popt, "[OPTION...] URL");
	int ret = run_command(&command, popt, options);
	poptFreeContext(popt);
	string_list_free(&command.push.labels);
	char *const strings[] = { command.session_dir, command.session, command.host,
				  command.cluster, command.retention };
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
		free(strings[i]);
	return tool_finish(&command.tool, ret);
}
