/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/opening.h"

#include "controller/proxy/authority.h"
#include "controller/proxy/dial.h"
#include "controller/proxy/http1.h"
#include "controller/proxy/http2.h"
#include "controller/proxy/leaf.h"
#include "controller/proxy/relay.h"
#include "controller/proxy/sniff.h"

/* A client that says nothing for this long may be waiting for the server to speak first. */
#define SILENCE_MILLISECONDS 30
/* The same on the web's ports; and for bytes that might yet turn out to be a request. */
#define LONG_SILENCE SECONDS(1)

#define TRUST_FIX                                                                                  \
	"give it the CA (`osbpf ca`), or set `tls: skip` on the endpoint if its roots are built in"

enum stage {
	STAGE_SNIFFING,
	STAGE_READING_HELLO,
	STAGE_AWAITING_LEAF,
	STAGE_SHAKING_HANDS,
	STAGE_AWAITING_UPSTREAM,
};

struct opening {
	struct session *session;
	enum stage stage;
	struct buffer bytes;
	struct event silence;

	struct tls *tls;
	size_t bytes_in_tls;
	struct leaf_wait leaf;

	/* Dialled for a relay, or in case the server speaks first. */
	struct dial *dial;
	struct wire *upstream;
	struct peer peer;
};

static void drop_upstream(struct opening *opening)
{
	dial_cancel(MOVE(opening->dial));
	wire_close(MOVE(opening->upstream));
}

/* Returns the bytes that were read, which are the caller's. */
static struct buffer finish(struct opening *opening)
{
	drop_upstream(opening);
	leaf_cancel(&opening->leaf);
	event_del(&opening->silence);
	wire_set_deadline(opening->session->wire, 0);
	tls_free(opening->tls);
	loop_free_later(opening);
	return opening->bytes;
}

static void close_client(struct opening *opening, void (*close_wire)(struct wire *))
{
	struct buffer bytes = finish(opening);

	buffer_clear(&bytes);
	close_wire(opening->session->wire);
	session_close(opening->session);
}

static void refuse(struct opening *opening, uint8_t flags, const char *reason)
{
	session_log(opening->session, AUDIT_VERDICT_DENIED, flags, "%s", reason);
	close_client(opening, wire_reset);
}

static void serve_http(struct opening *opening, bool http2)
{
	struct session *session = opening->session;
	struct buffer bytes = finish(opening);

	/* The first request may yet name the host. */
	if (!session->dialled_by_name && !session->destination.tls) {
		session->judged = session->granted = false;
		session->rule = NULL;
	}
	(http2 ? http2_serve : http1_serve)(session, bytes.data, bytes.length);
	buffer_clear(&bytes);
}

/* Relays */

static void start_relay(struct opening *opening)
{
	struct session *session = opening->session;
	struct wire *upstream;
	struct buffer bytes;

	if (!session_may_relay(session) || !session_may_reach(session, &opening->peer)) {
		refuse(opening, 0, "the policy changed while the connection was being made");
		return;
	}
	upstream = MOVE(opening->upstream);
	bytes = finish(opening);
	wire_write(upstream, bytes.data, bytes.length);
	buffer_clear(&bytes);
	relay_start(session, upstream);
}

static void on_upstream_spoke(struct wire *wire, const char *data, size_t length)
{
	struct opening *opening = wire->owner;

	start_relay(opening);
	if (!wire->closing)
		wire->ops->received(wire, data, length);
}

static void on_upstream_ended(struct wire *wire)
{
	close_client(wire->owner, wire_close);
}

static void on_upstream_failed(struct wire *wire, UNUSED const char *reason)
{
	close_client(wire->owner, wire_reset);
}

static void on_dialled(void *context, const struct dial_result *result)
{
	static const struct wire_ops listening_ops = {
		.received = on_upstream_spoke,
		.ended = on_upstream_ended,
		.failed = on_upstream_failed,
	};
	struct opening *opening = context;

	opening->dial = NULL;
	if (result->refusal) {
		refuse(opening, result->refusal->flags, result->refusal->detail);
	} else if (!result->wire) {
		session_log(opening->session, AUDIT_VERDICT_FAILED, 0, "%s", result->reason);
		close_client(opening, wire_reset);
	} else {
		opening->upstream = result->wire;
		opening->peer = result->peer;
		wire_hand_over(result->wire, &listening_ops, opening);
		if (opening->stage == STAGE_AWAITING_UPSTREAM)
			start_relay(opening);
	}
}

