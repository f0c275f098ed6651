/* SPDX-License-Identifier: Apache-2.0 */
/* Judges a GraphQL, JSON-RPC or MCP request by what it asks for, before any of it is forwarded. */
#include "controller/proxy/encoding.h"
#include "controller/proxy/filter_stages.h"
#include "controller/proxy/mcp_session.h"
#include "policy-compiler/graphql.h"
#include "policy-compiler/jsonrpc.h"

#define BASE64_OPENER "=?base64?"
#define BASE64_CLOSER "?="

struct inspection {
	struct filter filter;
};

/* Names only: variables and arguments may be secret. */
static void summarise(const struct operation *operation, char summary[SUMMARY_MAX])
{
	static const char *const types[] = { "query", "mutation", "subscription" };
	const struct graphql_operation *graphql = &operation->graphql;
	const struct rpc_operation *rpc = &operation->rpc;
	int length;

	if (operation->kind == OPERATION_WEBSOCKET_TEXT) {
		snprintf(summary, SUMMARY_MAX, "WEBSOCKET_TEXT");
	} else if (operation->kind != OPERATION_GRAPHQL) {
		snprintf(summary, SUMMARY_MAX, "%s%s%s", *rpc->method ? rpc->method : "a response",
			 rpc->tool ? " " : "", rpc->tool ?: "");
	} else if (graphql->persisted_id) {
		snprintf(summary, SUMMARY_MAX, "persisted query %s", graphql->persisted_id);
	} else {
		length = snprintf(summary, SUMMARY_MAX, "%s%s%s {", types[graphql->type],
				  *graphql->name ? " " : "", graphql->name);
		for (size_t i = 0; i < graphql->field_count && length < SUMMARY_MAX; i++)
			length += snprintf(summary + length, (size_t)(SUMMARY_MAX - length), "%s%c",
					   graphql->fields[i],
					   i + 1 < graphql->field_count ? ' ' : '}');
	}
}

static void judge_operation(struct body_reader *reader, const struct operation *operation)
{
	struct judge *judge = CONTAINER_OF(reader, struct judge, reader);
	struct decision decision;

	if (judge->decision.verdict == POLICY_DENY)
		return;
	decision = evaluate_operation(&exchange_session(judge->exchange)->policy,
				      exchange_policy_request(judge->exchange), operation);
	if (decision.verdict == POLICY_ALLOW && judge->summary[0])
		return;
	judge->decision = decision;
	summarise(operation, judge->summary);
}

void judge_init(struct judge *judge, struct exchange *exchange)
{
	*judge = (struct judge){
		.reader.visit = judge_operation,
		.exchange = exchange,
		.decision.verdict = POLICY_ALLOW,
	};
}

bool judge_conclude(const struct judge *judge, struct refusal *refusal)
{
	if (judge->decision.verdict == POLICY_ALLOW)
		return true;
	*refusal = (struct refusal){ .rule = judge->decision.rule };
	refusal_explain(refusal, "%s %s", judge->summary,
			policy_reason_text(judge->decision.reason));
	if (judge->decision.verdict == POLICY_DENY && !exchange_session(judge->exchange)->observed)
		return false;
	exchange_log_violation(judge->exchange, refusal, false);
	return true;
}

/* The URL's parameters that say what to run, as a request object. */
static int read_parameters(struct body_reader *reader, const char *query, json_t *request)
{
	AUTO(buffer_clear) struct buffer key = { 0 };
	AUTO(buffer_clear) struct buffer value = { 0 };

	if (query && strchr(query, ';'))
		return body_malformed(reader,
				      "some servers split the query at ';'; write it as %%3B");

	while (query_next(&query, &key, &value)) {
		const char *name = buffer_text(&key);
		json_t *member = NULL;

		/* Frameworks read "extensions[a]=b" as an object, and trim or cut names. */
		key.data[strcspn(name, "[")] = '\0';
		if (!graphql_key_selects(name + strspn(name, " ")))
			continue;
		if (strlen(name) != key.length || *name == ' ' || json_object_get(request, name))
			return body_malformed(reader, "the parameter \"%s\" is ambiguous", name);

		if (streq(name, "extensions"))
			body_parse_json(reader, value.data, value.length, &member);
		else if (strlen(buffer_text(&value)) == value.length)
			member = json_string(value.data);
		if (json_object_set_new(request, name, member))
			return body_malformed(reader, "the parameter \"%s\" cannot be read", name);
	}
	return 0;
}

