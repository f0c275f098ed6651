// SPDX-License-Identifier: Apache-2.0
/*
 * Requests and the operations in them. Each host has an index from a path, field, method or tool
 * to the few matchers that could apply, so the cost follows the request and not the policy.
 */
#include "policy-compiler/conditions.h"
#include "policy-compiler/index.h"
#include "policy-compiler/operation.h"

/* The allows and denies that a request has met so far. */
struct pool {
	const struct policy_connection *connection;
	const struct policy_request *request;
	const struct image_endpoint *deciding;
	const char *method;
	const struct operation *operation;
	const struct image_matcher *allow, *deny;
	bool audit;
	uint32_t closed_by; /* marks that kept an allow from counting */
};

static bool within(const struct image *image, uint32_t start, const struct target *target)
{
	return start == AUTOMATON_DEAD || image_accepts(image, start, target->path);
}

static bool reads_bodies(const struct image_endpoint *endpoint)
{
	return endpoint->protocol == PROTOCOL_GRAPHQL || endpoint->protocol == PROTOCOL_JSON_RPC ||
	       endpoint->protocol == PROTOCOL_MCP;
}

/* The most specific endpoint that selects the path, or NULL. */
static const struct image_endpoint *select_endpoint(const struct policy_connection *connection,
						    const struct target *target)
{
	struct index_search search = { .connection = connection,
				       .key = INDEX_SELECTOR,
				       .text = target->path,
				       .length = target->path_length };
	const struct image_endpoint *best = connection->catch_all;
	uint32_t id, nearly = 0;

	while (index_search_next(&search, &id)) {
		const struct image_endpoint *endpoint =
			&connection->image->endpoints[SELECTED_ENDPOINT(id)];

		if (!endpoint_applies(connection, endpoint, false))
			continue;
		if (id & SELECTED_BUT_FOR_SLASH)
			nearly = MAX(nearly, endpoint->specificity);
		else if (!best || endpoint->specificity > best->specificity ||
			 (endpoint->specificity == best->specificity && endpoint < best))
			best = endpoint;
	}
	/* Servers take /graphql/ for /graphql: a broader endpoint must not pass that body unread.
	 */
	return best && nearly > best->specificity ? NULL : best;
}

static bool has_method(const struct image *image, const struct image_matcher *matcher,
		       const char *method)
{
	SPAN_FOREACH(listed, image->words, matcher->methods)
		if (strcasecmp(image_text(image, *listed), method) == 0)
			return true;
	return !matcher->methods.count;
}

static bool graphql_meets(const struct image *image, const struct image_matcher *matcher,
			  const struct graphql_operation *operation)
{
	if (!(matcher->graphql_types & 1U << operation->type) ||
	    !globs_match(image, &matcher->names, operation->name))
		return false;
	/* A deny is found by the one field that it needs. */
	for (size_t i = 0; !matcher->denies && i < operation->field_count; i++)
		if (!globs_match(image, &matcher->fields, operation->fields[i]))
			return false;
	return true;
}

static bool rpc_meets(const struct image *image, const struct image_matcher *matcher,
		      const struct rpc_operation *operation)
{
	/* A response from the client has no method, and no wildcard stands for that. */
	return *operation->method && (!matcher->core_only || operation->is_core) &&
	       !(matcher->skips_tool_calls && streq(operation->method, MCP_TOOLS_CALL)) &&
	       arguments_meet(image, matcher, operation->arguments);
}

