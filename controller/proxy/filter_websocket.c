/* SPDX-License-Identifier: Apache-2.0 */
/* Does for each WebSocket message what the other filters do for a body. */
#include "controller/proxy/echo.h"
#include "controller/proxy/encoding.h"
#include "controller/proxy/filter_stages.h"
#include "controller/proxy/websocket.h"
#include "policy-compiler/graphql.h"

/* Of a message that must be read whole. Others have no limit. */
#define CLIENT_MESSAGE_MAX (4U << 20)
#define SERVER_MESSAGE_MAX (16U << 20)

struct messages {
	struct filter filter;
	struct message_helpers helpers;
	struct websocket sides[DIRECTIONS];
	enum {
		OPENING,
		OPEN,
		CLOSED
	} state;
	struct refusal refusal; /* Set with WEBSOCKET_POLICY_VIOLATION. */
	size_t charged;		/* To the sandbox, for the messages being gathered. */
};

static struct messages *messages_of(struct websocket *side)
{
	return CONTAINER_OF(side - (side->from_client ? REQUEST : RESPONSE), struct messages,
			    sides);
}

/* The endpoint whose rules judge messages, or NULL. It is asked anew after each reload. */
static const struct image_endpoint *judging_endpoint(const struct messages *messages)
{
	const struct image_endpoint *endpoint =
		exchange_decision(messages->filter.exchange)->endpoint;

	return endpoint && endpoint->protocol == PROTOCOL_WEBSOCKET ? endpoint : NULL;
}

static bool judges_graphql(const struct messages *messages)
{
	return judging_endpoint(messages) &&
	       exchange_decision(messages->filter.exchange)->graphql_messages;
}

static bool text_is_allowed(struct messages *messages)
{
	struct judge judge;

	if (!judging_endpoint(messages) || judges_graphql(messages))
		return true;
	judge_init(&judge, messages->filter.exchange);
	judge.reader.visit(&judge.reader, &(struct operation){ .kind = OPERATION_WEBSOCKET_TEXT });
	return judge_conclude(&judge, &messages->refusal);
}

static bool graphql_is_allowed(struct messages *messages, const struct buffer *payload)
{
	AUTO(json_decref) json_t *message = NULL;
	struct judge judge;

	if (!judges_graphql(messages))
		return true;
	judge_init(&judge, messages->filter.exchange);
	if (body_parse_json(&judge.reader, payload->data, payload->length, &message) ||
	    graphql_read_message(&judge.reader, message)) {
		messages->refusal =
			(struct refusal){ .rule = exchange_decision(judge.exchange)->rule };
		refusal_explain(&messages->refusal, "%s", judge.reader.failure.text);
		return false;
	}
	return judge_conclude(&judge, &messages->refusal);
}

static enum websocket_status client_begins(struct websocket *side, enum websocket_opcode opcode,
					   size_t *limit)
{
	struct messages *messages = messages_of(side);

	/* GraphQL servers run a binary message as readily as text. */
	if (judges_graphql(messages))
		*limit = judging_endpoint(messages)->max_body_bytes;
	else if (opcode == WEBSOCKET_BINARY)
		return WEBSOCKET_OK;
	else if (!text_is_allowed(messages))
		return WEBSOCKET_POLICY_VIOLATION;
	else if (messages->helpers.credentials ||
		 exchange_session(messages->filter.exchange)->policy.middlewares)
		*limit = CLIENT_MESSAGE_MAX;
	return WEBSOCKET_OK;
}

static enum websocket_status client_sent(struct websocket *side, enum websocket_opcode opcode,
					 struct buffer *payload)
{
	struct messages *messages = messages_of(side);
	struct credentials *credentials = messages->helpers.credentials;
	bool is_text = opcode == WEBSOCKET_TEXT;
	bool is_json;

	if (opcode >= WEBSOCKET_CLOSE)
		return WEBSOCKET_OK;
	if (is_text && !redaction_apply(messages->filter.exchange, payload, &messages->refusal))
		return WEBSOCKET_POLICY_VIOLATION;
	if (!graphql_is_allowed(messages, payload))
		return WEBSOCKET_POLICY_VIOLATION;

	is_json = payload->length && (payload->data[0] == '{' || payload->data[0] == '[');
	if (is_text && credentials &&
	    !credentials_rewrite(credentials, payload, is_json ? IN_JSON : IN_TEXT,
				 &messages->refusal))
		return WEBSOCKET_POLICY_VIOLATION;
	return WEBSOCKET_OK;
}

static enum websocket_status server_begins(struct websocket *side,
					   UNUSED enum websocket_opcode opcode, size_t *limit)
{
	if (messages_of(side)->helpers.scrub)
		*limit = SERVER_MESSAGE_MAX;
	return WEBSOCKET_OK;
}

static enum websocket_status server_sent(struct websocket *side, enum websocket_opcode opcode,
					 struct buffer *payload)
{
	const struct scrub *scrub = messages_of(side)->helpers.scrub;

	if (scrub)
		echoes_scrub(scrub_echoes(scrub), payload, opcode != WEBSOCKET_TEXT);
	return WEBSOCKET_OK;
}

