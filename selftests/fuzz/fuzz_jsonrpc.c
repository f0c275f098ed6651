// SPDX-License-Identifier: Apache-2.0
/*
 * Each call in a JSON-RPC or MCP body is judged, and what the rules allow is allowed as a server
 * that ignores the case of keys would read it. The input is a line each for MCP-Protocol-Version,
 * Mcp-Method and Mcp-Name, and the body.
 */
#include "policy-compiler/jsonrpc.h"
#include "selftests/fuzz/fuzz.h"

struct verdicts {
	struct body_reader reader;
	const struct policy_connection *connection;
	size_t allowed;
	bool denied;
};

static struct policy_connection plain, mcp;
static struct target target;

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
	plain = connect_under("protocol: json-rpc, rules: [{allow: {method: ping}}]");
	mcp = connect_under("protocol: mcp, mcp: {allow_all_known_mcp_methods: true}, "
			    "rules: [{allow: {tool: 'list*'}}, "
			    "{allow: {tool: read, arguments: {path: '/open/**'}}}], "
			    "deny_rules: [{tool: '*', arguments: {with.force: true}}]");
	return target_parse(&target, "/", 1);
}

static void judge(struct body_reader *reader, const struct operation *operation)
{
	struct verdicts *verdicts = CONTAINER_OF(reader, struct verdicts, reader);
	struct policy_request request = { "POST", &target, false };

	if (evaluate_operation(verdicts->connection, &request, operation).verdict == POLICY_ALLOW)
		verdicts->allowed++;
	else
		verdicts->denied = true;
}

static const json_t *last_in_any_case(const json_t *object, const char *name)
{
	json_t *value, *found = NULL;
	const char *key;

	json_object_foreach((json_t *)object, key, value)
		found = strcasecmp(key, name) == 0 ? value : found;
	return found;
}

static void check_path(const json_t *path)
{
	for (size_t i = 0; i < json_array_size(path); i++)
		check_path(json_array_get(path, i));
	if (json_array_size(path))
		return;
	require(json_is_string(path) && after_prefix(json_string_value(path), "/open/"));
	require(!strstr(json_string_value(path), "/../"));
}

static void check_tool_call(const json_t *params)
{
	const char *tool = json_string_value(last_in_any_case(params, "name"));
	const json_t *arguments = last_in_any_case(params, "arguments");

	require(tool && (after_prefix(tool, "list") || streq(tool, "read")));
	require(!json_is_true(last_in_any_case(last_in_any_case(arguments, "with"), "force")));
	reached_if(streq(tool, "read"), "arguments");
	if (streq(tool, "read"))
		check_path(last_in_any_case(arguments, "path"));
}

static void check_allowed(const struct verdicts *verdicts, const json_t *body)
{
	size_t calls = 0;

	for (size_t i = 0; body && i < (json_array_size(body) ?: 1); i++) {
		const json_t *message = json_array_get(body, i) ?: body;
		const char *method = json_string_value(last_in_any_case(message, "method"));

		calls += method != NULL;
		if (verdicts->connection == &plain)
			require(method && streq(method, "ping"));
		else if (method && streq(method, "tools/call"))
			check_tool_call(last_in_any_case(message, "params"));
		else
			require(!method || mcp_method_revisions(method));
	}
	require(calls == verdicts->allowed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct verdicts as_plain = { { .visit = judge }, .connection = &plain };
	struct verdicts as_mcp = { { .visit = judge }, .connection = &mcp };
	struct input input = INPUT(data, size);
	AUTO(free) char *version = input_string(&input, "\n");
	AUTO(free) char *method = input_string(&input, "\n");
	AUTO(free) char *name = input_string(&input, "\n");
	AUTO(json_decref) json_t *body = NULL;

	if (input.size && body_parse_json(&as_mcp.reader, input.data, input.size, &body))
		return 0;
	if (body && jsonrpc_read(&as_plain.reader, body) == 0 && !as_plain.denied)
		check_allowed(&as_plain, body);
	if (mcp_read(&as_mcp.reader,
		     &(struct mcp_request){
			     .body = body,
			     .version_header = *version ? version : NULL,
			     .method_header = *method ? method : NULL,
			     .name_header = *name ? name : NULL,
			     .revisions = (1U << MCP_REVISION_COUNT) - 1,
			     .strict_tool_names = true,
		     }) == 0 &&
	    !as_mcp.denied)
		check_allowed(&as_mcp, body);
	return 0;
}
