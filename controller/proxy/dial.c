/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/dial.h"

#include "controller/proxy/company.h"
#include "controller/proxy/status.h"

#include <llhttp.h>
#include <stdarg.h>

/* How long an address has before the next is tried beside it (RFC 8305). */
#define ATTEMPT_DELAY_MILLISECONDS 250

enum step {
	STEP_CONNECTING,
	STEP_SECURING_PROXY,
	STEP_TUNNELLING,
	STEP_SECURING,
};

struct dial {
	struct dial_plan plan;
	void (*done)(void *context, const struct dial_result *result);
	void *context;
	enum step step;
	struct event deadline, next_attempt;
	struct lookup lookup;
	bool to_loopback;
	struct peer peer;

	/* Of the upstream, or of the company proxy. */
	struct resolution resolution;
	struct wire *attempts[RESOLVED_ADDRESSES_MAX];
	unsigned int attempt_count;
	struct wire *wire;

	const struct company_proxy *proxy;
	const char *forward_fields; /* Set if it takes whole URLs, and no tunnel is needed. */
	llhttp_t tunnel_reply;
	size_t tunnel_reply_size;
};

static void drop_attempts(struct dial *dial)
{
	event_del(&dial->next_attempt);
	for (unsigned int i = 0; i < dial->attempt_count; i++)
		wire_reset(MOVE(dial->attempts[i]));
}

void dial_cancel(struct dial *dial)
{
	if (!dial)
		return;
	resolver_cancel(&dial->lookup);
	drop_attempts(dial);
	wire_reset(dial->wire);
	event_del(&dial->deadline);
	SSL_SESSION_free(dial->plan.resume);
	loop_free_later(dial);
}

static void conclude(struct dial *dial, const struct dial_result *result)
{
	dial_cancel(dial);
	dial->done(dial->context, result);
}

PRINTF_LIKE(2) static void give_up(struct dial *dial, const char *format, ...)
{
	char reason[FAILURE_TEXT_MAX];
	int length = 0;
	va_list arguments;

	if (dial->proxy && dial->step != STEP_SECURING)
		length = snprintf(reason, sizeof(reason),
				  "the company proxy %s:%u: ", dial->proxy->authority.host,
				  dial->proxy->authority.port);
	va_start(arguments, format);
	vsnprintf(reason + length, sizeof(reason) - (size_t)length, format, arguments);
	va_end(arguments);
	conclude(dial, &(struct dial_result){ .reason = reason });
}

/* Concludes the dial if it is not. */
static bool is_permitted(struct dial *dial, const struct peer *peer)
{
	char address[ADDRESS_TEXT_MAX], detail[FAILURE_TEXT_MAX];
	struct refusal refusal = { .error = "ssrf_denied",
				   .detail = detail,
				   .flags = AUDIT_FLAG_SUSPICIOUS };

	if (session_may_reach(dial->plan.session, peer))
		return true;

	snprintf(detail, sizeof(detail),
		 "%s resolves to %s, which its endpoint may not reach (see `allowed_ips`)",
		 dial->plan.destination.host,
		 peer->known ? address_text(&peer->address, address) : "an unknown address");
	conclude(dial, &(struct dial_result){ .refusal = &refusal });
	return false;
}

static void succeed(struct dial *dial)
{
	/* The policy may have changed on the way. */
	if (is_permitted(dial, &dial->peer))
		conclude(dial, &(struct dial_result){ .wire = MOVE(dial->wire),
						      .peer = dial->peer,
						      .forward_fields = dial->forward_fields });
}

/* The wire now leads to the upstream, which may have spoken already. */
static void reach_upstream(struct dial *dial, const char *data, size_t length)
{
	const struct dial_plan *plan = &dial->plan;
	struct wire *wire = dial->wire;

	if (plan->destination.tls) {
		dial->step = STEP_SECURING;
		wire_start_tls(wire,
			       tls_connect(plan->destination.host, plan->applications, plan->resume,
					   &wire->tenant->buffered_size),
			       data, length);
		return;
	}
	succeed(dial);
	if (length && !wire->closing)
		wire->ops->received(wire, data, length);
}

