/* Answering the requests of the control socket's clients: status, progress, flush and stop. */
#ifndef SUPERVISOR_REQUESTS_H
#define SUPERVISOR_REQUESTS_H

struct channel_message;
struct clients;
struct error;
struct pollfd;
struct supervisor;

/*
 * Handle the request of each client whose entry in @pollfds, from clients_fill_pollfds(), is ready.
 * Also responds to the clients whose index jobs have finished.
 */
void requests_serve_clients(struct supervisor *supervisor, const struct pollfd *pollfds);

/* Advance the clients that wait for the flush that @message, a CHANNEL_FLUSHED, acknowledges. */
void requests_handle_flush_response(struct supervisor *supervisor,
				    const struct channel_message *message);

/* Respond to all remaining @clients. @err is the daemon's result, with code 0 for success. */
void requests_send_exit_responses(struct clients *clients, const struct error *err);

/* Pass the recorder's preview @fd, which is negative after a failure, to one waiting client. */
void requests_handle_preview_response(struct supervisor *supervisor, int fd);

#endif
