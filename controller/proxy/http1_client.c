/* SPDX-License-Identifier: Apache-2.0 */
/* A client's HTTP/1.x connection: one exchange after another. */
#include "controller/proxy/http1.h"

#include "controller/proxy/http1_reader.h"
#include "controller/proxy/http1_writer.h"

struct http1_client {
	struct leg leg;
	struct session *session;
	struct http1_reader reader;
	struct http1_writer writer; /* Its wire is NULL once the connection is closed. */
	struct http1_terms terms;
	/* What came before its turn: a pipelined request, or the first bytes after an upgrade. */
	struct buffer early;
	struct task catch_up;
	bool upgraded;
	bool timing_head;
};

static struct http1_client *client_of(struct leg *leg)
{
	return CONTAINER_OF(leg, struct http1_client, leg);
}

static void close_client(struct http1_client *client, void (*close_wire)(struct wire *))
{
	if (!client->writer.wire)
		return;
	close_wire(MOVE(client->writer.wire));
	session_close(client->session);
	/* The task frees it. */
	task_schedule(&client->catch_up);
}

static void time_head(struct http1_client *client, bool timing)
{
	if (client->timing_head != timing)
		wire_set_deadline(client->writer.wire, timing ? OPENING_TIMEOUT : 0);
	client->timing_head = timing;
}

static void begin_exchange(struct http1_client *client)
{
	struct exchange *exchange = exchange_new(client->session);

	exchange_attach_client(exchange, &client->leg);
	client->writer.complete = false;
	http1_reader_begin(&client->reader, &client->leg);
	if (client->session->tenant->exchanges > SANDBOX_EXCHANGES_MAX)
		exchange_refuse(exchange, &too_many_exchanges);
}

static void refuse_malformed(struct http1_client *client)
{
	struct exchange *exchange = client->leg.exchange;

	exchange_refuse(exchange,
			&(struct refusal){ .status = client->reader.error_status,
					   .error = "invalid_request",
					   .detail = head_printf(&exchange->heads[REQUEST],
								 "not valid HTTP: %s",
								 client->reader.error),
					   .flags = AUDIT_FLAG_SUSPICIOUS });
}

static bool is_its_turn(const struct http1_client *client)
{
	if (!client->leg.exchange)
		return !wire_is_congested(client->writer.wire);
	return client->upgraded || !client->reader.complete;
}

/* Returns how much it took. */
static size_t take(struct http1_client *client, const char *data, size_t length)
{
	size_t taken;

	if (client->upgraded) {
		leg_got_data(&client->leg, data, length);
		return length;
	}
	if (!client->leg.exchange) {
		if (*data == '\r' || *data == '\n')
			return 1;
		begin_exchange(client);
		if (!client->leg.exchange)
			return length;
	}

	taken = http1_reader_feed(&client->reader, data, length);
	if (!client->leg.exchange)
		return taken;
	time_head(client, !client->reader.head_done);
	if (client->reader.error)
		refuse_malformed(client);
	else if (client->reader.complete)
		leg_got_end(&client->leg);
	return taken;
}

static size_t take_in_turn(struct http1_client *client, const char *data, size_t length)
{
	size_t taken = 0;

	while (taken < length && client->writer.wire && is_its_turn(client))
		taken += take(client, data + taken, length - taken);
	return taken;
}

static void regulate(struct http1_client *client)
{
	if (!client->writer.wire)
		return;
	if (client->early.length || leg_must_wait(&client->leg))
		wire_pause(client->writer.wire);
	else
		wire_resume(client->writer.wire);
}

static void on_received(struct wire *wire, const char *data, size_t length)
{
	struct http1_client *client = wire->owner;
	size_t taken = client->early.length ? 0 : take_in_turn(client, data, length);

	buffer_append(&client->early, data + taken, length - taken);
	regulate(client);
}

