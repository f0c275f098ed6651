/* SPDX-License-Identifier: GPL-2.0-only */
/* Spells out a file's path, for the log and for exec patterns. */
#pragma once

#include "bpf/lsm_alias.h"

/* With the length: the text is only the end of the path, and starts with '?'. */
#define PATH_PARTIAL 0x8000
/* With the length: a rename got in the way. */
#define PATH_TORN 0x4000
#define PATH_LENGTH(spelled) ((spelled) & (PATH_TORN - 1))

struct spelling {
	struct position at;
	__u32 length;
	__u32 flags;
};

VERIFIED_ONCE int spell_step(struct spelling *spelling)
{
	struct scratch *scratch = scratch_get();
	__u64 sequence, length;
	address_t dentry;
	char *text;

	if (!spelling || !scratch)
		return LOOP_BREAK;
	dentry = spelling->at.dentry;
	if (dentry == spelling->at.top)
		return position_leave_top(&spelling->at);

	sequence = dentry_sequence(dentry);
	length = READ32(dentry___lsm, dentry, d_name.len);
	barrier_var(length);
	if (length >= OSBPF_COMPONENT_SIZE ||
	    spelling->length + length + sizeof("?/") > OSBPF_EVENT_TARGET_MAX)
		return LOOP_BREAK;
	spelling->length += length + 1;
	text = scratch_text(scratch, spelling->length);
	text[0] = '/';
	bpf_probe_read_kernel(text + 1, length, (void *)READ(dentry___lsm, dentry, d_name.name));
	spelling->at.dentry = dentry_parent(dentry);
	if (sequence & 1 || sequence != dentry_sequence(dentry))
		spelling->flags = PATH_TORN;
	return spelling->at.dentry == dentry ? LOOP_BREAK : LOOP_CONTINUE;
}

LOOP_CALLBACK(spell_next, spell_step)

/* Writes to the task's scratch; returns the length and flags. */
VERIFIED_ONCE __u32 path_spell(address_t mount, address_t dentry)
{
	struct scratch *scratch = scratch_get();
	struct spelling spelling = {};

	if (!scratch)
		return PATH_PARTIAL;
	position_start(&spelling.at, mount, dentry);
	bpf_loop(CLIMB_STEPS_MAX, spell_next, &(void *){ &spelling }, 0);
	if (!position_is_root(&spelling.at)) {
		*scratch_text(scratch, ++spelling.length) = '?';
		spelling.flags |= PATH_PARTIAL;
	} else if (!spelling.length) {
		*scratch_text(scratch, ++spelling.length) = '/';
	}
	return spelling.length | spelling.flags;
}

static __always_inline enum osbpf_reason finding_reason(finding_t finding)
{
	if (finding & FOUND_NO_ANSWER)
		return OSBPF_REASON_LIMIT;
	if (finding & FOUND_CLOSED)
		return OSBPF_REASON_MARK;
	if (finding & (FOUND_FORBIDDEN | FOUND_ELSEWHERE))
		return OSBPF_REASON_NEVER;
	return FINDING_RULE(finding) == OSBPF_NO_FILE_RULE ? OSBPF_REASON_NO_RULE
							   : OSBPF_REASON_RULE;
}

/* As refusal_log(), with the file's path and the rule that the walk found. */
VERIFIED_ONCE int refusal_log_file(const struct caller *caller, enum operation operation,
				   address_t mount, address_t dentry, finding_t finding)
{
	struct refusal refusal = {
		.operation = operation,
		.reason = finding_reason(finding),
		.target_length = PATH_LENGTH(path_spell(mount, dentry)),
		.detail = FINDING_RULE(finding),
	};

	if (caller && finding & FOUND_CLOSED)
		refusal.marks =
			caller->marks & (finding_taint(caller, finding).closing_writes ?: ~0U);
	return refusal_log(caller, &refusal);
}

/* A hook's result for a file that is refused. */
static __always_inline int refuse(const struct caller *caller, enum operation operation,
				  address_t mount, address_t dentry, finding_t finding)
{
	return refusal_log_file(caller, operation, mount, dentry, finding) ? -EACCES : 0;
}
