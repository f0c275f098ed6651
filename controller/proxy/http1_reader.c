/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/http1_reader.h"

#include <ctype.h>
#include <nghttp2/nghttp2.h>
#include <strings.h>

#define STOP HPE_USER
/* What on_headers_complete returns for an answer that has no body, whatever its fields say. */
#define SKIP_BODY 1
#define STATUS_MAX 999

static struct http1_reader *reader_of(llhttp_t *parser)
{
	return CONTAINER_OF(parser, struct http1_reader, parser);
}

static struct head *head_of(const struct http1_reader *reader)
{
	struct exchange *exchange = reader->leg->exchange;

	return &(reader->head_done ? exchange->trailers : exchange->heads)[reader->leg->direction];
}

static int reject(struct http1_reader *reader, const char *error)
{
	reader->error = error;
	return STOP;
}

static int account(struct http1_reader *reader, size_t size)
{
	reader->head_size += size;
	if (reader->head_size <= HEAD_SIZE_MAX)
		return 0;
	reader->error_status = STATUS_HEAD_TOO_LARGE;
	return reject(reader, HEAD_TOO_LARGE);
}

static int on_piece(llhttp_t *parser, const char *data, size_t length)
{
	struct http1_reader *reader = reader_of(parser);

	if (account(reader, length))
		return STOP;
	buffer_append(&reader->token, data, length);
	return 0;
}

/* Keeps the token's block for the next one. */
static const char *take_token(struct http1_reader *reader, uint32_t *ret_length)
{
	size_t length = MOVE_LEAVING(reader->token.length, 0);

	*ret_length = (uint32_t)length;
	return length ? head_copy(head_of(reader), reader->token.data, length) : "";
}

static int on_target(llhttp_t *parser)
{
	struct http1_reader *reader = reader_of(parser);
	uint32_t length;

	head_of(reader)->path = take_token(reader, &length);
	return 0;
}

static int on_reason(llhttp_t *parser)
{
	struct http1_reader *reader = reader_of(parser);
	uint32_t length;
	const char *reason = take_token(reader, &length);

	if (nghttp2_check_header_value((const uint8_t *)reason, length))
		head_of(reader)->reason = reason;
	return 0;
}

static int on_name(llhttp_t *parser)
{
	struct http1_reader *reader = reader_of(parser);
	struct field *field = &reader->field;

	field->name = take_token(reader, &field->name_length);
	/* A name is a token, as a method is. Only in its strict mode does llhttp see to that. */
	if (!nghttp2_check_method((const uint8_t *)field->name, field->name_length))
		return reject(reader, "a header's name is malformed");
	return account(reader, HEAD_FIELD_COST);
}

static const char *join(struct head *head, const char *list, const char *item)
{
	return list ? head_printf(head, "%s, %s", list, item) : item;
}

/* Heeds a field that is about this hop. Returns whether it was one. */
static bool take_hop_field(struct http1_reader *reader, struct head *head,
			   const struct field *field)
{
	bool in_head = !reader->head_done;

	if (FIELD_IS(field, "host")) {
		if (in_head && head->authority)
			reader->error = "there is more than one Host";
		head->authority = field->value;
	} else if (FIELD_IS(field, "transfer-encoding")) {
		if (reader->codings++ || strcasecmp(field->value, "chunked") != 0)
			reader->error = "the only Transfer-Encoding served is a single \"chunked\"";
	} else if (FIELD_IS(field, "connection")) {
		/* Joining copies the list, so it counts again. */
		reader->connection_options = join(head, reader->connection_options, field->value);
		account(reader, strlen(reader->connection_options));
	} else if (FIELD_IS(field, "upgrade")) {
		head->upgrade = join(head, head->upgrade, field->value);
		account(reader, strlen(head->upgrade));
	} else if (FIELD_IS(field, "te")) {
		head->accepts_trailers |= strcasestr(field->value, "trailers") != NULL;
	} else {
		return FIELD_IS(field, "content-length") || FIELD_IS(field, "keep-alive") ||
		       FIELD_IS(field, "proxy-connection") || FIELD_IS(field, "http2-settings");
	}
	return true;
}

static int on_value(llhttp_t *parser)
{
	struct http1_reader *reader = reader_of(parser);
	struct buffer *token = &reader->token;
	struct field *field = &reader->field;
	struct head *head = head_of(reader);

	while (token->length && isblank((unsigned char)token->data[token->length - 1]))
		token->length--;
	field->value = take_token(reader, &field->value_length);
	if (!take_hop_field(reader, head, field))
		head_add_field(head, field);
	return reader->error ? STOP : 0;
}

