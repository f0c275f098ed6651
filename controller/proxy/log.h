/* SPDX-License-Identifier: Apache-2.0 */
/* The proxy's way to the audit log. */
#pragma once

#include "controller/audit/queue.h"

/* Set once, before any traffic. */
extern struct audit_queue *proxy_audit_queue;

static inline void proxy_log(const struct audit_event *event)
{
	audit_queue_add(proxy_audit_queue, event);
}
