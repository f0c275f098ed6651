// SPDX-License-Identifier: Apache-2.0
#include "common/text.h"
#include "policy-compiler/question.h"
#include "tools/offline.h"

#include <ctype.h>

enum {
	OPTION_BINARY = 256,
	OPTION_BODY,
	OPTION_TOOL,
	OPTION_ARGUMENTS,
	OPTION_MCP_VERSION,
	OPTION_RESOLVES_TO,
	OPTION_AFTER_READING,
	OPTION_JSON,
	/* Plus an enum question_kind. */
	OPTION_QUESTION,
};

static const struct argp_option options[] = {
	{ .doc = "Ask one of:" },
	{ .name = "connect",
	  OPTION_QUESTION + QUESTION_CONNECT,
	  "HOST:PORT",
	  .doc = "A connection" },
	{ .name = "request",
	  OPTION_QUESTION + QUESTION_REQUEST,
	  "METHOD URL",
	  .doc = "A request; the method WEBSOCKET_TEXT is a message after an upgrade at the URL" },
	{ .name = "read", OPTION_QUESTION + QUESTION_READ, "PATH", .doc = "Reading a file" },
	{ .name = "write", OPTION_QUESTION + QUESTION_WRITE, "PATH", .doc = "Changing a file" },
	{ .name = "exec", OPTION_QUESTION + QUESTION_EXEC, "PATH", .doc = "Running a program" },
	{ .name = "socket",
	  OPTION_QUESTION + QUESTION_SOCKET,
	  "PATH",
	  .doc = "A unix socket outside the sandbox, or @NAME" },
	{ .name = "listen",
	  OPTION_QUESTION + QUESTION_LISTEN,
	  "PORT",
	  .doc = "A connection from this host into the sandbox" },
	{ .doc = "With:" },
	{ .name = "binary",
	  OPTION_BINARY,
	  "PATH",
	  .doc = "The program; repeat it for ancestors (default: any that is listed). LISTED=ACTUAL is as for `osbpf load`" },
	{ .name = "body",
	  OPTION_BODY,
	  "TEXT",
	  .doc = "The request's or message's JSON, or a GraphQL document" },
	{ .name = "tool",
	  OPTION_TOOL,
	  "NAME",
	  .doc = "In place of --body: an MCP call of this tool" },
	{ .name = "arguments", OPTION_ARGUMENTS, "JSON", .doc = "The tool's arguments" },
	{ .name = "mcp-version",
	  OPTION_MCP_VERSION,
	  "REVISION",
	  .doc = "The client's MCP revision" },
	{ .name = "resolves-to",
	  OPTION_RESOLVES_TO,
	  "ADDRESS",
	  .doc = "The name's address (default: a public one)" },
	{ .name = "after-reading",
	  OPTION_AFTER_READING,
	  "PATH",
	  .doc = "For flow rules: once the sandbox has read this; repeatable" },
	{ .name = "json", OPTION_JSON, .doc = "Print JSON" },
	{},
};

struct arguments {
	struct offline offline;
	struct question question;
	const char *tool, *tool_arguments;
	bool json;
};

static void set_question(struct argp_state *state, enum question_kind kind, char *argument)
{
	struct arguments *arguments = state->input;
	struct question *question = &arguments->question;

	if (question->kind)
		argp_error(state, "ask about one access at a time");
	question->kind = kind;
	question->subject = argument;
	if (kind == QUESTION_REQUEST) {
		if (state->next == state->argc)
			argp_error(state, "--request takes a method and a URL");
		for (char *letter = argument; *letter; letter++)
			*letter = (char)toupper((unsigned char)*letter);
		question->method = argument;
		question->subject = state->argv[state->next++];
	} else if (kind >= QUESTION_READ && kind <= QUESTION_SOCKET &&
		   (kind != QUESTION_SOCKET || *argument != '@')) {
		question->subject = offline_absolute(&arguments->offline, argument);
	}
}

static void add_binary(const struct argp_state *state, const char *argument)
{
	struct arguments *arguments = state->input;
	struct question *question = &arguments->question;

	if (strstr(argument, "=/"))
		offline_add_alias(&arguments->offline, argument);
	else if (!strchr(argument, '/'))
		argp_error(state, "--binary takes a path, such as /usr/bin/curl");
	else if (question->binary_count == QUESTION_BINARIES_MAX)
		argp_error(state, "give at most %d binaries", QUESTION_BINARIES_MAX);
	else
		question->binaries[question->binary_count++] =
			offline_absolute(&arguments->offline, argument);
}

