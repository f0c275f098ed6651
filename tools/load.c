// SPDX-License-Identifier: Apache-2.0
#include "tools/policy_options.h"

#include <limits.h>

enum {
	OPTION_NAME = 'n',
	OPTION_REPLACE_FILESYSTEM = 256
};

static const struct argp_option options[] = {
	{ .name = "name",
	  OPTION_NAME,
	  "NAME",
	  .doc = "Default: the first file's name, less its ending" },
	{ .name = "replace-filesystem",
	  OPTION_REPLACE_FILESYSTEM,
	  .doc = "Swap file and process rules under running processes (BPF-LSM only)" },
	{},
};

/* The controller derives the name, and remembers the file so that no other file takes it. */
static void name_after(const struct argp_state *state, json_t *body, const char *path)
{
	char real[PATH_MAX];

	client_set_argument(state, body, "named_after", path);
	client_set_argument(state, body, "origin", realpath(path, real) ?: path);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct message *request = state->input;
	int status;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = request;
		return 0;
	case OPTION_NAME:
		client_set_argument(state, request->body, "name", argument);
		return 0;
	case OPTION_REPLACE_FILESYSTEM:
		json_object_set_new(request->body, "replace_filesystem", json_true());
		return 0;
	case ARGP_KEY_ARG:
		status = policy_options_add_file(request, argument);
		if (status)
			exit(status);
		if (state->arg_num == 0)
			name_after(state, request->body, argument);
		return 0;
	case ARGP_KEY_NO_ARGS:
		argp_error(state, "give a policy file");
		return EINVAL;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static int load_main(int argc, char **argv)
{
	const struct argp_child children[] = { { .argp = &policy_options_argp }, {} };
	const struct argp argp = {
		options, parse_option, "POLICY...",
		"Compile a policy and enforce it under a name, which is printed. Later files are merged "
		"in. Loading a name again swaps its policy atomically.",
		.children = children
	};
	AUTO(message_clear) struct message request = client_request("load");
	AUTO(message_clear) struct message reply = {};
	int status;

	argp_parse(&argp, argc, argv, 0, NULL, &request);
	status = client_call(&request, CLIENT_MAY_START, &reply);
	if (!status)
		puts(json_get_string(reply.body, "name") ?: "");
	return status;
}

COMMAND("load", "Load a policy as a named sandbox, or swap its policy", load_main);
