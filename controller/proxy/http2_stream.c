/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/http2_stream.h"

#include <ctype.h>
#include <strings.h>
#include <utlist.h>

/* So that a frame with its header fills one TLS record, and no more. */
#define FRAME_HEADER_SIZE 9
#define DATA_FRAME_MAX (TLS_RECORD_MAX - FRAME_HEADER_SIZE)
#define DECIMAL 10

static struct stream *stream_of(struct leg *leg)
{
	return CONTAINER_OF(leg, struct stream, leg);
}

static struct stream *find_stream(nghttp2_session *engine, int32_t id)
{
	return nghttp2_session_get_stream_user_data(engine, id);
}

static void wake(const struct stream *stream)
{
	if (stream->connection->wire)
		wire_flush_soon(stream->connection->wire);
}

static void reset(struct stream *stream, uint32_t code)
{
	nghttp2_submit_rst_stream(stream->connection->engine, NGHTTP2_FLAG_NONE, stream->id, code);
	wake(stream);
}

/* Sending */

static void add_pair(struct buffer *pairs, const char *name, const char *value)
{
	nghttp2_nv pair = { (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0 };

	buffer_append(pairs, &pair, sizeof(pair));
}

/* nghttp2 copies the pairs, and lowers the case of their names. */
static void add_fields(struct buffer *pairs, const struct head *head)
{
	for (uint32_t i = 0; i < head->field_count; i++) {
		const struct field *field = &head->fields[i];
		nghttp2_nv pair = { (uint8_t *)field->name, (uint8_t *)field->value,
				    field->name_length, field->value_length, 0 };

		buffer_append(pairs, &pair, sizeof(pair));
	}
}

#define PAIRS(pairs) (const nghttp2_nv *)(pairs).data, (pairs).length / sizeof(nghttp2_nv)

static ssize_t read_unsent(nghttp2_session *engine, int32_t id, uint8_t *out, size_t size,
			   uint32_t *flags, nghttp2_data_source *source, UNUSED void *context)
{
	struct stream *stream = source->ptr;
	size_t length = MIN(MIN(size, DATA_FRAME_MAX), stream->unsent.length);
	struct buffer pairs = {};

	if (length == 0 && !stream->given_end) {
		stream->deferred = true;
		return NGHTTP2_ERR_DEFERRED;
	}
	if (length) {
		memcpy(out, stream->unsent.data, length);
		buffer_consume(&stream->unsent, length);
	}
	if (stream->unsent.length)
		return (ssize_t)length;

	if (!stream->given_end) {
		leg_drained(&stream->leg);
		return (ssize_t)length;
	}
	*flags |= NGHTTP2_DATA_FLAG_EOF;
	if (stream->trailers) {
		*flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
		add_fields(&pairs, stream->trailers);
		nghttp2_submit_trailer(engine, id, PAIRS(pairs));
		buffer_clear(&pairs);
	}
	return (ssize_t)length;
}

static void add_request_line(struct buffer *pairs, const struct head *head,
			     struct exchange *exchange)
{
	add_pair(pairs, ":method", head->method);
	add_pair(pairs, ":scheme", exchange->destination.tls ? "https" : "http");
	add_pair(pairs, ":authority", head->authority);
	add_pair(pairs, ":path",
		 head->query
			 ? head_printf(&exchange->heads[REQUEST], "%s?%s", head->path, head->query)
			 : head->path);
	if (head->accepts_trailers)
		add_pair(pairs, "te", "trailers");
}

static void send_head(struct leg *leg, const struct head *head)
{
	struct stream *stream = stream_of(leg);
	nghttp2_session *engine = stream->connection->engine;
	nghttp2_data_provider source = { .source.ptr = stream, .read_callback = read_unsent };
	const nghttp2_data_provider *body = head->has_body ? &source : NULL;
	char status[DECIMAL_TEXT_SIZE], length[DECIMAL_TEXT_SIZE];
	bool is_request = leg->direction == RESPONSE;
	struct buffer pairs = {};
	int32_t result;

	if (is_request)
		add_request_line(&pairs, head, stream->exchange);
	else
		add_pair(&pairs, ":status", decimal_text(head->status, status));
	add_fields(&pairs, head);
	if (head->content_length != LENGTH_UNKNOWN)
		add_pair(&pairs, "content-length",
			 decimal_text((uint64_t)head->content_length, length));

	if (is_request)
		result = stream->id =
			nghttp2_submit_request(engine, NULL, PAIRS(pairs), body, stream);
	else if (status_is_interim(head->status))
		result = nghttp2_submit_headers(engine, 0, stream->id, NULL, PAIRS(pairs), NULL);
	else
		result = nghttp2_submit_response(engine, stream->id, PAIRS(pairs), body);
	buffer_clear(&pairs);
	wake(stream);

	if (result < 0 && is_request)
		stream_release(stream, LOSS_FINAL, nghttp2_strerror(result));
	else if (result < 0)
		exchange_abort(stream->exchange);
}

static void offer_more(struct stream *stream)
{
	if (MOVE_LEAVING(stream->deferred, false))
		nghttp2_session_resume_data(stream->connection->engine, stream->id);
	wake(stream);
}

static void send_data(struct leg *leg, const char *data, size_t length)
{
	buffer_append(&stream_of(leg)->unsent, data, length);
	offer_more(stream_of(leg));
}

static void send_end(struct leg *leg, const struct head *trailers)
{
	struct stream *stream = stream_of(leg);

	stream->given_end = true;
	stream->trailers = trailers && trailers->field_count ? trailers : NULL;
	offer_more(stream);
}

static bool is_congested(struct leg *leg)
{
	return stream_of(leg)->unsent.length >= BACKLOG_MAX;
}

/* The window is what holds a sender back: it opens only as the other side takes the bytes. */
static void give_credit(struct leg *leg)
{
	struct stream *stream = stream_of(leg);
	nghttp2_session *engine = stream->connection->engine;
	struct tenant *tenant = stream->exchange->session->tenant;

	if (stream->uncredited == 0)
		return;
	nghttp2_session_consume_stream(engine, stream->id, MOVE_LEAVING(stream->uncredited, 0));
	if (!stream->wide && stream->received >= HTTP2_WINDOW &&
	    tenant->wide_windows < SANDBOX_WIDE_WINDOWS_MAX) {
		stream->wide = true;
		tenant->wide_windows++;
		nghttp2_session_set_local_window_size(engine, NGHTTP2_FLAG_NONE, stream->id,
						      HTTP2_WIDE_WINDOW);
	}
	wake(stream);
}

/* A stream cannot be half closed twice, and a client that closes while it waits has given up. */
static void hang_up(struct leg *leg)
{
	exchange_abort(leg->exchange);
}

/*
 * The rest of a request that has been answered is not wanted. But curl drops an answer that comes
 * together with a reset, so the bytes are thrown away, and only a client that keeps on is reset.
 */
static void discard_upload(struct stream *stream)
{
	size_t length = stream->uncredited;

	if (stream->leg.exchange || stream->leg.direction != REQUEST || stream->got_end ||
	    length == 0 || stream->discarded > HTTP2_DISCARDED_MAX)
		return;
	stream->uncredited = 0;
	stream->discarded += length;
	nghttp2_session_consume_stream(stream->connection->engine, stream->id, length);
	wake(stream);
	if (stream->discarded > HTTP2_DISCARDED_MAX)
		reset(stream, NGHTTP2_NO_ERROR);
}

static void detach(struct leg *leg)
{
	struct stream *stream = stream_of(leg);

	/* It is being released. */
	if (!stream->prev)
		return;
	if (leg->direction == RESPONSE && !(stream->given_end && stream->got_end))
		reset(stream, NGHTTP2_CANCEL);
	else if (!stream->given_end)
		reset(stream, NGHTTP2_INTERNAL_ERROR);
	else
		discard_upload(stream);
}

static const struct leg_ops leg_ops = {
	.head = send_head,
	.data = send_data,
	.end = send_end,
	.is_congested = is_congested,
	.resume = give_credit,
	.hang_up = hang_up,
	.detach = detach,
};

static int on_frame_not_sent(nghttp2_session *engine, const nghttp2_frame *frame, UNUSED int error,
			     void *context)
{
	struct http2 *connection = context;
	struct stream *stream = find_stream(engine, frame->hd.stream_id);

	if (stream && frame->hd.type == NGHTTP2_HEADERS &&
	    (connection->session || frame->headers.cat != NGHTTP2_HCAT_REQUEST))
		reset(stream, NGHTTP2_INTERNAL_ERROR);
	return 0;
}

/* Life */

struct stream *stream_new(struct http2 *connection, struct exchange *exchange)
{
	struct stream *stream = exchange_allocate(exchange, sizeof(*stream));

	stream->leg.ops = &leg_ops;
	stream->connection = connection;
	stream->exchange = exchange;
	stream->unsent.account = &exchange->session->tenant->buffered_size;
	exchange_ref(exchange);
	DL_APPEND(connection->streams, stream);
	connection->stream_count++;
	return stream;
}

void stream_time_head(struct http2 *connection)
{
	if (connection->wire && connection->timed_id != connection->opening_id)
		wire_set_deadline(connection->wire, connection->opening_id ? OPENING_TIMEOUT : 0);
	connection->timed_id = connection->opening_id;
}

static void stop_timing(const struct stream *stream)
{
	if (stream->connection->opening_id != stream->id)
		return;
	stream->connection->opening_id = 0;
	stream_time_head(stream->connection);
}

void stream_release(struct stream *stream, enum loss loss, const char *reason)
{
	struct http2 *connection = stream->connection;

	DL_DELETE(connection->streams, stream);
	stream->prev = NULL;
	stop_timing(stream);
	if (--connection->stream_count == 0 && !connection->session)
		task_schedule(&connection->tidy);
	if (stream->wide)
		stream->exchange->session->tenant->wide_windows--;
	buffer_clear(&stream->unsent);

	leg_failed(&stream->leg, loss, reason);
	exchange_unref(stream->exchange);
}

static int on_stream_closed(nghttp2_session *engine, int32_t id, uint32_t code, void *context)
{
	struct http2 *connection = context;
	struct stream *stream = find_stream(engine, id);
	bool unprocessed = code == NGHTTP2_REFUSED_STREAM || code == NGHTTP2_HTTP_1_1_REQUIRED;

	if (!stream || !connection->wire)
		return 0;
	if (code == NGHTTP2_HTTP_1_1_REQUIRED && !connection->session)
		pool_avoid_http2(&connection->upstream);
	connection->used = true;
	stream_release(stream, unprocessed ? LOSS_UNPROCESSED : LOSS_FINAL,
		       nghttp2_http2_strerror(code));
	return 0;
}

/* Receiving */

static int on_head_begins(nghttp2_session *engine, const nghttp2_frame *frame, void *context)
{
	struct http2 *connection = context;
	struct session *session = connection->session;
	struct exchange *exchange;
	struct stream *stream;

	if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;
	if (session->tenant->exchanges >= SANDBOX_EXCHANGES_MAX) {
		session_log(session, AUDIT_VERDICT_DENIED, 0, "%s", too_many_exchanges.detail);
		nghttp2_submit_rst_stream(engine, 0, frame->hd.stream_id, NGHTTP2_REFUSED_STREAM);
		return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	}

	exchange = exchange_new(session);
	exchange->http2_client = true;
	stream = stream_new(connection, exchange);
	connection->opening_id = stream->id = frame->hd.stream_id;
	exchange_attach_client(exchange, &stream->leg);
	nghttp2_session_set_stream_user_data(engine, stream->id, stream);
	return 0;
}

/* nghttp2 has checked the syntax of each, and that pseudo-fields come first and once. */
static void take_field(struct head *head, const struct field *field)
{
	if (field->name[0] != ':' && !FIELD_IS(field, "host")) {
		if (FIELD_IS(field, "content-length"))
			head->content_length = strtoll(field->value, NULL, DECIMAL);
		else if (FIELD_IS(field, "te"))
			head->accepts_trailers = true;
		else
			head_add_field(head, field);
	} else if (FIELD_IS(field, ":method")) {
		head->method = field->value;
	} else if (FIELD_IS(field, ":path")) {
		head->path = field->value;
	} else if (FIELD_IS(field, ":status")) {
		head->status = (unsigned int)strtoul(field->value, NULL, DECIMAL);
	} else if (!FIELD_IS(field, ":scheme")) {
		/* Two that differ name no host. */
		bool agrees = !head->authority || strcasecmp(head->authority, field->value) == 0;

		head->authority = agrees ? field->value : "";
	}
}

static struct head *incoming_head(const struct stream *stream)
{
	struct exchange *exchange = stream->exchange;

	return &(stream->head_done ? exchange->trailers : exchange->heads)[stream->leg.direction];
}

static int on_field(nghttp2_session *engine, const nghttp2_frame *frame, const uint8_t *name,
		    size_t name_length, const uint8_t *value, size_t value_length,
		    UNUSED uint8_t flags, UNUSED void *context)
{
	struct stream *stream = find_stream(engine, frame->hd.stream_id);
	struct head *head;

	if (!stream || !stream->leg.exchange)
		return 0;

	stream->head_size += name_length + value_length + HEAD_FIELD_COST;
	if (stream->head_size > HEAD_SIZE_MAX) {
		if (stream->leg.direction == REQUEST)
			exchange_refuse(stream->exchange,
					&(struct refusal){ .status = STATUS_HEAD_TOO_LARGE,
							   .error = "invalid_request",
							   .detail = HEAD_TOO_LARGE });
		else
			exchange_fail(stream->exchange, HEAD_TOO_LARGE);
		return 0;
	}
	/* Some clients send such blanks, but an HTTP/2 upstream may end the connection over them.
	 */
	for (; value_length && isblank(*value); value++)
		value_length--;
	while (value_length && isblank(value[value_length - 1]))
		value_length--;
	head = incoming_head(stream);
	take_field(head, &(struct field){ head_copy(head, (const char *)name, name_length),
					  head_copy(head, (const char *)value, value_length),
					  name_length, value_length });
	return 0;
}

/* HTTP/2 lets a client send each cookie in a field of its own; HTTP/1.1 does not. */
static void join_cookies(struct head *head)
{
	struct buffer cookies = {};
	unsigned int count = 0;

	for (uint32_t i = 0; i < head->field_count; i++) {
		if (!FIELD_IS(&head->fields[i], "cookie"))
			continue;
		if (count++)
			buffer_append(&cookies, "; ", strlen("; "));
		buffer_append(&cookies, head->fields[i].value, head->fields[i].value_length);
	}
	if (count > 1) {
		head_remove(head, "cookie");
		head_add(head, "cookie", head_copy(head, cookies.data, cookies.length));
	}
	buffer_clear(&cookies);
}

static int on_frame(nghttp2_session *engine, const nghttp2_frame *frame, UNUSED void *context)
{
	struct stream *stream =
		frame->hd.type <= NGHTTP2_HEADERS ? find_stream(engine, frame->hd.stream_id) : NULL;

	if (!stream)
		return 0;
	stop_timing(stream);
	stream->got_end = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

	if (frame->hd.type == NGHTTP2_HEADERS && !stream->head_done && stream->leg.exchange) {
		struct head *head = incoming_head(stream);
		bool is_request = stream->leg.direction == REQUEST;

		/* nghttp2 takes any three digits, and lets a body follow those below 100. */
		if (!is_request && head->status < STATUS_CONTINUE) {
			exchange_fail(stream->exchange, "the status of its answer is malformed");
			return 0;
		}
		stream->head_done = is_request || !status_is_interim(head->status);
		head->has_body = stream->head_done && !stream->got_end;
		if (is_request)
			join_cookies(head);
		leg_got_head(&stream->leg);
	}
	if (stream->got_end)
		leg_got_end(&stream->leg);
	return 0;
}

static int on_data(nghttp2_session *engine, UNUSED uint8_t flags, int32_t id, const uint8_t *data,
		   size_t length, UNUSED void *context)
{
	struct stream *stream = find_stream(engine, id);

	/* One slow stream must not hold up the others. */
	nghttp2_session_consume_connection(engine, length);
	if (!stream)
		return 0;

	stream->received += length;
	stream->uncredited += length;
	leg_got_data(&stream->leg, (const char *)data, length);
	if (stream->leg.exchange && !leg_must_wait(&stream->leg))
		give_credit(&stream->leg);
	discard_upload(stream);
	return 0;
}

void stream_set_callbacks(nghttp2_session_callbacks *callbacks)
{
	nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_head_begins);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_not_sent);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
}
