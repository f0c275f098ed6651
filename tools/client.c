// SPDX-License-Identifier: Apache-2.0
#include "tools/client.h"

#include "common/file.h"
#include "common/instance.h"
#include "common/text.h"

#include <spawn.h>
#include <sys/wait.h>

#define START_ATTEMPTS 200
#define START_RETRY_US 50000

struct message client_request(const char *verb)
{
	struct message request = { .body = json_pack("{s:s}", "verb", verb) };
	const char *sudo_uid = getenv("SUDO_UID");

	if (sudo_uid && geteuid() == 0)
		json_object_set_new(request.body, "sudo_uid",
				    json_integer(strtoll(sudo_uid, NULL, 10)));
	return request;
}

json_t *client_add_fd(struct message *request, int fd)
{
	if (fd < 0 || request->fd_count == MESSAGE_FDS_MAX) {
		close_at_scope_end(&fd);
		return NULL;
	}
	request->fds[request->fd_count] = fd;
	return json_integer((json_int_t)request->fd_count++);
}

/* A clean shutdown removes the socket, so one with no listener is a dead controller's. */
bool client_controller_exists(void)
{
	AUTO(close) int state_fd = open(instance_dir(), O_PATH | O_CLOEXEC);

	/* What cannot be looked at may exist: the request that follows reports the cause. */
	return (state_fd >= 0 && faccessat(state_fd, INSTANCE_SOCKET, F_OK, 0) == 0) ||
	       errno != ENOENT;
}

/* Returns the exit status of the launcher, which ends once the controller serves or has failed. */
static int launch_controller(void)
{
	char path[PATH_MAX];
	char *const arguments[] = { path, (char *)"--background", NULL };
	int status;
	pid_t pid;
	int err = instance_program("osbpf-controller", path);

	if (!err)
		err = -posix_spawn(&pid, path, NULL, NULL, arguments, environ);
	if (err) {
		report("cannot start %s: %s", path, strerror(-err));
		return EXIT_FAILURE;
	}
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return INSTANCE_EXIT_BUSY; /* SIGCHLD is ignored: only the socket can tell. */
	return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static int connect_or_start(enum client_start start, int *ret_socket)
{
	int socket = instance_connect();
	bool may_start = socket == -ECONNREFUSED && geteuid() == 0 &&
			 (start == CLIENT_MAY_START || client_controller_exists());

	for (int attempt = 0; may_start && socket == -ECONNREFUSED && attempt < START_ATTEMPTS;
	     attempt++) {
		int status = launch_controller();

		if (status == INSTANCE_EXIT_BUSY)
			usleep(START_RETRY_US);
		else if (status)
			return EXIT_FAILURE;
		socket = instance_connect();
	}

	if (socket == -ECONNREFUSED)
		report("no controller is running in %s; %s", instance_dir(),
		       geteuid() ? "root starts one with `sudo osbpf start`" : "nothing is loaded");
	else if (socket < 0)
		report("cannot reach the controller in %s: %s", instance_dir(), strerror(-socket));
	else
		*ret_socket = socket;
	return socket < 0 ? EXIT_FAILURE : 0;
}

int client_open(const struct message *request, enum client_start start, int *ret_socket)
{
	AUTO(close) int socket = -1;
	int status = connect_or_start(start, &socket);
	int err;

	if (status)
		return status;
	err = channel_send(socket, request->body, request->fds, request->fd_count);
	if (err) {
		report("cannot send the request: %s", strerror(-err));
		return EXIT_FAILURE;
	}
	*ret_socket = MOVE_FD(socket);
	return 0;
}

static void print_remarks(const json_t *reply)
{
	const json_t *line;
	size_t i;

	json_array_foreach(json_object_get(reply, "diagnostics"), i, line) {
		text_print(stderr, json_string_value(line) ?: "");
		fputc('\n', stderr);
	}
	json_array_foreach(json_object_get(reply, "notices"), i, line)
		report("%s", json_string_value(line) ?: "");
}

int client_receive(int socket, struct message *ret_reply)
{
	AUTO(message_clear) struct message reply = {};
	int err = channel_receive(socket, &reply);

	if (err) {
		report("the controller did not answer: %s", strerror(-err));
		return EXIT_FAILURE;
	}
	print_remarks(reply.body);
	if (json_object_get(reply.body, "error")) {
		report("%s", json_get_string(reply.body, "error") ?: "failed");
		return json_get_flag(reply.body, "bad_input") ? EXIT_USAGE : EXIT_FAILURE;
	}
	if (ret_reply)
		*ret_reply = MOVE_LEAVING(reply, (struct message){});
	return 0;
}

int client_call(const struct message *request, enum client_start start, struct message *ret_reply)
{
	AUTO(close) int socket = -1;

	return client_open(request, start, &socket) ?: client_receive(socket, ret_reply);
}

void client_set_argument(const struct argp_state *state, json_t *object, const char *key,
			 const char *value)
{
	if (json_object_set_new(object, key, json_string(value)))
		argp_error(state, "the %s is not valid UTF-8", key);
}
