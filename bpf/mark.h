/* SPDX-License-Identifier: GPL-2.0-only */
/* Marks a sandbox that is about to read what a flow rule guards. */
#pragma once

#include "bpf/event.h"

#define READS_MAX 8192

PINNED_HASH(osbpf_reads, struct osbpf_read_key, struct osbpf_read, READS_MAX);

static const struct osbpf_read read_blank;

static __always_inline __u32 sandbox_marks(const struct osbpf_sandbox *sandbox)
{
	return *(const volatile __u32 *)&sandbox->marks;
}

/* The first read of each rule is kept, for later denials to cite. */
__noinline int mark_note_read(__u32 sandbox, __u32 rule, __u64 path_address, __u64 length)
{
	struct osbpf_read_key key = { sandbox, rule };
	struct osbpf_read *read;

	if (bpf_map_update_elem(&osbpf_reads, &key, &read_blank, BPF_NOEXIST))
		return 0;
	read = bpf_map_lookup_elem(&osbpf_reads, &key);
	if (!read)
		return 0;
	read->pid = task_process_id(task_current());
	if (length >= sizeof(read->path))
		length = sizeof(read->path) - 1;
	bpf_probe_read_kernel(read->path, length, (const void *)path_address);
	return 0;
}

/*
 * Sets the marks, whatever else fails, and logs those that are new. The current task is the
 * reader. `path` and `path_bound` are as for event_send(). To spare itself building the path, a
 * caller first tests `marks & ~sandbox_marks(sandbox)`.
 */
static __always_inline void mark_set(struct osbpf_sandbox *sandbox, __u32 marks, const char *path,
				     __u32 length, const __u32 path_bound)
{
	struct osbpf_event event = {
		.kind = OSBPF_EVENT_MARK,
		.verdict = OSBPF_ALLOWED,
		.reason = OSBPF_REASON_RULE,
		.target_length = length,
		.operation = "read",
	};
	__u64 address;

	/* A copy that the verifier takes for a number. */
	bpf_probe_read_kernel(&address, sizeof(address), &path);
#pragma clang loop unroll(disable)
	for (__u32 rule = 0; rule < OSBPF_FLOW_RULES_MAX; rule++)
		if ((marks >> rule) & 1)
			mark_note_read(sandbox->id, rule, address, length);
	event.detail = marks & ~__sync_fetch_and_or(&sandbox->marks, marks);
	if (event.detail)
		event_send_current(sandbox, &event, path, path_bound, NULL);
}
