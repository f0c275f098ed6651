/* SPDX-License-Identifier: GPL-2.0-only */
/* `process.exec`, the identity of scripts, and set-user-ID programs. */
#pragma once

#include "bpf/automaton.h"
#include "bpf/identity.h"
#include "bpf/lsm_files.h"

#include <linux/auxvec.h>

#define AUXV_ENTRIES_MAX 32
/* In what the exec automaton accepts: see EXEC_ACCEPT_DENIES(). */
#define EXEC_DENIED_BIT 1

struct exec_match {
	struct automaton_cursor cursor;
	struct scratch *scratch;
	__u32 length;
};

static long exec_match_step(__u32 offset, struct exec_match *match)
{
	automaton_feed(&match->cursor, *scratch_text(match->scratch, match->length - offset));
	return false;
}

/* A missing table denies. */
static __always_inline enum osbpf_exec_mode exec_mode(const struct caller *caller)
{
	const struct osbpf_file_page *page = file_page(caller->generation, 0);

	return page ? page->header.exec_mode : OSBPF_EXEC_IF_ALLOWED;
}

/* Holds a program against the patterns. One with no path, such as a memfd, matches none safely. */
VERIFIED_ONCE int exec_is_refused(const struct caller *caller, address_t file)
{
	struct refusal refusal = { .operation = OP_EXEC, .detail = OSBPF_NO_FILE_RULE };
	const __u32 spelled = path_spell(path_mount(file_path(file)), path_dentry(file_path(file)));
	struct exec_match match = { .scratch = scratch_get(), .length = PATH_LENGTH(spelled) };
	__u32 accept;

	if (!caller)
		return true;
	refusal.target_length = match.length;
	refusal.reason = spelled & PATH_TORN ? OSBPF_REASON_LIMIT : OSBPF_REASON_NEVER;
	if (!match.scratch || spelled & (PATH_PARTIAL | PATH_TORN))
		return refusal_log(caller, &refusal);

	match.cursor = (struct automaton_cursor){ .generation = caller->generation,
						  .table = OSBPF_TABLE_EXEC,
						  .state = AUTOMATON_START };
	bpf_loop(match.length, exec_match_step, &match, 0);
	accept = automaton_result(&match.cursor);
	if (match.cursor.lost) {
		refusal.reason = OSBPF_REASON_LIMIT;
	} else if (accept & EXEC_DENIED_BIT) {
		refusal.reason = OSBPF_REASON_RULE;
	} else if (!accept && exec_mode(caller) == OSBPF_EXEC_IF_ALLOWED) {
		refusal.reason = OSBPF_REASON_NO_RULE;
	} else {
		return false;
	}
	return refusal_log(caller, &refusal);
}

static __always_inline int decide_reserved(void)
{
	const struct osbpf_binding *binding = binding_of_current();
	struct caller caller;

	if (!binding || !(binding->flags & OSBPF_BINDING_RESERVED) ||
	    !caller_fill(&caller, binding->sandbox, OSBPF_BINDING_FILES))
		return 0;
	return forbid(&caller, OP_EXEC, 0, 0);
}

/* Runs for a script and again for its interpreter. Opening each has needed the right to read. */
HOOK(bprm_check_security, osbpf_exec)
{
	struct caller caller;
	address_t program, path;

	if (!caller_find(&caller))
		return decide_reserved();
	program = ARGUMENT(context, 0);
	if (exec_mode(&caller) != OSBPF_EXEC_READABLE &&
	    exec_is_refused(&caller, READ(linux_binprm___lsm, program, file)))
		return -EACCES;
	if (identity_note_script((const struct linux_binprm *)program))
		return 0;
	/* A script that ran unnamed would escape the deny rules that name it. */
	path = file_path(READ(linux_binprm___lsm, program, file));
	return refuse(&caller, OP_EXEC, path_mount(path), path_dentry(path), NO_ANSWER);
}

static long auxv_step(__u32 index, address_t *entry)
{
	const __u64 type = PEEK(__u64, *entry);

	if (type == AT_BASE || type == AT_NULL)
		return true;
	*entry += 2 * sizeof(long);
	return false;
}

/*
 * `ld.so PROGRAM` runs a program that no exec names. The loader then has no loader of its own, and
 * what such a process maps as code must pass as a program.
 */
VERIFIED_ONCE int code_is_refused(const struct caller *caller, address_t file)
{
	const address_t vector =
		READ(task_struct___lsm, current_task(), mm) + OFFSET(mm_struct___lsm, saved_auxv);
	address_t entry = vector;

	if (!caller)
		return true;
	/* The vector is empty while the kernel itself maps a program and its loader. */
	if (exec_mode(caller) == OSBPF_EXEC_READABLE || PEEK(__u64, vector) == AT_NULL)
		return false;
	bpf_loop(AUXV_ENTRIES_MAX, auxv_step, &entry, 0);
	if (PEEK(__u64, entry) == AT_BASE && PEEK(__u64, entry + sizeof(long)))
		return false;
	return exec_is_refused(caller, file);
}

static __always_inline __u64 permitted_capabilities(address_t credentials)
{
	return READ(cred___lsm, credentials, cap_permitted);
}

/* `run` sets no_new_privs, so only attached processes get this far with a gain. */
HOOK(bprm_creds_from_file, osbpf_setuid)
{
	address_t old, new, path;
	struct caller caller;

	if (!caller_find(&caller))
		return 0;
	old = READ(task_struct___lsm, current_task(), cred);
	new = READ(linux_binprm___lsm, ARGUMENT(context, 0), cred);
	if (!READ32(cred___lsm, old, euid.val) ||
	    (READ32(cred___lsm, old, euid.val) == READ32(cred___lsm, new, euid.val) &&
	     READ32(cred___lsm, old, egid.val) == READ32(cred___lsm, new, egid.val) &&
	     !(permitted_capabilities(new) & ~permitted_capabilities(old))))
		return 0;
	path = file_path(ARGUMENT(context, 1));
	return refuse(&caller, OP_SETUID, path_mount(path), path_dentry(path),
		      FINDING_WITHOUT_RULE(FOUND_FORBIDDEN));
}
