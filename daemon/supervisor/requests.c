#include "daemon/supervisor/requests.h"

#include <stdio.h>

#include "daemon/supervisor/status_report.h"
#include "daemon/supervisor/supervisor_private.h"
#include "libutil/units.h"

#define SLOW_COMMIT_NS (20 * NSEC_PER_SEC)

void requests_handle_flush_response(struct supervisor *supervisor,
				    const struct channel_message *message)
{
	/* The replacement recorder repeats the flush. */
	if (supervisor->is_store_deleted)
		return;
	clients_for_each(client, &supervisor->clients) {
		if (client->fd < 0 || client->state != CLIENT_FLUSHING ||
		    client->awaited_serial > message->serial)
			continue;
		if (message->result < 0)
			client_send_response(client, message->result, message->text);
		client->state = CLIENT_INDEXING;
		client->awaited_serial = supervisor->indexer.request_count;
	}
}

/* The file is writable, so it is never shared between clients. */
void requests_handle_preview_response(struct supervisor *supervisor, int fd)
{
	supervisor->previewing_pid = 0;
	clients_for_each(client, &supervisor->clients) {
		if (client->fd < 0 || client->state != CLIENT_PREVIEWING)
			continue;
		if (fd < 0)
			client_send_response(client, -EIO, "the recorder cannot create a preview");
		else
			client_send_file(client, fd);
		return;
	}
}

/* One request is outstanding at most, so that a stalled recorder cannot fill the channel. */
[[gnu::noinline]] static void request_preview(struct supervisor *supervisor)
{
	if (!supervisor->recorder_pid || supervisor->previewing_pid == supervisor->recorder_pid ||
	    !clients_have_state(&supervisor->clients, CLIENT_PREVIEWING))
		return;
	struct channel_message message = { .kind = CHANNEL_PREVIEW };
	if (channel_send_message(supervisor->channel_fd, &message, NULL, -1) == 0)
		supervisor->previewing_pid = supervisor->recorder_pid;
}

/*
 * Return the reason why samples are not being recorded or stored, or NULL if there is no problem.
 */
static const char *get_problem(const struct supervisor *supervisor)
{
	const struct recording *recording = supervisor->recording;
	const struct shared_status *status = recording->status;
	if (supervisor->store_error.code)
		return supervisor->store_error.message;
	if (supervisor->is_store_deleted)
		return STORE_DELETED_MESSAGE ", and the recorder is being replaced";
	if (retention_get_available_disk_space(recording->store_dir) < 0)
		return "the disk is nearly full, so samples cannot be stored";
	if (!supervisor->sampling_start_ns)
		return "the daemon is starting, and sampling has not begun";
	if (*status->commit_error)
		return status->commit_error;
	int64_t oldest_queued_ns = status->oldest_queued_ns;
	if (oldest_queued_ns &&
	    oldest_queued_ns < units_get_time_ns(CLOCK_MONOTONIC) - SLOW_COMMIT_NS)
		return "a write to the store has not completed for over 20 s";
	return supervisor->recorder_pid ? recorder_monitor_get_problem(&supervisor->monitor) : NULL;
}

/* Write to @text a phrase that the client prints after "waiting for". */
static void describe_progress(const struct supervisor *supervisor, char *text, size_t size)
{
	bool is_waiting_for_recorder = clients_have_state(&supervisor->clients, CLIENT_FLUSHING) ||
				       (supervisor->is_stopping && supervisor->recorder_pid);
	const char *problem = get_problem(supervisor);
	if (!is_waiting_for_recorder && supervisor->indexer.jobs.count)
		snprintf(text, size, "the symbols of %s to be saved",
			 supervisor->indexer.jobs.items->path);
	else
		snprintf(text, size, "the recorder to store its samples%s%.*s", problem ? ": " : "",
			 STATUS_DIAGNOSTIC_SIZE - 1, problem ?: "");
}

static void handle_request(struct supervisor *supervisor, struct client *client)
{
	static char text[CONTROL_TEXT_MAX];
	int request = client_read_request(client);
	if (request == CONTROL_STATUS || request == CONTROL_FLUSH)
		supervisor_check_store(supervisor);
	if (request == CONTROL_PROGRESS) {
		describe_progress(supervisor, text, sizeof(text));
		client_send_response(client, 0, text);
	} else if (request == CONTROL_STATUS) {
		status_report_encode_json(supervisor->recording, supervisor->recorder_pid,
					  supervisor->sampling_start_ns
						  ?: units_get_time_ns(CLOCK_MONOTONIC),
					  get_problem(supervisor), text, sizeof(text));
		client_send_response(client, 0, text);
	} else if (request == CONTROL_STOP && supervisor->recording->command.pid) {
		client_send_response(
			client, -EACCES,
			"the daemon is recording a command, and stops only when the command exits");
	} else if (request == CONTROL_STOP) {
		client->state = CLIENT_STOPPING;
		supervisor_stop_recording(supervisor);
	} else if (request == CONTROL_FLUSH) {
		client->state = CLIENT_FLUSHING;
		client->awaited_serial = ++supervisor->flush_serial;
		supervisor_send_to_recorder(supervisor, CHANNEL_FLUSH);
	} else if (request == CONTROL_PREVIEW) {
		client->state = CLIENT_PREVIEWING;
	} else if (request) {
		client_send_response(
			client, -EINVAL,
			"the daemon does not support this control request; restart the daemon");
	}
}

void requests_serve_clients(struct supervisor *supervisor, const struct pollfd *pollfds)
{
	struct clients *clients = &supervisor->clients;
	clients_for_each(client, clients) {
		if (client->fd >= 0 && pollfds[client - clients->entries].revents)
			handle_request(supervisor, client);
		if (client->fd >= 0 && client->state == CLIENT_INDEXING &&
		    !indexer_has_pending_jobs(&supervisor->indexer, client->awaited_serial))
			client_send_response(client, 0, "");
	}
	request_preview(supervisor);
}

void requests_send_exit_responses(struct clients *clients, const struct error *err)
{
	clients_for_each(client, clients) {
		if (client->fd < 0)
			continue;
		if (client->state == CLIENT_CONNECTED || client->state == CLIENT_PREVIEWING)
			client_send_response(client, -ESRCH, "the daemon has exited");
		else
			client_send_response(client, -err->code, err->message);
	}
}
