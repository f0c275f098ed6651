/* SPDX-License-Identifier: Apache-2.0 */
/* The Model Context Protocol over its Streamable HTTP transport. */
#include "policy-compiler/jsonrpc.h"

#define META_VERSION "io.modelcontextprotocol/protocolVersion"

static int select_revision(struct body_reader *reader, const struct mcp_request *request)
{
	const char *header = request->version_header;
	int revision = header ? mcp_revision_from_name(header) : MCP_2025_03_26;

	if (revision < 0)
		return fail(&reader->failure, EPROTONOSUPPORT,
			    "MCP-Protocol-Version %.32s is not a known revision", header);
	if (!(request->revisions & 1U << revision))
		return fail(&reader->failure, EACCES, "MCP revision %s%s is not in mcp.versions",
			    mcp_revision_name(revision),
			    header ? "" : " (meant by a request without MCP-Protocol-Version)");
	return revision;
}

static bool same_text(const char *a, const char *b)
{
	return a && b && streq(a, b);
}

/* The parameter that Mcp-Name must repeat, or NULL. */
static const char *named_parameter(const char *method)
{
	if (streq(method, MCP_TOOLS_CALL) || streq(method, "prompts/get"))
		return "name";
	return streq(method, "resources/read") ? "uri" : NULL;
}

/* A gateway may route by these headers, so they are held to the body in every revision. */
static int check_mirrors(struct body_reader *reader, const struct mcp_request *request,
			 const char *method, const json_t *params, enum mcp_revision revision)
{
	bool required = revision == MCP_2026_07_28;
	const char *named = named_parameter(method);

	if ((required || request->method_header) && !same_text(request->method_header, method))
		return body_malformed(reader, "the Mcp-Method header must equal the body's method");
	if (named && (required || request->name_header) &&
	    !same_text(request->name_header, json_get_string(params, named)))
		return body_malformed(reader, "the Mcp-Name header must equal params.%s", named);
	if (required && !same_text(json_get_string(json_object_get(params, "_meta"), META_VERSION),
				   mcp_revision_name(revision)))
		return body_malformed(reader,
				      "params._meta must give the header's revision as \"%s\"",
				      META_VERSION);
	return 0;
}

static int read_tool_call(struct body_reader *reader, const struct mcp_request *request,
			  const json_t *params, struct rpc_operation *call)
{
	const json_t *arguments = json_object_get(params, "arguments");

	call->tool = json_get_string(params, "name");
	if (!call->tool)
		return body_malformed(reader, "tools/call needs params.name");
	if (request->strict_tool_names && !mcp_tool_name_is_strict(call->tool))
		return body_malformed(reader, "the tool's name breaks mcp.strict_tool_names");
	if (json_is_object(arguments))
		call->arguments = arguments;
	else if (arguments && !json_is_null(arguments))
		return body_malformed(reader, "params.arguments must be an object");
	return 0;
}

static int read_one(struct body_reader *reader, const struct mcp_request *request,
		    const json_t *message, enum mcp_revision revision)
{
	static const char *const keys[] = { "name", "arguments", "uri", "_meta", NULL };
	const json_t *params = json_object_get(message, "params");
	struct operation operation = { .kind = OPERATION_MCP };
	struct rpc_operation *call = &operation.rpc;
	unsigned int defined_in;
	int err;

	err = jsonrpc_read_message(reader, message, &call->method);
	if (err)
		return err;
	if (!call->method) {
		if (revision == MCP_2026_07_28)
			return body_malformed(reader,
					      "in MCP 2026-07-28 a client sends no response");
		return 0;
	}

	defined_in = mcp_method_revisions(call->method);
	call->is_core = defined_in != 0;
	if (call->is_core && !(defined_in & 1U << revision))
		return body_malformed(reader, "MCP %s has no method %s",
				      mcp_revision_name(revision), call->method);
	if (params && !json_is_null(params) && !json_is_object(params))
		return body_malformed(reader, "\"params\" must be an object");

	err = body_check_spelling(reader, params, keys)
		      ?: check_mirrors(reader, request, call->method, params, revision);
	if (!err && streq(call->method, MCP_TOOLS_CALL))
		err = read_tool_call(reader, request, params, call);
	if (!err)
		reader->visit(reader, &operation);
	return err;
}

static bool is_initialize(const json_t *message)
{
	return same_text(json_get_string(message, "method"), "initialize");
}

static int read_batch(struct body_reader *reader, const struct mcp_request *request,
		      enum mcp_revision revision)
{
	size_t count = json_array_size(request->body);
	int err = 0;

	if (revision != MCP_2025_03_26)
		return body_malformed(reader, "MCP %s has no batches", mcp_revision_name(revision));
	if (count == 0 || count > MCP_BATCH_MAX)
		return body_malformed(reader, "a batch must have 1 to %d messages", MCP_BATCH_MAX);
	for (size_t i = 0; i < count && !err; i++) {
		const json_t *message = json_array_get(request->body, i);

		if (is_initialize(message))
			return body_malformed(reader, "initialize cannot be part of a batch");
		err = read_one(reader, request, message, revision);
	}
	return err;
}

int mcp_read(struct body_reader *reader, const struct mcp_request *request)
{
	int revision;

	/* It comes before a revision is agreed, and reads the same in all that have it. */
	if (is_initialize(request->body))
		return read_one(reader, request, request->body, MCP_2025_11_25);

	revision = select_revision(reader, request);
	if (revision < 0)
		return revision;
	if (!request->body)
		return revision == MCP_2026_07_28
			       ? body_malformed(reader, "MCP 2026-07-28 uses only POST")
			       : 0;
	if (json_is_array(request->body))
		return read_batch(reader, request, revision);
	return read_one(reader, request, request->body, revision);
}
