// SPDX-License-Identifier: Apache-2.0
/* What a request carries: WebSocket messages, GraphQL operations, and JSON-RPC and MCP calls. */
#include "policy-compiler/operation.h"
#include "policy-compiler/prover.h"

/* In no protocol's syntax. */
#define NONSENSE "?"
#define CLIENT_RESPONSE "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}"

struct exchange {
	struct prover *prover;
	const struct policy_request *request;
	const struct decision *decisions;
	const struct image_endpoint *ours; /* the candidate's deciding endpoint */
	struct question question;
	struct arena arena;
};

static const struct operation text_message = { .kind = OPERATION_WEBSOCKET_TEXT };

static bool passes(struct exchange *exchange, enum side side, const struct operation *operation)
{
	const struct decision *decision = &exchange->decisions[side];

	if (decision->verdict == POLICY_DENY || !decision->needs_operations)
		return decision->verdict != POLICY_DENY;
	if (decision->endpoint->protocol == PROTOCOL_WEBSOCKET && !decision->graphql_messages)
		operation = &text_message;
	else if (decision->endpoint->protocol != exchange->ours->protocol)
		return false;
	prover_spend(exchange->prover, DECISION_COST);
	return evaluate_operation(&exchange->prover->connections[side], exchange->request,
				  operation)
		       .verdict != POLICY_DENY;
}

static bool exceeds(struct exchange *exchange, const struct operation *operation)
{
	return passes(exchange, CANDIDATE, operation) && !passes(exchange, BOUNDARY, operation);
}

static bool offer_text(struct exchange *exchange, const char *body)
{
	exchange->question.body = body;
	return prover_offer(exchange->prover, &exchange->question);
}

/* Takes the reference. */
static bool offer_json(struct exchange *exchange, json_t *body)
{
	AUTO(free) char *text = json_dumps(body, JSON_COMPACT);

	json_decref(body);
	return offer_text(exchange, text ?: NONSENSE);
}

static bool offer_graphql_request(struct exchange *exchange, json_t *request)
{
	if (exchange->ours->protocol == PROTOCOL_WEBSOCKET)
		request = json_pack("{s:s,s:s,s:o}", "id", "1", "type", "subscribe", "payload",
				    request);
	return offer_json(exchange, request);
}

static bool prove_graphql_operation(struct exchange *exchange, enum graphql_type type,
				    const char *name, const struct value_set *set)
{
	static const char *const types[] = { GRAPHQL_TYPE_NAMES };
	struct operation operation = { .kind = OPERATION_GRAPHQL,
				       .graphql = { .type = type, .name = name } };
	AUTO(free) text_vector fields = { 0 };
	const char *selection = "";

	for (; set; set = set->others)
		vector_push(&fields, set->value);
	operation.graphql.fields = fields.items;
	operation.graphql.field_count = fields.count;
	if (!exceeds(exchange, &operation))
		return !exchange->prover->steps;
	VECTOR_FOREACH(field, &fields)
		selection = arena_format(&exchange->arena, "%s %s", selection, *field);
	return offer_graphql_request(
		exchange, json_pack("{s:s}", "query",
				    arena_format(&exchange->arena, "%s%s%s {%s }", types[type],
						 *name ? " " : "", name, selection)));
}

static bool prove_persisted_id(struct exchange *exchange, const char *id)
{
	return exceeds(exchange, &(struct operation){ .kind = OPERATION_GRAPHQL,
						      .graphql.persisted_id = id }) &&
	       offer_graphql_request(exchange,
				     json_pack("{s:{s:{s:i,s:s}}}", "extensions", "persistedQuery",
					       "version", 1, "sha256Hash", id));
}

static bool prove_persisted(struct exchange *exchange)
{
	const char *unregistered = "0";

	SIDE_FOREACH(side) {
		const struct image *image = exchange->prover->images[side];

		SPAN_FOREACH(entry, image->persisted,
			     exchange->decisions[side].endpoint->persisted) {
			if (prove_persisted_id(exchange, image_text(image, entry->id)))
				return true;
			if (strlen(image_text(image, entry->id)) >= strlen(unregistered))
				unregistered = arena_format(&exchange->arena, "%s0",
							    image_text(image, entry->id));
		}
	}
	return prove_persisted_id(exchange, unregistered);
}

static void collect_graphql(const struct prover *prover, track_vector *names, test_vector *fields)
{
	SIDE_FOREACH(side) {
		const struct image *image = prover->images[side];

		VECTOR_FOREACH(id, &prover->endpoints[side]) {
			SPAN_FOREACH(matcher, image->matchers, image->endpoints[*id].matchers) {
				if (matcher->kind != MATCHER_GRAPHQL)
					continue;
				if (matcher->names.patterns.count)
					vector_push(names, (struct track){ image->request_cells,
									   matcher->names.start });
				if (matcher->fields.patterns.count)
					vector_push(fields,
						    (struct value_test){ "",
									 { image->request_cells,
									   matcher->fields.start },
									 matcher->denies });
			}
		}
	}
}