/* Tests what the index has not. */
static bool meets(const struct pool *pool, const struct image_matcher *matcher)
{
	const struct image *image = pool->connection->image;
	const struct image_endpoint *endpoint = &image->endpoints[matcher->endpoint];
	const struct target *target = pool->request->target;

	/* A deny holds whichever endpoint decides, but no protocol's allow rescues another's. */
	if ((!matcher->denies && endpoint->protocol != pool->deciding->protocol) ||
	    !endpoint_applies(pool->connection, endpoint, false) ||
	    !within(image, matcher->denies ? endpoint->denies_within : endpoint->allows_within,
		    target))
		return false;
	/* Each kind is indexed under its own keys, so this never happens; if it did, it must deny.
	 */
	if (matcher->kind == MATCHER_HTTP ? !pool->method : !pool->operation)
		return matcher->denies;
	switch (matcher->kind) {
	case MATCHER_HTTP:
		return has_method(image, matcher, pool->method) &&
		       query_meets(image, matcher, target);
	case MATCHER_GRAPHQL:
		return graphql_meets(image, matcher, &pool->operation->graphql);
	case MATCHER_RPC:
		return rpc_meets(image, matcher, &pool->operation->rpc);
	}
	return false;
}

static void pool_add(struct pool *pool, enum index_key key, const char *text, size_t length)
{
	struct index_search search = {
		.connection = pool->connection, .key = key, .text = text, .length = length
	};
	uint32_t id;

	while (!pool->deny && index_search_next(&search, &id)) {
		const struct image_matcher *matcher = &pool->connection->image->matchers[id];
		uint32_t closed_by;

		if ((pool->allow && !matcher->denies) || !meets(pool, matcher))
			continue;
		closed_by = endpoint_closed_by(
			pool->connection, &pool->connection->image->endpoints[matcher->endpoint]);
		if (matcher->denies)
			pool->deny = matcher;
		else if (closed_by)
			pool->closed_by |= closed_by;
		else
			pool->allow = matcher;
	}
}

static void pool_add_http(struct pool *pool, const char *method)
{
	const struct target *target = pool->request->target;

	pool->method = method;
	pool_add(pool, INDEX_PATH, target->path, target->path_length);
}

static void pool_add_graphql(struct pool *pool)
{
	const struct graphql_operation *graphql = &pool->operation->graphql;

	pool_add(pool, INDEX_OPERATION_NAME, graphql->name, strlen(graphql->name));
	for (size_t i = 0; i < graphql->field_count; i++)
		pool_add(pool, INDEX_FIELD, graphql->fields[i], strlen(graphql->fields[i]));
}

static struct decision decide(const struct policy_connection *connection,
			      const struct image_endpoint *endpoint, enum policy_reason reason)
{
	return (struct decision){
		.verdict = reason == POLICY_GRANTED ? POLICY_ALLOW : POLICY_DENY,
		.reason = reason,
		.rule = image_rule_name(connection->image, endpoint),
		.at = endpoint->at,
		.endpoint = endpoint,
	};
}

/* A refusal by the rules, which `enforcement: audit` lets pass. */
static struct decision violation(const struct pool *pool, enum policy_reason reason)
{
	struct decision decision = decide(pool->connection, pool->deciding, reason);

	if (pool->audit)
		decision.verdict = POLICY_AUDIT;
	return decision;
}

static struct decision closed(const struct pool *pool, uint32_t marks)
{
	struct decision decision = evaluate_closed(pool->connection->image, marks);

	decision.endpoint = pool->deciding;
	return decision;
}

/*
 * A closed endpoint still decides, so that a mark never widens anything. But some requests pass
 * with no allow (a stream, or any under `audit`), so an open one must stand behind it.
 */
static bool has_open_backing(struct pool *pool)
{
	const struct policy_connection *connection = pool->connection;
	const struct image *image = connection->image;
	bool backed = false;

	if (!endpoint_closed_by(connection, pool->deciding)) {
		pool->audit = pool->deciding->audit;
		return true;
	}
	SPAN_FOREACH(host, image->words, connection->hosts) {
		SPAN_FOREACH(id, image->words, image->hosts[*host].endpoints) {
			const struct image_endpoint *endpoint = &image->endpoints[*id];

			if (endpoint->protocol != pool->deciding->protocol ||
			    endpoint_closed_by(connection, endpoint) ||
			    !endpoint_applies(connection, endpoint, false) ||
			    !within(image, endpoint->selects, pool->request->target))
				continue;
			backed = true;
			pool->audit |= pool->deciding->audit && endpoint->audit;
		}
	}
	return backed;
}

