/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/websocket.h"

#include <endian.h>
#include <limits.h>
#include <openssl/rand.h>

#define FINAL_BIT 0x80
#define RESERVED_BITS 0x70
#define OPCODE_BITS 0x0f
#define MASKED_BIT 0x80
#define LENGTH_BITS 0x7f
#define LENGTH_IN_16_BITS 126
#define LENGTH_IN_64_BITS 127
#define HEADER_MIN 2
#define MASK_SIZE 4

static size_t extended_length_size(const unsigned char *header)
{
	switch (header[1] & LENGTH_BITS) {
	case LENGTH_IN_16_BITS:
		return sizeof(uint16_t);
	case LENGTH_IN_64_BITS:
		return sizeof(uint64_t);
	default:
		return 0;
	}
}

static bool header_is_complete(const struct websocket *websocket)
{
	const unsigned char *header = websocket->header;

	return websocket->header_length >= HEADER_MIN &&
	       websocket->header_length == HEADER_MIN + extended_length_size(header) +
						   (header[1] & MASKED_BIT ? MASK_SIZE : 0);
}

static enum websocket_opcode frame_opcode(const struct websocket *websocket)
{
	return websocket->header[0] & OPCODE_BITS;
}

static bool is_control_frame(const struct websocket *websocket)
{
	return frame_opcode(websocket) >= WEBSOCKET_CLOSE;
}

static bool is_streamed_frame(const struct websocket *websocket)
{
	return !is_control_frame(websocket) && websocket->limit == 0;
}

static void apply_mask(char *data, size_t length, const unsigned char *mask, uint64_t offset)
{
	unsigned char turned[sizeof(uint64_t)];
	uint64_t wide, word;
	size_t i;

	for (i = 0; i < sizeof(turned); i++)
		turned[i] = mask[(offset + i) % MASK_SIZE];
	memcpy(&wide, turned, sizeof(wide));
	for (i = 0; i + sizeof(word) <= length; i += sizeof(word)) {
		memcpy(&word, data + i, sizeof(word));
		word ^= wide;
		memcpy(data + i, &word, sizeof(word));
	}
	for (; i < length; i++)
		data[i] = (char)(data[i] ^ turned[i % sizeof(turned)]);
}

static void write_frame(const struct websocket *websocket, enum websocket_opcode opcode,
			const char *payload, size_t length, struct buffer *out)
{
	unsigned char header[HEADER_MIN] = { FINAL_BIT | opcode };
	unsigned char mask[MASK_SIZE];
	uint64_t extended = htobe64(length);
	size_t extended_size;

	header[1] = length > UINT16_MAX ? LENGTH_IN_64_BITS : MIN(length, LENGTH_IN_16_BITS);
	header[1] |= websocket->from_client ? MASKED_BIT : 0;
	extended_size = extended_length_size(header);
	buffer_append(out, header, sizeof(header));
	buffer_append(out, (char *)(&extended + 1) - extended_size, extended_size);

	if (websocket->from_client) {
		must(RAND_bytes(mask, sizeof(mask)) == 1 ? mask : NULL);
		buffer_append(out, mask, sizeof(mask));
	}
	buffer_append(out, payload, length);
	if (websocket->from_client)
		apply_mask(out->data + out->length - length, length, mask, 0);
}

static bool frame_is_valid(const struct websocket *websocket)
{
	const unsigned char *header = websocket->header;
	enum websocket_opcode opcode = frame_opcode(websocket);

	if (header[0] & RESERVED_BITS || !!(header[1] & MASKED_BIT) != websocket->from_client ||
	    websocket->payload_length > INT64_MAX)
		return false;
	if (is_control_frame(websocket))
		return opcode <= WEBSOCKET_PONG && header[0] & FINAL_BIT &&
		       websocket->payload_length <= WEBSOCKET_CONTROL_MAX;
	if (websocket->message_opcode != WEBSOCKET_CONTINUATION)
		return opcode == WEBSOCKET_CONTINUATION;
	return opcode == WEBSOCKET_TEXT || opcode == WEBSOCKET_BINARY;
}

static enum websocket_status begin_frame(struct websocket *websocket, struct buffer *out)
{
	size_t extended_size = extended_length_size(websocket->header);

