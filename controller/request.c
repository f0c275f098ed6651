// SPDX-License-Identifier: Apache-2.0
#include "controller/request.h"

#include "common/file.h"
#include "common/instance.h"
#include "common/text.h"

#include <event2/listener.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <utlist.h>

/* Anyone can connect, so silent connections are bounded in time, and in number for each user. */
#define SILENCE_SECONDS_MAX 30
#define SILENT_PER_USER_MAX 256
#define ACCEPT_PAUSE_US 100000

DECLARE_REGISTRY(struct request_handler, request_handlers);

/* Accepted, and its request has not come yet. */
struct connection {
	uid_t uid;
	struct connection *prev, *next;
};

static struct evconnlistener *listener;
static struct connection *silent;

void request_notice(struct request *request, const char *format, ...)
{
	AUTO(free) char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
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

static int dispatch(struct request *request)
{
	const char *verb = json_get_string(request->message.body, "verb") ?: "";
	uid_t sudo_uid = (uid_t)json_get_integer(request->message.body, "sudo_uid");
	int err = caller_identify(request->socket, &request->caller, &request->failure);

	if (err)
		return err;
	err = caller_act_for(&request->caller, sudo_uid);
	if (err)
		return request_fail(request, err, "SUDO_UID names %u, which is no account",
				    sudo_uid);

	REGISTERED_FOREACH(request_handlers, handler)
		if (streq((*handler)->verb, verb))
			return (*handler)->handle(request);
	return request_fail(request, EOPNOTSUPP,
			    "the running controller (" OSBPF_VERSION ") has no request '%s'", verb);
}

static void serve(int socket)
{
	struct request request = { .socket = socket, .caller.proc_fd = -1 };
	int err = channel_receive(socket, &request.message);

	request.reply.body = json_object();
	if (!err)
		err = dispatch(&request);
	if (err < 0) {
		json_object_set_new(request.reply.body, "error",
				    text_to_json(*request.failure.text ? request.failure.text
								       : strerror(-err)));
		json_object_set_new(request.reply.body, "bad_input",
				    json_boolean(request.bad_input));
	}
	if (request.socket >= 0) {
		send_reply(&request);
		close(request.socket);
	}
	caller_clear(&request.caller);
	message_clear(&request.message);
	message_clear(&request.reply);
}

static void on_request_or_timeout(int socket, short what, void *context)
{
	AUTO(free) struct connection *connection = context;

	DL_DELETE(silent, connection);
	if (what & EV_READ)
		serve(socket);
	else
		close(socket);
}

static size_t count_silent(uid_t uid)
{
	const struct connection *connection;
	size_t count = 0;

	DL_FOREACH(silent, connection)
		count += connection->uid == uid;
	return count;
}

static void on_connection(struct evconnlistener *source UNUSED, int socket,
			  struct sockaddr *address UNUSED, int address_size UNUSED,
			  void *context UNUSED)
{
	const struct timeval patience = { .tv_sec = SILENCE_SECONDS_MAX };
	AUTO(free) struct connection *connection = calloc(1, sizeof(*connection));
	socklen_t size = sizeof(struct ucred);
	struct ucred peer;

	if (recv(socket, &(char){ 0 }, 1, MSG_PEEK) > 0) {
		serve(socket);
		return;
	}
	if (!connection || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
	    count_silent(peer.uid) >= SILENT_PER_USER_MAX ||
	    event_base_once(controller.events, socket, EV_READ, on_request_or_timeout, connection,
			    &patience)) {
		close(socket);
		return;
	}
	connection->uid = peer.uid;
	DL_APPEND(silent, connection);
	connection = NULL;
}

static void resume_accepting(int fd UNUSED, short what UNUSED, void *context UNUSED)
{
	if (listener)
		evconnlistener_enable(listener);
}

/* Out of descriptors, the socket stays readable: without a pause the loop would spin. */
static void on_accept_error(struct evconnlistener *source, void *context UNUSED)
{
	const struct timeval pause = { .tv_usec = ACCEPT_PAUSE_US };

	if (!event_base_once(controller.events, -1, EV_TIMEOUT, resume_accepting, NULL, &pause))
		evconnlistener_disable(source);
}

int requests_start(struct failure *failure)
{
	AUTO(close) int socket = instance_listen(controller.state_fd);

	if (socket < 0)
		return fail(failure, socket, "cannot listen in %s: %m", controller.state_dir);
	listener = evconnlistener_new(controller.events, on_connection, NULL,
				      LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, socket);
	if (!listener)
		return fail(failure, ENOMEM, "cannot listen: %m");
	socket = -1;
	evconnlistener_set_error_cb(listener, on_accept_error);
	return 0;
}

void requests_stop(void)
{
	if (listener)
		evconnlistener_free(MOVE(listener));
}
