// SPDX-License-Identifier: Apache-2.0
/* `attach`, and `detach`, which takes the same targets. */
#include "common/cgroup.h"
#include "tools/container.h"
#include "tools/name_argument.h"

#include <limits.h>
#include <sys/pidfd.h>

#define CA_HOSTS_SHOWN_MAX 10

enum option_key {
	OPTION_CGROUP = 'c',
	OPTION_PID = 'p',
	OPTION_DRY_RUN = 'n',
	OPTION_AUDIT = UCHAR_MAX + 1,
	OPTION_CONTAINER,
	OPTION_NETWORK_ONLY,
	OPTION_DECRYPT,
	OPTION_JSON,
};

static const struct argp_option target_options[] = {
	{ "cgroup", OPTION_CGROUP, "PATH", .doc = "A cgroup, with all below it" },
	{ "pid", OPTION_PID, "PID", .doc = "A process, with its descendants" },
	{ "container", OPTION_CONTAINER, "ID", .doc = "The cgroup of a running container" },
	{},
};

static const struct argp_option attach_options[] = {
	{ "dry-run", OPTION_DRY_RUN, .doc = "Show what would be cut, and change nothing" },
	{ "audit", OPTION_AUDIT, .doc = "Log what would be refused, and refuse nothing" },
	{ "network-only", OPTION_NETWORK_ONLY,
	  .doc = "Confine IP traffic alone; needs no BPF-LSM, and takes no --pid" },
	{ "decrypt", OPTION_DECRYPT,
	  .doc = "Decrypt every endpoint, as `run` does; the processes must trust `osbpf ca`" },
	{ "json", OPTION_JSON, .doc = "Print the report as JSON" },
	{},
};

static void set_pid(const struct argp_state *state, struct message *request, const char *text)
{
	char *end;
	long pid = strtol(text, &end, 10);
	int pidfd;

	if (*end || pid <= 0 || pid > INT_MAX)
		argp_error(state, "--pid takes a process id");
	pidfd = pidfd_open((pid_t)pid, 0);
	if (pidfd < 0)
		argp_failure(state, EXIT_FAILURE, 0, "there is no process %ld", pid);
	json_object_set_new(request->body, "pid", client_add_fd(request, pidfd));
}

static void set_cgroup(const struct argp_state *state, struct message *request, const char *text)
{
	AUTO(free) char *real = realpath(text, NULL);
	uint64_t id;

	client_set_argument(state, request->body, "cgroup",
			    real && cgroup_id(real, &id) == 0 ? real : text);
}

static void set_container(const struct argp_state *state, struct message *request, const char *id)
{
	struct failure failure;
	char cgroup[PATH_MAX];

	if (container_find(id, cgroup, &failure)) {
		report("%s", failure.text);
		exit(EXIT_FAILURE);
	}
	client_set_argument(state, request->body, "cgroup", cgroup);
}

static error_t parse_target(int key, char *argument, struct argp_state *state)
{
	struct message *request = state->input;
	bool given =
		json_object_get(request->body, "cgroup") || json_object_get(request->body, "pid");
	bool is_target = key == OPTION_CGROUP || key == OPTION_PID || key == OPTION_CONTAINER;

	if (key == ARGP_KEY_END ? !given : given && is_target)
		argp_error(state, "give one target, with --cgroup, --pid or --container");
	else if (key == OPTION_CONTAINER)
		set_container(state, request, argument);
	else if (key == OPTION_CGROUP)
		set_cgroup(state, request, argument);
	else if (key == OPTION_PID)
		set_pid(state, request, argument);
	else
		return name_argument_parse(key, argument, state, request->body);
	return 0;
}

