/* SPDX-License-Identifier: GPL-2.0-only */
/* Counts a decision and queues its record for the audit log. */
#pragma once

#include "bpf/maps.h"

/* What one sandbox may write in a second once the ring is half full. */
#define EVENT_RING_SHARE (EVENT_RING_SIZE / 64)

static __always_inline void event_count(struct osbpf_counters *counters,
					const struct osbpf_event *event)
{
	__u64 *counter = &counters->others_denied;

	if (event->verdict != OSBPF_DENIED)
		return;
	if (event->kind == OSBPF_EVENT_NETWORK)
		counter = &counters->connections_denied;
	else if (event->kind == OSBPF_EVENT_FILE)
		counter = &counters->files_denied;
	else if (event->kind == OSBPF_EVENT_EXEC)
		counter = &counters->execs_denied;
	__sync_fetch_and_add(counter, 1);
}

/* A flood from one sandbox must leave room for the others. Races only blur the share. */
static __always_inline bool event_within_share(struct osbpf_sandbox *sandbox, __u64 time,
					       __u32 size)
{
	__u32 second = time / NANOSECONDS_PER_SECOND;

	if (sandbox->ring_second != second) {
		sandbox->ring_second = second;
		sandbox->ring_bytes = 0;
	}
	if (sandbox->ring_bytes > EVENT_RING_SHARE &&
	    bpf_ringbuf_query(&osbpf_events, BPF_RB_AVAIL_DATA) > EVENT_RING_SIZE / 2)
		return false;
	sandbox->ring_bytes += size;
	return true;
}

static __always_inline void event_write_text(struct bpf_dynptr *record, __u32 offset,
					     const char *text, __u64 length, const __u64 bound)
{
	barrier_var(length);
	if (!text || length > bound)
		return;
	barrier_var(length);
	bpf_dynptr_write(record, offset, (void *)text, length, 0);
}

/*
 * The caller has set the event's kind, verdict, reason, operation, pid and uid, and whatever else
 * applies. `target` (event->target_length bytes of it), `rule` and `chain` may each be NULL.
 * `target_bound` is a constant: the verifier must see that many bytes behind `target`, and
 * OSBPF_LABEL_SIZE behind `rule`.
 */
static __always_inline void event_send(struct osbpf_sandbox *sandbox, struct osbpf_event *event,
				       const char *target, const __u32 target_bound,
				       const char *rule, const struct osbpf_chain *chain)
{
	struct bpf_dynptr record;
	__u32 size;

	event->time = bpf_ktime_get_boot_ns();
	event->sandbox = sandbox->id;
	event->generation = sandbox_generation(sandbox);
	if (!target || event->target_length > target_bound)
		event->target_length = 0;
	event->rule_length = rule ? OSBPF_LABEL_SIZE : 0;
	event->chain_length = chain ? chain->length : 0;
	event->chain_current = chain ? chain->current : 0;
	size = sizeof(*event) + event->target_length + event->rule_length + event->chain_length;

	event_count(&sandbox->counters, event);
	if (event->kind != OSBPF_EVENT_MARK && !event_within_share(sandbox, event->time, size)) {
		__sync_fetch_and_add(&sandbox->counters.events_lost, 1);
		return;
	}
	if (bpf_ringbuf_reserve_dynptr(&osbpf_events, size, 0, &record)) {
		bpf_ringbuf_discard_dynptr(&record, 0);
		__sync_fetch_and_add(&sandbox->counters.events_lost, 1);
		return;
	}

	bpf_dynptr_write(&record, 0, event, sizeof(*event), 0);
	event_write_text(&record, sizeof(*event), target, event->target_length, target_bound);
	event_write_text(&record, sizeof(*event) + event->target_length, rule, event->rule_length,
			 OSBPF_LABEL_SIZE);
	event_write_text(&record, size - event->chain_length, chain ? chain->text : NULL,
			 event->chain_length, OSBPF_CHAIN_SIZE);
	bpf_ringbuf_submit_dynptr(&record, 0);
}

/* As event_send(), for something that the current task did: fills in who that is. */
static __always_inline void event_send_current(struct osbpf_sandbox *sandbox,
					       struct osbpf_event *event, const char *target,
					       const __u32 target_bound, const char *rule)
{
	const struct task_struct *task = task_current();
	const struct osbpf_process *process;

	event->pid = task_process_id(task);
	event->uid = (__u32)bpf_get_current_uid_gid();
	process = process_by_id(event->pid, task_start_ticks(task));
	event_send(sandbox, event, target, target_bound, rule, process ? &process->chain : NULL);
}