static int stop_parsing(UNUSED llhttp_t *parser)
{
	return HPE_PAUSED;
}

/* With `allowed_ips` the proxy is given the address that was checked, and not left to resolve. */
static void ask_for_tunnel(struct dial *dial)
{
	static const llhttp_settings_t settings = { .on_headers_complete = stop_parsing };
	const struct dial_plan *plan = &dial->plan;
	char address[ADDRESS_TEXT_MAX], target[AUTHORITY_TEXT_SIZE];
	bool by_address = session_is_held_to_ranges(plan->session);
	const char *parts[] = { "CONNECT ",	     target, " HTTP/1.1\r\nHost: ", target, "\r\n",
				dial->proxy->fields, "\r\n" };

	authority_format(by_address ? address_text(&dial->peer.address, address)
				    : plan->destination.host,
			 plan->destination.port, 0, target);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		wire_write(dial->wire, parts[i], strlen(parts[i]));
	llhttp_init(&dial->tunnel_reply, HTTP_RESPONSE, &settings);
	dial->step = STEP_TUNNELLING;
}

static void on_received(struct wire *wire, const char *data, size_t length)
{
	struct dial *dial = wire->owner;
	llhttp_t *reply = &dial->tunnel_reply;
	llhttp_errno_t result = llhttp_execute(reply, data, length);
	size_t taken;

	dial->tunnel_reply_size += length;
	if (result == HPE_OK && dial->tunnel_reply_size < HEAD_SIZE_MAX)
		return;
	if (result != HPE_PAUSED) {
		give_up(dial, "its answer is not valid HTTP");
	} else if (reply->status_code == STATUS_PROXY_LOGIN_REQUIRED) {
		give_up(dial, "it refused the login (407): check USER:PASSWORD in $HTTPS_PROXY");
	} else if (reply->status_code < STATUS_OK ||
		   reply->status_code >= STATUS_MULTIPLE_CHOICES) {
		give_up(dial, "it refused the connection (%u)", reply->status_code);
	} else {
		taken = (size_t)(llhttp_get_error_pos(reply) - data);
		reach_upstream(dial, data + taken, length - taken);
	}
}

static void win(struct dial *dial, struct wire *wire)
{
	for (unsigned int i = 0; i < dial->attempt_count; i++) {
		if (dial->attempts[i] != wire)
			continue;
		dial->wire = MOVE(dial->attempts[i]);
		if (!dial->proxy)
			dial->peer = (struct peer){ true, dial->resolution.addresses[i] };
	}
	drop_attempts(dial);
}

static void on_ready(struct wire *wire)
{
	struct dial *dial = wire->owner;

	if (dial->step == STEP_CONNECTING)
		win(dial, wire);

	if (dial->step == STEP_SECURING) {
		succeed(dial);
	} else if (dial->step == STEP_CONNECTING && dial->proxy && dial->proxy->tls) {
		dial->step = STEP_SECURING_PROXY;
		wire_start_tls(wire,
			       tls_connect(dial->proxy->authority.host, 0, NULL,
					   &wire->tenant->buffered_size),
			       NULL, 0);
	} else if (dial->proxy && !dial->forward_fields) {
		ask_for_tunnel(dial);
	} else {
		reach_upstream(dial, NULL, 0);
	}
}

static void attempt_next(struct dial *dial, const char *last_error);

static void on_failed(struct wire *wire, const char *reason)
{
	struct dial *dial = wire->owner;

	if (dial->step != STEP_CONNECTING) {
		give_up(dial, dial->step == STEP_TUNNELLING ? "%s" : "TLS: %s", reason);
		return;
	}
	for (unsigned int i = 0; i < dial->attempt_count; i++)
		if (dial->attempts[i] == wire)
			wire_reset(MOVE(dial->attempts[i]));
	attempt_next(dial, reason);
}