static bool prove_graphql(struct exchange *exchange)
{
	struct prover *prover = exchange->prover;
	AUTO(free) choice_vector choices = { 0 };
	AUTO(free) track_vector tracks = { 0 };
	AUTO(free) test_vector tests = { 0 };
	AUTO(free) text_vector names = { 0 };

	/* A test that nothing meets, so that there is a choice of fields even if no rule has any.
	 */
	vector_push(&tests,
		    (struct value_test){
			    "", { prover->images[CANDIDATE]->host_cells, AUTOMATON_DEAD }, true });
	collect_graphql(prover, &tracks, &tests);
	vector_push(&names, "");
	if (!explore(&tracks, GRAMMAR_GRAPHQL_NAME, &prover->steps, &exchange->arena, &names) ||
	    prover_make_choices(prover, &tests, GRAMMAR_GRAPHQL_NAME, NULL, &exchange->arena,
				&choices))
		return true;
	while (choices_advance(&choices))
		VECTOR_FOREACH(name, &names)
			for (enum graphql_type type = GRAPHQL_QUERY; type <= GRAPHQL_SUBSCRIPTION;
			     type++)
				if (prove_graphql_operation(
					    exchange, type, *name,
					    choices.items->sets[choices.items->current]))
					return true;
	return prove_persisted(exchange);
}

static bool prove_call(struct exchange *exchange, struct rpc_operation call)
{
	struct operation operation = {
		.kind = exchange->ours->protocol == PROTOCOL_MCP ? OPERATION_MCP
								 : OPERATION_JSON_RPC,
		.rpc = call,
	};
	json_t *body;

	if (!exceeds(exchange, &operation))
		return !exchange->prover->steps;
	body = json_pack("{s:s,s:s}", "jsonrpc", "2.0", "method", call.method);
	if (!after_prefix(call.method, "notifications/"))
		json_object_set_new(body, "id", json_integer(1));
	if (call.tool)
		json_object_set_new(
			body, "params",
			json_pack("{s:s,s:O}", "name", call.tool, "arguments", call.arguments));
	return offer_json(exchange, body);
}

static void set_argument(json_t *object, const char *key, const struct value_set *set)
{
	json_t *values = json_array();

	for (const char *dot; (dot = strchr(key, '.')); key = dot + 1) {
		size_t length = (size_t)(dot - key);

		if (!json_object_getn(object, key, length))
			json_object_setn_new(object, key, length, json_object());
		object = json_object_getn(object, key, length);
	}
	for (; set; set = set->others)
		json_array_append_new(values, json_string_nocheck(set->value));
	json_object_set(object, key,
			json_array_size(values) == 1 ? json_array_get(values, 0) : values);
	json_decref(values);
}

/* Whether a value for one key could change what the other's tests see. */
static bool keys_interfere(const char *a, const char *b)
{
	bool differ_in_case = false;

	for (; *a && strncasecmp(a, b, 1) == 0; a++, b++) {
		if (*a == '.' && differ_in_case)
			return true;
		differ_in_case |= *a != *b;
	}
	return (!*a || *a == '.') && (!*b || *b == '.');
}

static bool prove_tool(struct exchange *exchange, const char *tool)
{
	struct prover *prover = exchange->prover;
	AUTO(free) choice_vector choices = { 0 };
	AUTO(free) test_vector tests = { 0 };

	prover_collect_conditions(prover, INDEX_TOOL, tool, &tests);
	prover_collect_conditions(prover, INDEX_RPC_METHOD, MCP_TOOLS_CALL, &tests);
	if (prover_make_choices(prover, &tests, GRAMMAR_ARGUMENT, "..", &exchange->arena, &choices))
		return true;
	VECTOR_FOREACH(a, &choices)
		for (const struct choice *b = choices.items; b < a; b++)
			if (keys_interfere(a->key, b->key))
				prover_doubt(prover, "the arguments `%s` and `%s` of %s overlap",
					     a->key, b->key, tool);
	do {
		AUTO(json_decref) json_t *arguments = json_object();

		VECTOR_FOREACH(choice, &choices)
			if (choice->current)
				set_argument(arguments, choice->key, choice->sets[choice->current]);
		prover_spend(prover, 4 * DECISION_COST * choices.count);
		if (prove_call(exchange,
			       (struct rpc_operation){ MCP_TOOLS_CALL, true, tool, arguments }))
			return true;
	} while (choices_advance(&choices));
	return false;
}

static bool list_classes(struct exchange *exchange, enum index_key key, enum grammar grammar,
			 text_vector *texts)
{
	AUTO(free) track_vector tracks = { 0 };

	prover_track_indexes(exchange->prover, key, &tracks);
	return !explore(&tracks, grammar, &exchange->prover->steps, &exchange->arena, texts);
}

static bool prove_json_rpc(struct exchange *exchange)
{
	AUTO(free) text_vector methods = { 0 };

	/* A response from the client, which passes only under `audit`. */
	vector_push(&methods, "");
	if (list_classes(exchange, INDEX_RPC_METHOD, GRAMMAR_METHOD, &methods))
		return true;
	VECTOR_FOREACH(method, &methods)
		if (prove_call(exchange, (struct rpc_operation){ .method = *method }))
			return true;
	return false;
}

