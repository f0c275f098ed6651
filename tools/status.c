// SPDX-License-Identifier: Apache-2.0
#include "tools/client.h"

#include "common/text.h"

#define HASH_DIGITS_SHOWN 12
#define PIDS_SHOWN 8

struct arguments {
	json_t *body;
	bool json;
};

static const struct argp_option options[] = {
	{ .name = "json", 'j', .doc = "Print JSON" },
	{},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key == 'j')
		arguments->json = true;
	else if (key == ARGP_KEY_ARG && state->arg_num == 0)
		client_set_argument(state, arguments->body, "name", argument);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static const char *text_of(const json_t *object, const char *key)
{
	return json_get_string(object, key) ?: "";
}

static void print_value(const json_t *value)
{
	if (json_is_string(value))
		text_print(stdout, json_string_value(value));
	else
		json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
}

/* Prints nothing for an empty list. */
static void print_list(const char *before, const json_t *list, const char *between,
		       const char *after)
{
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item) {
		fputs(i ? between : before, stdout);
		print_value(item);
	}
	if (json_array_size(list))
		fputs(after, stdout);
}

static json_int_t count_denials(const json_t *sandbox)
{
	const json_t *counters = json_object_get(sandbox, "counters");

	return json_get_integer(counters, "connections_denied") +
	       json_get_integer(counters, "files_denied") +
	       json_get_integer(counters, "execs_denied") +
	       json_get_integer(counters, "others_denied");
}

static const char *state_of(const json_t *sandbox)
{
	if (json_get_string(sandbox, "fault"))
		return "not restored";
	if (json_get_flag(sandbox, "quarantined"))
		return "quarantined";
	return json_array_size(json_object_get(sandbox, "marks")) ? "marked" : "enforced";
}

/* NULL if every file denial is logged. */
static const char *logging_gap(const json_t *sandbox)
{
	const char *logged = text_of(sandbox, "file_denials_logged");

	if (streq(logged, "all"))
		return NULL;
	return streq(logged, "some")
		       ? "file denials that come from a mount, as most refused writes do, are not logged"
		       : "file denials are not logged, because this kernel does not report them";
}

static void print_overview(const json_t *status)
{
	const json_t *controller = json_object_get(status, "controller");
	const json_t *sandboxes = json_object_get(status, "sandboxes");
	int name_width = (int)strlen("NAME");
	const char *gap = NULL;
	const json_t *box;
	size_t i;

	printf("Controller %lld in %s; files by %s", json_get_integer(controller, "pid"),
	       text_of(controller, "state_dir"), text_of(controller, "backend"));
	if (json_get_string(controller, "backend_reason"))
		printf(" (%s)", text_of(controller, "backend_reason"));
	puts(json_array_size(sandboxes) ? "\n" : "\nNo sandbox is loaded.");

	json_array_foreach(sandboxes, i, box)
		name_width = MAX(name_width, (int)strlen(text_of(box, "name")));
	json_array_foreach(sandboxes, i, box) {
		if (i == 0)
			printf("%-*s  %-12s %-8s %8s %9s %14s  STATE\n", name_width, "NAME",
			       "OWNER", "BACKEND", "REVISION", "PROCESSES", "KERNEL DENIALS");
		printf("%-*s  %-12s %-8s %8lld %9lld %14lld  %s\n", name_width,
		       text_of(box, "name"), text_of(box, "owner"), text_of(box, "backend"),
		       json_get_integer(box, "revision"), json_get_integer(box, "processes"),
		       count_denials(box), state_of(box));
		gap = logging_gap(box) ?: gap;
	}
	if (gap)
		printf("\nUnder Landlock, %s.\n", gap);
}

static void print_settings(json_t *settings)
{
	const char *key;
	json_t *value;

	json_object_foreach(settings, key, value) {
		printf("  %-10s ", key);
		print_value(value);
		putchar('\n');
	}
}

static void print_member(const json_t *member)
{
	const json_t *pids = json_object_get(member, "pids");
	const char *key;
	json_t *value;

	printf("  %-7s %s", text_of(member, "kind"), text_of(member, "cgroup"));
	json_object_foreach(json_object_get(member, "details"), key, value)
		if (json_is_true(value))
			printf(" [%s]", key);
	printf("\n          %zu processes", json_array_size(pids));
	for (size_t i = 0; i < MIN(json_array_size(pids), PIDS_SHOWN); i++)
		printf("%s%lld", i ? " " : ": ", json_integer_value(json_array_get(pids, i)));
	puts(json_array_size(pids) > PIDS_SHOWN ? " ..." : "");
}

static void print_mark(const json_t *mark)
{
	printf("  %s: pid %lld read ", text_of(mark, "rule"), json_get_integer(mark, "pid"));
	print_value(json_object_get(mark, "path"));
	putchar('\n');
}

static void print_file(const json_t *file)
{
	bool own = json_get_flag(file, "private");

	printf("  %-10s  %-32s %s%s\n", text_of(file, "access"), text_of(file, "path"),
	       json_get_string(file, "at") ?: text_of(file, "origin"),
	       own			       ? ", private"
	       : json_get_flag(file, "absent") ? ", absent"
					       : "");
}