static void finish(const struct argp_state *state)
{
	struct arguments *arguments = state->input;
	struct question *question = &arguments->question;
	AUTO(json_decref) json_t *call = NULL;
	AUTO(free) char *text = NULL;

	if (!question->kind)
		argp_error(
			state,
			"ask with --connect, --request, --read, --write, --exec, --socket or --listen");
	if ((question->body || arguments->tool) && question->kind != QUESTION_REQUEST)
		argp_error(state, "--body and --tool go with --request");
	if (arguments->tool ? question->body : arguments->tool_arguments)
		argp_error(state, "give --body, or --tool with its --arguments");
	if (!arguments->tool)
		return;
	call = json_pack(
		"{s:s,s:i,s:s,s:{s:s,s:o}}", "jsonrpc", "2.0", "id", 1, "method", "tools/call",
		"params", "name", arguments->tool, "arguments",
		json_loads(arguments->tool_arguments ?: "{}", JSON_REJECT_DUPLICATES, NULL));
	text = json_dumps(call, JSON_COMPACT);
	if (!text)
		argp_error(state, "--arguments takes a JSON object");
	else
		question->body = arena_text(&arguments->offline.arena, text, strlen(text));
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &arguments->offline;
		return 0;
	case OPTION_QUESTION + QUESTION_CONNECT... OPTION_QUESTION + QUESTION_LISTEN:
		set_question(state, key - OPTION_QUESTION, argument);
		return 0;
	case OPTION_BINARY:
		add_binary(state, argument);
		return 0;
	case OPTION_BODY:
		arguments->question.body = argument;
		return 0;
	case OPTION_TOOL:
		arguments->tool = argument;
		return 0;
	case OPTION_ARGUMENTS:
		arguments->tool_arguments = argument;
		return 0;
	case OPTION_MCP_VERSION:
		arguments->question.mcp_version = argument;
		return 0;
	case OPTION_RESOLVES_TO:
		arguments->question.resolves_to = argument;
		return 0;
	case OPTION_AFTER_READING:
		if (arguments->question.read_count == FLOWS_MAX)
			argp_error(state, "give --after-reading at most %d times", FLOWS_MAX);
		else
			arguments->question.after_reading[arguments->question.read_count++] =
				offline_absolute(&arguments->offline, argument);
		return 0;
	case OPTION_JSON:
		arguments->json = true;
		return 0;
	case ARGP_KEY_END:
		finish(state);
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static void print_answer(struct arguments *arguments, const struct image *image,
			 const struct answer *answer)
{
	const struct decision *decision = &answer->decision;
	const char *verdict = policy_verdict_name(decision->verdict);
	const char *file = image_source_name(image, decision->at);
	struct arena *arena = &arguments->offline.arena;

	if (arguments->json) {
		AUTO(json_decref)
		json_t *value = json_pack("{s:s,s:o?,s:o?,s:o?,s:o}", "verdict", verdict, "rule",
					  decision->rule ? text_to_json(decision->rule) : NULL,
					  "file", *file ? text_to_json(file) : NULL, "line",
					  *file ? json_integer(decision->at.line) : NULL, "detail",
					  text_to_json(answer->detail));

		print_json(value);
		return;
	}
	text_print(
		stdout,
		arena_format(arena, "%s %s%s: %s", verdict, decision->rule ?: "(no rule)",
			     *file ? arena_format(arena, " (%s:%u)", file, decision->at.line) : "",
			     answer->detail));
	putchar('\n');
}

static int explain(struct arguments *arguments)
{
	struct offline *offline = &arguments->offline;
	AUTO(image_unref) struct image *image = NULL;
	struct answer answer;
	int status = offline_compile(offline, offline->files.items, offline->files.count, &image);

	if (status)
		return status;
	if (question_ask(&arguments->question, image, &offline->view, &answer)) {
		report("%s", answer.detail);
		return EXIT_USAGE;
	}
	print_answer(arguments, image, &answer);
	return answer.decision.verdict == POLICY_DENY ? EXIT_FAILURE : 0;
}

static int explain_main(int argc, char **argv)
{
	const struct argp_child children[] = { { .argp = &offline_argp }, {} };
	const struct argp argp = {
		options, parse_option, "POLICY...",
		"Say what a policy does with one access, and by which rule, without trying it. Exits 0 "
		"for allow and audit, 1 for deny.",
		.children = children
	};
	struct arguments arguments = { 0 };
	int status;

	argp_parse(&argp, argc, argv, ARGP_IN_ORDER, NULL, &arguments);
	status = explain(&arguments);
	offline_clear(&arguments.offline);
	return status;
}

COMMAND("explain", "Say what a policy does with one access, and why", explain_main);
