// SPDX-License-Identifier: Apache-2.0
#include "tools/name_argument.h"

static const struct argp_option options[] = {
	{ .name = "kill", 'k', .doc = "Kill the processes inside first" },
	{},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	if (key != 'k')
		return name_argument_parse(key, argument, state, state->input);
	json_object_set_new(state->input, "kill", json_true());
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
