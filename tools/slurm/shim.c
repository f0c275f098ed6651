// SPDX-License-Identifier: Apache-2.0
/* Runs inside the sandbox, so the policy judges what it opens. The broker does not trust it. */
#include "common/channel.h"
#include "common/file.h"
#include "tools/slurm/modes.h"
#include "tools/slurm/request.h"
#include "tools/slurm/streams.h"
#include "tools/slurm/wire.h"

#include <sys/socket.h>
#include <sys/un.h>

static int open_streams(struct slurm_request *request)
{
	const struct slurm_streams streams = streams_choose(&request->call, &request->options);
	const char *directory = slurm_option(&request->options, "chdir") ?: ".";

	for (int index = 0; index < STDIO_COUNT; index++) {
		const char *path = streams.patterns[index];
		int fd;

		if (!streams.opened_by_caller[index])
			continue;
		if (*path != '/')
			path = arena_format(&request->arena, "%s/%s", directory, path);
		fd = open(path, slurm_stream_flags(index, streams.append), DEFFILEMODE);
		if (fd < 0)
			return fail(&request->failure, errno, "cannot open %s: %m", path);
		request->stdio[index] = fd;
	}
	return 0;
}

static int call_broker(struct slurm_request *request, struct message *ret_reply)
{
	const struct sockaddr_un address = { AF_UNIX, SLURM_BROKER_SOCKET };
	const struct slurm_call *call = &request->call;
	AUTO(close) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	AUTO(json_decref)
	json_t *body = json_pack("{s:i,s:o,s:o,s:o*,s:o,s:i}", "command", call->command,
				 "arguments", wire_from_list(call->arguments), "environment",
				 wire_from_list(call->environment), "script",
				 wire_from_text(call->script), "directory",
				 wire_from_text(request->directory), "umask", (int)request->umask);
	int err = fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address))
			  ? -errno
			  : channel_send(fd, body, request->stdio, STDIO_COUNT);

	err = err ?: channel_receive(fd, ret_reply);
	return err ? fail(&request->failure, err, "osbpf's broker did not answer: %m") : 0;
}

static int print_help(enum slurm_command command)
{
	AUTO(free) slurm_words names = { 0 };

	slurm_options_list(command, &names);
	printf("Under an osbpf policy, %s takes these options, with their usual letters:\n",
	       slurm_command_names[command]);
	VECTOR_FOREACH(name, &names)
		printf("  --%s\n", *name);
	return EXIT_SUCCESS;
}

int shim_main(enum slurm_command command, char **arguments)
{
	AUTO(request_clear)
	struct slurm_request request = { .stdio = { 0, 1, 2 }, .call.command = command };
	AUTO(message_clear) struct message reply = {};
	int err = request_gather(&request, command, arguments);

	if (!err && slurm_option(&request.options, "help"))
		return print_help(command);
	err = err ?: open_streams(&request) ?: call_broker(&request, &reply);
	if (!err && json_object_get(reply.body, "error"))
		err = fail(&request.failure, EINVAL, "%s", json_get_string(reply.body, "error"));
	request.stdio[STDERR_FILENO] = STDERR_FILENO;
	return err ? request_report(&request) : (int)json_get_integer(reply.body, "exit");
}
