#include "libpp/fleet/client.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <dlfcn.h>

#include "libpp/fleet/wire.h"
#include "libutil/array.h"
#include "libutil/error.h"

#define CURL_LIBRARY "libcurl.so.4"
#define DEFAULT_DATABASE "sysprofd"
#define DATABASE_KEY "database="
#define CONNECT_TIMEOUT_S 30L
#define IDLE_TIMEOUT_S 600L
#define REPLY_SIZE_MAX (4ULL << 30)

/* clang-format off */
#define CURL_FUNCTIONS(X) \
	X(easy_cleanup) X(easy_escape) X(easy_getinfo) X(easy_init) X(easy_perform) X(easy_setopt) \
	X(easy_strerror) X(free) X(mime_addpart) X(mime_data) X(mime_filename) X(mime_free) \
	X(mime_init) X(mime_name) X(slist_append) X(slist_free_all) X(url) X(url_cleanup) \
	X(url_get) X(url_set)
/* clang-format on */

struct client {
	struct {
#define DECLARE(name) typeof(&curl_##name) name;
		CURL_FUNCTIONS(DECLARE)
	} curl;
	CURL *handle;
	struct curl_slist *plain_headers, *gzip_headers;
	char *server; /* the URL without its query */
	char *database;
	bool is_secure, is_loopback;
	char error_message[CURL_ERROR_SIZE];
};

