/* SPDX-License-Identifier: Apache-2.0 */
/* An event on its way from another process to the controller: a header, then the texts. */
#pragma once

#include "common/audit_event.h"

/* Raise it with any change: a new controller may read what an older program wrote. */
#define AUDIT_WIRE_VERSION 1

struct audit_wire {
	uint64_t time_ns;
	uint32_t sandbox;
	uint32_t pid;
	uint32_t lost_before; /* events of this sandbox that the sender had to drop */
	uint16_t sizes[AUDIT_FIELD_COUNT];
	uint16_t port;
	uint8_t version;
	uint8_t kind;
	uint8_t verdict;
	uint8_t flags;
	uint8_t padding[6];
};

#define AUDIT_WIRE_MAX (sizeof(struct audit_wire) + AUDIT_FIELD_COUNT * (size_t)AUDIT_TEXT_MAX)

/* Stamps the time. */
struct audit_wire audit_wire_header(const struct audit_event *event);

/* Of the header and its texts; 0 if the header is not a valid one. */
size_t audit_wire_size(const struct audit_wire *header);

void audit_wire_write(void *out, const struct audit_wire *header, const struct audit_event *event);

/* The header must be valid. The event borrows `texts`. */
struct audit_event audit_wire_read(const struct audit_wire *header, const char *texts);

/* The event that stands for `count` missing ones. */
struct audit_event audit_lost_event(uint32_t sandbox, uint64_t count, const char *reason);
