// SPDX-License-Identifier: Apache-2.0
#include "controller/request.h"

#include "common/file.h"
#include "common/instance.h"
#include "common/text.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <utlist.h>

/* Anyone can connect, so connections are bounded in silence, and in number for each user. */
#define SILENCE_SECONDS_MAX 30
#define CONNECTIONS_PER_USER_MAX 1024
#define STRANGERS_MAX 64
#define ACCEPT_PAUSE_US 100000

/* A job that takes longer goes on while others are served. */
#define JOB_PATIENCE_MS 50
#define JOBS_PER_USER_MAX 4
/* More than any handler runs. */
#define RESULTS_KEPT 4

#define CLOSER_STACK_SIZE (128U << 10)

DECLARE_REGISTRY(struct request_handler, request_handlers);

enum stage {
	STAGE_SILENT,
	STAGE_HANDLING,
	STAGE_AWAITS_JOB,
	STAGE_AWAITS_TURN, /* its user has too many jobs running */
};

struct result {
	json_t *inputs;
	struct message message;
};

struct connection {
	struct request request;
	int refusal; /* why the caller may not use osbpf, or 0 */
	enum stage stage;
	bool repeatable;
	struct event *wake;
	struct worker worker;
	/* A ring; the one at `newest` is the running job's, if there is one. */
	struct result results[RESULTS_KEPT];
	size_t newest;
	struct connection *prev, *next;
};

static struct event *listener;
static struct connection *connections;

void request_notice(struct request *request, const char *format, ...)
{
	AUTO(free) char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = text_vformat(format, arguments);
	va_end(arguments);
	json_append(request->reply.body, "notices", text_to_json(text ?: format));
}

static int send_reply(const struct request *request)
{
	return channel_send(request->socket, request->reply.body, request->reply.fds,
			    request->reply.fd_count);
}

int request_take_socket(struct request *request)
{
	return send_reply(request) ?: MOVE_FD(request->socket);
}

struct leftovers {
	int socket;
	struct message message; /* with no body */
};

static void *close_now(void *context)
{
	AUTO(free) struct leftovers *leftovers = context;

	/* An unread packet would reset the peer before it has read its answer. */
	recv(leftovers->socket, NULL, 0, MSG_DONTWAIT);
	close_at_scope_end(&leftovers->socket);
	message_clear(&leftovers->message);
	return NULL;
}

/*
 * Closing what a caller has sent, or a socket that still holds it, can take as long as the caller
 * likes: a socket may linger, and a FUSE file is flushed.
 */
static void close_in_background(int socket, struct message *message)
{
	struct leftovers *leftovers = malloc(sizeof(*leftovers));
	pthread_attr_t attributes;
	pthread_t thread;

	json_decref(MOVE(message->body));
	if (!leftovers) {
		close_at_scope_end(&socket);
		message_clear(message);
		return;
	}
	*leftovers = (struct leftovers){ socket, MOVE_LEAVING(*message, (struct message){}) };
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, CLOSER_STACK_SIZE);
	if (pthread_create(&thread, &attributes, close_now, leftovers))
		close_now(leftovers);
	pthread_attr_destroy(&attributes);
}

void request_close_socket(int socket)
{
	if (socket >= 0)
		close_in_background(socket, &(struct message){});
}

static bool same_user(const struct connection *a, const struct connection *b)
{
	return !a->refusal == !b->refusal &&
	       a->request.caller.peer.uid == b->request.caller.peer.uid;
}

static size_t count_jobs(const struct connection *like)
{
	const struct connection *other;
	size_t count = 0;

	DL_FOREACH(connections, other)
		count += other->worker.pid && same_user(other, like);
	return count;
}

static void give_turn(const struct connection *like)
{
	struct connection *other;

	DL_FOREACH(connections, other) {
		if (other->stage == STAGE_AWAITS_TURN && same_user(other, like)) {
			if (count_jobs(like) < JOBS_PER_USER_MAX)
				event_active(other->wake, EV_TIMEOUT, 0);
			return;
		}
	}
}

