// SPDX-License-Identifier: Apache-2.0
/*
 * What comes out of the WebSocket reader is what went in, however that was cut up, and holds no
 * text message that was not shown whole. The input is a byte of options, the size of each piece,
 * and the frames.
 */
#include "controller/proxy/websocket.h"
#include "selftests/fuzz/fuzz.h"

#define FROM_SERVER 1
#define GATHERS_BINARY 2
#define GATHERED_MAX 300
#define FINAL 0x80
#define MASKED 0x80
#define MASK_SIZE 4

static uint8_t options;
static struct buffer shown;

static bool is_shown(enum websocket_opcode opcode)
{
	return opcode != WEBSOCKET_BINARY || options & GATHERS_BINARY;
}

static void list_message(struct buffer *list, uint8_t opcode, const struct buffer *payload)
{
	buffer_append(list, &opcode, 1);
	buffer_append(list, &payload->length, sizeof(payload->length));
	buffer_append(list, payload->data, payload->length);
}

static enum websocket_status on_begin(UNUSED struct websocket *websocket,
				      enum websocket_opcode opcode, size_t *limit)
{
	*limit = is_shown(opcode) ? GATHERED_MAX : 0;
	return WEBSOCKET_OK;
}

static enum websocket_status on_message(UNUSED struct websocket *websocket,
					enum websocket_opcode opcode, struct buffer *payload)
{
	require(payload->length <= GATHERED_MAX);
	list_message(&shown, opcode, payload);
	return WEBSOCKET_OK;
}

/* Appends a frame's payload. False if the frame is not all there. */
static bool read_payload(struct input *frames, struct buffer *payload)
{
	uint8_t second = input_byte(frames);
	uint64_t length = second & ~MASKED;
	size_t extended = length == 126 ? sizeof(uint16_t) : length == 127 ? sizeof(uint64_t) : 0;
	struct input mask;

	if (frames->size < extended + (second & MASKED ? MASK_SIZE : 0))
		return false;
	if (extended)
		length = input_number(frames, extended);
	mask = second & MASKED ? input_take(frames, MASK_SIZE) : INPUT("\0\0\0", MASK_SIZE);
	if (frames->size < length)
		return false;
	for (size_t i = 0; i < length; i++)
		buffer_append(payload, &(uint8_t){ input_byte(frames) ^ mask.data[i % MASK_SIZE] },
			      1);
	return true;
}

/* Lists the whole messages, as a receiver that checks nothing would see them. */
static void decode(struct input frames, struct buffer *all, struct buffer *to_show)
{
	AUTO(buffer_clear) struct buffer message = {}, control = {};
	uint8_t message_opcode = 0;

	while (frames.size > 1) {
		uint8_t first = input_byte(&frames), opcode = first & 0xf;
		struct buffer *payload = opcode >= WEBSOCKET_CLOSE ? &control : &message;

		if (!read_payload(&frames, payload))
			return;
		if (payload == &message)
			opcode = message_opcode = opcode ?: message_opcode;
		if (!(first & FINAL))
			continue;
		list_message(all, opcode, payload);
		if (to_show && is_shown(opcode))
			list_message(to_show, opcode, payload);
		buffer_clear(payload);
	}
}

static enum websocket_status relay(struct input frames, size_t piece_size, struct buffer *messages)
{
	struct websocket websocket = { !(options & FROM_SERVER), .begin = on_begin,
				       .message = on_message };
	AUTO(buffer_clear) struct buffer out = {}, to_show = {};
	enum websocket_status status = WEBSOCKET_OK;

	while (frames.size && !status) {
		struct input piece = input_take(&frames, piece_size);

		status = websocket_feed(&websocket, piece.data, piece.size, &out);
	}
	decode(INPUT(out.data, out.length), messages, &to_show);
	require(same_bytes(&to_show, &shown));
	websocket_clear(&websocket);
	buffer_clear(&shown);
	return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(buffer_clear) struct buffer sent = {}, whole = {}, pieces = {};
	struct input input = INPUT(data, size);
	enum websocket_status status;

	options = input_byte(&input);
	size = input_byte(&input) ?: 1;
	decode(input, &sent, NULL);
	status = relay(input, SIZE_MAX, &whole);
	require(relay(input, size, &pieces) == status && same_bytes(&whole, &pieces));
	if (status)
		sent.length = MIN(sent.length, whole.length);
	require(same_bytes(&sent, &whole));
	return 0;
}
