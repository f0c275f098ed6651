/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/http1_writer.h"

#include "controller/proxy/status.h"

#define PUT_LITERAL(text, literal) buffer_append(text, literal, sizeof(literal) - 1)

static void put(struct buffer *text, const char *string)
{
	buffer_append(text, string, strlen(string));
}

static void put_number(struct buffer *text, uint64_t number)
{
	char digits[DECIMAL_TEXT_SIZE];

	put(text, decimal_text(number, digits));
}

static void put_fields(struct buffer *text, const struct head *head)
{
	for (uint32_t i = 0; i < head->field_count; i++) {
		const struct field *field = &head->fields[i];
		size_t size = field->name_length + field->value_length + strlen(": \r\n");
		char *out = buffer_reserve(text, size);

		out = mempcpy(out, field->name, field->name_length);
		out = mempcpy(out, ": ", strlen(": "));
		out = mempcpy(out, field->value, field->value_length);
		mempcpy(out, "\r\n", strlen("\r\n"));
		text->length += size;
	}
}

static void send_text(struct http1_writer *writer, struct buffer *text)
{
	PUT_LITERAL(text, "\r\n");
	wire_write(writer->wire, text->data, text->length);
	buffer_clear(text);
}

static void finish_head(struct http1_writer *writer, struct buffer *text, const struct head *head,
			int64_t stated_length)
{
	put_fields(text, head);
	if (writer->framing == FRAMING_CHUNKS) {
		PUT_LITERAL(text, "Transfer-Encoding: chunked\r\n");
	} else if (stated_length != LENGTH_UNKNOWN) {
		PUT_LITERAL(text, "Content-Length: ");
		put_number(text, (uint64_t)stated_length);
		PUT_LITERAL(text, "\r\n");
	}
	if (head->upgrade) {
		PUT_LITERAL(text, "Connection: Upgrade\r\nUpgrade: ");
		put(text, head->upgrade);
		PUT_LITERAL(text, "\r\n");
	}
	send_text(writer, text);
	writer->remaining = head->content_length;
	writer->complete = false;
}

static enum framing framing_of(const struct head *head)
{
	if (!head->has_body)
		return FRAMING_NONE;
	return head->content_length == LENGTH_UNKNOWN ? FRAMING_CHUNKS : FRAMING_LENGTH;
}

bool method_takes_body(const char *method)
{
	return streq(method, "POST") || streq(method, "PUT") || streq(method, "PATCH");
}

void http1_write_request(struct http1_writer *writer, const struct head *head, bool keep_alive,
			 const char *forward_fields)
{
	int64_t stated_length = head->content_length;
	struct buffer text = {};

	put(&text, head->method);
	PUT_LITERAL(&text, " ");
	if (forward_fields) {
		PUT_LITERAL(&text, "http://");
		put(&text, head->authority);
	}
	put(&text, head->path);
	if (head->query) {
		PUT_LITERAL(&text, "?");
		put(&text, head->query);
	}
	PUT_LITERAL(&text, " HTTP/1.1\r\nHost: ");
	put(&text, head->authority);
	PUT_LITERAL(&text, "\r\n");
	if (forward_fields)
		put(&text, forward_fields);
	if (head->accepts_trailers)
		PUT_LITERAL(&text, "TE: trailers\r\nConnection: TE\r\n");
	if (!keep_alive)
		PUT_LITERAL(&text, "Connection: close\r\n");

	writer->framing = framing_of(head);
	if (!head->has_body && (stated_length != LENGTH_UNKNOWN || method_takes_body(head->method)))
		stated_length = 0;
	finish_head(writer, &text, head, stated_length);
}

/* HTTP/2 has no reason phrase, yet some clients show it as the whole message. */
static const char *usual_reason(unsigned int status)
{
	switch (status) {
	case STATUS_CONTINUE:
		return "Continue";
	case STATUS_OK:
		return "OK";
	case STATUS_BAD_REQUEST:
		return "Bad Request";
	case STATUS_UNAUTHORIZED:
		return "Unauthorized";
	case STATUS_FORBIDDEN:
		return "Forbidden";
	case STATUS_NOT_FOUND:
		return "Not Found";
	case STATUS_BAD_GATEWAY:
		return "Bad Gateway";
	default:
		return "Status";
	}
}

void http1_write_response(struct http1_writer *writer, const struct head *head,
			  struct http1_terms *terms)
{
	int64_t stated_length = head->content_length;
	struct buffer text = {};

	writer->framing = framing_of(head);
	if (head->status == STATUS_SWITCHING_PROTOCOLS) {
		writer->framing = FRAMING_CLOSE;
		stated_length = LENGTH_UNKNOWN;
	} else if (terms->asked_head || !status_allows_body(head->status)) {
		writer->framing = FRAMING_NONE;
	} else if (writer->framing == FRAMING_NONE) {
		stated_length = 0;
	} else if (writer->framing == FRAMING_CHUNKS && terms->is_http10) {
		writer->framing = FRAMING_CLOSE;
	}
	terms->keep_alive &= writer->framing != FRAMING_CLOSE;

	PUT_LITERAL(&text, "HTTP/1.1 ");
	put_number(&text, head->status);
	PUT_LITERAL(&text, " ");
	put(&text, head->reason ?: usual_reason(head->status));
	PUT_LITERAL(&text, "\r\n");
	if (head->status >= STATUS_OK && !terms->keep_alive)
		PUT_LITERAL(&text, "Connection: close\r\n");
	else if (terms->is_http10)
		PUT_LITERAL(&text, "Connection: keep-alive\r\n");
	finish_head(writer, &text, head, stated_length);
}

bool http1_write_data(struct http1_writer *writer, const char *data, size_t length)
{
	char size[sizeof("ffffffffffffffff\r\n")];

	if (writer->framing == FRAMING_NONE ||
	    (writer->framing == FRAMING_LENGTH && (int64_t)length > writer->remaining))
		return false;

	if (writer->framing == FRAMING_LENGTH)
		writer->remaining -= (int64_t)length;
	if (writer->framing == FRAMING_CHUNKS)
		wire_write(writer->wire, size,
			   (size_t)snprintf(size, sizeof(size), "%zx\r\n", length));
	wire_write(writer->wire, data, length);
	if (writer->framing == FRAMING_CHUNKS)
		wire_write(writer->wire, "\r\n", strlen("\r\n"));
	return true;
}

bool http1_write_end(struct http1_writer *writer, const struct head *trailers)
{
	struct buffer text = {};

	if (writer->framing == FRAMING_LENGTH && writer->remaining)
		return false;

	if (writer->framing == FRAMING_CLOSE)
		wire_shutdown(writer->wire);
	if (writer->framing == FRAMING_CHUNKS) {
		PUT_LITERAL(&text, "0\r\n");
		if (trailers)
			put_fields(&text, trailers);
		send_text(writer, &text);
	}
	writer->complete = true;
	return true;
}
