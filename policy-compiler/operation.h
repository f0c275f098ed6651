/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One thing that a request body or a WebSocket message asks a server to do. The GraphQL, JSON-RPC
 * and MCP readers produce operations and the evaluator judges them, one at a time. An operation
 * borrows every pointer from its reader, and no string in it holds a NUL.
 */
#pragma once

#include <jansson.h>

#include "common/util.h"

#define MCP_TOOLS_CALL "tools/call"
/* The method by which rules name a WebSocket client's text message. */
#define WEBSOCKET_TEXT_METHOD "WEBSOCKET_TEXT"

enum operation_kind {
	OPERATION_WEBSOCKET_TEXT, /* A client text message, whatever it says. */
	OPERATION_GRAPHQL,
	OPERATION_JSON_RPC,
	OPERATION_MCP,
};

enum graphql_type {
	GRAPHQL_QUERY,
	GRAPHQL_MUTATION,
	GRAPHQL_SUBSCRIPTION,
};

/* In that order. */
#define GRAPHQL_TYPE_NAMES "query", "mutation", "subscription"

struct graphql_operation {
	/* Set when the client sent only a hash or id: the registry's entry is judged instead. */
	const char *persisted_id;
	enum graphql_type type;
	const char *name; /* Empty when anonymous. */
	/* Root fields by their real names, with fragments expanded. */
	const char *const *fields;
	size_t field_count;
};

/* Serves JSON-RPC and MCP. Responses from the client are settled by the readers. */
struct rpc_operation {
	const char *method;
	bool is_core;		 /* MCP: the request's revision defines the method. */
	const char *tool;	 /* MCP tools/call only, else NULL. */
	const json_t *arguments; /* The tool's arguments: an object, or NULL. */
};

struct operation {
	enum operation_kind kind;
	union {
		struct graphql_operation graphql;
		struct rpc_operation rpc;
	};
};

/* An endpoint holds its revisions as a mask of `1U << revision`. */
enum mcp_revision {
	MCP_2025_03_26,
	MCP_2025_06_18,
	MCP_2025_11_25,
	MCP_2026_07_28,
	MCP_REVISION_COUNT,
};

/* Returns the revision, or -ENOENT. */
int mcp_revision_from_name(const char *name);
const char *mcp_revision_name(enum mcp_revision revision);

/* The mask of revisions in which a client may send the method; 0 for an extension. */
unsigned int mcp_method_revisions(const char *method);

/* Lists the methods that some revision defines; NULL after the last. */
const char *mcp_core_method(size_t index);

/* The rule of `strict_tool_names`: 1 to 128 of A-Za-z0-9_.- */
bool mcp_tool_name_is_strict(const char *name);
