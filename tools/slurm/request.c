// SPDX-License-Identifier: Apache-2.0
#include "tools/slurm/request.h"

#include "common/channel.h"
#include "common/file.h"
#include "common/instance.h"
#include "common/text.h"

#include <sha2.h>
#include <signal.h>
#include <sys/socket.h>

#define TAG_DIGITS 16

void request_clear(struct slurm_request *request)
{
	json_decref(MOVE(request->policy));
	arena_clear(&request->arena);
}

static int read_script(struct slurm_request *request)
{
	const char *wrapped = slurm_option(&request->options, "wrap");
	const char *path = request->options.operands[0];
	AUTO(free) char *text = NULL;
	size_t size;
	int err;

	if (wrapped && path)
		return fail(&request->failure, EINVAL, "--wrap takes no script beside it");
	if (wrapped) {
		request->call.script = arena_format(&request->arena, "#!/bin/sh\n%s\n", wrapped);
		return 0;
	}
	err = path ? file_read(AT_FDCWD, path, SLURM_TASK_SIZE_MAX, &text, &size)
		   : fd_read_all(STDIN_FILENO, SLURM_TASK_SIZE_MAX, &text, &size);
	if (err)
		return fail(&request->failure, err, "cannot read %s: %m", path ?: "the script");
	if (strlen(text) != size)
		return fail(&request->failure, EINVAL, "a script may hold no NUL byte");
	request->call.script = arena_text(&request->arena, text, size);
	return 0;
}

int request_gather(struct slurm_request *request, enum slurm_command command, char **arguments)
{
	char directory[PATH_MAX];

	if (!getcwd(directory, sizeof(directory)))
		return fail(&request->failure, errno, "cannot find the current directory: %m");
	request->directory = arena_text(&request->arena, directory, strlen(directory));
	request->umask = umask(0);
	umask(request->umask);
	request->call.command = command;
	request->call.arguments = (const char *const *)arguments;
	request->call.environment = (const char *const *)environ;
	for (int fd = 0; fd < STDIO_COUNT; fd++) {
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return fail(&request->failure, errno, "cannot open /dev/null: %m");
		request->stdio[fd] = fd;
	}
	if (slurm_options_parse(&request->call, &request->arena, &request->options,
				&request->failure) ||
	    command != SLURM_SBATCH || slurm_option(&request->options, "help") ||
	    slurm_option(&request->options, "version"))
		return 0;
	return read_script(request);
}

static int ask_controller(const json_t *question, const int *fds, size_t fd_count,
			  struct message *ret_reply)
{
	AUTO(close) int socket = instance_connect();

	if (socket < 0)
		return socket;
	return channel_send(socket, question, fds, fd_count) ?: channel_receive(socket, ret_reply);
}

int request_ask_policy(struct slurm_request *request, const json_t *question, const int *fds,
		       size_t fd_count)
{
	AUTO(message_clear) struct message reply = {};
	int err = ask_controller(question, fds, fd_count, &reply);
	const char *error = json_get_string(reply.body, "error");
	const json_t *line;
	size_t i;

	if (err)
		return fail(&request->failure, err, "cannot reach osbpf's controller: %m");
	json_array_foreach(json_object_get(reply.body, "diagnostics"), i, line)
		dprintf(request->stdio[STDERR_FILENO], "%s\n", json_string_value(line) ?: "");
	if (error)
		return fail(&request->failure, EIO, "%s", error);
	request->policy = MOVE(reply.body);
	return 0;
}

const char *request_make_tag(struct slurm_request *request, const char *name, const char *seed)
{
	char digest[SHA256_DIGEST_STRING_LENGTH];

	seed = seed ?: arena_format(&request->arena, "%08x%08x", arc4random(), arc4random());
	SHA256Data((const uint8_t *)seed, strlen(seed), digest);
	return arena_format(&request->arena, "osbpf:%s:%.*s", name, TAG_DIGITS, digest);
}

int request_note(struct slurm_request *request, int error, const char *text)
{
	AUTO(json_decref)
	json_t *note = json_pack("{s:s,s:I,s:i,s:i,s:o}", "verb", "slurm-note", "id",
				 (json_int_t)request->sandbox_id, "command", request->call.command,
				 "errno", -error, "text", text_to_json(text));
	AUTO(message_clear) struct message reply = {};
	int err = request->sandbox_id ? ask_controller(note, NULL, 0, &reply) : 0;

	if (error || (!err && !json_object_get(reply.body, "error")))
		return error;
	return fail(&request->failure, err ?: EIO, "cannot log the call: %m");
}

int request_report(const struct slurm_request *request)
{
	char text[TEXT_ESCAPED_SIZE(FAILURE_TEXT_MAX)];

	text_escape(text, sizeof(text), request->failure.text, strlen(request->failure.text));
	dprintf(request->stdio[STDERR_FILENO], "%s: error: %s\n",
		slurm_command_names[request->call.command], text);
	return EXIT_FAILURE;
}

struct real_command request_command(struct slurm_request *request)
{
	struct real_command command = { .name = slurm_command_names[request->call.command] };

	memcpy(command.stdio, request->stdio, sizeof(command.stdio));
	slurm_options_write(&request->options, &request->arena, &command.arguments);
	return command;
}

/* SIGIO ends a process, and the caller has nothing more to say but that it has gone. */
void request_follow_caller(const struct slurm_request *request)
{
	sigset_t set;

	if (!request->sandbox_id)
		return;
	sigemptyset(&set);
	sigaddset(&set, SIGIO);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	if (fcntl(request->connection, F_SETOWN, getpid()) ||
	    fcntl(request->connection, F_SETFL, O_ASYNC) ||
	    recv(request->connection, &(char){ 0 }, 1, MSG_DONTWAIT) >= 0)
		raise(SIGIO);
}

int request_run(struct slurm_request *request, struct real_command *command)
{
	request_follow_caller(request);
	return real_start(command, &request->failure) ?: real_wait(command);
}
