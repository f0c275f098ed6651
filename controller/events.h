/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Gathers events from the kernel, the proxy, the monitors and the controller itself, and writes
 * the audit log. Recording never fails its caller: what cannot be written is counted as lost.
 */
#pragma once

#include "common/audit_event.h"
#include "controller/audit/queue.h"
#include "controller/sandbox.h"

/*
 * Call once the kernel is open, before adopting sandboxes and starting the proxy. Events that
 * waited for this controller are read when the event loop runs, or at events_open_queue().
 */
int events_start(struct failure *failure);

/* Writes out all that is waiting. Call after the proxy has stopped, before the kernel closes. */
void events_stop(void);

/* After a sandbox is created, adopted or given a new revision. Records no event of its own. */
void events_sandbox_changed(const struct sandbox *sandbox);

/* Before the sandbox leaves the kernel and is freed. */
void events_sandbox_removed(const struct sandbox *sandbox);

void events_record(const struct audit_event *event);

/*
 * Records what a caller had done, as AUDIT_KIND_POLICY or AUDIT_KIND_LIFECYCLE, with the caller's
 * pid and user. `sandbox` is NULL for the instance, and `caller` for osbpf's own doing.
 */
void events_note(enum audit_kind kind, const struct sandbox *sandbox, const struct caller *caller,
		 const char *operation, const char *format, ...) PRINTF_LIKE(5);

/*
 * Makes the queue for a new proxy, after draining that of the last one, which must be dead. The
 * caller passes the descriptors to audit_queue_attach() there, and closes its copies.
 */
int events_open_queue(int ret_fds[AUDIT_QUEUE_FDS]);

/* Borrowed; a monitor's struct audit_inbox takes a copy. */
int events_inbox_fd(void);

/*
 * Call before a workload starts under Landlock; the first call loads the program that reports its
 * denials, if the kernel can.
 */
void events_watch_landlock(void);

/* Whether file denials under Landlock reach the log on this kernel. */
bool events_landlock_is_logged(void);

/* On return, every event that happened before the call is in the log's files. */
void events_sync(void);