static void on_failed(struct wire *wire, const char *reason)
{
	struct http1_client *client = wire->owner;

	if (client->timing_head)
		session_log(client->session, AUDIT_VERDICT_FAILED, 0, HEAD_UNFINISHED ": %s",
			    reason);
	client->writer.complete = false;
	leg_failed(&client->leg, LOSS_FINAL, reason);
	close_client(client, wire_reset);
}

static void on_ended(struct wire *wire)
{
	struct http1_client *client = wire->owner;

	if (client->early.length)
		return;
	if (!client->leg.exchange)
		close_client(client, wire_close);
	else if (client->upgraded)
		leg_got_end(&client->leg);
	else if (client->reader.complete)
		leg_got_hang_up(&client->leg);
	else
		leg_failed(&client->leg, LOSS_FINAL, "closed");
}

static void catch_up(struct task *task)
{
	struct http1_client *client = CONTAINER_OF(task, struct http1_client, catch_up);
	struct buffer *early = &client->early;

	if (!client->writer.wire) {
		http1_reader_clear(&client->reader);
		buffer_clear(early);
		session_unref(client->session);
		free(client);
		return;
	}
	buffer_consume(early, take_in_turn(client, early->data, early->length));
	regulate(client);
	if (client->writer.wire && client->writer.wire->ended)
		on_ended(client->writer.wire);
}

static void on_drained(struct wire *wire)
{
	struct http1_client *client = wire->owner;

	leg_drained(&client->leg);
	if (client->early.length && is_its_turn(client))
		task_schedule(&client->catch_up);
}

static void send_head(struct leg *leg, const struct head *head)
{
	struct http1_client *client = client_of(leg);
	const struct http1_reader *reader = &client->reader;

	if (status_is_interim(head->status) && reader->is_http10)
		return;
	client->terms = (struct http1_terms){
		.is_http10 = reader->head_done && reader->is_http10,
		.asked_head = reader->head_done && reader->parser.method == HTTP_HEAD,
		.keep_alive = reader->keep_alive && !leg->exchange->refused &&
			      (reader->complete || head->status < STATUS_MULTIPLE_CHOICES),
	};
	http1_write_response(&client->writer, head, &client->terms);
	if (head->status == STATUS_SWITCHING_PROTOCOLS) {
		client->upgraded = true;
		task_schedule(&client->catch_up);
	}
}

static void send_data(struct leg *leg, const char *data, size_t length)
{
	if (!http1_write_data(&client_of(leg)->writer, data, length))
		exchange_abort(leg->exchange);
}

static void send_end(struct leg *leg, const struct head *trailers)
{
	if (!http1_write_end(&client_of(leg)->writer, trailers))
		exchange_abort(leg->exchange);
}

static bool is_congested(struct leg *leg)
{
	return wire_is_congested(client_of(leg)->writer.wire);
}

static void resume(struct leg *leg)
{
	regulate(client_of(leg));
}

static void detach(struct leg *leg)
{
	struct http1_client *client = client_of(leg);

	if (!client->writer.complete)
		close_client(client, wire_reset);
	else if (client->reader.complete && !client->reader.keep_alive && !client->upgraded)
		close_client(client, wire_close_expected);
	else if (!client->terms.keep_alive || !client->reader.complete)
		close_client(client, wire_close);
	else if (client->early.length || client->writer.wire->paused || client->writer.wire->ended)
		task_schedule(&client->catch_up);
}

static const struct leg_ops leg_ops = {
	.head = send_head,
	.data = send_data,
	.end = send_end,
	.is_congested = is_congested,
	.resume = resume,
	.detach = detach,
};

static const struct wire_ops wire_ops = {
	.received = on_received,
	.ended = on_ended,
	.failed = on_failed,
	.drained = on_drained,
};

void http1_serve(struct session *session, const char *data, size_t length)
{
	struct http1_client *client = NEW(struct http1_client);

	client->leg.ops = &leg_ops;
	client->session = session_ref(session);
	client->early.account = &session->tenant->buffered_size;
	client->writer.wire = session->wire;
	client->catch_up.run = catch_up;
	wire_hand_over(session->wire, &wire_ops, client);
	if (length)
		on_received(session->wire, data, length);
}
