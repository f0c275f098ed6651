/* SPDX-License-Identifier: Apache-2.0 */
/* Gives the placeholder back wherever a response from a provider's host repeats a secret. */
#include "controller/proxy/company.h"
#include "controller/proxy/echo.h"
#include "controller/proxy/encoding.h"
#include "controller/proxy/filter_stages.h"

#define ZLIB_CONST
#include <zlib.h>

/* Text up to this size is gathered, so that it still has a Content-Length. */
#define GATHERED_MAX (256 << 10)
#define INFLATED_PIECE (16U << 10)
/* What one read may expand to. Nothing slows the upstream until the read is done. */
#define INFLATED_BURST_MAX (32U << 20)
#define GZIP_OR_ZLIB (MAX_WBITS + 32)
#define GRPC_PREFIX_SIZE 5
#define GRPC_COMPRESSED 0x01
#define LOGIN_PLACEHOLDER "[LOGIN]"

enum body_form {
	BODY_UNREAD, /* Also WebSocket frames, which have a filter of their own. */
	BODY_PLAIN,
	BODY_COMPRESSED,
	BODY_GRPC,
	BODY_TUNNEL,
};

struct scrub {
	struct filter filter;
	struct keyring *keyring;
	struct echoes *own_echoes; /* Once there are more than the keyring's. */
	struct scrubber scrubber;
	bool passes_encoded;
	bool asked_for_websocket;
	enum body_form form;
	z_stream *inflater;
	bool inside_member; /* Of the compressed stream. */
	size_t grpc_prefix_read;
	uint32_t grpc_remaining;
};

const struct echoes *scrub_echoes(const struct scrub *scrub)
{
	return scrub->scrubber.echoes;
}

static struct echoes *own_echoes(struct scrub *scrub)
{
	if (!scrub->own_echoes) {
		scrub->scrubber.echoes = scrub->own_echoes = echoes_new();
		if (scrub->keyring)
			echoes_merge(scrub->own_echoes, scrub->keyring->echoes);
	}
	return scrub->own_echoes;
}

void scrub_add_exact(struct scrub *scrub, const char *text, const char *replacement)
{
	echoes_add_exact(own_echoes(scrub), text, replacement);
}

static const char *scrubbed(const struct scrub *scrub, struct head *head, const char *text)
{
	AUTO(buffer_clear) struct buffer copy = { 0 };

	if (!text || !echoes_occur(scrub_echoes(scrub), text, strlen(text)))
		return text;
	append_text(&copy, text);
	echoes_scrub(scrub_echoes(scrub), &copy, false);
	return head_copy(head, copy.data, copy.length);
}

static void scrub_head(const struct scrub *scrub, struct head *head)
{
	uint32_t kept = 0;

	head->reason = scrubbed(scrub, head, head->reason);
	head->upgrade = scrubbed(scrub, head, head->upgrade);
	for (uint32_t i = 0; i < head->field_count; i++) {
		struct field field = head->fields[i];

		field_set_value(&field, scrubbed(scrub, head, field.value));
		if (!echoes_occur(scrub_echoes(scrub), field.name, field.name_length))
			head->fields[kept++] = field;
	}
	head->field_count = kept;
}

static void pass_scrubbed(struct scrub *scrub, const char *data, size_t length, bool flush)
{
	AUTO(buffer_clear) struct buffer out = { 0 };

	buffer_reserve(&out, scrub->scrubber.held.length + length);
	scrubber_feed(&scrub->scrubber, data, length, &out);
	if (flush)
		scrubber_flush(&scrub->scrubber, &out);
	if (out.length)
		filter_pass_data(&scrub->filter, RESPONSE, out.data, out.length);
}

static void refuse_unreadable(struct scrub *scrub, const char *why)
{
	refuse_request(scrub->filter.exchange, STATUS_BAD_GATEWAY, "response_unreadable",
		       "the response %s, so it cannot be checked for secrets", why);
}

