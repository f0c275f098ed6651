/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/encoding.h"
#include "controller/proxy/websocket.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BYTES(literal) literal, sizeof(literal) - 1
#define TEXT_LIMIT 100000

static struct buffer messages, out;

static enum websocket_status gather_text(UNUSED struct websocket *websocket,
					 enum websocket_opcode opcode, size_t *limit)
{
	*limit = opcode == WEBSOCKET_TEXT ? TEXT_LIMIT : 0;
	return WEBSOCKET_OK;
}

static enum websocket_status record(UNUSED struct websocket *websocket,
				    UNUSED enum websocket_opcode opcode, struct buffer *payload)
{
	buffer_append(&messages, payload->data, payload->length);
	append_text(&messages, "|");
	return streq(buffer_text(payload), "no") ? WEBSOCKET_POLICY_VIOLATION : WEBSOCKET_OK;
}

static int clear(UNUSED void **state)
{
	buffer_clear(&messages);
	buffer_clear(&out);
	return 0;
}

static enum websocket_status feed(bool from_client, const char *data, size_t length, size_t step)
{
	struct websocket websocket = { from_client, gather_text, .message = record };
	enum websocket_status status = WEBSOCKET_OK;

	clear(NULL);
	for (size_t at = 0; at < length && !status; at += step)
		status = websocket_feed(&websocket, data + at, MIN(step, length - at), &out);
	websocket_clear(&websocket);
	return status;
}

static void fragments_are_joined_around_control_frames(UNUSED void **state)
{
	for (size_t step = 1; step < 20; step++) {
		assert_int_equal(
			feed(false, BYTES("\x01\x03Hel\x89\x01p\x00\x00\x80\x02lo\x81\x00"), step),
			0);
		assert_string_equal(buffer_text(&messages), "p|Hello||");
		assert_memory_equal(out.data, "\x89\x01p\x81\x05Hello\x81\x00", 12);
	}
}

static void client_frames_are_unmasked_and_masked_again(UNUSED void **state)
{
	for (size_t step = 1; step < 12; step++) {
		AUTO(buffer_clear) struct buffer forwarded = { 0 };

		assert_int_equal(
			feed(true, BYTES("\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58"), step), 0);
		assert_string_equal(buffer_text(&messages), "Hello|");
		buffer_swap(&forwarded, &out);
		assert_int_equal(feed(true, forwarded.data, forwarded.length, 1), 0);
		assert_string_equal(buffer_text(&messages), "Hello|");
	}
}

static void each_form_of_length_survives(UNUSED void **state)
{
	static const struct {
		const char *header;
		size_t header_length, length;
	} cases[] = {
		{ BYTES("\x81\x7d"), 125 },
		{ BYTES("\x81\x7e\x00\x7e"), 126 },
		{ BYTES("\x81\x7e\xff\xff"), 65535 },
		{ BYTES("\x81\x7f\0\0\0\0\0\x01\0\0"), 65536 },
		{ BYTES("\x82\x7f\0\0\0\0\0\x10\0\0"), 1 << 20 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(buffer_clear) struct buffer frame = { 0 };

		buffer_append(&frame, cases[i].header, cases[i].header_length);
		memset(buffer_reserve(&frame, cases[i].length), 'x', cases[i].length);
		frame.length += cases[i].length;
		assert_int_equal(feed(false, frame.data, frame.length, 1000), 0);
		assert_int_equal(out.length, frame.length);
		assert_memory_equal(out.data, frame.data, frame.length);
	}
}

static void bad_frames_forward_nothing(UNUSED void **state)
{
	static const struct {
		const char *bytes;
		size_t length;
		enum websocket_status status;
	} cases[] = {
		{ BYTES("\xc1\x01x"), WEBSOCKET_PROTOCOL_ERROR },	   /* compressed */
		{ BYTES("\x80\x01x"), WEBSOCKET_PROTOCOL_ERROR },	   /* continues nothing */
		{ BYTES("\x01\x01x\x82\x01y"), WEBSOCKET_PROTOCOL_ERROR }, /* interleaved */
		{ BYTES("\x83\x00"), WEBSOCKET_PROTOCOL_ERROR },
		{ BYTES("\x8b\x00"), WEBSOCKET_PROTOCOL_ERROR },
		{ BYTES("\x09\x00"), WEBSOCKET_PROTOCOL_ERROR },
		{ BYTES("\x89\x7e\x00\x7e"), WEBSOCKET_PROTOCOL_ERROR },
		{ BYTES("\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"), WEBSOCKET_PROTOCOL_ERROR },
		{ BYTES("\x81\x7f\x7f\xff\xff\xff\xff\xff\xff\xff"), WEBSOCKET_TOO_BIG },
		{ BYTES("\x01\x01n\x80\x01o"), WEBSOCKET_POLICY_VIOLATION },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(feed(false, cases[i].bytes, cases[i].length, 1), cases[i].status);
		assert_int_equal(out.length, 0);
	}
	assert_int_equal(feed(true, BYTES("\x81\x01x"), 1), WEBSOCKET_PROTOCOL_ERROR);
}

static void a_close_frame_never_lands_inside_another(UNUSED void **state)
{
	struct websocket websocket = { false, gather_text, .message = record };

	websocket_feed(&websocket, BYTES("\x82\x02x"), &out);
	assert_false(websocket_write_close(&websocket, WEBSOCKET_POLICY_VIOLATION, "why", &out));
	websocket_feed(&websocket, BYTES("y"), &out);
	assert_true(websocket_write_close(&websocket, WEBSOCKET_POLICY_VIOLATION, "why", &out));
	assert_string_equal(buffer_text(&out), "\x82\x02xy\x88\x05\x03\xf0why");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(fragments_are_joined_around_control_frames, clear),
		cmocka_unit_test_teardown(client_frames_are_unmasked_and_masked_again, clear),
		cmocka_unit_test_teardown(each_form_of_length_survives, clear),
		cmocka_unit_test_teardown(bad_frames_forward_nothing, clear),
		cmocka_unit_test_teardown(a_close_frame_never_lands_inside_another, clear),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
