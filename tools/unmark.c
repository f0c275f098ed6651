// SPDX-License-Identifier: Apache-2.0
#include "tools/name_argument.h"

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	if (key != ARGP_KEY_ARG || state->arg_num != 1)
		return name_argument_parse(key, argument, state, state->input);
	client_set_argument(state, state->input, "rule", argument);
	return 0;
}

static int unmark_main(int argc, char **argv)
{
	const struct argp argp = {
		NULL, parse_option, "NAME [FLOW_RULE]",
		.doc = "Clear the marks that flow rules have left on an empty sandbox, or one rule's. "
		       "Files that it wrote meanwhile may hold what it read."
	};
	AUTO(message_clear) struct message request = client_request("unmark");

	argp_parse(&argp, argc, argv, 0, NULL, request.body);
	return client_call(&request, CLIENT_NEEDS_RUNNING, NULL);
}

COMMAND("unmark", "Reopen what flow rules have closed", unmark_main);
