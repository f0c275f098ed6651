// SPDX-License-Identifier: Apache-2.0
#include "common/text.h"
#include "tools/client.h"

#define SYSLOG_SOCKET "/dev/log"

enum long_option {
	OPTION_MAX_SIZE = 256,
	OPTION_SYSLOG,
};

struct arguments {
	json_t *changes;
	bool json;
};

static const struct argp_option options[] = {
	{ .name = "max-size", OPTION_MAX_SIZE, "MIB", .doc = "The most disk that the log takes" },
	{ .name = "syslog",
	  OPTION_SYSLOG,
	  "on|off|SOCKET",
	  .doc = "Also send each record to syslog or journald; `on` means " SYSLOG_SOCKET },
	{ .name = "json", 'j', .doc = "Print JSON" },
	{},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;
	char *end;

	switch (key) {
	case OPTION_MAX_SIZE:
		json_object_set_new(arguments->changes, "max_size_mib",
				    json_integer(strtoll(argument, &end, 10)));
		if (*end || end == argument)
			argp_error(state, "--max-size takes a number of MiB");
		return 0;
	case OPTION_SYSLOG:
		client_set_argument(state, arguments->changes, "syslog",
				    streq(argument, "on")    ? SYSLOG_SOCKET
				    : streq(argument, "off") ? ""
							     : argument);
		return 0;
	case 'j':
		arguments->json = true;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static int audit_main(int argc, char **argv)
{
	static const struct argp argp = {
		options, parse_option, .doc = "Show the audit log's settings; root may change them."
	};
	AUTO(message_clear) struct message request = client_request("audit");
	AUTO(message_clear) struct message reply = {};
	struct arguments arguments = { .changes = json_object() };
	const json_t *settings;
	const char *syslog;
	int status;

	json_object_set_new(request.body, "changes", arguments.changes);
	argp_parse(&argp, argc, argv, 0, NULL, &arguments);
	status = client_call(&request, CLIENT_MAY_START, &reply);
	if (status)
		return status;

	settings = json_object_get(reply.body, "settings");
	if (arguments.json) {
		print_json(settings);
		return 0;
	}
	syslog = json_get_string(settings, "syslog") ?: "";
	printf("max size: %lld MiB\nsyslog:   ", json_get_integer(settings, "max_size_mib"));
	text_print(stdout, *syslog ? syslog : "off");
	putchar('\n');
	return 0;
}
COMMAND("audit", "Show or change the audit log's size and forwarding", audit_main);
