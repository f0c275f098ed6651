/* SPDX-License-Identifier: Apache-2.0 */
/* What http2.c, which has the connections, shares with http2_stream.c. */
#pragma once

#include "controller/proxy/http2.h"

#include <nghttp2/nghttp2.h>

struct http2 {
	nghttp2_session *engine;
	struct wire *wire;	 /* NULL once closed. */
	struct session *session; /* Towards a client; else NULL. */
	struct upstream upstream;
	struct stream *streams;
	unsigned int stream_count;
	/* The request whose head is arriving, or 0. No other frame may come in between. */
	int32_t opening_id;
	int32_t timed_id; /* What the wire's deadline runs for. */
	bool used;
	struct task tidy;
};

/* Lives in its exchange's arena, and holds the exchange until nghttp2 has closed the stream. */
struct stream {
	struct leg leg;
	struct exchange *exchange;
	struct http2 *connection;
	int32_t id;

	size_t head_size;
	bool head_done;
	bool got_end;
	size_t uncredited; /* Received, and not yet given back to the peer's window. */
	uint64_t received;
	size_t discarded;
	bool wide;

	struct buffer unsent;
	const struct head *trailers;
	bool given_end;

	bool deferred;
	struct stream *prev, *next;
};

struct stream *stream_new(struct http2 *connection, struct exchange *exchange);
/* Tells a leg that is still attached why, and lets go of the exchange. */
void stream_release(struct stream *stream, enum loss loss, const char *reason);

/* Gives a head that is still arriving its deadline, and lifts that of one that is not. */
void stream_time_head(struct http2 *connection);

/* Sets the callbacks that are about single streams. */
void stream_set_callbacks(nghttp2_session_callbacks *callbacks);