static void remove_named_fields(struct head *head, const char *options)
{
	char *rest, *name;

	if (strcasecmp(options, "keep-alive") == 0)
		return;
	rest = head_copy(head, options, strlen(options));
	while ((name = strsep(&rest, ", \t")))
		if (*name)
			head_remove(head, name);
}

static bool response_has_body(const struct http1_reader *reader, const struct head *head)
{
	return status_allows_body(head->status) &&
	       !streq(reader->leg->exchange->outgoing->method, "HEAD") && head->content_length != 0;
}

static int on_head(llhttp_t *parser)
{
	struct http1_reader *reader = reader_of(parser);
	struct head *head = head_of(reader);
	bool chunked = parser->flags & F_CHUNKED, has_body;

	buffer_clear(&reader->token);
	reader->is_http10 = parser->http_minor == 0;
	if (parser->http_major != 1)
		return reject(reader, "the version is not HTTP/1.x");
	if (chunked != (reader->codings == 1) || parser->content_length > INT64_MAX ||
	    (chunked && (reader->is_http10 || parser->flags & F_CONTENT_LENGTH)))
		return reject(reader, "the length of the body is ambiguous");

	if (parser->flags & F_CONTENT_LENGTH)
		head->content_length = (int64_t)parser->content_length;
	if (reader->connection_options)
		remove_named_fields(head, reader->connection_options);

	if (reader->leg->direction == REQUEST) {
		if (!head->authority && !reader->is_http10)
			return reject(reader, "there is no Host");
		if (!parser->upgrade || reader->is_http10)
			head->upgrade = NULL;
		head->method = llhttp_method_name(parser->method);
		has_body = chunked || head->content_length > 0;
	} else {
		head->status = parser->status_code;
		if (head->status < STATUS_CONTINUE || head->status > STATUS_MAX)
			return reject(reader, "the status is malformed");
		if (head->status != STATUS_SWITCHING_PROTOCOLS)
			head->upgrade = NULL;
		has_body = response_has_body(reader, head);
	}
	head->has_body = has_body;
	if (!has_body)
		parser->flags |= F_SKIPBODY;
	reader->keep_alive = llhttp_should_keep_alive(parser);
	reader->head_done = true;

	leg_got_head(reader->leg);
	if (!reader->leg->exchange)
		return STOP;
	return has_body ? 0 : SKIP_BODY;
}

static int on_body(llhttp_t *parser, const char *data, size_t length)
{
	struct http1_reader *reader = reader_of(parser);

	leg_got_data(reader->leg, data, length);
	return reader->leg->exchange ? 0 : STOP;
}

static int on_complete(llhttp_t *parser)
{
	struct http1_reader *reader = reader_of(parser);

	buffer_clear(&reader->token);
	reader->complete = true;
	return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
	.on_url = on_piece,
	.on_url_complete = on_target,
	.on_status = on_piece,
	.on_status_complete = on_reason,
	.on_header_field = on_piece,
	.on_header_field_complete = on_name,
	.on_header_value = on_piece,
	.on_header_value_complete = on_value,
	.on_headers_complete = on_head,
	.on_body = on_body,
	.on_message_complete = on_complete,
};

void http1_reader_begin(struct http1_reader *reader, struct leg *leg)
{
	http1_reader_clear(reader);
	*reader = (struct http1_reader){ .leg = leg, .error_status = STATUS_BAD_REQUEST };
	llhttp_init(&reader->parser, leg->direction == REQUEST ? HTTP_REQUEST : HTTP_RESPONSE,
		    &settings);
}

void http1_reader_clear(struct http1_reader *reader)
{
	buffer_clear(&reader->token);
}

size_t http1_reader_feed(struct http1_reader *reader, const char *data, size_t length)
{
	llhttp_errno_t result = llhttp_execute(&reader->parser, data, length);

	if (result == HPE_OK)
		return length;
	if (reader->complete)
		return (size_t)(llhttp_get_error_pos(&reader->parser) - data);
	if (!reader->error && reader->leg->exchange)
		reader->error = llhttp_get_error_reason(&reader->parser) ?: "malformed";
	return 0;
}

bool http1_reader_finish(struct http1_reader *reader)
{
	if (reader->head_done && !reader->complete)
		llhttp_finish(&reader->parser);
	return reader->complete;
}