/* Every core method is tried by name; the classes then stand for the extensions. */
static bool prove_mcp(struct exchange *exchange)
{
	unsigned int revisions = exchange->ours->mcp_revisions;
	AUTO(free) text_vector methods = { 0 };
	AUTO(free) text_vector tools = { 0 };
	const char *core;

	for (size_t i = 0; (core = mcp_core_method(i)); i++)
		vector_push(&methods, core);
	if (list_classes(exchange, INDEX_RPC_METHOD, GRAMMAR_METHOD, &methods) ||
	    list_classes(exchange, INDEX_TOOL,
			 exchange->ours->mcp_strict_tool_names ? GRAMMAR_TOOL_NAME : GRAMMAR_TEXT,
			 &tools))
		return true;
	VECTOR_FOREACH(tool, &tools)
		if (prove_tool(exchange, *tool))
			return true;
	VECTOR_FOREACH(method, &methods) {
		unsigned int defined = mcp_method_revisions(*method);

		if (!streq(*method, MCP_TOOLS_CALL) && (!defined || defined & revisions) &&
		    prove_call(exchange,
			       (struct rpc_operation){ .method = *method, .is_core = defined }))
			return true;
	}
	return false;
}

/* What the boundary's reader refuses before any rule is asked. */
static void compare_readers(struct exchange *exchange)
{
	const struct image_endpoint *ours = exchange->ours;
	const struct image_endpoint *theirs = exchange->decisions[BOUNDARY].endpoint;
	const char *setting = NULL;

	if (ours->protocol == PROTOCOL_WEBSOCKET && !exchange->decisions[BOUNDARY].graphql_messages)
		return;
	if (ours->protocol != theirs->protocol)
		setting = "another protocol";
	else if (ours->max_body_bytes > theirs->max_body_bytes)
		setting = "larger bodies";
	else if (ours->mcp_revisions & ~theirs->mcp_revisions)
		setting = "more MCP revisions";
	else if (theirs->mcp_strict_tool_names && !ours->mcp_strict_tool_names)
		setting = "more tool names";
	if (setting)
		prover_doubt(exchange->prover, "the candidate takes %s than the boundary at %s",
			     setting, exchange->question.subject);
}

static bool prove_messages(struct exchange *exchange)
{
	bool we_parse = exchange->decisions[CANDIDATE].graphql_messages;
	bool they_parse = exchange->decisions[BOUNDARY].graphql_messages;

	if (exchange->decisions[BOUNDARY].verdict == POLICY_DENY)
		return offer_text(exchange, NULL);
	exchange->question.method = WEBSOCKET_TEXT_METHOD;
	if (!we_parse && they_parse)
		prover_doubt(exchange->prover,
			     "only the candidate passes binary messages unread at %s",
			     exchange->question.subject);
	if (!we_parse)
		return passes(exchange, CANDIDATE, &text_message) &&
		       (they_parse || !passes(exchange, BOUNDARY, &text_message)) &&
		       offer_text(exchange, they_parse ? NONSENSE : NULL);
	/* The protocol's own messages pass with no rule. */
	if (!they_parse && !passes(exchange, BOUNDARY, &text_message))
		return offer_text(exchange, "{\"type\":\"connection_init\"}");
	return prove_graphql(exchange);
}

static bool prove_exchange(struct exchange *exchange)
{
	const struct decision *theirs = &exchange->decisions[BOUNDARY];
	const char *method = exchange->request->method;

	if (theirs->verdict != POLICY_DENY && theirs->endpoint->protocol == PROTOCOL_WEBSOCKET &&
	    !exchange->decisions[CANDIDATE].needs_operations)
		return prove_messages(exchange);
	if (!exchange->decisions[CANDIDATE].needs_operations)
		return offer_text(exchange, NONSENSE);
	if (theirs->verdict != POLICY_DENY)
		compare_readers(exchange);
	switch (exchange->ours->protocol) {
	case PROTOCOL_WEBSOCKET:
		return prove_messages(exchange);
	case PROTOCOL_GRAPHQL:
		return prove_graphql(exchange);
	case PROTOCOL_JSON_RPC:
		return prove_json_rpc(exchange);
	default:
		/* Opening the stream, ending the session and responding need no rule. */
		if (!streq(method, "POST"))
			return theirs->verdict == POLICY_DENY && offer_text(exchange, NULL);
		return prove_mcp(exchange) ||
		       (theirs->verdict == POLICY_DENY && offer_text(exchange, CLIENT_RESPONSE));
	}
}

bool prove_operations(struct prover *prover, const struct policy_request *request,
		      const struct decision decisions[SIDES])
{
	struct exchange exchange = {
		.prover = prover,
		.request = request,
		.decisions = decisions,
		.ours = decisions[CANDIDATE].endpoint,
		.question = prover->question,
	};
	bool done = prove_exchange(&exchange);

	arena_clear(&exchange.arena);
	return done;
}
