/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/client.h"

enum {
	OPTION_PROVIDER = 256,
	OPTION_MODEL,
	OPTION_HOST,
	OPTION_URL,
};

/* Each is sent under its own name. */
static const struct argp_option options[] = {
	{ "provider", OPTION_PROVIDER, "NAME", .doc = "The back end and its key" },
	{ "model", OPTION_MODEL, "MODEL", .doc = "The model that every call gets" },
	{ "host", OPTION_HOST, "HOST", .doc = "Also divert the calls to this vendor's host" },
	{ "url", OPTION_URL, "URL",
	  .doc = "The back end's base URL, if not /v1 on the profile's first endpoint" },
	{},
};

static void check_arguments(struct argp_state *state, const json_t *body)
{
	bool sets = streq(json_get_string(body, "verb"), "inference-set");

	if (!json_get_string(body, "name"))
		argp_usage(state);
	if (sets && !(json_get_string(body, "provider") && json_get_string(body, "model")))
		argp_error(state, "set needs --provider and --model");
	for (const struct argp_option *option = options; option->name && !sets; option++)
		if (json_get_string(body, option->name))
			argp_error(state, "--%s belongs to set", option->name);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	json_t *body = state->input;

	if (key >= OPTION_PROVIDER && key <= OPTION_URL) {
		client_set_argument(state, body, options[key - OPTION_PROVIDER].name, argument);
	} else if (key == ARGP_KEY_ARG && state->arg_num == 0) {
		if (!streq(argument, "set") && !streq(argument, "clear"))
			argp_error(state, "give set or clear");
		json_object_set_new(body, "verb", json_sprintf("inference-%s", argument));
	} else if (key == ARGP_KEY_ARG && state->arg_num == 1) {
		client_set_argument(state, body, "name", argument);
	} else if (key == ARGP_KEY_END) {
		check_arguments(state, body);
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static int inference_main(int argc, char **argv)
{
	const struct argp argp = {
		options,
		parse_option,
		"set SANDBOX --provider NAME --model MODEL\nclear SANDBOX",
		.doc = "Route a sandbox's calls to https://inference.local to one back end and model.",
	};
	AUTO(message_clear) struct message request = client_request("inference");

	argp_parse(&argp, argc, argv, 0, NULL, request.body);
	return client_call(&request, CLIENT_NEEDS_RUNNING, NULL);
}

COMMAND("inference", "Route a sandbox's model calls", inference_main);
