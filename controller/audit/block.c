// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/block.h"

#include <stdalign.h>

/* A record is these numbers in LEB128, then the size and bytes of each text that changed. */
enum number {
	NUMBER_CHANGED_TEXTS,
	NUMBER_KIND,
	NUMBER_VERDICT,
	NUMBER_ORIGIN,
	NUMBER_FLAGS,
	NUMBER_PORT,
	NUMBER_PID,
	NUMBER_TIME_STEP,
	NUMBER_REPEATS,
	NUMBER_SPAN,
	NUMBER_COUNT,
};

#define LEB128_MAX 10
#define LEB128_MORE 0x80U
#define LEB128_BITS 7
#define RECORD_MAX (NUMBER_COUNT * LEB128_MAX + AUDIT_FIELD_COUNT * (LEB128_MAX + AUDIT_TEXT_MAX))
_Static_assert(sizeof(struct audit_block) + RECORD_MAX < AUDIT_BLOCK_MAX, "any record fits");

static uint8_t *put_number(uint8_t *out, uint64_t value)
{
	for (; value >= LEB128_MORE; value >>= LEB128_BITS)
		*out++ = (uint8_t)(value | LEB128_MORE);
	*out++ = (uint8_t)value;
	return out;
}

static bool get_number(const uint8_t **in, const uint8_t *end, uint64_t *ret_value)
{
	uint64_t value = 0;

	for (unsigned int i = 0; i < LEB128_MAX && *in < end; i++) {
		uint8_t byte = *(*in)++;

		value |= (uint64_t)(byte & ~LEB128_MORE) << (i * LEB128_BITS);
		if (!(byte & LEB128_MORE)) {
			*ret_value = value;
			return true;
		}
	}
	return false;
}

void audit_block_begin(struct audit_block *block, const struct audit_label *label,
		       struct audit_cursor *cursor)
{
	*block = (struct audit_block){
		.magic = AUDIT_BLOCK_MAGIC,
		.size = sizeof(*block),
		.label = *label,
	};
	*cursor = (struct audit_cursor){ 0 };
}

size_t audit_block_add(struct audit_block *block, struct audit_cursor *cursor,
		       const struct audit_event *event)
{
	uint8_t *start = block->records + cursor->offset, *out = start;
	uint64_t numbers[NUMBER_COUNT] = {
		[NUMBER_KIND] = event->kind,
		[NUMBER_VERDICT] = event->verdict,
		[NUMBER_ORIGIN] = event->origin,
		[NUMBER_FLAGS] = event->flags,
		[NUMBER_PORT] = event->port,
		[NUMBER_PID] = event->pid,
		[NUMBER_TIME_STEP] = cursor->index ? event->time_ns - cursor->event.time_ns : 0,
		[NUMBER_REPEATS] = event->count - 1,
		[NUMBER_SPAN] = event->span_ns,
	};

	if (block->size + RECORD_MAX + alignof(struct audit_block) > AUDIT_BLOCK_MAX)
		return 0;

	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++)
		if (!audit_text_equal(event->texts[i], cursor->event.texts[i]))
			numbers[NUMBER_CHANGED_TEXTS] |= 1U << i;
	for (size_t i = 0; i < NUMBER_COUNT; i++)
		out = put_number(out, numbers[i]);
	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++)
		if (numbers[NUMBER_CHANGED_TEXTS] & 1U << i)
			out = mempcpy(put_number(out, event->texts[i].size),
				      event->texts[i].data ?: "", event->texts[i].size);
	memset(out, 0, alignof(struct audit_block));

	if (!cursor->index)
		block->first_ns = event->time_ns;
	block->last_ns = MAX(block->last_ns, event->time_ns + event->span_ns);
	block->record_count = ++cursor->index;
	cursor->offset += (size_t)(out - start);
	cursor->event = *event;
	block->size = roundup(sizeof(*block) + cursor->offset, alignof(struct audit_block));
	return (size_t)(out - start);
}

bool audit_block_is_sound(const struct audit_block *block)
{
	return block->magic == AUDIT_BLOCK_MAGIC && block->size >= sizeof(*block) &&
	       block->size <= AUDIT_BLOCK_MAX && block->size % alignof(struct audit_block) == 0 &&
	       block->label.name[AUDIT_NAME_SIZE - 1] == '\0';
}

int audit_block_next(const struct audit_block *block, struct audit_cursor *cursor)
{
	const uint8_t *in = block->records + cursor->offset;
	const uint8_t *end = (const uint8_t *)block + block->size;
	struct audit_event *event = &cursor->event;
	uint64_t numbers[NUMBER_COUNT], size;

	if (cursor->index == block->record_count)
		return 0;
	for (size_t i = 0; i < NUMBER_COUNT; i++)
		if (!get_number(&in, end, &numbers[i]))
			return -EBADMSG;
	if (numbers[NUMBER_KIND] >= AUDIT_KIND_COUNT ||
	    numbers[NUMBER_VERDICT] >= AUDIT_VERDICT_COUNT ||
	    numbers[NUMBER_ORIGIN] >= AUDIT_ORIGIN_COUNT)
		return -EBADMSG;

	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++) {
		if (!(numbers[NUMBER_CHANGED_TEXTS] & 1U << i))
			continue;
		if (!get_number(&in, end, &size) || size > AUDIT_TEXT_MAX ||
		    size > (size_t)(end - in))
			return -EBADMSG;
		event->texts[i] = audit_bytes(in, size);
		in += size;
	}

	event->sandbox = block->label.sandbox;
	event->kind = (enum audit_kind)numbers[NUMBER_KIND];
	event->verdict = (enum audit_verdict)numbers[NUMBER_VERDICT];
	event->origin = (enum audit_origin)numbers[NUMBER_ORIGIN];
	event->flags = (uint8_t)numbers[NUMBER_FLAGS];
	event->port = (uint16_t)numbers[NUMBER_PORT];
	event->pid = (uint32_t)numbers[NUMBER_PID];
	event->time_ns =
		cursor->index ? event->time_ns + numbers[NUMBER_TIME_STEP] : block->first_ns;
	event->count = numbers[NUMBER_REPEATS] + 1;
	event->span_ns = numbers[NUMBER_SPAN];
	cursor->offset = (size_t)(in - block->records);
	cursor->index++;
	return 1;
}