static void pass_inflated(struct scrub *scrub, const char *data, size_t length)
{
	z_stream *stream = scrub->inflater;
	char piece[INFLATED_PIECE];
	size_t burst = 0;

	stream->next_in = (const Bytef *)data;
	stream->avail_in = (uInt)length;
	do {
		int result;

		stream->next_out = (Bytef *)piece;
		stream->avail_out = sizeof(piece);
		result = inflate(stream, Z_SYNC_FLUSH);
		if (result == Z_BUF_ERROR)
			return;
		burst += sizeof(piece) - stream->avail_out;
		if ((result != Z_OK && result != Z_STREAM_END) || burst > INFLATED_BURST_MAX) {
			refuse_unreadable(scrub, "does not decompress within bounds");
			return;
		}
		pass_scrubbed(scrub, piece, sizeof(piece) - stream->avail_out, false);
		scrub->inside_member = result != Z_STREAM_END;
		if (!scrub->inside_member)
			inflateReset(stream);
	} while (stream->avail_in > 0 || stream->avail_out == 0);
}

/* The peer may be waiting for a message's last byte, so nothing is held beyond it. */
static void pass_grpc(struct scrub *scrub, const char *data, size_t length)
{
	while (length > 0) {
		size_t taken = 0, payload;
		bool ends;

		if (scrub->grpc_prefix_read == 0 && data[0] & GRPC_COMPRESSED) {
			refuse_unreadable(scrub, "has a compressed message");
			return;
		}
		for (; taken < length && scrub->grpc_prefix_read < GRPC_PREFIX_SIZE; taken++)
			if (scrub->grpc_prefix_read++ > 0)
				scrub->grpc_remaining = scrub->grpc_remaining << CHAR_BIT |
							(unsigned char)data[taken];
		payload = MIN(length - taken, scrub->grpc_remaining);
		scrub->grpc_remaining -= payload;
		ends = scrub->grpc_prefix_read == GRPC_PREFIX_SIZE && scrub->grpc_remaining == 0;
		if (ends)
			scrub->grpc_prefix_read = 0;

		pass_scrubbed(scrub, data, taken + payload, ends);
		data += taken + payload;
		length -= taken + payload;
	}
}

static bool start_inflating(struct scrub *scrub, struct head *head)
{
	const char *coding = head_value(head, "content-encoding");

	if (head_count(head, "content-encoding") != 1 || head->status == STATUS_PARTIAL_CONTENT ||
	    (strcasecmp(coding, "gzip") != 0 && strcasecmp(coding, "deflate") != 0))
		return false;
	scrub->inflater = NEW(z_stream);
	head_remove(head, "content-encoding");
	head->content_length = LENGTH_UNKNOWN;
	return inflateInit2(scrub->inflater, GZIP_OR_ZLIB) == Z_OK;
}

static enum body_form form_of(const struct scrub *scrub, const struct head *head, enum media media)
{
	if (head->status == STATUS_SWITCHING_PROTOCOLS)
		return scrub->asked_for_websocket ? BODY_UNREAD : BODY_TUNNEL;
	if (!head->has_body)
		return BODY_UNREAD;
	if (media_is_encoded(head))
		return scrub->passes_encoded && head->status < STATUS_MULTIPLE_CHOICES
			       ? BODY_UNREAD
			       : BODY_COMPRESSED;
	return media == MEDIA_GRPC ? BODY_GRPC : BODY_PLAIN;
}

static void on_response(struct scrub *scrub, struct head *head)
{
	enum media media = media_of(head);

	scrub_head(scrub, head);
	scrub->form = form_of(scrub, head, media);
	/* Binary formats and ranges count their bytes. */
	scrub->scrubber.keeps_length = media == MEDIA_OTHER || media == MEDIA_GRPC ||
				       head->status == STATUS_PARTIAL_CONTENT ||
				       scrub->form == BODY_TUNNEL;

	if (scrub->form == BODY_COMPRESSED && !start_inflating(scrub, head)) {
		refuse_unreadable(scrub, "has a Content-Encoding that was not asked for");
		return;
	}
	if (scrub->form == BODY_PLAIN && !scrub->scrubber.keeps_length) {
		if (head->content_length != LENGTH_UNKNOWN &&
		    head->content_length <= GATHERED_MAX) {
			filter_collect(&scrub->filter, RESPONSE, head, GATHERED_MAX);
			return;
		}
		head->content_length = LENGTH_UNKNOWN;
	}
	filter_pass_head(&scrub->filter, RESPONSE, head);
}