static void print_endpoint(const json_t *endpoint)
{
	printf("    %s", *text_of(endpoint, "host") ? text_of(endpoint, "host") : "(allowed_ips)");
	print_list(":", json_object_get(endpoint, "ports"), ",", text_of(endpoint, "path"));
	if (*text_of(endpoint, "protocol"))
		printf("  %s", text_of(endpoint, "protocol"));
	if (json_get_flag(endpoint, "tls_skip"))
		fputs("  tls: skip", stdout);
	puts(streq(text_of(endpoint, "enforcement"), "audit") ? "  audit only" : "");
	print_list("      allow ", json_object_get(endpoint, "allow"), "\n      allow ", "\n");
	print_list("      deny  ", json_object_get(endpoint, "deny"), "\n      deny  ", "\n");
}

static void print_rule(const json_t *rule)
{
	const json_t *endpoint;
	size_t i;

	printf("  %s  ", text_of(rule, "name"));
	print_value(json_object_get(rule, "at"));
	putchar('\n');
	print_list("    from ", json_object_get(rule, "binaries"), ", ", "\n");
	json_array_foreach(json_object_get(rule, "endpoints"), i, endpoint)
		print_endpoint(endpoint);
}

static void print_flow(const json_t *flow)
{
	printf("  %s\n", text_of(flow, "key"));
	print_list("    after reading ", json_object_get(flow, "after_reading"), ", ", "\n");
	print_list("    keeps only ", json_object_get(flow, "keep_network"), ", ", "\n");
	print_list("    closes writes to ", json_object_get(flow, "close_writes"), ", ", "\n");
}

static void print_exec(const json_t *exec)
{
	printf("  %-5s %s\n", text_of(exec, "verdict"), text_of(exec, "pattern"));
}

/* With no items, prints `empty` under the title, or nothing at all if that is NULL. */
static void print_section(const char *title, const json_t *items, void (*print)(const json_t *),
			  const char *empty)
{
	const json_t *item;
	size_t i;

	if (json_array_size(items))
		printf("\n%s\n", title);
	else if (empty)
		printf("\n%s\n  %s\n", title, empty);
	json_array_foreach(items, i, item)
		print(item);
}

static void print_slurm(const json_t *limits)
{
	if (!json_is_object(limits))
		return;
	print_list("\nSlurm jobs\n  partitions: ", json_object_get(limits, "partitions"), ", ",
		   "\n");
	printf("  most nodes: %lld\n  most minutes: %lld\n", json_get_integer(limits, "max_nodes"),
	       json_get_integer(limits, "max_minutes"));
}

static void print_sandbox(const json_t *box)
{
	const json_t *policy = json_object_get(box, "policy");

	printf("%s: %s, revision %lld (%.*s), owned by %s\n", text_of(box, "name"), state_of(box),
	       json_get_integer(box, "revision"), HASH_DIGITS_SHOWN, text_of(box, "hash"),
	       text_of(box, "owner"));
	if (json_get_string(box, "fault"))
		printf("  %s\n  Load its policy again.\n", text_of(box, "fault"));
	printf("  %-10s %s%s%s\n", "backend", text_of(box, "backend"), logging_gap(box) ? "; " : "",
	       logging_gap(box) ?: "");
	print_settings(json_object_get(box, "settings"));
	printf("  %-10s %lld denials; %lld events lost\n", "kernel", count_denials(box),
	       json_get_integer(json_object_get(box, "counters"), "events_lost"));

	print_section("Processes", json_object_get(box, "members"), print_member, "none");
	print_section("Marks", json_object_get(box, "marks"), print_mark, NULL);
	if (!policy)
		return;
	print_section("Files", json_object_get(policy, "files"), print_file, "none");
	print_section("Programs", json_object_get(policy, "exec"), print_exec, NULL);
	print_list("\nUnix sockets\n  ", json_object_get(policy, "unix_sockets"), "\n  ", "\n");
	print_list("\nListening ports\n  ", json_object_get(policy, "listen"), ", ", "\n");
	print_section("Network", json_object_get(policy, "rules"), print_rule,
		      "nothing is allowed");
	print_slurm(json_object_get(policy, "slurm"));
	print_section("Flow rules", json_object_get(policy, "flow_rules"), print_flow, NULL);
}

static int status_main(int argc, char **argv)
{
	const struct argp argp = { options, parse_option, "[NAME]",
				   .doc = "List the sandboxes, or show all that one enforces." };
	AUTO(message_clear) struct message request = client_request("status");
	AUTO(message_clear) struct message reply = {};
	struct arguments arguments = { .body = request.body };
	const json_t *status;
	int exit_status;
	bool named;

	argp_parse(&argp, argc, argv, 0, NULL, &arguments);
	named = json_object_get(request.body, "name");
	if (!named && !client_controller_exists()) {
		puts(arguments.json ? "{\"controller\":null,\"sandboxes\":[]}"
				    : "No controller is running, and no sandbox is loaded.");
		return 0;
	}
	exit_status = client_call(&request, CLIENT_NEEDS_RUNNING, &reply);
	if (exit_status)
		return exit_status;

	status = json_object_get(reply.body, "status");
	(arguments.json ? print_json : named ? print_sandbox : print_overview)(status);
	return 0;
}

COMMAND("status", "Show what is enforced, on whom, and by which back end", status_main);
