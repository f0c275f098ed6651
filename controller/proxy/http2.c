/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/http2_stream.h"

/* A peer that asks for this many replies, and reads none, is cut off. */
#define QUEUED_FRAMES_MAX 10000

/* nghttp2 may be at work further up the stack, so the memory is freed in a task. */
static void close_connection(struct http2 *connection, void (*close_wire)(struct wire *),
			     const char *reason)
{
	struct wire *wire = MOVE(connection->wire);

	if (!wire)
		return;
	if (!connection->session)
		pool_remove(&connection->upstream);
	while (connection->streams)
		stream_release(connection->streams, connection->used ? LOSS_STALE : LOSS_FINAL,
			       reason);
	close_wire(wire);
	if (connection->session)
		session_close(connection->session);
	task_schedule(&connection->tidy);
}

static void tidy(struct task *task)
{
	struct http2 *connection = CONTAINER_OF(task, struct http2, tidy);

	if (!connection->wire) {
		nghttp2_session_del(connection->engine);
		free(connection);
	} else if (connection->stream_count == 0 && !connection->upstream.idle_since) {
		pool_set_idle(&connection->upstream);
	}
}

static void on_failed(struct wire *wire, const char *reason)
{
	struct http2 *connection = wire->owner;

	if (connection->timed_id)
		session_log(connection->session, AUDIT_VERDICT_FAILED, 0, HEAD_UNFINISHED ": %s",
			    reason);
	close_connection(connection, wire_reset, reason);
}

static void on_ended(struct wire *wire)
{
	close_connection(wire->owner, wire_close, "it closed the connection");
}

static void log_malformed(const struct http2 *connection, int error)
{
	if (connection->session)
		session_log(connection->session, AUDIT_VERDICT_DENIED, AUDIT_FLAG_SUSPICIOUS,
			    "not valid HTTP/2: %s", nghttp2_strerror(error));
}

static void on_received(struct wire *wire, const char *data, size_t length)
{
	struct http2 *connection = wire->owner;
	ssize_t result =
		nghttp2_session_mem_recv(connection->engine, (const uint8_t *)data, length);

	if (nghttp2_session_get_outbound_queue_size(connection->engine) > QUEUED_FRAMES_MAX)
		result = NGHTTP2_ERR_FLOODED;
	if (result < 0) {
		log_malformed(connection, (int)result);
		on_failed(wire, nghttp2_strerror((int)result));
	} else {
		stream_time_head(connection);
		wire_flush_soon(wire);
	}
}

static bool produce(struct wire *wire)
{
	struct http2 *connection = wire->owner;
	size_t produced = 0;
	const uint8_t *data;
	ssize_t length;

	while ((length = nghttp2_session_mem_send(connection->engine, &data)) > 0) {
		wire_write(wire, data, (size_t)length);
		produced += (size_t)length;
		if (produced >= WIRE_READ_SIZE)
			return true;
	}
	if (length < 0)
		on_failed(wire, nghttp2_strerror((int)length));
	else if (!nghttp2_session_want_read(connection->engine) &&
		 !nghttp2_session_want_write(connection->engine))
		on_ended(wire);
	return false;
}

static int on_invalid_frame(UNUSED nghttp2_session *engine, UNUSED const nghttp2_frame *frame,
			    int error, void *context)
{
	/* Frames may still be on their way to a stream that the proxy has reset. */
	if (error != NGHTTP2_ERR_STREAM_CLOSED && error != NGHTTP2_ERR_REFUSED_STREAM)
		log_malformed(context, error);
	return 0;
}

static const struct wire_ops wire_ops = {
	.received = on_received,
	.ended = on_ended,
	.failed = on_failed,
	.produce = produce,
};

static struct http2 *connection_new(struct wire *wire, struct session *session)
{
	static nghttp2_session_callbacks *callbacks;
	static nghttp2_option *options;
	const nghttp2_settings_entry settings[] = {
		{ NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, HTTP2_WINDOW },
		{ NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1 },
		{ session ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
		  session ? HTTP2_STREAMS_MAX : 0 },
	};
	struct http2 *connection = NEW(struct http2);

	if (!callbacks) {
		if (nghttp2_session_callbacks_new(&callbacks) || nghttp2_option_new(&options))
			abort();
		stream_set_callbacks(callbacks);
		nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks,
									     on_invalid_frame);
		nghttp2_option_set_no_auto_window_update(options, 1);
		nghttp2_option_set_no_closed_streams(options, 1);
		nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
		nghttp2_option_set_max_send_header_block_length(options, 2 * HEAD_SIZE_MAX);
	}

	(session ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
		&connection->engine, callbacks, connection, options);
	nghttp2_submit_settings(must(connection->engine), 0, settings, ARRAY_SIZE(settings));
	nghttp2_session_set_local_window_size(connection->engine, 0, 0, NGHTTP2_MAX_WINDOW_SIZE);
	connection->wire = wire;
	connection->session = session;
	connection->tidy.run = tidy;
	wire_hand_over(wire, &wire_ops, connection);
	wire_flush_soon(wire);
	return connection;
}

void http2_serve(struct session *session, const char *data, size_t length)
{
	connection_new(session->wire, session);
	if (length)
		on_received(session->wire, data, length);
}

static struct http2 *from_upstream(struct upstream *upstream)
{
	return CONTAINER_OF(upstream, struct http2, upstream);
}

static bool has_room(struct upstream *upstream)
{
	struct http2 *connection = from_upstream(upstream);
	uint32_t limit = nghttp2_session_get_remote_settings(
		connection->engine, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);

	return connection->stream_count < MIN(limit, HTTP2_STREAMS_MAX) &&
	       nghttp2_session_check_request_allowed(connection->engine);
}

static struct leg *open_leg(struct upstream *upstream, struct exchange *exchange)
{
	return &stream_new(from_upstream(upstream), exchange)->leg;
}

static void close_idle(struct upstream *upstream)
{
	close_connection(from_upstream(upstream), wire_close, "idle");
}

static const struct upstream_ops upstream_ops = {
	.has_room = has_room,
	.open_leg = open_leg,
	.close = close_idle,
};

struct upstream *http2_upstream_new(struct wire *wire)
{
	struct http2 *connection = connection_new(wire, NULL);

	connection->upstream.ops = &upstream_ops;
	return &connection->upstream;
}