static void on_head(struct filter *filter, enum direction direction, struct head *head)
{
	struct scrub *scrub = CONTAINER_OF(filter, struct scrub, filter);

	if (direction == RESPONSE) {
		on_response(scrub, head);
		return;
	}
	scrub->asked_for_websocket = head->upgrade && strcasecmp(head->upgrade, "websocket") == 0;
	head_set(head, "accept-encoding", "identity");
	head_remove(head, "grpc-accept-encoding");
	head_remove(head, "connect-accept-encoding");
	filter_pass_head(filter, direction, head);
}

static void on_collected(struct filter *filter, UNUSED enum direction direction,
			 UNUSED struct head *head, struct buffer *body, bool whole)
{
	struct scrub *scrub = CONTAINER_OF(filter, struct scrub, filter);

	if (whole)
		echoes_scrub(scrub_echoes(scrub), body, false);
	else
		refuse_unreadable(scrub, "is longer than it says");
}

static void on_data(struct filter *filter, enum direction direction, const char *data,
		    size_t length)
{
	struct scrub *scrub = CONTAINER_OF(filter, struct scrub, filter);

	if (direction == REQUEST || scrub->form == BODY_UNREAD)
		filter_pass_data(filter, direction, data, length);
	else if (scrub->form == BODY_COMPRESSED)
		pass_inflated(scrub, data, length);
	else if (scrub->form == BODY_GRPC)
		pass_grpc(scrub, data, length);
	else
		pass_scrubbed(scrub, data, length, scrub->form == BODY_TUNNEL);
}

static void on_end(struct filter *filter, enum direction direction, struct head *trailers)
{
	struct scrub *scrub = CONTAINER_OF(filter, struct scrub, filter);

	if (direction == RESPONSE) {
		if (scrub->inside_member) {
			refuse_unreadable(scrub, "ends inside its compressed data");
			return;
		}
		pass_scrubbed(scrub, "", 0, true);
		if (trailers)
			scrub_head(scrub, trailers);
	}
	filter_pass_end(filter, direction, trailers);
}

static void on_reloaded(struct filter *filter)
{
	struct scrub *scrub = CONTAINER_OF(filter, struct scrub, filter);
	const struct keyring *keyring = exchange_keyring(filter->exchange);

	if (keyring && !(scrub->keyring && json_equal(keyring->document, scrub->keyring->document)))
		echoes_merge(own_echoes(scrub), keyring->echoes);
}

static void on_destroy(struct filter *filter)
{
	struct scrub *scrub = CONTAINER_OF(filter, struct scrub, filter);

	if (scrub->inflater)
		inflateEnd(scrub->inflater);
	free(scrub->inflater);
	buffer_clear(&scrub->scrubber.held);
	echoes_free(scrub->own_echoes);
	keyring_unref(scrub->keyring);
}

/* A company proxy quotes the request, login and all, in its error pages and in answer to TRACE. */
bool exchange_carries_login(const struct exchange *exchange)
{
	const struct session *session = exchange_session(exchange);

	return company_plain_login() &&
	       !(session->route ? session->route->destination.tls : session->destination.tls);
}

struct scrub *scrub_install(struct exchange *exchange, bool passes_encoded)
{
	static const struct filter_ops ops = {
		.head = on_head,
		.data = on_data,
		.end = on_end,
		.collected = on_collected,
		.reloaded = on_reloaded,
		.destroy = on_destroy,
	};
	struct scrub *scrub = ADD_FILTER(exchange, struct scrub, &ops);

	scrub->keyring = keyring_ref(exchange_keyring(exchange));
	scrub->scrubber.echoes = scrub->keyring ? scrub->keyring->echoes : NULL;
	if (exchange_carries_login(exchange))
		echoes_add_secret(own_echoes(scrub), company_plain_login(), LOGIN_PLACEHOLDER);
	scrub->passes_encoded = passes_encoded;
	return scrub;
}
