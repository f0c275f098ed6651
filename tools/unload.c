// SPDX-License-Identifier: Apache-2.0
#include "tools/client.h"

static const struct argp_option options[] = {
	{ .name = "kill", 'k', .doc = "Kill the processes inside first" },
	{},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	json_t *body = state->input;

	if (key == 'k')
		json_object_set_new(body, "kill", json_true());
	else if (key == ARGP_KEY_ARG && state->arg_num == 0)
		client_set_argument(state, body, "name", argument);
	else if (key == ARGP_KEY_NO_ARGS)
		argp_error(state, "give the sandbox's name");
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static int unload_main(int argc, char **argv)
{
	const struct argp argp = {
		options, parse_option, "NAME",
		.doc = "Remove a sandbox. Its log and lasting directories stay."
	};
	AUTO(message_clear) struct message request = client_request("unload");

	argp_parse(&argp, argc, argv, 0, NULL, request.body);
	return client_call(&request, CLIENT_NEEDS_RUNNING, NULL);
}

COMMAND("unload", "Remove a sandbox", unload_main);