static void on_ended(struct wire *wire)
{
	on_failed(wire, "it closed the connection");
}

static void attempt_next(struct dial *dial, const char *last_error)
{
	static const struct wire_ops ops = {
		.ready = on_ready,
		.received = on_received,
		.ended = on_ended,
		.failed = on_failed,
	};
	uint16_t port = dial->proxy ? dial->proxy->authority.port : dial->plan.destination.port;
	struct tenant *tenant = dial->plan.session->tenant;

	while (dial->attempt_count < dial->resolution.count) {
		unsigned int i = dial->attempt_count++;

		if (!tenant_may_add_socket(tenant)) {
			last_error = "the sandbox has too many connections";
			continue;
		}
		dial->attempts[i] =
			wire_connect(tenant, &dial->resolution.addresses[i], port, &ops, dial);
		if (dial->attempts[i]) {
			timer_start(&dial->next_attempt, ATTEMPT_DELAY_MILLISECONDS);
			return;
		}
		/* A family that has no route says nothing about the upstream. */
		last_error = last_error ?: strerror(errno);
	}
	for (unsigned int i = 0; i < dial->attempt_count; i++)
		if (dial->attempts[i])
			return;
	give_up(dial, "%s", last_error ?: "no address answered");
}

static void on_attempt_due(UNUSED int fd, UNUSED short events, void *context)
{
	attempt_next(context, NULL);
}

static void connect_to(struct lookup *lookup, const struct resolution *resolution)
{
	struct dial *dial = CONTAINER_OF(lookup, struct dial, lookup);

	dial->resolution = *resolution;
	if (resolution->count)
		attempt_next(dial, NULL);
	else
		give_up(dial, "the name does not resolve: %s", resolution->error);
}

static void on_resolved(struct lookup *lookup, const struct resolution *resolution)
{
	struct dial *dial = CONTAINER_OF(lookup, struct dial, lookup);
	const struct dial_plan *plan = &dial->plan;
	bool plain_http = plan->applications && !plan->destination.tls;
	struct resolution loopback = {
		.count = 2, .addresses = { resolution->addresses[0], in6addr_loopback }
	};

	if (dial->to_loopback)
		resolution = &loopback;
	for (unsigned int i = 0; i < resolution->count; i++)
		if (!is_permitted(dial, &(struct peer){ true, resolution->addresses[i] }))
			return;

	dial->proxy = company_proxy_for(&plan->destination, plain_http, resolution);
	if (!dial->proxy) {
		connect_to(lookup, resolution);
		return;
	}
	/* Behind such a proxy, outside names often do not resolve at all. */
	dial->peer = (struct peer){ resolution->count > 0, resolution->addresses[0] };
	if (plan->may_forward && !session_is_held_to_ranges(plan->session))
		dial->forward_fields = dial->proxy->fields;
	if (is_permitted(dial, &dial->peer))
		resolver_lookup(lookup, dial->proxy->authority.host, connect_to);
}

static void on_deadline(UNUSED int fd, UNUSED short events, void *context)
{
	give_up(context, "timed out");
}

struct dial *dial_start(const struct dial_plan *plan,
			void (*done)(void *context, const struct dial_result *result),
			void *context)
{
	struct dial *dial = NEW(struct dial);

	dial->plan = *plan;
	dial->done = done;
	dial->context = context;
	dial->to_loopback = session_leads_to_loopback(plan->session);
	if (plan->resume)
		SSL_SESSION_up_ref(plan->resume);
	evtimer_assign(&dial->deadline, loop_events, on_deadline, dial);
	evtimer_assign(&dial->next_attempt, loop_events, on_attempt_due, dial);
	timer_start(&dial->deadline, DIAL_TIMEOUT);
	resolver_lookup(&dial->lookup, dial->to_loopback ? "127.0.0.1" : plan->destination.host,
			on_resolved);
	return dial;
}
