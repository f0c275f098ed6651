// SPDX-License-Identifier: Apache-2.0
#include "tools/name_argument.h"

static const struct argp_option options[] = {
	{ .name = "release", 'r', .doc = "Undo the quarantine" },
	{},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	if (key != 'r')
		return name_argument_parse(key, argument, state, state->input);
	json_object_set_new(state->input, "release", json_true());
	return 0;
}

static int quarantine_main(int argc, char **argv)
{
	const struct argp argp = {
		options, parse_option, "NAME",
		.doc = "Cut a sandbox's network and freeze its processes, keeping them for inspection."
	};
	AUTO(message_clear) struct message request = client_request("quarantine");

	argp_parse(&argp, argc, argv, 0, NULL, request.body);
	return client_call(&request, CLIENT_NEEDS_RUNNING, NULL);
}

COMMAND("quarantine", "Cut a sandbox's network and freeze it", quarantine_main);