static void result_clear(struct result *result)
{
	json_decref(MOVE(result->inputs));
	message_clear(&result->message);
}

static void finish_job(struct connection *connection)
{
	if (connection->worker.pid)
		worker_finish(&connection->worker,
			      &connection->results[connection->newest].message);
}

static void connection_free(struct connection *connection)
{
	struct request *request = &connection->request;

	DL_DELETE(connections, connection);
	if (connection->wake)
		event_free(connection->wake);
	finish_job(connection);
	give_turn(connection);
	for (size_t i = 0; i < RESULTS_KEPT; i++)
		result_clear(&connection->results[i]);
	close_in_background(request->socket, &request->message);
	caller_clear(&request->caller);
	message_clear(&request->reply);
	free(connection);
}

static int start_job(struct connection *connection, json_t *inputs, const struct job *job)
{
	struct result *result;
	int err;

	if (connection->repeatable && count_jobs(connection) >= JOBS_PER_USER_MAX) {
		connection->stage = STAGE_AWAITS_TURN;
		return -EINPROGRESS;
	}
	err = worker_start(job, &connection->request.failure, &connection->worker);
	if (err)
		return err;
	connection->newest = (connection->newest + 1) % RESULTS_KEPT;
	result = &connection->results[connection->newest];
	result_clear(result);
	result->inputs = json_deep_copy(inputs);
	if (!worker_wait(&connection->worker, connection->repeatable
						      ? JOB_PATIENCE_MS
						      : WORKER_SECONDS_BLOCKING * 1000) &&
	    connection->repeatable) {
		connection->stage = STAGE_AWAITS_JOB;
		return -EINPROGRESS;
	}
	finish_job(connection);
	return 0;
}

int request_run_job(struct request *request, json_t *inputs, const struct job *job,
		    const struct message **ret_result)
{
	struct connection *connection = CONTAINER_OF(request, struct connection, request);
	AUTO(json_decref) json_t *owned = inputs;
	size_t i = 0;

	while (i < RESULTS_KEPT &&
	       !(connection->repeatable && json_equal(connection->results[i].inputs, owned)))
		i++;
	if (i == RESULTS_KEPT) {
		int err = owned ? start_job(connection, owned, job) : -ENOMEM;

		if (err)
			return err;
		i = connection->newest;
	}
	*ret_result = &connection->results[i].message;
	return 0;
}

static int receive(struct request *request)
{
	int err = channel_receive(request->socket, &request->message);
	uid_t sudo_uid = (uid_t)json_get_integer(request->message.body, "sudo_uid");

	if (!err && (err = caller_act_for(&request->caller, sudo_uid)))
		return request_fail(request, err, "SUDO_UID names %u, which is no account",
				    sudo_uid);
	return err;
}

static int dispatch(struct connection *connection)
{
	struct request *request = &connection->request;
	const char *verb = json_get_string(request->message.body, "verb") ?: "";

	request->failure.text[0] = '\0';
	request->bad_input = false;
	REGISTERED_FOREACH(request_handlers, handler) {
		if (streq((*handler)->verb, verb)) {
			connection->repeatable = (*handler)->repeatable;
			return (*handler)->handle(request);
		}
	}
	return request_fail(request, EOPNOTSUPP,
			    "the running controller (" OSBPF_VERSION ") has no request '%s'", verb);
}

static void conclude(struct request *request, int err)
{
	if (err < 0) {
		json_object_set_new(request->reply.body, "error",
				    text_to_json(*request->failure.text ? request->failure.text
									: strerror(-err)));
		json_object_set_new(request->reply.body, "bad_input",
				    json_boolean(request->bad_input));
	}
	if (request->socket >= 0)
		send_reply(request);
}

static void on_wake(evutil_socket_t fd, short what, void *connection);

static int await(struct connection *connection, int fd, time_t seconds)
{
	event_assign(connection->wake, controller.events, fd, EV_READ, on_wake, connection);
	return event_add(connection->wake, &(struct timeval){ .tv_sec = seconds });
}

static bool has_hung_up(int socket)
{
	return poll(&(struct pollfd){ .fd = socket }, 1, 0) > 0;
}