static void close_both(struct messages *messages, enum direction culprit,
		       enum websocket_status status)
{
	struct refusal *refusal = &messages->refusal;
	struct filter *filter = &messages->filter;
	AUTO(buffer_clear) struct buffer to_client = { 0 };
	AUTO(buffer_clear) struct buffer to_server = { 0 };

	messages->state = CLOSED;
	if (status != WEBSOCKET_POLICY_VIOLATION)
		*refusal = (struct refusal){ .rule = exchange_decision(filter->exchange)->rule };
	if (status == WEBSOCKET_TOO_BIG)
		refusal_explain(refusal,
				"a WebSocket message is over the %zu bytes that can be inspected",
				messages->sides[culprit].limit);
	else if (status == WEBSOCKET_PROTOCOL_ERROR)
		refusal_explain(refusal, "the %s sent a WebSocket frame that is not valid",
				culprit == REQUEST ? "client" : "server");
	exchange_log_violation(filter->exchange, refusal, true);

	if (!websocket_write_close(&messages->sides[RESPONSE], status, refusal->detail,
				   &to_client)) {
		exchange_abort(filter->exchange);
		return;
	}
	if (websocket_write_close(&messages->sides[REQUEST], status, "", &to_server))
		filter_pass_data(filter, REQUEST, to_server.data, to_server.length);
	filter_pass_data(filter, RESPONSE, to_client.data, to_client.length);
	filter_pass_end(filter, REQUEST, NULL);
	filter_pass_end(filter, RESPONSE, NULL);
}

/* Returns whether the sandbox is still within its share of the proxy's memory. */
static bool charge(struct messages *messages)
{
	struct tenant *tenant = exchange_session(messages->filter.exchange)->tenant;

	tenant->collected_size -= messages->charged;
	messages->charged = messages->sides[REQUEST].gathered.length +
			    messages->sides[RESPONSE].gathered.length;
	tenant->collected_size += messages->charged;
	return !messages->charged || tenant->collected_size <= SANDBOX_COLLECTED_SIZE_MAX;
}

static void on_head(struct filter *filter, enum direction direction, struct head *head)
{
	struct messages *messages = CONTAINER_OF(filter, struct messages, filter);

	/* A compressed message could not be read. A server that compresses anyway is cut off. */
	head_remove(head, "sec-websocket-extensions");
	if (direction == RESPONSE && head->status == STATUS_SWITCHING_PROTOCOLS)
		messages->state = OPEN;
	filter_pass_head(filter, direction, head);
}

static void on_data(struct filter *filter, enum direction direction, const char *data,
		    size_t length)
{
	struct messages *messages = CONTAINER_OF(filter, struct messages, filter);
	AUTO(buffer_clear) struct buffer out = { 0 };
	enum websocket_status status;

	if (messages->state == OPENING)
		filter_pass_data(filter, direction, data, length);
	if (messages->state != OPEN)
		return;

	status = websocket_feed(&messages->sides[direction], data, length, &out);
	if (out.length)
		filter_pass_data(filter, direction, out.data, out.length);
	if (status)
		close_both(messages, direction, status);
	if (!charge(messages))
		refuse_request(filter->exchange, STATUS_UNAVAILABLE, "limit_exceeded",
			       "the sandbox has too many messages waiting to be inspected");
}

static void on_end(struct filter *filter, enum direction direction, struct head *trailers)
{
	if (CONTAINER_OF(filter, struct messages, filter)->state != CLOSED)
		filter_pass_end(filter, direction, trailers);
}

/* A message that was begun under the old rules is held to the new ones. */
static void on_reloaded(struct filter *filter)
{
	struct messages *messages = CONTAINER_OF(filter, struct messages, filter);
	struct websocket *client = &messages->sides[REQUEST];
	size_t limit = 0;

	if (messages->state != OPEN || client->message_opcode == WEBSOCKET_CONTINUATION)
		return;
	if (client_begins(client, client->message_opcode, &limit))
		close_both(messages, REQUEST, WEBSOCKET_POLICY_VIOLATION);
	else if (limit && !client->limit)
		exchange_abort(filter->exchange);
}

static void on_destroy(struct filter *filter)
{
	struct messages *messages = CONTAINER_OF(filter, struct messages, filter);

	websocket_clear(&messages->sides[REQUEST]);
	websocket_clear(&messages->sides[RESPONSE]);
	charge(messages);
}

struct message_helpers *messages_install(struct exchange *exchange)
{
	static const struct filter_ops ops = {
		.head = on_head,
		.data = on_data,
		.end = on_end,
		.reloaded = on_reloaded,
		.destroy = on_destroy,
	};
	struct messages *messages = ADD_FILTER(exchange, struct messages, &ops);

	messages->sides[REQUEST] = (struct websocket){ .from_client = true,
						       .begin = client_begins,
						       .message = client_sent };
	messages->sides[RESPONSE] =
		(struct websocket){ .begin = server_begins, .message = server_sent };
	return &messages->helpers;
}
