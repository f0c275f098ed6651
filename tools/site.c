// SPDX-License-Identifier: Apache-2.0
#include "common/text.h"
#include "tools/policy_options.h"

enum {
	OPTION_SANDBOXES = 256,
	OPTION_RUNS,
	OPTION_ENDPOINTS,
	OPTION_TABLES,
	OPTION_POLICY_KIB,
	OPTION_BOUNDARY,
	OPTION_NO_BOUNDARY
};

struct arguments {
	struct message *request;
	json_t *changes;
	bool json;
};

/* The quotas come first, in the order of their keys. */
static const struct argp_option options[] = {
	{ .name = "sandboxes", OPTION_SANDBOXES, "N", .doc = "Sandboxes that a user may have" },
	{ .name = "runs", OPTION_RUNS, "N", .doc = "Commands and attached cgroups, at one time" },
	{ .name = "endpoints",
	  OPTION_ENDPOINTS,
	  "N",
	  .doc = "Pairs of an endpoint and a binary, in all" },
	{ .name = "tables", OPTION_TABLES, "N", .doc = "Rows of the kernel's other maps, in all" },
	{ .name = "policy-kib",
	  OPTION_POLICY_KIB,
	  "N",
	  .doc = "The size of all policies, as text and compiled" },
	{ .name = "boundary",
	  OPTION_BOUNDARY,
	  "FILE",
	  .doc = "The most that any user's policy may grant" },
	{ .name = "no-boundary", OPTION_NO_BOUNDARY, .doc = "Remove the boundary" },
	{ .name = "json", 'j', .doc = "Print JSON" },
	{},
};

static void set_quota(const struct argp_state *state, json_t *changes, const char *name,
		      const char *argument)
{
	char *end;
	json_int_t value = strtoll(argument, &end, 10);

	if (*end || end == argument || value < 0)
		argp_error(state, "--%s takes a whole number", name);
	json_object_set_new(changes, name, json_integer(value));
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key >= OPTION_SANDBOXES && key <= OPTION_POLICY_KIB)
		set_quota(state, arguments->changes, options[key - OPTION_SANDBOXES].name,
			  argument);
	else if (key == OPTION_BOUNDARY)
		policy_options_set_boundary(arguments->request, arguments->changes, argument);
	else if (key == OPTION_NO_BOUNDARY)
		json_object_set_new(arguments->changes, "boundary", json_null());
	else if (key == 'j')
		arguments->json = true;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static void print_site(const json_t *site)
{
	const json_t *boundary = json_object_get(site, "boundary");
	AUTO(free) char *text = strdup(json_get_string(boundary, "text") ?: "");

	for (const struct argp_option *quota = options; quota->key != OPTION_BOUNDARY; quota++)
		printf("%-10s %lld\n", quota->name, json_get_integer(site, quota->name));
	printf("%-10s %s\n", "boundary", json_get_string(boundary, "name") ?: "none");
	for (char *rest = text, *line; (line = strtok_r(rest, "\r\n", &rest));) {
		fputs("  ", stdout);
		text_print(stdout, line);
		putchar('\n');
	}
}

static int site_main(int argc, char **argv)
{
	const struct argp argp = {
		options, parse_option,
		.doc = "Show what this host allows each user; root may change it."
	};
	AUTO(message_clear) struct message request = client_request("site");
	AUTO(message_clear) struct message reply = {};
	struct arguments arguments = { &request, json_object(), false };
	int status;

	json_object_set_new(request.body, "changes", arguments.changes);
	argp_parse(&argp, argc, argv, 0, NULL, &arguments);
	status = client_call(&request, CLIENT_MAY_START, &reply);
	if (!status)
		(arguments.json ? print_json : print_site)(json_object_get(reply.body, "site"));
	return status;
}

COMMAND("site", "Show or set the quotas and the boundary of a shared host", site_main);
