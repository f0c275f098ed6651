/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A page that is lent to a socket can be rewritten after its packet has passed the mark's check.
 * So a sandbox with flow rules sends copies only. EINVAL is what makes callers fall back to
 * write().
 */
#pragma once

#include "bpf/lsm_trie.h"

#define MSG_ZEROCOPY 0x4000000

/* splice() and each sendfile(), natively and for 32-bit programs. */
#if defined(__TARGET_ARCH_x86)
#define LENDING_SYSCALLS 275, 40, 313, 187, 239
#elif defined(__TARGET_ARCH_arm64)
#define LENDING_SYSCALLS 76, 71, 340, 187, 239
#endif

struct msghdr___lsm {
	unsigned int msg_flags;
} __attribute__((preserve_access_index));

/* A missing table denies. */
static __always_inline bool has_flow_rules(const struct caller *caller)
{
	const struct osbpf_file_page *page = file_page(caller->generation, 0);

	return !page || page->header.has_flow_rules;
}

/* Before Linux 6.5 no hook tells a splice from a write. io_uring splices only in its workers. */
static __always_inline bool may_be_splicing(void)
{
	const __u32 calls[] = { LENDING_SYSCALLS };
	const __u32 number = current_system_call();

	if (READ32(task_struct___lsm, current_task(), flags) & PF_IO_WORKER)
		return true;
#pragma clang loop unroll(full)
	for (__u32 i = 0; i < sizeof(calls) / sizeof(*calls); i++)
		if (number == calls[i])
			return true;
	return false;
}

VERIFIED_ONCE int splice_is_refused(const struct caller *caller, address_t file)
{
	return !caller || (has_flow_rules(caller) &&
			   dentry_magic(path_dentry(file_path(file))) == SOCKFS_MAGIC &&
			   may_be_splicing() && forbid(caller, OP_ZERO_COPY, 0, 0));
}

VERIFIED_ONCE int zero_copy_is_refused(const struct caller *caller, address_t message)
{
	return !caller || (READ32(msghdr___lsm, message, msg_flags) & MSG_ZEROCOPY &&
			   has_flow_rules(caller) && forbid(caller, OP_ZERO_COPY, 0, 0));
}