/*
 * The server must decode the body as it was decoded here. Labelled as a form, which is curl's
 * default, the same bytes could hold another query.
 */
static int read_json(struct body_reader *reader, struct head *head, const struct buffer *body,
		     json_t **ret_json)
{
	const char *type = head_value(head, "content-type");

	if (media_of(head) != MEDIA_JSON || strchr(type, ',') || strcasestr(type, "form"))
		head_set(head, "content-type", "application/json");
	return body_parse_json(reader, body->data, body->length, ret_json);
}

static int read_graphql(struct body_reader *reader, struct head *head, const struct buffer *body)
{
	AUTO(json_decref) json_t *parameters = must(json_object());
	AUTO(json_decref) json_t *request = NULL;
	const char *key;
	json_t *value;
	int err = read_parameters(reader, head->query, parameters);

	if (err)
		return err;
	if (streq(head->method, "GET"))
		return graphql_read_request(reader, parameters);

	/* Some servers would run such a body as JSON; as a document, JSON is never valid. */
	if (media_of(head) == MEDIA_GRAPHQL)
		request = json_pack("{s:s%}", "query", body->data ?: "", body->length);
	else
		err = read_json(reader, head, body, &request);
	if (err)
		return err;
	if (!request || memchr(body->data ?: "", '\0', body->length))
		return body_malformed(reader, "the body is not text in UTF-8");

	/* Some servers prefer the URL's word to the body's. */
	json_object_foreach(parameters, key, value)
		if (!json_equal(value, json_object_get(request, key)))
			return body_malformed(reader, "\"%s\" differs between the URL and the body",
					      key);
	return graphql_read_request(reader, request);
}

static int read_json_rpc(struct body_reader *reader, struct head *head, const struct buffer *body)
{
	AUTO(json_decref) json_t *messages = NULL;
	int err = read_json(reader, head, body, &messages);

	return err ?: jsonrpc_read(reader, messages);
}

/* MCP wraps a name that is not plain ASCII in base64. */
static const char *decoded_name(struct head *head)
{
	const char *value = head_value(head, "mcp-name");
	const char *digits = value ? after_prefix(value, BASE64_OPENER) : NULL;
	const char *end = digits ? strstr(digits, BASE64_CLOSER) : NULL;
	AUTO(buffer_clear) struct buffer name = { 0 };

	if (!end || !streq(end, BASE64_CLOSER) ||
	    !append_base64_decoded(&name, digits, (size_t)(end - digits)) ||
	    memchr(name.data, '\0', name.length))
		return value;
	return head_copy(head, name.data, name.length);
}

static int read_mcp(struct body_reader *reader, struct head *head, const struct buffer *body,
		    const struct image_endpoint *endpoint)
{
	AUTO(json_decref) json_t *messages = NULL;
	int err = streq(head->method, "GET") ? 0 : read_json(reader, head, body, &messages);

	if (err)
		return err;
	return mcp_read(reader, &(struct mcp_request){
					.body = messages,
					.version_header = head_value(head, "mcp-protocol-version"),
					.method_header = head_value(head, "mcp-method"),
					.name_header = decoded_name(head),
					.revisions = endpoint->mcp_revisions,
					.strict_tool_names = endpoint->mcp_strict_tool_names,
				});
}

static int read_request(struct body_reader *reader, struct head *head, const struct buffer *body,
			const struct image_endpoint *endpoint)
{
	static const char *const single[] = { "content-type", "mcp-protocol-version", "mcp-method",
					      "mcp-name" };
	bool may_get = endpoint->protocol != PROTOCOL_JSON_RPC && body->length == 0;

	if (!streq(head->method, "POST") && !(streq(head->method, "GET") && may_get))
		return body_malformed(
			reader, "this endpoint takes only POST%s",
			endpoint->protocol == PROTOCOL_JSON_RPC ? "" : ", or GET without a body");
	for (size_t i = 0; i < ARRAY_SIZE(single); i++)
		if (head_count(head, single[i]) > 1)
			return body_malformed(reader, "the header %s is repeated", single[i]);
	if (media_is_encoded(head) || media_has_other_charset(head))
		return body_malformed(reader, "the body must be uncompressed, and in UTF-8");

	if (endpoint->protocol == PROTOCOL_GRAPHQL)
		return read_graphql(reader, head, body);
	if (endpoint->protocol == PROTOCOL_JSON_RPC)
		return read_json_rpc(reader, head, body);
	return read_mcp(reader, head, body, endpoint);
}