static struct decision conclude(const struct pool *pool)
{
	const struct image *image = pool->connection->image;
	const struct image_matcher *matcher = pool->deny ?: pool->allow;
	struct decision decision;

	if (!matcher && pool->closed_by && !pool->audit)
		return closed(pool, pool->closed_by);
	if (!matcher)
		return violation(pool, POLICY_NO_RULE);
	decision = pool->deny ? violation(pool, POLICY_DENY_RULE)
			      : decide(pool->connection, pool->deciding, POLICY_GRANTED);
	decision.matcher = matcher;
	decision.rule = image_rule_name(image, &image->endpoints[matcher->endpoint]);
	decision.at = matcher->at;
	return decision;
}

static bool messages_are_graphql(const struct pool *pool)
{
	const struct image *image = pool->connection->image;

	SPAN_FOREACH(host, image->words, pool->connection->hosts) {
		SPAN_FOREACH(id, image->words, image->hosts[*host].endpoints) {
			const struct image_endpoint *endpoint = &image->endpoints[*id];

			if (endpoint->has_graphql_matchers &&
			    endpoint->protocol == PROTOCOL_WEBSOCKET &&
			    endpoint_applies(pool->connection, endpoint, false) &&
			    within(image, endpoint->denies_within, pool->request->target))
				return true;
		}
	}
	return false;
}

static struct decision judge_websocket(const struct pool *pool)
{
	struct decision decision;

	if (!pool->request->upgrade || !streq(pool->request->method, "GET"))
		return violation(pool, POLICY_UPGRADE_REQUIRED);
	decision = conclude(pool);
	decision.needs_operations = true;
	decision.graphql_messages = messages_are_graphql(pool);
	return decision;
}

static struct decision judge_envelope(const struct pool *pool)
{
	enum protocol protocol = pool->deciding->protocol;
	const char *method = pool->request->method;
	struct decision decision;

	if (pool->request->upgrade)
		return decide(pool->connection, pool->deciding, POLICY_UPGRADE_REFUSED);
	if (!streq(method, "POST") && !(streq(method, "GET") && protocol != PROTOCOL_JSON_RPC) &&
	    !(streq(method, "DELETE") && protocol == PROTOCOL_MCP))
		return violation(pool, POLICY_WRONG_METHOD);
	decision = pool->deny ? conclude(pool)
			      : decide(pool->connection, pool->deciding, POLICY_GRANTED);
	decision.needs_operations = true;
	return decision;
}

struct decision evaluate_request(const struct policy_connection *connection,
				 const struct policy_request *request)
{
	struct pool pool = { .connection = connection, .request = request };

	if (!connection->first)
		return (struct decision){ .verdict = POLICY_DENY, .reason = POLICY_NO_RULE };
	pool.deciding = connection->inspected ? select_endpoint(connection, request->target)
					      : connection->first;
	if (!pool.deciding)
		return decide(connection, connection->first, POLICY_NO_SELECTOR);
	if (request->target->has_encoded_slash && !pool.deciding->allow_encoded_slash)
		return decide(connection, pool.deciding, POLICY_ENCODED_SLASH);
	if (!connection->inspected)
		return decide(connection, pool.deciding, POLICY_GRANTED);

	if (!has_open_backing(&pool))
		return closed(&pool, endpoint_closed_by(connection, pool.deciding));

	pool_add_http(&pool, request->method);
	if (pool.deciding->protocol == PROTOCOL_WEBSOCKET)
		return judge_websocket(&pool);
	return reads_bodies(pool.deciding) ? judge_envelope(&pool) : conclude(&pool);
}

