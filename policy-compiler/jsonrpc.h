/* SPDX-License-Identifier: Apache-2.0 */
/* Reads JSON-RPC 2.0, and MCP on top of it. Errors and visits are as body.h describes. */
#pragma once

#include "policy-compiler/body.h"

#define MCP_BATCH_MAX 64

/* A client's response is visited with an empty method, which no rule may allow. */
int jsonrpc_read(struct body_reader *reader, const json_t *body);

/* Checks one message. The method is NULL for a response. */
int jsonrpc_read_message(struct body_reader *reader, const json_t *message,
			 const char **ret_method);

struct mcp_request {
	const json_t *body; /* NULL for the GET that opens the server's stream. */
	/* Decoded headers, or NULL. */
	const char *version_header;
	const char *method_header;
	const char *name_header;
	/* The endpoint's settings. */
	unsigned int revisions;
	bool strict_tool_names;
};

/* Also -EPROTONOSUPPORT for an unknown revision, and -EACCES for one that is not listed. */
int mcp_read(struct body_reader *reader, const struct mcp_request *request);
