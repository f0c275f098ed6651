/* SPDX-License-Identifier: Apache-2.0 */
/* Reads GraphQL as clients send it. Errors and visits are as body.h describes. */
#pragma once

#include "policy-compiler/body.h"

#define GRAPHQL_DEPTH_MAX 512
/* Of a document that is sent without an operationName, so that all of them are judged. */
#define GRAPHQL_OPERATIONS_MAX 64

/* Visits the operation that `name` selects, or every one when it is NULL. */
int graphql_read_document(struct body_reader *reader, const char *text, size_t length,
			  const char *name);

/* One request object ({"query", "operationName", ...}) or a batch of them. */
int graphql_read_request(struct body_reader *reader, const json_t *request);

/* A client's message in the graphql-transport-ws or graphql-ws protocol. */
int graphql_read_message(struct body_reader *reader, const json_t *message);

/* Whether some server takes a request member or URL parameter of this name to say what to run. */
bool graphql_key_selects(const char *key);
