// SPDX-License-Identifier: Apache-2.0
#include "common/audit_inbox.h"

#include "common/audit_wire.h"

#include <limits.h>
#include <sys/ioctl.h>

/* Only a write of at most PIPE_BUF is never interleaved with another monitor's. */
static size_t cut_to_fit(struct audit_wire *header)
{
	while (audit_wire_size(header) > PIPE_BUF) {
		uint16_t *longest = header->sizes;

		for (size_t i = 1; i < AUDIT_FIELD_COUNT; i++)
			if (header->sizes[i] > *longest)
				longest = &header->sizes[i];
		*longest -= *longest / 4;
	}
	return audit_wire_size(header);
}

void audit_inbox_send(struct audit_inbox *inbox, const struct audit_event *event)
{
	struct audit_wire header = audit_wire_header(event);
	size_t size = cut_to_fit(&header);
	char packet[PIPE_BUF];

	header.lost_before = (uint32_t)MIN(inbox->lost, UINT32_MAX);
	if (size)
		audit_wire_write(packet, &header, event);
	if (size && write(inbox->fd, packet, size) == (ssize_t)size)
		inbox->lost = 0;
	else
		inbox->lost++;
}

/* Returns the bytes consumed, or 0 if what came is not an event. */
static size_t take_one(int fd, void (*take)(struct audit_event *, void *), void *context)
{
	struct audit_wire header;
	struct audit_event event;
	char texts[PIPE_BUF];
	size_t size;

	if (read(fd, &header, sizeof(header)) != sizeof(header))
		return 0;
	size = audit_wire_size(&header);
	if (!size || size > PIPE_BUF ||
	    read(fd, texts, size - sizeof(header)) != (ssize_t)(size - sizeof(header)))
		return 0;

	if (header.lost_before) {
		event = audit_lost_event(header.sandbox, header.lost_before,
					 "the monitors' pipe was full");
		event.origin = AUDIT_ORIGIN_MONITOR;
		take(&event, context);
	}
	event = audit_wire_read(&header, texts);
	event.origin = AUDIT_ORIGIN_MONITOR;
	take(&event, context);
	return size;
}

void audit_inbox_drain(int fd, void (*take)(struct audit_event *, void *), void *context)
{
	char discarded[PIPE_BUF];
	struct audit_event event;
	size_t size = 1;
	int waiting;

	/* Only what is there now, so that a busy writer cannot hold the reader here. */
	if (ioctl(fd, FIONREAD, &waiting))
		return;
	while (waiting > 0 && (size = take_one(fd, take, context)))
		waiting -= (int)size;
	if (size)
		return;

	/* An empty pipe is the only boundary between events that can be trusted. */
	while (read(fd, discarded, sizeof(discarded)) > 0)
		;
	event = audit_lost_event(0, 1, "the monitors' pipe held something malformed");
	take(&event, context);
}
