// SPDX-License-Identifier: Apache-2.0
#include "tools/client.h"

#include <sys/socket.h>

static const struct argp_option options[] = {
	{ .name = "kill", 'k', .doc = "Kill the processes in every sandbox first" },
	{},
};

static error_t parse_option(int key, char *argument UNUSED, struct argp_state *state)
{
	if (key != 'k')
		return ARGP_ERR_UNKNOWN;
	json_object_set_new(state->input, "kill", json_true());
	return 0;
}

static int shutdown_main(int argc, char **argv)
{
	const struct argp argp = {
		options, parse_option,
		.doc = "Remove every sandbox and stop the controller. The log, the CA, "
		       "providers and lasting directories stay."
	};
	AUTO(message_clear) struct message request = client_request("shutdown");
	AUTO(close) int socket = -1;
	int status;

	argp_parse(&argp, argc, argv, 0, NULL, request.body);
	if (!client_controller_exists())
		return 0;
	status = client_open(&request, CLIENT_NEEDS_RUNNING, &socket)
			 ?: client_receive(socket, NULL);
	/* The socket closes when the controller has exited. */
	if (!status)
		recv(socket, &(char){ 0 }, 1, 0);
	return status;
}

COMMAND("shutdown", "Remove every sandbox and stop the controller", shutdown_main);