static void dial_upstream(struct opening *opening)
{
	struct dial_plan plan = { .session = opening->session,
				  .destination = opening->session->destination };

	if (!opening->dial && !opening->upstream)
		opening->dial = dial_start(&plan, on_dialled, opening);
}

static void relay(struct opening *opening)
{
	opening->stage = STAGE_AWAITING_UPSTREAM;
	event_del(&opening->silence);
	wire_set_deadline(opening->session->wire, 0);
	wire_pause(opening->session->wire);
	if (opening->upstream)
		start_relay(opening);
	else
		dial_upstream(opening);
}

/* TLS */

static void on_leaf(struct leaf_wait *wait, X509 *certificate)
{
	struct opening *opening = CONTAINER_OF(wait, struct opening, leaf);
	struct wire *wire = opening->session->wire;
	struct buffer bytes;

	if (!certificate) {
		refuse(opening, 0, "no certificate could be issued for the host");
		return;
	}
	bytes = MOVE_LEAVING(opening->bytes, (struct buffer){ .account = opening->bytes.account });
	opening->stage = STAGE_SHAKING_HANDS;
	opening->session->destination.tls = true;
	tls_use_certificate(opening->tls, certificate);
	wire_resume(wire);
	wire_start_tls(wire, MOVE(opening->tls), bytes.data + opening->bytes_in_tls,
		       bytes.length - opening->bytes_in_tls);
	buffer_clear(&bytes);
}

/* Logs a refusal. */
static bool check_server_name(struct opening *opening, const struct client_hello *hello)
{
	struct session *session = opening->session;
	struct in6_addr address;
	bool is_name = hello->name[0] && address_parse(hello->name, &address) != 0;

	if (!session->dialled_by_name) {
		drop_upstream(opening);
		if (!session_judge(session, is_name ? hello->name : NULL))
			return false;
	}
	if (!hello->has_name || streq(hello->name, session->host))
		return true;

	session_log(session, session->observed ? AUDIT_VERDICT_AUDITED : AUDIT_VERDICT_DENIED,
		    AUDIT_FLAG_SUSPICIOUS, "the TLS server name \"%s\" is not the allowed name",
		    hello->name);
	return session->observed;
}

static bool should_decrypt(const struct session *session, const struct client_hello *hello)
{
	if (session_stream(session) != STREAM_SNIFF || (session->observed && !session->decrypted))
		return false;
	return hello->applications != APPLICATION_OTHER || !session_may_relay(session);
}

static void read_hello(struct opening *opening)
{
	struct session *session = opening->session;
	struct tls *tls = opening->tls;
	struct client_hello hello;
	enum tls_result result;

	tls->input = opening->bytes.data + opening->bytes_in_tls;
	tls->input_length = opening->bytes.length - opening->bytes_in_tls;
	result = tls_read_hello(tls, &hello);
	opening->bytes_in_tls = opening->bytes.length - tls->input_length;

	if (result == TLS_NEEDS_INPUT && opening->bytes.length < HEAD_SIZE_MAX)
		return;
	if (result != TLS_PROGRESS) {
		session_log(session, AUDIT_VERDICT_DENIED, AUDIT_FLAG_SUSPICIOUS,
			    "the TLS ClientHello cannot be read: %s", tls_failure(tls));
		close_client(opening, wire_reset);
	} else if (!check_server_name(opening, &hello)) {
		close_client(opening, wire_reset);
	} else if (should_decrypt(session, &hello)) {
		drop_upstream(opening);
		opening->stage = STAGE_AWAITING_LEAF;
		wire_pause(session->wire);
		leaf_get(&opening->leaf, session->tenant, session->host, on_leaf);
	} else {
		relay(opening);
	}
}

/* Sniffing */

static void await_first_bytes(struct opening *opening)
{
	const struct session *session = opening->session;
	uint16_t port = session->destination.port;

	opening->stage = STAGE_SNIFFING;
	if (!session->judged || session_may_relay(session))
		timer_start(&opening->silence, port == PORT_HTTP || port == PORT_HTTPS
						       ? LONG_SILENCE
						       : SILENCE_MILLISECONDS);
}

static void on_ready(struct wire *wire)
{
	struct opening *opening = wire->owner;
	unsigned int application = tls_application(wire_tls(wire));

	wire_set_deadline(wire, 0);
	if (application)
		serve_http(opening, application == APPLICATION_HTTP2);
	else
		await_first_bytes(opening);
}

