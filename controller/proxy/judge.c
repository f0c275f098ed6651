/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/judge.h"

#include "controller/proxy/authority.h"
#include "controller/proxy/encoding.h"
#include "controller/proxy/filter.h"
#include "controller/proxy/leg.h"
#include "controller/proxy/log.h"
#include "controller/proxy/pipeline.h"

#include <ctype.h>
#include <nghttp2/nghttp2.h>
#include <strings.h>

#define FIELD_READS_AS(field, literal)                                                             \
	((field)->name_length == sizeof(literal) - 1 && reads_as((field)->name, literal))

/* Behind CGI and its heirs, '_' and '-' in a field's name are the same. */
static bool reads_as(const char *name, const char *wanted)
{
	for (; *wanted; name++, wanted++)
		if ((*name == '_' ? '-' : tolower((unsigned char)*name)) != *wanted)
			return false;
	return true;
}

const char *judge_authority(struct head *head, const struct destination *destination)
{
	char text[AUTHORITY_TEXT_SIZE];

	authority_format(destination->host, destination->port,
			 destination->tls ? PORT_HTTPS : PORT_HTTP, text);
	return head_copy(head, text, strlen(text));
}

static bool refuse_malformed(struct exchange *exchange, const char *detail)
{
	exchange_refuse(exchange, &(struct refusal){ .status = STATUS_BAD_REQUEST,
						     .error = "invalid_request",
						     .detail = detail });
	return false;
}

/* Some clients leave out a port that is not the default, which misleads nobody. */
static bool names_destination(const struct session *session, const char *text, size_t length)
{
	struct authority authority;

	return authority_parse(text, length, &authority) == 0 &&
	       streq(authority.host, session->host) &&
	       (authority.port == 0 || authority.port == session->destination.port);
}

/* A program that dialled a real address and gave no server name says here which host it wants. */
static bool judge_connection(struct exchange *exchange, const char *text)
{
	struct session *session = exchange->session;
	struct authority authority;
	bool named = text && authority_parse(text, strlen(text), &authority) == 0 &&
		     !authority.is_address;

	if (session_judge(session, named ? authority.host : NULL))
		return true;
	exchange->refused = true;
	exchange_refuse(exchange, &(struct refusal){ .detail = "the connection is not permitted" });
	return false;
}

static bool check_authority(struct exchange *exchange, struct head *head)
{
	const struct target *target = &exchange->target;
	struct session *session = exchange->session;

	if (!session->judged && !judge_connection(exchange, head->authority))
		return false;
	exchange->destination = session->destination;
	if (!head->authority)
		head->authority = judge_authority(head, &session->destination);

	if (names_destination(session, head->authority, strlen(head->authority)) &&
	    (!target->authority ||
	     names_destination(session, target->authority, target->authority_length)))
		return true;

	exchange_refuse(
		exchange,
		&(struct refusal){
			.error = "request_authority_mismatch",
			.detail = head_printf(
				head,
				"the request names another host than %s:%u, to which the connection was made",
				session->host, session->destination.port),
			.flags = AUDIT_FLAG_SUSPICIOUS });
	return false;
}

/* Requests inside another HTTP, or inside TLS, would pass unjudged. Upgrading is optional. */
static bool hides_requests(const char *protocols)
{
	return strcasestr(protocols, "h2") || strcasestr(protocols, "http") ||
	       strcasestr(protocols, "tls");
}

static bool note_override(struct exchange *exchange, const char *method)
{
	if (!*method)
		return true;
	if (!nghttp2_check_method((const uint8_t *)method, strlen(method)))
		return false;
	if (exchange->override)
		return strcasecmp(exchange->override, method) == 0;
	exchange->override = head_copy(&exchange->heads[REQUEST], method, strlen(method));
	return true;
}

/*
 * Many servers let a field, or `_method` in the query, stand in for the method, and some let a
 * field stand in for the path. Returns false unless they all name one method.
 */
static bool heed_overrides(struct exchange *exchange, struct head *head)
{
	AUTO(buffer_clear) struct buffer key = { 0 };
	AUTO(buffer_clear) struct buffer value = { 0 };
	uint32_t kept = 0;
	bool agree = true;

	for (uint32_t i = 0; i < head->field_count; i++) {
		const struct field *field = &head->fields[i];

		if (FIELD_READS_AS(field, "x-http-method-override") ||
		    FIELD_READS_AS(field, "x-http-method") ||
		    FIELD_READS_AS(field, "x-method-override"))
			agree &= note_override(exchange, field->value);
		if (!FIELD_READS_AS(field, "x-original-url") &&
		    !FIELD_READS_AS(field, "x-rewrite-url"))
			head->fields[kept++] = *field;
	}
	head->field_count = kept;

	for (const char *cursor = head->query; query_next(&cursor, &key, &value);)
		if (strcasecmp(buffer_text(&key), "_method") == 0)
			agree &= note_override(exchange, buffer_text(&value));
	return agree;
}