/* `enforcement: audit` does not let such a request pass; only `attach --audit` does. */
static void refuse_unread(struct exchange *exchange, int err, const char *why)
{
	const struct decision *decision = exchange_decision(exchange);
	struct refusal refusal = { .detail = why, .rule = decision->rule };

	if (decision->endpoint->protocol == PROTOCOL_MCP && err == -EACCES) {
		refusal.error = "mcp_protocol_version_not_allowed";
	} else if (decision->endpoint->protocol == PROTOCOL_MCP && err != -EFBIG) {
		refusal.status = STATUS_BAD_REQUEST;
		refusal.error = err == -EPROTONOSUPPORT ? "unsupported_mcp_protocol_version"
							: "invalid_mcp_request";
	}
	if (exchange_session(exchange)->observed)
		exchange_log_violation(exchange, &refusal, false);
	else
		exchange_refuse(exchange, &refusal);
}

/* NULL once a reload has taken the body rules away. */
static const struct image_endpoint *judging_endpoint(const struct exchange *exchange)
{
	const struct decision *decision = exchange_decision(exchange);

	return decision->needs_operations ? decision->endpoint : NULL;
}

static void on_collected(struct filter *filter, UNUSED enum direction direction, struct head *head,
			 struct buffer *body, bool whole)
{
	struct exchange *exchange = filter->exchange;
	const struct image_endpoint *endpoint = judging_endpoint(exchange);
	struct refusal refusal;
	struct judge judge;
	int err;

	if (!endpoint)
		return;
	judge_init(&judge, exchange);
	if (whole && body->length <= endpoint->max_body_bytes)
		err = read_request(&judge.reader, head, body, endpoint);
	else
		err = fail(&judge.reader.failure, EFBIG,
			   "the body is over this endpoint's max_body_bytes, which is %u",
			   endpoint->max_body_bytes);

	exchange_set_summary(exchange, judge.summary);
	if (err)
		refuse_unread(exchange, err, judge.reader.failure.text);
	else if (!judge_conclude(&judge, &refusal))
		exchange_refuse(exchange, &refusal);
}

static void on_mcp_delete(struct filter *filter, struct head *head)
{
	const struct decision *decision = exchange_decision(filter->exchange);
	/* MCP clients take this status to mean that the session is left to expire. */
	const struct refusal refusal = {
		.status = STATUS_METHOD_NOT_ALLOWED,
		.detail = "DELETE may only end a session that the server opened at this URL",
		.rule = decision->rule
	};

	if (!head->has_body && mcp_session_is_known(filter->exchange)) {
		filter_pass_head(filter, REQUEST, head);
	} else if (decision->endpoint->audit || exchange_session(filter->exchange)->observed) {
		exchange_log_violation(filter->exchange, &refusal, false);
		filter_pass_head(filter, REQUEST, head);
	} else {
		exchange_refuse(filter->exchange, &refusal);
	}
}

static void on_head(struct filter *filter, enum direction direction, struct head *head)
{
	const struct image_endpoint *endpoint = judging_endpoint(filter->exchange);

	if (direction == RESPONSE && endpoint && endpoint->protocol == PROTOCOL_MCP)
		mcp_session_note(filter->exchange, head);

	if (direction == RESPONSE || !endpoint)
		filter_pass_head(filter, direction, head);
	else if (endpoint->protocol == PROTOCOL_MCP && streq(head->method, "DELETE"))
		on_mcp_delete(filter, head);
	else
		filter_collect(filter, direction, head, endpoint->max_body_bytes);
}

void inspection_install(struct exchange *exchange)
{
	static const struct filter_ops ops = { .head = on_head, .collected = on_collected };

	ADD_FILTER(exchange, struct inspection, &ops);
}
