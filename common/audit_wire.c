// SPDX-License-Identifier: Apache-2.0
#include "common/audit_wire.h"

struct audit_wire audit_wire_header(const struct audit_event *event)
{
	struct audit_wire header = {
		.time_ns = audit_now(),
		.sandbox = event->sandbox,
		.pid = event->pid,
		.port = event->port,
		.version = AUDIT_WIRE_VERSION,
		.kind = (uint8_t)event->kind,
		.verdict = (uint8_t)event->verdict,
		.flags = event->flags,
	};

	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++)
		header.sizes[i] = (uint16_t)MIN(event->texts[i].size, AUDIT_TEXT_MAX);
	return header;
}

size_t audit_wire_size(const struct audit_wire *header)
{
	size_t size = sizeof(*header);

	if (header->version != AUDIT_WIRE_VERSION || header->kind >= AUDIT_KIND_COUNT ||
	    header->verdict >= AUDIT_VERDICT_COUNT)
		return 0;
	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++) {
		if (header->sizes[i] > AUDIT_TEXT_MAX)
			return 0;
		size += header->sizes[i];
	}
	return size;
}

void audit_wire_write(void *out, const struct audit_wire *header, const struct audit_event *event)
{
	out = mempcpy(out, header, sizeof(*header));
	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++)
		if (header->sizes[i])
			out = mempcpy(out, event->texts[i].data, header->sizes[i]);
}

struct audit_event audit_wire_read(const struct audit_wire *header, const char *texts)
{
	struct audit_event event = {
		.sandbox = header->sandbox,
		.kind = header->kind,
		.verdict = header->verdict,
		.flags = header->flags & ~AUDIT_FLAG_COUNT_ONLY,
		.port = header->port,
		.pid = header->pid,
		.time_ns = header->time_ns,
		.count = 1,
	};

	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++) {
		event.texts[i] = audit_bytes(texts, header->sizes[i]);
		texts += header->sizes[i];
	}
	return event;
}

struct audit_event audit_lost_event(uint32_t sandbox, uint64_t count, const char *reason)
{
	return (struct audit_event){
		.sandbox = sandbox,
		.kind = AUDIT_KIND_LOST,
		.verdict = AUDIT_VERDICT_FAILED,
		.reason = audit_string(reason),
		.time_ns = audit_now(),
		.count = count,
	};
}
