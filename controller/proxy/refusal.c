/* SPDX-License-Identifier: Apache-2.0 */
/* What the client and the log are told when a request is not served. */
#include "common/text.h"
#include "controller/proxy/leg.h"
#include "controller/proxy/log.h"

#define RULE_HEADER_SIZE 256

struct audit_event exchange_event(const struct exchange *exchange, enum audit_kind kind,
				  enum audit_verdict verdict)
{
	struct audit_event event = session_event(exchange->session, kind, verdict);
	const struct target *target = exchange->request.target;

	event.operation = audit_string(exchange->request.method);
	event.detail = audit_string(exchange->summary);
	if (target)
		event.path = audit_bytes(target->path, target->path_length);
	if (exchange->decision.rule)
		event.rule = audit_string(exchange->decision.rule);
	return event;
}

void exchange_log_violation(struct exchange *exchange, const struct refusal *refusal, bool enforced)
{
	struct audit_event event =
		exchange_event(exchange, AUDIT_KIND_REQUEST,
			       enforced ? AUDIT_VERDICT_DENIED : AUDIT_VERDICT_AUDITED);

	event.flags |= refusal->flags;
	event.reason = audit_string(refusal->detail);
	if (refusal->rule)
		event.rule = audit_string(refusal->rule);
	exchange->violation_logged = true;
	proxy_log(&event);
}

static const char *rule_of(const struct exchange *exchange, const struct refusal *refusal)
{
	return refusal->rule ?: exchange->decision.rule ?: exchange->session->rule ?: "";
}

static json_t *policy_denial(struct exchange *exchange, const struct refusal *refusal)
{
	const struct session *session = exchange->session;
	const struct image_endpoint *endpoint = exchange->decision.endpoint;
	const char *protocol = endpoint && endpoint->inspected ? protocol_name(endpoint->protocol)
							       : protocol_name(PROTOCOL_REST);
	const char *method = exchange->request.method ?: "";
	const char *path = exchange->request.target ? exchange->target.path : "";
	AUTO(json_decref) json_t *missing = NULL;
	json_t *body;

	missing = must(json_pack("{ss so so so si so}", "layer", "l7", "method",
				 text_to_json(method), "path", text_to_json(path), "host",
				 text_to_json(session->host), "port", session->destination.port,
				 "binary", text_to_json(session->binary)));
	body = must(json_pack(
		"{ss so so so ss}", "error", "policy_denied", "policy",
		text_to_json(rule_of(exchange, refusal)), "rule",
		text_to_json(head_printf(&exchange->heads[REQUEST], "%s %s", method, path)),
		"detail", text_to_json(refusal->detail), "protocol", protocol));
	json_object_update(body, missing);
	json_object_set_new(missing, "type", json_string("rest_allow"));
	json_object_set(body, "rule_missing", missing);
	json_object_set_new(body, "next_steps", json_array());
	return body;
}

static void answer(struct exchange *exchange, const struct refusal *refusal)
{
	AUTO(json_decref) json_t *body = NULL;
	AUTO(free) char *text = NULL;
	char rule[RULE_HEADER_SIZE];
	struct head head;

	body = refusal->error ? json_pack("{ss so so}", "error", refusal->error, "detail",
					  text_to_json(refusal->detail), "message",
					  text_to_json(refusal->detail))
			      : policy_denial(exchange, refusal);
	text = must(json_dumps(body, JSON_COMPACT));

	head_init(&head, &exchange->arena);
	head.status = refusal->status ?: STATUS_FORBIDDEN;
	head_add(&head, "Content-Type", "application/json");
	if (head.status == STATUS_FORBIDDEN &&
	    text_escape(rule, sizeof(rule), rule_of(exchange, refusal),
			strlen(rule_of(exchange, refusal))))
		head_add(&head, "X-OpenShell-Policy", rule);
	exchange->refused = true;
	exchange_answer(exchange, &head, text, strlen(text));
}

void exchange_refuse(struct exchange *exchange, const struct refusal *refusal)
{
	struct refusal worded = *refusal;

	if (exchange->over)
		return;
	worded.detail = refusal->detail ?: "not permitted by policy";
	if (!exchange->refused)
		exchange_log_violation(exchange, &worded, true);
	answer(exchange, &worded);
}

void exchange_fail(struct exchange *exchange, const char *reason)
{
	struct audit_event event;
	const char *detail;

	if (exchange->over)
		return;
	detail = head_printf(&exchange->heads[REQUEST], "upstream %s:%u: %s",
			     exchange->destination.host, exchange->destination.port, reason);
	event = exchange_event(exchange, AUDIT_KIND_REQUEST, AUDIT_VERDICT_FAILED);
	event.reason = audit_string(detail);
	proxy_log(&event);
	answer(exchange, &(struct refusal){ .status = STATUS_BAD_GATEWAY,
					    .error = "upstream_unreachable",
					    .detail = detail });
}

const struct refusal too_many_exchanges = {
	.status = STATUS_UNAVAILABLE,
	.error = "limit_exceeded",
	.detail = "the sandbox has too many requests in flight",
};
