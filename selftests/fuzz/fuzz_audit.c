// SPDX-License-Identifier: Apache-2.0
/*
 * The input is read as a stored block's records, and as events from the proxy. Each event comes
 * back from a block as it went in, and prints as one safe line of text and one of JSON.
 */
#include "common/audit_wire.h"
#include "common/json.h"
#include "controller/audit/format.h"
#include "selftests/fuzz/fuzz.h"

static const struct audit_label label = { .sandbox = 1, .name = "box" };

static void check_lines(const struct audit_event *event)
{
	static struct audit_line line;
	AUTO(json_decref) json_t *ocsf = NULL;

	line.size = 0;
	audit_format_text(&line, &label, event);
	require(is_printable(line_string(&line)) && strlen(line.text) == line.size);

	line.size = 0;
	audit_format_ocsf(&line, &label, event, 1);
	require(is_printable(line_string(&line)));
	ocsf = json_loadb(line.text, line.size, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL,
			  NULL);
	require(json_is_object(ocsf));
}

/* Twice, since the second record leaves out what the first had. */
static void check_storing(const struct audit_event *event)
{
	static _Alignas(struct audit_block) char room[AUDIT_BLOCK_MAX];
	struct audit_block *block = (struct audit_block *)room;
	struct audit_cursor writer, reader = {};

	audit_block_begin(block, &label, &writer);
	require(audit_block_add(block, &writer, event) && audit_block_add(block, &writer, event));
	require(audit_block_is_sound(block));
	for (int i = 0; i < 2; i++) {
		require(audit_block_next(block, &reader) == 1);
		require(audit_event_compare(&reader.event, event) == 0);
		require(reader.event.time_ns == event->time_ns &&
			reader.event.count == event->count);
		require(audit_text_equal(reader.event.ancestors, event->ancestors));
	}
	require(audit_block_next(block, &reader) == 0);
}

static void check_event(struct audit_event event)
{
	event.sandbox = label.sandbox;
	check_lines(&event);
	check_storing(&event);
}

static void read_as_block(struct input input)
{
	AUTO(free) struct audit_block *block = must(malloc(sizeof(*block) + input.size));
	struct audit_cursor cursor = {};

	*block = (struct audit_block){ .size = sizeof(*block) + input.size,
				       .record_count = UINT64_MAX,
				       .label = label };
	memcpy(block->records, input.data, input.size);
	while (audit_block_next(block, &cursor) == 1)
		check_event(cursor.event);
	reached_if(cursor.index > 1, "block");
}

static void read_as_wire(struct input input)
{
	struct audit_wire header;

	while (input.size >= sizeof(header)) {
		memcpy(&header, input.data, sizeof(header));
		if (!audit_wire_size(&header) || audit_wire_size(&header) > input.size)
			return;
		reached_if(header.sizes[AUDIT_FIELD_TARGET], "wire");
		check_event(
			audit_wire_read(&header, input_take(&input, audit_wire_size(&header)).data +
							 sizeof(header)));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	read_as_block(INPUT(data, size));
	read_as_wire(INPUT(data, size));
	return 0;
}
