/* SPDX-License-Identifier: Apache-2.0 */
/* An HTTP/1.1 connection to an upstream: it carries one exchange at a time. */
#include "controller/proxy/http1.h"

#include "controller/proxy/http1_reader.h"
#include "controller/proxy/http1_writer.h"
#include "controller/proxy/judge.h"

/* Some servers send them as a heartbeat; each is kept until the exchange ends. */
#define INTERIM_RESPONSES_MAX 256

struct http1_upstream {
	struct upstream upstream;
	struct leg leg;
	struct http1_reader reader;
	struct http1_writer writer;
	const char *forward_fields;
	unsigned int interim_responses;
	bool used;
	bool heard; /* Of this exchange. */
	bool reusable;
	bool upgraded;
};

static struct http1_upstream *connection_of(struct leg *leg)
{
	return CONTAINER_OF(leg, struct http1_upstream, leg);
}

static void close_connection(struct http1_upstream *connection, void (*close_wire)(struct wire *))
{
	if (!connection->writer.wire)
		return;
	pool_remove(&connection->upstream);
	close_wire(MOVE(connection->writer.wire));
	http1_reader_clear(&connection->reader);
	loop_free_later(connection);
}

static void on_failed(struct wire *wire, const char *reason)
{
	struct http1_upstream *connection = wire->owner;

	connection->reusable = false;
	connection->writer.complete = false;
	leg_failed(&connection->leg,
		   connection->used && !connection->heard ? LOSS_STALE : LOSS_FINAL, reason);
	close_connection(connection, wire_reset);
}

/* Returns how much it took. */
static size_t take_response(struct http1_upstream *connection, const char *data, size_t length)
{
	struct http1_reader *reader = &connection->reader;
	size_t taken = http1_reader_feed(reader, data, length);

	if (!connection->leg.exchange)
		return length;
	if (reader->error) {
		on_failed(connection->writer.wire,
			  head_printf(&connection->leg.exchange->heads[RESPONSE],
				      "its answer is not valid HTTP: %s", reader->error));
		return length;
	}
	if (!reader->complete)
		return length;

	if (status_is_interim(reader->parser.status_code)) {
		http1_reader_begin(reader, &connection->leg);
		if (++connection->interim_responses > INTERIM_RESPONSES_MAX)
			on_failed(connection->writer.wire, "it sent too many interim answers");
	} else if (reader->parser.status_code == STATUS_SWITCHING_PROTOCOLS) {
		return taken;
	} else {
		/* Bytes after the response would be taken for the answer to the next request. */
		connection->reusable &= reader->keep_alive && taken == length;
		leg_got_end(&connection->leg);
		return length;
	}
	return taken;
}

/* From the moment that the client is told of the switch, what it sends is the new protocol's. */
static void notice_upgrade(struct http1_upstream *connection)
{
	if (connection->upgraded || !connection->leg.exchange->upgraded)
		return;
	connection->upgraded = true;
	connection->reusable = false;
	connection->writer.framing = FRAMING_CLOSE;
	connection->writer.complete = false;
}

static void on_received(struct wire *wire, const char *data, size_t length)
{
	struct http1_upstream *connection = wire->owner;
	struct leg *leg = &connection->leg;
	size_t taken = 0;

	if (!leg->exchange || (connection->reader.complete && !connection->upgraded)) {
		on_failed(wire, "it spoke out of turn");
		return;
	}
	connection->heard = true;
	while (taken < length && leg->exchange && !connection->reader.complete)
		taken += take_response(connection, data + taken, length - taken);
	if (!leg->exchange)
		return;

	notice_upgrade(connection);
	if (connection->upgraded)
		leg_got_data(leg, data + taken, length - taken);
	if (leg_must_wait(leg))
		wire_pause(wire);
}

static void on_ended(struct wire *wire)
{
	struct http1_upstream *connection = wire->owner;

	connection->reusable = false;
	if (!connection->leg.exchange)
		close_connection(connection, wire_close);
	else if (connection->reader.complete && !connection->upgraded)
		return; /* It has answered, and may still be reading the request. */
	else if (connection->upgraded || http1_reader_finish(&connection->reader))
		leg_got_end(&connection->leg);
	else
		on_failed(wire, "it closed the connection before it had answered in full");
}

static void on_drained(struct wire *wire)
{
	leg_drained(&((struct http1_upstream *)wire->owner)->leg);
}

static void send_head(struct leg *leg, const struct head *head)
{
	struct http1_upstream *connection = connection_of(leg);
	struct head addressed = *head;

	/* A server that ignores an unexpected body would read it as a request that nobody judged.
	 */
	connection->reusable = !head->has_body || method_takes_body(head->method);
	connection->heard = false;
	connection->interim_responses = 0;
	http1_reader_begin(&connection->reader, leg);
	/* A company proxy dials what the URL says, and a client's `Host` may have left out the
	 * port. */
	if (connection->forward_fields)
		addressed.authority = judge_authority(&addressed, &leg->exchange->destination);
	http1_write_request(&connection->writer, &addressed, connection->reusable,
			    connection->forward_fields);
}

static void send_data(struct leg *leg, const char *data, size_t length)
{
	notice_upgrade(connection_of(leg));
	if (!http1_write_data(&connection_of(leg)->writer, data, length))
		exchange_abort(leg->exchange);
}

static void send_end(struct leg *leg, const struct head *trailers)
{
	notice_upgrade(connection_of(leg));
	if (!http1_write_end(&connection_of(leg)->writer, trailers))
		exchange_abort(leg->exchange);
}

static bool is_congested(struct leg *leg)
{
	return wire_is_congested(connection_of(leg)->writer.wire);
}

static void resume(struct leg *leg)
{
	wire_resume(connection_of(leg)->writer.wire);
}

static void hang_up(struct leg *leg)
{
	struct http1_upstream *connection = connection_of(leg);

	connection->reusable = false;
	wire_shutdown(connection->writer.wire);
}

static void detach(struct leg *leg)
{
	struct http1_upstream *connection = connection_of(leg);
	bool whole = connection->writer.complete && connection->reader.complete;

	if (!whole || !connection->reusable) {
		close_connection(connection, whole ? wire_close : wire_reset);
		return;
	}
	connection->used = true;
	wire_resume(connection->writer.wire);
	pool_set_idle(&connection->upstream);
}

static struct http1_upstream *from_upstream(struct upstream *upstream)
{
	return CONTAINER_OF(upstream, struct http1_upstream, upstream);
}

static struct leg *open_leg(struct upstream *upstream, UNUSED struct exchange *exchange)
{
	return &from_upstream(upstream)->leg;
}

static void close_idle(struct upstream *upstream)
{
	close_connection(from_upstream(upstream), wire_close);
}

static const struct upstream_ops upstream_ops = { .open_leg = open_leg, .close = close_idle };

static const struct leg_ops leg_ops = {
	.head = send_head,
	.data = send_data,
	.end = send_end,
	.is_congested = is_congested,
	.resume = resume,
	.hang_up = hang_up,
	.detach = detach,
};

static const struct wire_ops wire_ops = {
	.received = on_received,
	.ended = on_ended,
	.failed = on_failed,
	.drained = on_drained,
};

struct upstream *http1_upstream_new(struct wire *wire, const char *forward_fields)
{
	struct http1_upstream *connection = NEW(struct http1_upstream);

	connection->upstream.ops = &upstream_ops;
	connection->leg.ops = &leg_ops;
	connection->writer.wire = wire;
	connection->forward_fields = forward_fields;
	wire_hand_over(wire, &wire_ops, connection);
	return &connection->upstream;
}