/* On an inspected endpoint, the HTTP/1.1 codec refuses and logs them. */
static void take_foreign_bytes(struct opening *opening)
{
	struct session *session = opening->session;

	if (!session->judged && !session_judge(session, NULL))
		close_client(opening, wire_reset);
	else if (session_may_relay(session))
		relay(opening);
	else
		serve_http(opening, false);
}

static void examine(struct opening *opening)
{
	struct session *session = opening->session;
	enum sniff kind = sniff(opening->bytes.data, opening->bytes.length);

	event_del(&opening->silence);
	if (!session->destination.tls && (kind == SNIFF_TLS || kind == SNIFF_MAYBE_TLS)) {
		if (kind == SNIFF_MAYBE_TLS)
			return;
		opening->stage = STAGE_READING_HELLO;
		opening->tls = tls_accept(&session->tenant->buffered_size);
		read_hello(opening);
	} else if (session->judged && session_stream(session) != STREAM_SNIFF) {
		relay(opening);
	} else if (kind == SNIFF_HTTP1 || kind == SNIFF_HTTP2) {
		serve_http(opening, kind == SNIFF_HTTP2);
	} else if (kind == SNIFF_MAYBE_HTTP1 || kind == SNIFF_MAYBE_HTTP2) {
		timer_start(&opening->silence, LONG_SILENCE);
	} else {
		take_foreign_bytes(opening);
	}
}

static void on_silence(UNUSED int fd, UNUSED short events, void *context)
{
	struct opening *opening = context;
	struct session *session = opening->session;

	if (opening->bytes.length) {
		take_foreign_bytes(opening);
		return;
	}
	if (!session->judged && (session->observed || session_address_is_allowed(session)))
		session_judge(session, NULL);

	if (session_may_relay(session))
		dial_upstream(opening);
	else if (!session->judged)
		wire_set_deadline(session->wire, OPENING_TIMEOUT);
}

static void on_received(struct wire *wire, const char *data, size_t length)
{
	struct opening *opening = wire->owner;

	if (opening->stage == STAGE_SNIFFING && opening->bytes.length == 0)
		wire_set_deadline(wire, OPENING_TIMEOUT);
	buffer_append(&opening->bytes, data, length);
	if (opening->stage == STAGE_SNIFFING)
		examine(opening);
	else if (opening->stage == STAGE_READING_HELLO)
		read_hello(opening);
}

static void log_departure(struct opening *opening, const char *reason)
{
	struct session *session = opening->session;

	if (session->tenant->policy.quarantined)
		return;
	if (opening->stage == STAGE_SHAKING_HANDS)
		session_log(
			session, AUDIT_VERDICT_FAILED, 0,
			"the client broke off the TLS handshake (%s), so it probably rejected osbpf's CA: " TRUST_FIX,
			reason);
	else if (!session->judged && !session->dialled_by_name)
		session_judge(session, NULL);
	else if (opening->stage == STAGE_READING_HELLO)
		session_log(session, AUDIT_VERDICT_FAILED, 0,
			    "the TLS ClientHello was left unfinished: %s", reason);
}

static void on_failed(struct wire *wire, const char *reason)
{
	log_departure(wire->owner, reason);
	close_client(wire->owner, wire_reset);
}

static void on_ended(struct wire *wire)
{
	struct opening *opening = wire->owner;

	/* The relay passes it on. */
	if (opening->stage == STAGE_AWAITING_UPSTREAM)
		return;
	if (opening->stage == STAGE_SNIFFING && session_may_relay(opening->session) &&
	    (opening->bytes.length || opening->dial || opening->upstream)) {
		relay(opening);
		return;
	}
	log_departure(opening, "it closed the connection");
	close_client(opening, wire_close);
}

void opening_start(struct session *session)
{
	static const struct wire_ops ops = {
		.ready = on_ready,
		.received = on_received,
		.ended = on_ended,
		.failed = on_failed,
	};
	struct opening *opening = NEW(struct opening);

	opening->session = session;
	opening->bytes.account = &session->tenant->buffered_size;
	evtimer_assign(&opening->silence, loop_events, on_silence, opening);
	wire_hand_over(session->wire, &ops, opening);
	if (session->judged && session_stream(session) == STREAM_OPAQUE)
		relay(opening);
	else
		await_first_bytes(opening);
}