static const struct image_persisted *
find_persisted(const struct image *image, const struct image_endpoint *endpoint, const char *id)
{
	uint32_t low = 0, high = endpoint->allow_registered_queries ? endpoint->persisted.count : 0;

	while (low < high) {
		uint32_t middle = low + (high - low) / 2;
		const struct image_persisted *entry =
			&image->persisted[endpoint->persisted.first + middle];
		int order = strcmp(id, image_text(image, entry->id));

		if (!order)
			return entry;
		if (order > 0)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}

static struct decision judge_graphql(struct pool pool)
{
	const struct image *image = pool.connection->image;
	const char *id = pool.operation->graphql.persisted_id;
	struct operation registered = { .kind = OPERATION_GRAPHQL };
	const char *fields[PERSISTED_FIELDS_MAX];

	if (id) {
		const struct image_persisted *entry = find_persisted(image, pool.deciding, id);

		if (!entry)
			return violation(&pool, POLICY_UNREGISTERED_QUERY);
		for (uint32_t i = 0; i < entry->fields.count; i++)
			fields[i] = image_text(image, image_words(image, entry->fields)[i]);
		registered.graphql = (struct graphql_operation){
			.type = entry->type,
			.name = image_text(image, entry->name),
			.fields = fields,
			.field_count = entry->fields.count,
		};
		pool.operation = &registered;
	}
	if (pool.deciding->protocol == PROTOCOL_WEBSOCKET)
		pool_add_http(&pool, WEBSOCKET_TEXT_METHOD);
	pool_add_graphql(&pool);
	return conclude(&pool);
}

struct decision evaluate_operation(const struct policy_connection *connection,
				   const struct policy_request *request,
				   const struct operation *operation)
{
	struct pool pool = { .connection = connection, .request = request, .operation = operation };

	/* After a reload, messages may still arrive on a connection that is no longer inspected. */
	if (!connection->inspected)
		return evaluate_request(connection, request);
	pool.deciding = select_endpoint(connection, request->target);
	if (!pool.deciding)
		return decide(connection, connection->first, POLICY_NO_SELECTOR);
	/* There, `rest` relays an upgrade that it allows, whatever follows. */
	if (pool.deciding->protocol == PROTOCOL_REST)
		return evaluate_request(connection, request);

	if (!has_open_backing(&pool))
		return closed(&pool, endpoint_closed_by(connection, pool.deciding));

	switch (operation->kind) {
	case OPERATION_WEBSOCKET_TEXT:
		pool_add_http(&pool, WEBSOCKET_TEXT_METHOD);
		break;
	case OPERATION_GRAPHQL:
		return judge_graphql(pool);
	case OPERATION_JSON_RPC:
	case OPERATION_MCP:
		pool_add(&pool, INDEX_RPC_METHOD, operation->rpc.method,
			 strlen(operation->rpc.method));
		if (operation->rpc.tool)
			pool_add(&pool, INDEX_TOOL, operation->rpc.tool,
				 strlen(operation->rpc.tool));
		break;
	}
	return conclude(&pool);
}

const struct image_endpoint *evaluate_binding(const struct policy_connection *connection,
					      const struct policy_request *request,
					      const char *provider)
{
	const struct image *image = connection->image;
	const struct image_endpoint *best = NULL;

	if (!connection->first)
		return NULL;
	SPAN_FOREACH(host, image->words, connection->hosts) {
		SPAN_FOREACH(id, image->words, image->hosts[*host].bound) {
			const struct image_endpoint *endpoint = &image->endpoints[*id];

			if ((!provider || streq(provider, image_text(image, endpoint->provider))) &&
			    (!best || endpoint->specificity > best->specificity) &&
			    endpoint_applies(connection, endpoint, endpoint->binds_any_binary) &&
			    within(image, endpoint->selects, request->target))
				best = endpoint;
		}
	}
	return best;
}
