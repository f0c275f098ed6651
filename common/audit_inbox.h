/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The monitors' way to the log: one named pipe. It keeps what is written for as long as any
 * monitor has it open, so events wait there while the controller restarts.
 */
#pragma once

#include "common/audit_event.h"

struct audit_inbox {
	int fd;	       /* from events_inbox_fd(); never let a workload inherit it */
	uint64_t lost; /* start at 0 */
};

/* Never blocks. An event that finds no room is counted, and the count goes with the next one. */
void audit_inbox_send(struct audit_inbox *inbox, const struct audit_event *event);

/* Hands over each waiting event, valid for the call. */
void audit_inbox_drain(int fd, void (*take)(struct audit_event *, void *), void *context);
