// SPDX-License-Identifier: Apache-2.0
/* The controller has escaped every text that is printed here. */
#include "tools/client.h"

struct arguments {
	const char *action;
	char **words;
	int word_count;
	char *reason;
	bool all, json;
};

static const struct argp_option options[] = {
	{ .name = "all", 'a', .doc = "list: include those that are decided" },
	{ .name = "json", 'j', .doc = "list: print JSON" },
	{ .name = "reason", 'r', "TEXT", .doc = "reject: tell the agent why" },
	{},
};

static void check_words(const struct argp_state *state, const struct arguments *arguments)
{
	bool lists = streq(arguments->action, "list");

	if (!lists && !streq(arguments->action, "approve") && !streq(arguments->action, "reject"))
		argp_error(state, "'%s' is not list, approve or reject", arguments->action);
	if (lists && arguments->word_count > 1)
		argp_error(state, "list takes at most one sandbox");
	if (!lists && (!arguments->word_count || arguments->all))
		argp_error(state, "%s takes the ids that `osbpf proposals` shows",
			   arguments->action);
	if (arguments->reason && !streq(arguments->action, "reject"))
		argp_error(state, "--reason goes with reject");
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key == 'a') {
		arguments->all = true;
	} else if (key == 'j') {
		arguments->json = true;
	} else if (key == 'r') {
		arguments->reason = argument;
	} else if (key == ARGP_KEY_ARGS) {
		arguments->action = state->argv[state->next];
		arguments->words = state->argv + state->next + 1;
		arguments->word_count = state->argc - state->next - 1;
	} else if (key == ARGP_KEY_SUCCESS) {
		check_words(state, arguments);
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static void print_lines(const char *label, const json_t *lines)
{
	const json_t *line;
	size_t i;

	json_array_foreach(lines, i, line)
		printf("  %-8s %s\n", label, json_string_value(line));
}

static void print_proposal(const json_t *proposal)
{
	const char *intent = json_get_string(proposal, "intent") ?: "";

	printf("%s  %s  %s, %s\n", json_get_string(proposal, "id"),
	       json_get_string(proposal, "sandbox"), json_get_string(proposal, "status"),
	       streq(json_get_string(proposal, "by"), "agent") ? "from the agent"
							       : "from a denial");
	print_lines("allows", json_object_get(proposal, "access"));
	print_lines("warning", json_object_get(proposal, "warnings"));
	if (*intent)
		printf("  %-8s %s\n", "it says", intent);
}

static int list(const struct arguments *arguments)
{
	AUTO(message_clear) struct message request = client_request("proposals-list");
	AUTO(message_clear) struct message reply = {};
	const json_t *proposals, *proposal;
	int status;
	size_t i;

	if (arguments->word_count)
		json_object_set_new(request.body, "name",
				    json_string(arguments->words[0]) ?: json_string(""));
	json_object_set_new(request.body, "all", json_boolean(arguments->all));
	status = client_call(&request, CLIENT_NEEDS_RUNNING, &reply);
	if (status)
		return status;

	proposals = json_object_get(reply.body, "proposals");
	if (arguments->json) {
		print_json(proposals);
		return 0;
	}
	json_array_foreach(proposals, i, proposal)
		print_proposal(proposal);
	puts(i ? "\nA rule also covers whatever its programs start. Decide with `osbpf proposals approve|reject ID`."
	       : "no proposals");
	return 0;
}

static int decide(const struct arguments *arguments, const char *id)
{
	AUTO(message_clear) struct message request = client_request("proposals-decide");
	AUTO(message_clear) struct message reply = {};
	bool approve = streq(arguments->action, "approve");
	int status;

	json_object_set_new(request.body, "id", json_string(id));
	json_object_set_new(request.body, "approve", json_boolean(approve));
	json_object_set_new(request.body, "reason", json_string(arguments->reason));
	status = client_call(&request, CLIENT_NEEDS_RUNNING, &reply);
	if (status)
		return status;
	printf("%s %s\n", approve ? "approved" : "rejected", id);
	if (approve)
		print_lines("allows", json_object_get(reply.body, "access"));
	return 0;
}

static int proposals_main(int argc, char **argv)
{
	static const struct argp argp = {
		options, parse_option, "[list [NAME]]\napprove ID...\nreject ID...",
		.doc = "Review the network rules that denials suggest or that agents ask for. "
		       "An approved one holds at once, until the policy is loaded again."
	};
	struct arguments arguments = { .action = "list" };
	int status = 0;

	argp_parse(&argp, argc, argv, 0, NULL, &arguments);
	if (streq(arguments.action, "list"))
		return list(&arguments);
	for (int i = 0; i < arguments.word_count && !status; i++)
		status = decide(&arguments, arguments.words[i]);
	return status;
}
COMMAND("proposals", "Review proposed rules", proposals_main);
