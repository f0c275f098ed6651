// SPDX-License-Identifier: Apache-2.0
#include "selftests/fuzz/received.h"

#include <llhttp.h>
#include <nghttp2/nghttp2.h>

#define FRAME_HEADER_SIZE 9
#define STREAMS_MAX 64

struct reading {
	void (*check)(struct received_request *request);
	struct received_request request;
	struct buffer name, value;
};

static void conclude(struct received_request *request, void (*check)(struct received_request *))
{
	if (request->has_head)
		check(request);
	buffer_clear(&request->method);
	buffer_clear(&request->target);
	buffer_clear(&request->host);
	buffer_clear(&request->fields);
	buffer_clear(&request->body);
	request->has_head = request->is_whole = false;
}

static void add_field(struct received_request *request, const char *name, const void *value,
		      size_t length)
{
	struct buffer *place = &request->fields;

	require(!memchr(value, '\r', length) && !memchr(value, '\n', length));
	if (streq(name, ":method"))
		place = &request->method;
	else if (streq(name, ":path"))
		place = &request->target;
	else if (!request->has_head && (streq(name, ":authority") || strcasecmp(name, "host") == 0))
		place = &request->host;
	require(place == &request->fields || place->length == 0);
	buffer_append(place, value, length);
}

#define APPEND_TO(function, member)                                                                \
	static int function(llhttp_t *parser, const char *data, size_t length)                     \
	{                                                                                          \
		buffer_append(&((struct reading *)parser->data)->member, data, length);            \
		return 0;                                                                          \
	}

APPEND_TO(on_url, request.target)
APPEND_TO(on_name, name)
APPEND_TO(on_value, value)
APPEND_TO(on_body, request.body)

static int on_field(llhttp_t *parser)
{
	struct reading *reading = parser->data;

	add_field(&reading->request, buffer_text(&reading->name), buffer_text(&reading->value),
		  reading->value.length);
	buffer_clear(&reading->name);
	buffer_clear(&reading->value);
	return 0;
}

static int on_head(llhttp_t *parser)
{
	struct reading *reading = parser->data;

	append_text(&reading->request.method, llhttp_method_name(parser->method));
	reading->request.has_head = true;
	return 0;
}

static int on_message(llhttp_t *parser)
{
	struct reading *reading = parser->data;

	reading->request.is_whole = true;
	conclude(&reading->request, reading->check);
	return 0;
}

static void read_http1(struct input bytes, bool upgraded, void (*check)(struct received_request *))
{
	static const llhttp_settings_t settings = {
		.on_url = on_url,
		.on_header_field = on_name,
		.on_header_value = on_value,
		.on_header_value_complete = on_field,
		.on_headers_complete = on_head,
		.on_body = on_body,
		.on_message_complete = on_message,
	};
	struct reading reading = { check };
	llhttp_errno_t result;
	llhttp_t parser;

	llhttp_init(&parser, HTTP_REQUEST, &settings);
	parser.data = &reading;
	while ((result = llhttp_execute(&parser, bytes.data, bytes.size)) == HPE_PAUSED_UPGRADE &&
	       !upgraded) {
		input_take(&bytes, (size_t)(llhttp_get_error_pos(&parser) - bytes.data));
		llhttp_resume_after_upgrade(&parser);
	}
	require(result == HPE_OK || result == HPE_PAUSED_UPGRADE);
	conclude(&reading.request, check);
	buffer_clear(&reading.name);
	buffer_clear(&reading.value);
}

static void inflate_fields(nghttp2_hd_inflater *inflater, struct input block, bool is_last,
			   struct received_request *request)
{
	for (int flags = NGHTTP2_HD_INFLATE_EMIT; flags & NGHTTP2_HD_INFLATE_EMIT;) {
		nghttp2_nv field;
		ssize_t taken = nghttp2_hd_inflate_hd2(
			inflater, &field, &flags, (const uint8_t *)block.data, block.size, is_last);

		require(taken >= 0);
		input_take(&block, (size_t)taken);
		if (flags & NGHTTP2_HD_INFLATE_EMIT)
			add_field(request, (const char *)field.name, field.value, field.valuelen);
	}
	if (is_last)
		nghttp2_hd_inflate_end_headers(inflater);
	request->has_head |= is_last;
	reached_if(is_last, "http2");
}

/* Not by an nghttp2 session, which would hold the proxy to settings that the input never sent. */
static void read_http2(struct input frames, void (*check)(struct received_request *))
{
	struct received_request requests[STREAMS_MAX] = {};
	nghttp2_hd_inflater *inflater;

	require(nghttp2_hd_inflate_new(&inflater) == 0);
	while (frames.size >= FRAME_HEADER_SIZE) {
		size_t length = input_number(&frames, 3);
		uint8_t type = input_byte(&frames), flags = input_byte(&frames);
		size_t index = input_number(&frames, sizeof(uint32_t)) / 2;
		struct input payload = input_take(&frames, length);

		if (payload.size < length || index >= STREAMS_MAX)
			break;
		if (type == NGHTTP2_DATA)
			buffer_append(&requests[index].body, payload.data, payload.size);
		else if (type == NGHTTP2_HEADERS || type == NGHTTP2_CONTINUATION)
			inflate_fields(inflater, payload, flags & NGHTTP2_FLAG_END_HEADERS,
				       &requests[index]);
		if (type == NGHTTP2_DATA || type == NGHTTP2_HEADERS)
			requests[index].is_whole |= flags & NGHTTP2_FLAG_END_STREAM;
	}
	for (size_t i = 0; i < STREAMS_MAX; i++)
		conclude(&requests[i], check);
	nghttp2_hd_inflate_del(inflater);
}

void received_requests(struct input bytes, bool upgraded,
		       void (*check)(struct received_request *request))
{
	if (bytes.size < NGHTTP2_CLIENT_MAGIC_LEN ||
	    memcmp(bytes.data, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN) != 0) {
		read_http1(bytes, upgraded, check);
		return;
	}
	input_take(&bytes, NGHTTP2_CLIENT_MAGIC_LEN);
	read_http2(bytes, check);
}