	websocket->payload_read = 0;
	websocket->payload_length = extended_size ? 0 : websocket->header[1] & LENGTH_BITS;
	for (size_t i = 0; i < extended_size; i++)
		websocket->payload_length =
			websocket->payload_length << CHAR_BIT | websocket->header[HEADER_MIN + i];
	if (!frame_is_valid(websocket))
		return WEBSOCKET_PROTOCOL_ERROR;

	if (!is_control_frame(websocket) && frame_opcode(websocket) != WEBSOCKET_CONTINUATION) {
		enum websocket_status status;

		websocket->message_opcode = frame_opcode(websocket);
		websocket->limit = 0;
		status = websocket->begin(websocket, websocket->message_opcode, &websocket->limit);
		if (status)
			return status;
	}

	if (is_streamed_frame(websocket))
		buffer_append(out, websocket->header, websocket->header_length);
	else if (!is_control_frame(websocket) &&
		 websocket->payload_length > websocket->limit - websocket->gathered.length)
		return WEBSOCKET_TOO_BIG;
	websocket->in_payload = true;
	return WEBSOCKET_OK;
}

static void take_payload(struct websocket *websocket, const char *data, size_t length,
			 struct buffer *out)
{
	if (is_streamed_frame(websocket)) {
		buffer_append(out, data, length);
	} else {
		struct buffer *into =
			is_control_frame(websocket) ? &websocket->control : &websocket->gathered;

		buffer_append(into, data, length);
		if (websocket->from_client)
			apply_mask(into->data + into->length - length, length,
				   websocket->header + websocket->header_length - MASK_SIZE,
				   websocket->payload_read);
	}
	websocket->payload_read += length;
}

static enum websocket_status deliver(struct websocket *websocket, enum websocket_opcode opcode,
				     struct buffer *payload, struct buffer *out)
{
	enum websocket_status status = websocket->message(websocket, opcode, payload);
	size_t limit = opcode >= WEBSOCKET_CLOSE ? WEBSOCKET_CONTROL_MAX : SIZE_MAX;

	if (!status)
		write_frame(websocket, opcode, payload->data, MIN(payload->length, limit), out);
	buffer_clear(payload);
	return status;
}

static enum websocket_status end_frame(struct websocket *websocket, struct buffer *out)
{
	enum websocket_opcode opcode = websocket->message_opcode;

	websocket->in_payload = false;
	websocket->header_length = 0;
	if (is_control_frame(websocket))
		return deliver(websocket, frame_opcode(websocket), &websocket->control, out);
	if (!(websocket->header[0] & FINAL_BIT))
		return WEBSOCKET_OK;
	websocket->message_opcode = WEBSOCKET_CONTINUATION;
	return websocket->limit ? deliver(websocket, opcode, &websocket->gathered, out)
				: WEBSOCKET_OK;
}

enum websocket_status websocket_feed(struct websocket *websocket, const char *data, size_t length,
				     struct buffer *out)
{
	enum websocket_status status = WEBSOCKET_OK;

	while (length > 0 && !status) {
		size_t taken = 1;

		if (websocket->in_payload) {
			taken = MIN(length, websocket->payload_length - websocket->payload_read);
			take_payload(websocket, data, taken, out);
		} else {
			websocket->header[websocket->header_length++] = *data;
			if (header_is_complete(websocket))
				status = begin_frame(websocket, out);
		}
		if (websocket->in_payload && websocket->payload_read == websocket->payload_length)
			status = end_frame(websocket, out);
		data += taken;
		length -= taken;
	}
	return status;
}

bool websocket_write_close(const struct websocket *websocket, enum websocket_status status,
			   const char *reason, struct buffer *out)
{
	char payload[WEBSOCKET_CONTROL_MAX] = { (char)(status >> CHAR_BIT), (char)status };
	size_t length = sizeof(uint16_t);

	if (websocket->in_payload && is_streamed_frame(websocket))
		return false;
	/* The reason must be UTF-8 wherever it is cut. */
	for (; *reason && length < sizeof(payload); reason++)
		payload[length++] = (char)(*reason >= ' ' && *reason <= '~' ? *reason : '?');
	write_frame(websocket, WEBSOCKET_CLOSE, payload, length, out);
	return true;
}

void websocket_clear(struct websocket *websocket)
{
	buffer_clear(&websocket->gathered);
	buffer_clear(&websocket->control);
}