static bool enforce(struct exchange *exchange)
{
	const struct decision *decision = &exchange->decision;
	struct refusal refusal = { .rule = decision->rule };

	if (decision->verdict == POLICY_ALLOW)
		return true;

	refusal.detail =
		head_printf(&exchange->heads[REQUEST], "%s%s%s %s %s", exchange->request.method,
			    exchange->override ? " as " : "", exchange->override ?: "",
			    exchange->target.path, policy_reason_text(decision->reason));
	refusal.flags = session_denial_flags(decision);
	if (decision->verdict == POLICY_AUDIT || exchange->session->observed) {
		exchange_log_violation(exchange, &refusal, false);
		return true;
	}
	exchange_refuse(exchange, &refusal);
	return false;
}

/* The server may or may not heed an override, so both methods must pass. */
static struct decision evaluate(const struct exchange *exchange)
{
	struct policy_request overridden = exchange->request;
	struct decision decision, other;

	if (!exchange->session->granted)
		return (struct decision){ .verdict = POLICY_AUDIT, .reason = POLICY_NO_RULE };
	decision = evaluate_request(&exchange->session->policy, &exchange->request);
	if (!exchange->override || decision.verdict != POLICY_ALLOW)
		return decision;

	overridden.method = exchange->override;
	other = evaluate_request(&exchange->session->policy, &overridden);
	/* No body says what a DELETE on an MCP endpoint would remove. */
	if (other.needs_operations && strcmp(exchange->override, "DELETE") == 0)
		other = (struct decision){ .verdict = POLICY_DENY,
					   .reason = POLICY_WRONG_METHOD,
					   .rule = other.rule,
					   .endpoint = other.endpoint };
	return other.verdict == POLICY_ALLOW ? decision : other;
}

bool judge_request(struct exchange *exchange)
{
	struct head *head = &exchange->heads[REQUEST];
	struct target *target = &exchange->target;

	exchange->session->requests++;
	exchange->request.method = head->method;
	if (strcasecmp(head->method, "CONNECT") == 0 || !head->path)
		return refuse_malformed(
			exchange,
			"CONNECT is not served: osbpf captures connections itself, so unset the proxy variables");
	if (target_parse(target, head->path, strlen(head->path)))
		return refuse_malformed(exchange, target->refusal);

	head->path = target->path;
	head->query = target->query;
	if (head->upgrade && (head->has_body || hides_requests(head->upgrade)))
		head->upgrade = NULL;
	/* As one offer of several, its messages would pass as bytes of no known form. */
	if (head->upgrade && strcasestr(head->upgrade, "websocket"))
		head->upgrade = "websocket";
	exchange->request.target = target;
	exchange->request.upgrade = head->upgrade;
	if (!check_authority(exchange, head))
		return false;
	if (exchange->session->granted && exchange->session->policy.inspected &&
	    !heed_overrides(exchange, head))
		return refuse_malformed(exchange, "the override of the method is ambiguous");

	exchange->decision = evaluate(exchange);
	if (!enforce(exchange))
		return false;
	exchange->routed = exchange->session->route;
	if (exchange->session->granted)
		filters_install(exchange);
	return !exchange->over;
}

static enum protocol protocol_of(const struct decision *decision)
{
	return decision->endpoint ? decision->endpoint->protocol : PROTOCOL_NONE;
}

/* Filters cannot join in the middle of a message. Only what is still to be sent needs them. */
static bool lacks_filters(const struct exchange *exchange, const struct decision *old,
			  uint32_t old_middlewares)
{
	const struct decision *new = &exchange->decision;
	enum protocol protocol = protocol_of(new);

	if (exchange->session->route && !exchange->routed)
		return true;
	if (exchange->ended[REQUEST] && !exchange->request.upgrade)
		return false;
	if (exchange->session->policy.middlewares && !old_middlewares)
		return true;
	if (protocol != protocol_of(old))
		return new->needs_operations || protocol == PROTOCOL_WEBSOCKET;
	return new->needs_operations && !old->needs_operations;
}

void judge_again(struct exchange *exchange, uint32_t old_middlewares)
{
	struct decision old = exchange->decision;

	/* Its head is still arriving. */
	if (!exchange->request.target)
		return;

	exchange->decision = evaluate(exchange);
	if (!enforce(exchange))
		return;
	if (lacks_filters(exchange, &old, old_middlewares))
		exchange_refuse(
			exchange,
			&(struct refusal){
				.detail =
					"the new policy inspects what this request has already begun to send",
				.rule = exchange->decision.rule });
	else
		pipeline_reloaded(exchange);

	if (exchange->legs[RESPONSE] && !session_may_reach(exchange->session, &exchange->peer))
		exchange_refuse(
			exchange,
			&(struct refusal){
				.error = "ssrf_denied",
				.detail = "the new policy refuses the upstream's address" });
}

void judge_log_allowed(struct exchange *exchange)
{
	struct audit_event event;

	if (exchange->violation_logged)
		return;
	event = exchange_event(exchange, AUDIT_KIND_REQUEST, AUDIT_VERDICT_ALLOWED);
	proxy_log(&event);
}
