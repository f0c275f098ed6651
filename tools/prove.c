// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/prove.h"

#include "common/text.h"
#include "policy-compiler/fleet.h"
#include "tools/client.h"
#include "tools/offline.h"

enum {
	OPTION_BOUNDARY = 256,
	OPTION_FLEET,
	OPTION_JSON,
};

static const struct argp_option options[] = {
	{ .name = "boundary", OPTION_BOUNDARY, "FILE", .doc = "The most that may be allowed" },
	{ .name = "fleet",
	  OPTION_FLEET,
	  .doc = "Take each file as a sandbox (with none, the loaded ones), and report what those that can talk can do together" },
	{ .name = "json", OPTION_JSON, .doc = "Print JSON" },
	{},
};

struct arguments {
	struct offline offline;
	const char *boundary;
	bool fleet, json;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &arguments->offline;
		return 0;
	case OPTION_BOUNDARY:
		if (arguments->boundary)
			argp_error(state, "give one boundary");
		arguments->boundary = argument;
		return 0;
	case OPTION_FLEET:
		arguments->fleet = arguments->offline.files_optional = true;
		return 0;
	case OPTION_JSON:
		arguments->json = true;
		return 0;
	case ARGP_KEY_END:
		if (arguments->fleet == (arguments->boundary != NULL))
			argp_error(state, "give either --boundary or --fleet");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static void print_proof(const struct arguments *arguments, struct proof *proof)
{
	const char *result = proof->result == PROOF_WITHIN    ? "within"
			     : proof->result == PROOF_EXCEEDS ? "exceeds"
							      : "undecided";
	const char *line = proof_command_line(proof);

	if (arguments->json) {
		AUTO(json_decref)
		json_t *value = json_pack("{s:s,s:o*,s:o*}", "result", result, "reason",
					  proof->reason ? text_to_json(proof->reason) : NULL,
					  "counterexample", proof_arguments(proof));

		print_json(value);
		return;
	}
	printf("%s: ", result);
	text_print(stdout,
		   proof->reason ?: "the candidate allows nothing that the boundary denies");
	if (*line) {
		fputs("\ncounterexample: osbpf explain POLICY ", stdout);
		text_print(stdout, line);
	}
	putchar('\n');
}

static int prove_containment(struct arguments *arguments)
{
	struct offline *offline = &arguments->offline;
	AUTO(image_unref) struct image *candidate = NULL;
	AUTO(image_unref) struct image *boundary = NULL;
	AUTO(proof_clear) struct proof proof = { 0 };

	if (offline_compile(offline, offline->files.items, offline->files.count, &candidate) ||
	    offline_compile(offline, &arguments->boundary, 1, &boundary))
		return EXIT_USAGE;
	policy_prove(candidate, boundary, &offline->context, &proof);
	print_proof(arguments, &proof);
	return (int)proof.result;
}

/* Every text in a report is escaped already. */
static int print_fleet(const struct arguments *arguments, const json_t *report)
{
	const json_t *findings = json_object_get(report, "findings"), *item;
	const json_t *marked = json_object_get(report, "marked");
	enum proof_result result = json_array_size(findings) || json_array_size(marked)
					   ? PROOF_EXCEEDS
				   : json_get_flag(report, "undecided") ? PROOF_UNDECIDED
									: PROOF_WITHIN;
	size_t i;

	if (arguments->json) {
		print_json(report);
		return (int)result;
	}
	json_array_foreach(json_object_get(report, "channels"), i, item)
		printf("channel: %s -> %s, by the %s %s\n", json_get_string(item, "from"),
		       json_get_string(item, "to"), json_get_string(item, "kind"),
		       json_get_string(item, "through"));
	json_array_foreach(findings, i, item)
		printf("together: %s reads %s, and %s can send it to %s\n",
		       json_get_string(item, "reader"), json_get_string(item, "path"),
		       json_get_string(item, "sender"), json_get_string(item, "destination"));
	json_array_foreach(marked, i, item)
		printf("marked: under its flow rule %s, %s can still write %s, which %s reads\n",
		       json_get_string(item, "flow"), json_get_string(item, "writer"),
		       json_get_string(item, "path"), json_get_string(item, "reader"));
	if (json_get_flag(report, "undecided"))
		puts("undecided: too many sandboxes are linked to search them all");
	else if (result == PROOF_WITHIN)
		puts("within: together, they can send out nothing that one cannot alone");
	return (int)result;
}

static int prove_fleet_of_files(struct arguments *arguments)
{
	AUTO(free) VECTOR(struct fleet_member) members = { 0 };
	AUTO(free) VECTOR(struct image *) images = { 0 };
	AUTO(json_decref) json_t *report = NULL;
	struct offline *offline = &arguments->offline;

	VECTOR_FOREACH(file, &offline->files) {
		struct image *image;

		if (offline_compile(offline, file, 1, &image))
			break;
		vector_push(&images, image);
		vector_push(&members, (struct fleet_member){ *file, image });
	}
	if (members.count == offline->files.count)
		report = fleet_report(members.items, members.count);
	VECTOR_FOREACH(image, &images)
		image_unref(*image);
	return report ? print_fleet(arguments, report) : EXIT_USAGE;
}

static int prove_loaded_fleet(const struct arguments *arguments)
{
	AUTO(message_clear) struct message request = client_request("fleet");
	AUTO(message_clear) struct message reply = {};

	/* Exit status 1 would say that something was found. */
	if (client_call(&request, CLIENT_NEEDS_RUNNING, &reply))
		return EXIT_USAGE;
	return print_fleet(arguments, json_object_get(reply.body, "fleet"));
}

static int prove_main(int argc, char **argv)
{
	const struct argp_child children[] = { { .argp = &offline_argp }, {} };
	const struct argp argp = {
		options, parse_option, "CANDIDATE... --boundary FILE\n--fleet [POLICY...]",
		"Decide whether a policy allows anything that a boundary does not. Exits 0 for within, "
		"1 for exceeds, 2 for an error and 3 for undecided.",
		.children = children
	};
	struct arguments arguments = { 0 };
	int status;

	argp_parse(&argp, argc, argv, 0, NULL, &arguments);
	if (!arguments.fleet)
		status = prove_containment(&arguments);
	else if (arguments.offline.files.count)
		status = prove_fleet_of_files(&arguments);
	else
		status = prove_loaded_fleet(&arguments);
	offline_clear(&arguments.offline);
	return status;
}

COMMAND("prove", "Prove that a policy stays within a boundary", prove_main);
