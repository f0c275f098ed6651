/* SPDX-License-Identifier: Apache-2.0 */
/* Finding the few matchers and endpoints that bear on a request: for the evaluator and prover. */
#pragma once

#include "policy-compiler/evaluate.h"

/* Walks what the indexes of a connection's hosts have for one text. Set the first four fields. */
struct index_search {
	const struct policy_connection *connection;
	enum index_key key;
	const char *text;
	size_t length;
	uint32_t host, part;
	struct span found;
};

bool index_search_next(struct index_search *search, uint32_t *ret_id);

/* Whether an endpoint of one of the connection's hosts has its port, and one of its binaries. */
bool endpoint_applies(const struct policy_connection *connection,
		      const struct image_endpoint *endpoint, bool any_binary);

/* Those of the connection's marks that have closed the endpoint. */
static inline uint32_t endpoint_closed_by(const struct policy_connection *connection,
					  const struct image_endpoint *endpoint)
{
	return connection->identity.marks & connection->image->rules[endpoint->rule].closed_by;
}