/* Returns whether the connection is to be woken again. */
static bool advance(struct connection *connection, short what)
{
	enum stage earlier = MOVE_LEAVING(connection->stage, STAGE_HANDLING);
	struct request *request = &connection->request;
	int err = connection->refusal;

	if (earlier == STAGE_SILENT ? !(what & EV_READ) : has_hung_up(request->socket))
		return false;
	finish_job(connection);
	message_clear(&request->reply);
	request->reply.body = json_object();
	if (!err && earlier == STAGE_SILENT)
		err = receive(request);
	err = err ?: dispatch(connection);

	if (connection->stage == STAGE_AWAITS_JOB)
		return await(connection, connection->worker.socket, WORKER_SECONDS_MAX) == 0;
	if (connection->stage == STAGE_AWAITS_TURN)
		return true;
	conclude(request, err);
	return false;
}

static void on_wake(evutil_socket_t fd UNUSED, short what, void *connection)
{
	if (advance(connection, what))
		give_turn(connection);
	else
		connection_free(connection);
}

static bool has_room_for(const struct connection *connection)
{
	const struct connection *other;
	size_t count = 0;

	DL_FOREACH(connections, other)
		count += same_user(other, connection);
	return count <= (connection->refusal ? STRANGERS_MAX : CONNECTIONS_PER_USER_MAX);
}

static struct connection *connection_new(int socket)
{
	AUTO(free) struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection ||
	    !(connection->wake = event_new(controller.events, -1, 0, on_wake, connection)))
		return NULL;
	connection->request = (struct request){ .socket = socket, .caller.proc_fd = -1 };
	DL_APPEND(connections, connection);
	return MOVE(connection);
}

/* The peer is identified at once: in time, its pid could pass to a process outside the sandbox. */
static void admit(int socket)
{
	struct connection *connection = connection_new(socket);

	if (!connection) {
		request_close_socket(socket);
		return;
	}
	connection->refusal =
		caller_identify(socket, &connection->request.caller, &connection->request.failure);
	if (!has_room_for(connection) || await(connection, socket, SILENCE_SECONDS_MAX))
		connection_free(connection);
}

void request_submit(uid_t user, json_t *body)
{
	AUTO(json_decref) json_t *owned = body;
	struct connection *connection = connection_new(-1);

	if (!connection)
		return;
	connection->request.message.body = MOVE(owned);
	connection->stage = STAGE_AWAITS_TURN;
	if (caller_impersonate(user, &connection->request.caller) || !has_room_for(connection))
		connection_free(connection);
	else
		give_turn(connection);
}

static void resume_accepting(int fd UNUSED, short what UNUSED, void *context UNUSED)
{
	if (listener)
		event_add(listener, NULL);
}

/* One to a turn of the loop, so that a stream of callers never keeps the proxy waiting. */
static void on_connection(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
	const struct timeval pause = { .tv_usec = ACCEPT_PAUSE_US };
	int socket = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (socket >= 0)
		admit(socket);
	/* Out of descriptors, the socket stays readable: without a pause the loop would spin. */
	else if (errno != EAGAIN && !event_base_once(controller.events, -1, EV_TIMEOUT,
						     resume_accepting, NULL, &pause))
		event_del(listener);
}

int requests_start(struct failure *failure)
{
	AUTO(close) int socket = instance_listen(controller.state_fd);

	if (socket < 0)
		return fail(failure, socket, "cannot listen in %s: %m", controller.state_dir);
	listener = event_new(controller.events, socket, EV_READ | EV_PERSIST, on_connection, NULL);
	if (!listener || event_add(listener, NULL))
		return fail(failure, ENOMEM, "cannot listen: %m");
	socket = -1;
	return 0;
}

void requests_stop(void)
{
	struct connection *connection, *next;

	if (listener) {
		AUTO(close) int socket = event_get_fd(listener);

		event_free(MOVE(listener));
	}
	DL_FOREACH_SAFE(connections, connection, next)
		if (connection->stage != STAGE_HANDLING)
			connection_free(connection);
}