static error_t parse_attach(int key, char *argument UNUSED, struct argp_state *state)
{
	static const struct {
		enum option_key key;
		const char *field;
	} flags[] = {
		{ OPTION_DRY_RUN, "dry_run" },
		{ OPTION_AUDIT, "audit" },
		{ OPTION_NETWORK_ONLY, "network_only" },
		{ OPTION_DECRYPT, "decrypt" },
		{ OPTION_JSON, "json" },
	};
	struct message *request = state->input;

	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = request;
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (key == (int)flags[i].key)
			return json_object_set_new(request->body, flags[i].field, json_true())
				       ? ENOMEM
				       : 0;
	return ARGP_ERR_UNKNOWN;
}

static void print_cuts(const json_t *reply, bool done)
{
	const json_t *cuts = json_object_get(reply, "cut"), *cut;
	json_int_t unlisted =
		json_get_integer(reply, "cut_count") - (json_int_t)json_array_size(cuts);
	size_t index;

	json_array_foreach(cuts, index, cut)
		printf("%s %s %s (pid %" JSON_INTEGER_FORMAT ")\n", done ? "cut" : "would cut",
		       json_get_string(cut, "kind"), json_get_string(cut, "target"),
		       json_get_integer(cut, "pid"));
	if (unlisted > 0)
		printf("and %" JSON_INTEGER_FORMAT " more\n", unlisted);
}

static void print_ca_hosts(const json_t *hosts)
{
	size_t count = json_array_size(hosts);

	if (count == 0)
		return;
	printf("clients must trust the instance's CA (see `osbpf ca`) for TLS to:");
	for (size_t i = 0; i < MIN(count, CA_HOSTS_SHOWN_MAX); i++)
		printf(" %s", json_string_value(json_array_get(hosts, i)));
	puts(count > CA_HOSTS_SHOWN_MAX ? " and others (--json lists them)" : "");
}

static void print_report(const json_t *asked, const json_t *reply)
{
	bool dry_run = json_get_flag(asked, "dry_run"), audit = json_get_flag(asked, "audit");
	json_int_t count = json_get_integer(reply, "processes");

	if (json_get_flag(reply, "unchanged")) {
		printf("already attached to %s\n", json_get_string(asked, "name"));
		return;
	}
	printf("%s %" JSON_INTEGER_FORMAT " process%s to %s%s\n",
	       dry_run ? "would attach" : "attached", count, count == 1 ? "" : "es",
	       json_get_string(asked, "name"), audit ? ", to audit only: nothing is refused" : "");
	print_cuts(reply, !dry_run && !audit);
	print_ca_hosts(json_object_get(reply, "needs_ca"));
}

static int attach_main(int argc, char **argv)
{
	const struct argp target = { .options = target_options, .parser = parse_target };
	const struct argp_child children[] = { { .argp = &target }, {} };
	const struct argp argp = { attach_options, parse_attach,
				   "NAME (--cgroup PATH | --pid PID | --container ID)",
				   "Confine running processes in a loaded sandbox.",
				   .children = children };
	AUTO(message_clear) struct message request = client_request("attach");
	AUTO(message_clear) struct message reply = {};
	int status;

	argp_parse(&argp, argc, argv, 0, NULL, &request);
	status = client_call(&request, CLIENT_NEEDS_RUNNING, &reply);
	if (status)
		return status;
	if (json_get_flag(request.body, "network_only"))
		report("only IP traffic is confined. Left open: files, exec, other processes, unix, packet and vsock sockets, sockets made outside the cgroup, and leaving it");
	if (json_get_flag(request.body, "json"))
		print_json(reply.body);
	else
		print_report(request.body, reply.body);
	return 0;
}

COMMAND("attach", "Confine running processes", attach_main);

static int detach_main(int argc, char **argv)
{
	const struct argp argp = { target_options, parse_target,
				   "NAME (--cgroup PATH | --pid PID | --container ID)",
				   .doc = "Undo an attach." };
	AUTO(message_clear) struct message request = client_request("detach");

	argp_parse(&argp, argc, argv, 0, NULL, &request);
	return client_call(&request, CLIENT_NEEDS_RUNNING, NULL);
}

COMMAND("detach", "Undo an attach", detach_main);
