/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One direction of a WebSocket connection (RFC 6455) without extensions, fed with bytes. Each
 * message is either streamed through, or gathered, shown whole and written again as one frame.
 */
#pragma once

#include "controller/proxy/memory.h"

enum websocket_opcode {
	WEBSOCKET_CONTINUATION = 0,
	WEBSOCKET_TEXT = 1,
	WEBSOCKET_BINARY = 2,
	WEBSOCKET_CLOSE = 8,
	WEBSOCKET_PING = 9,
	WEBSOCKET_PONG = 10,
};

enum websocket_status {
	WEBSOCKET_OK = 0,
	WEBSOCKET_PROTOCOL_ERROR = 1002,
	WEBSOCKET_POLICY_VIOLATION = 1008,
	WEBSOCKET_TOO_BIG = 1009,
};

#define WEBSOCKET_HEADER_MAX 14
#define WEBSOCKET_CONTROL_MAX 125

struct websocket {
	/* Set by the owner, who zeroes the rest. A status other than OK ends the connection. */
	bool from_client;
	/* A data message starts. To have it gathered, set *limit to its greatest size. */
	enum websocket_status (*begin)(struct websocket *websocket, enum websocket_opcode opcode,
				       size_t *limit);
	/* A gathered message or a control frame, which may be changed. */
	enum websocket_status (*message)(struct websocket *websocket, enum websocket_opcode opcode,
					 struct buffer *payload);

	unsigned char header[WEBSOCKET_HEADER_MAX];
	size_t header_length;
	bool in_payload;
	uint64_t payload_length;
	uint64_t payload_read;
	enum websocket_opcode message_opcode; /* CONTINUATION between messages. */
	size_t limit;			      /* 0 while streaming. */
	struct buffer gathered;
	struct buffer control;
};

/* Appends what is to be forwarded to `out`. After any status but OK, feed no more. */
enum websocket_status websocket_feed(struct websocket *websocket, const char *data, size_t length,
				     struct buffer *out);

/* Appends a Close frame in this direction. False if that would land inside a streamed frame. */
bool websocket_write_close(const struct websocket *websocket, enum websocket_status status,
			   const char *reason, struct buffer *out);

void websocket_clear(struct websocket *websocket);