#define SET_OPTION(client, option, value)                                                          \
	((client)->curl.easy_setopt((client)->handle, CURLOPT_##option, value) == CURLE_OK)

/*
 * libcurl is loaded on demand, because loading it and its TLS libraries takes longer than a
 * complete local report.
 */
static int load_curl_library(struct client *client, struct error *err)
{
	void *library = dlopen(CURL_LIBRARY, RTLD_LAZY);
	bool found = library;
#define IMPORT(name) found = found && (client->curl.name = dlsym(library, "curl_" #name));
	CURL_FUNCTIONS(IMPORT)
	return found ? 0
		     : error_set(err, ENOENT,
				 "cannot load libcurl, which fleet access requires: %s", dlerror());
}

/* Return a copy of @part of @url, which the caller frees, or NULL if the part is absent. */
static char *get_url_part(struct client *client, CURLU *url, CURLUPart part)
{
	char *text = NULL;
	char *copy = client->curl.url_get(url, part, &text, 0) == CURLUE_OK ? strdup(text) : NULL;
	client->curl.free(text);
	return copy;
}

static bool is_loopback(const char *host)
{
	struct in_addr address;
	return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
	       (inet_pton(AF_INET, host, &address) == 1 &&
		ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

/* Error messages omit the URL, because it may contain a password. */
static int parse_url(struct client *client, CURLU *url, const char *text, struct error *err)
{
	client->is_secure = strncasecmp(text, "https://", 8) == 0;
	if ((!client->is_secure && strncasecmp(text, "http://", 7) != 0) ||
	    client->curl.url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK)
		return error_set(err, EINVAL, "the server must be a URL like https://HOST:8443");

	autofree char *user = get_url_part(client, url, CURLUPART_USER);
	autofree char *query = get_url_part(client, url, CURLUPART_QUERY);
	if (user || (query && strcasestr(query, "password=")))
		return error_set(err, EINVAL,
				 "the URL must not contain credentials, because other users can "
				 "read the command line; set SYSPROFD_FLEET_NETRC, or "
				 "SYSPROFD_FLEET_USER and SYSPROFD_FLEET_PASSWORD");
	const char *database = DEFAULT_DATABASE;
	if (query && *query)
		database = strncmp(query, DATABASE_KEY, strlen(DATABASE_KEY))
				   ? ""
				   : query + strlen(DATABASE_KEY);
	if (!wire_is_safe_identifier(database, "_"))
		return error_set(err, EINVAL,
				 "the URL accepts only the query ?database=NAME, where NAME "
				 "consists of letters, digits and _");

	autofree char *host = get_url_part(client, url, CURLUPART_HOST);
	client->curl.url_set(url, CURLUPART_QUERY, NULL, 0);
	client->curl.url_set(url, CURLUPART_FRAGMENT, NULL, 0);
	client->server = get_url_part(client, url, CURLUPART_URL);
	client->database = strdup(database);
	client->is_loopback = host && is_loopback(host);
	return client->server && client->database ? 0 : error_no_memory(err);
}

static const char *get_nonempty_env(const char *name)
{
	const char *value = getenv(name);
	return value && *value ? value : NULL;
}

static int set_credentials(struct client *client, struct error *err)
{
	const char *netrc = get_nonempty_env("SYSPROFD_FLEET_NETRC"),
		   *ca = get_nonempty_env("SYSPROFD_FLEET_CA");
	const char *user = get_nonempty_env("SYSPROFD_FLEET_USER");
	const char *password = get_nonempty_env("SYSPROFD_FLEET_PASSWORD");
	if ((netrc || password) && !client->is_secure && !client->is_loopback)
		return error_set(err, EINVAL,
				 "http:// would send the password unencrypted; use https://");
	if (netrc && access(netrc, R_OK) < 0)
		return error_sys(err, errno, "SYSPROFD_FLEET_NETRC: cannot read %s", netrc);

	bool ok = !netrc || (SET_OPTION(client, NETRC, (long)CURL_NETRC_OPTIONAL) &&
			     SET_OPTION(client, NETRC_FILE, netrc));
	ok = ok && (!(user || password) || SET_OPTION(client, USERNAME, user ?: "default"));
	ok = ok && (!password || SET_OPTION(client, PASSWORD, password));
	ok = ok && (!ca || SET_OPTION(client, CAINFO, ca));
	return ok ? 0
		  : error_set(err, ENOTSUP,
			      "libcurl rejected the value of SYSPROFD_FLEET_NETRC, "
			      "SYSPROFD_FLEET_USER, SYSPROFD_FLEET_PASSWORD or SYSPROFD_FLEET_CA");
}

static size_t append_reply(const char *data, size_t item_size, size_t size, void *context)
{
	struct buffer *reply = context;
	if (reply->size + size > REPLY_SIZE_MAX)
		return 0;
	buffer_add(reply, data, item_size * size);
	return reply->failed ? 0 : size;
}

/* By default, libcurl verifies certificates and does not follow redirects. */
static int configure_handle(struct client *client, struct error *err)
{
	client->handle = client->curl.easy_init();
	client->plain_headers = client->curl.slist_append(NULL, "Expect:");
	client->gzip_headers = client->curl.slist_append(NULL, "Expect:");
	bool ok = client->handle && client->plain_headers && client->gzip_headers &&
		  client->curl.slist_append(client->gzip_headers, "Content-Encoding: gzip") &&
		  SET_OPTION(client, ERRORBUFFER, client->error_message) &&
		  SET_OPTION(client, WRITEFUNCTION, append_reply) &&
		  SET_OPTION(client, USERAGENT, PACKAGE "/" PACKAGE_VERSION) &&
		  SET_OPTION(client, CONNECTTIMEOUT, CONNECT_TIMEOUT_S) &&
		  SET_OPTION(client, LOW_SPEED_LIMIT, 1L) &&
		  SET_OPTION(client, LOW_SPEED_TIME, IDLE_TIMEOUT_S) &&
		  (!client->is_loopback || SET_OPTION(client, NOPROXY, "*"));
	return ok ? set_credentials(client, err) : error_no_memory(err);
}

int client_open(const char *text, struct client **result, struct error *err)
{
	cleanup(client_close_p) struct client *client = calloc(1, sizeof(*client));
	int ret = client ? load_curl_library(client, err) : error_no_memory(err);
	if (ret < 0)
		return ret;
	CURLU *url = client->curl.url();
	ret = url ? parse_url(client, url, text, err) : error_no_memory(err);
	client->curl.url_cleanup(url);
	if (ret == 0)
		ret = configure_handle(client, err);
	if (ret == 0)
		*result = take_ptr(&client);
	return ret;
}

void client_close(struct client *client)
{
	if (!client)
		return;
	if (client->handle) {
		client->curl.easy_cleanup(client->handle);
		client->curl.slist_free_all(client->plain_headers);
		client->curl.slist_free_all(client->gzip_headers);
	}
	free(client->server);
	free(client->database);
	free(client);
}

const char *client_get_database(const struct client *client)
{
	return client->database;
}

static int set_http_error(struct client *client, long status, const char *text, struct error *err)
{
	/* ClickHouse error codes, and the hint to show for each group. */
	static const struct {
		const char *codes;
		int error_number;
		const char *hint;
	} hints[] = {
		{ " 16 47 ", EREMOTEIO,
		  "a column does not exist; run 'syspush --upgrade' for every server: " },
		{ " 60 81 ", ENOENT,
		  "the tables do not exist; create them with 'syspush --init': " },
		{ " 32 209 210 279 ", EREMOTEIO, "a shard is not responding: " },
		{ " 192 193 194 516 ", EREMOTEIO,
		  "the server rejected the credentials (see syspush(1)): " },
	};
	char code[16] = "?";
	const char *hint = "";
	int error_number = EREMOTEIO;
	if (strncmp(text, "Code: ", 6) == 0)
		snprintf(code, sizeof(code), " %ld ", strtol(text + 6, NULL, 10));
	for (size_t i = 0; i < ARRAY_SIZE(hints); i++) {
		if (!strstr(hints[i].codes, code))
			continue;
		hint = hints[i].hint;
		error_number = hints[i].error_number;
	}
	return error_set(err, error_number, "%s: %sHTTP %ld, %.*s", client->server, hint, status,
			 (int)MIN(strcspn(text, "\n"), 300), text);
}

/*
 * POST the body that was set. wait_end_of_query makes the server buffer the result, so that the
 * HTTP status reflects late errors.
 */
static int perform_request(struct client *client, struct buffer *parameters, const char *sql,
			   struct buffer *reply, struct error *err)
{
	cleanup(buffer_free) struct buffer url = {};
	char *escaped = client->curl.easy_escape(client->handle, sql, 0);
	buffer_printf(&url, "%s?wait_end_of_query=1%s&query=%s", client->server,
		      buffer_get_text(parameters), escaped ?: "");
	client->curl.free(escaped);
	reply->size = 0;
	if (!escaped || !SET_OPTION(client, URL, buffer_get_text(&url)) || url.failed ||
	    parameters->failed || !SET_OPTION(client, WRITEDATA, reply))
		return error_no_memory(err);

	*client->error_message = 0;
	CURLcode code = client->curl.easy_perform(client->handle);
	if (code == CURLE_WRITE_ERROR)
		return error_set(
			err, EFBIG,
			"%s: the result is too large (the limit is %llu GB); select fewer samples",
			client->server, REPLY_SIZE_MAX >> 30);
	if (code != CURLE_OK)
		return error_set(err, EIO, "%s: %s", client->server,
				 *client->error_message ? client->error_message
							: client->curl.easy_strerror(code));
	long status = 0;
	client->curl.easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
	return status == 200 ? 0 : set_http_error(client, status, buffer_get_text(reply), err);
}

static bool set_body(struct client *client, const struct buffer *gzipped)
{
	return SET_OPTION(client, HTTPHEADER,
			  gzipped ? client->gzip_headers : client->plain_headers) &&
	       SET_OPTION(client, POSTFIELDSIZE_LARGE, (curl_off_t)(gzipped ? gzipped->size : 0)) &&
	       SET_OPTION(client, POSTFIELDS, gzipped ? (const char *)gzipped->data : "");
}

static bool add_external_table(struct client *client, curl_mime *form, const struct client_set *set,
			       struct buffer *parameters)
{
	buffer_printf(parameters, "&%s_format=RowBinary&%s_structure=value%%20%s", set->name,
		      set->name, set->type);
	const char *data = set->rows.size ? (const char *)set->rows.data : "";
	curl_mimepart *part = client->curl.mime_addpart(form);
	return part && !set->rows.failed && client->curl.mime_name(part, set->name) == CURLE_OK &&
	       client->curl.mime_filename(part, set->name) == CURLE_OK &&
	       client->curl.mime_data(part, data, set->rows.size) == CURLE_OK;
}

int client_select(struct client *client, const char *sql, const struct client_set *sets,
		  size_t set_count, struct buffer *reply, struct error *err)
{
	cleanup(buffer_free) struct buffer parameters = {};
	buffer_printf(&parameters,
		      "&database=%s&default_format=RowBinary&skip_unavailable_shards=0",
		      client->database);
	curl_mime *form = client->curl.mime_init(client->handle);
	bool ok = form && *sql && set_body(client, NULL);
	for (size_t i = 0; i < set_count; i++)
		ok = ok && add_external_table(client, form, &sets[i], &parameters);
	ok = ok && (!set_count || SET_OPTION(client, MIMEPOST, form));
	int ret = ok ? perform_request(client, &parameters, sql, reply, err) : error_no_memory(err);
	(void)SET_OPTION(client, MIMEPOST, NULL);
	client->curl.mime_free(form);
	return ret;
}

int client_insert(struct client *client, const char *table, const struct buffer *gzipped,
		  struct error *err)
{
	cleanup(buffer_free) struct buffer parameters = {}, reply = {};
	buffer_printf(&parameters,
		      "&database=%s&insert_distributed_sync=1&skip_unavailable_shards=0",
		      client->database);
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql, "INSERT INTO %s FORMAT RowBinary", table);
	if (!*buffer_get_text(&sql) || !set_body(client, gzipped))
		return error_no_memory(err);
	return perform_request(client, &parameters, buffer_get_text(&sql), &reply, err);
}

int client_execute(struct client *client, const char *sql, struct error *err)
{
	cleanup(buffer_free) struct buffer parameters = {}, reply = {};
	return *sql && set_body(client, NULL)
		       ? perform_request(client, &parameters, sql, &reply, err)
		       : error_no_memory(err);
}
