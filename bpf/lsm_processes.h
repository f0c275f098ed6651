/* SPDX-License-Identifier: GPL-2.0-only */
/* Keeps a sandbox, root or not, away from other processes and from the kernel's controls. */
#pragma once

#include "bpf/lsm_files.h"

#include <asm/unistd.h>
#include <linux/capability.h>
#include <linux/sched.h>

#define CAPABILITY(name) (1ULL << CAP_##name)

/*
 * What root keeps: power over the files and processes that the other hooks let it reach. Mounts,
 * modules, kexec, devices, the clock and the network's set-up all need something else.
 */
#define CAPABILITIES_KEPT                                                                          \
	(CAPABILITY(CHOWN) | CAPABILITY(DAC_OVERRIDE) | CAPABILITY(DAC_READ_SEARCH) |              \
	 CAPABILITY(FOWNER) | CAPABILITY(FSETID) | CAPABILITY(KILL) | CAPABILITY(SETGID) |         \
	 CAPABILITY(SETUID) | CAPABILITY(SETPCAP) | CAPABILITY(NET_BIND_SERVICE) |                 \
	 CAPABILITY(IPC_LOCK) | CAPABILITY(SYS_PTRACE))

/* What overlayfs needs to keep its layers. */
#define CAPABILITIES_OF_FILE_SYSTEMS                                                               \
	(CAPABILITY(SYS_ADMIN) | CAPABILITY(MKNOD) | CAPABILITY(SETFCAP) |                         \
	 CAPABILITY(LINUX_IMMUTABLE) | CAPABILITY(SYS_RESOURCE))

/* The kernel asks here only about capabilities that the credentials have. */
HOOK(capable, osbpf_capable)
{
	const __u32 capability = context[2], options = context[3];
	const __u64 bit = 1ULL << capability % 64;
	struct caller caller;

	/*
	 * It also asks about other tasks' credentials, at times from an interrupt. But files in
	 * /proc ask for CAP_SYS_ADMIN in those that opened them, which the task may since have
	 * left.
	 */
	if (bit & CAPABILITIES_KEPT || !caller_find(&caller) ||
	    (capability != CAP_SYS_ADMIN &&
	     ARGUMENT(context, 0) != READ(task_struct___lsm, current_task(), cred)) ||
	    (bit & CAPABILITIES_OF_FILE_SYSTEMS && file_system_is_acting()))
		return 0;
	/* Such a question only picks between two ways of succeeding. */
	if (options & CAP_OPT_NOAUDIT)
		return caller.flags & OSBPF_BINDING_AUDIT ? 0 : -EPERM;
	return forbid(&caller, OP_CAPABILITY, capability, 0);
}

/* For the hooks whose first argument is the task acted on. */
static __always_inline int decide_reach(__u64 *context, enum operation operation, __u32 detail)
{
	const address_t target = ARGUMENT(context, 0);
	struct caller caller;

	if (!caller_find(&caller) || caller_owns_task(&caller, target))
		return 0;
	return forbid(&caller, operation, detail, target);
}

/* Also guards process_vm_readv(), pidfd_getfd(), kcmp() and the links in /proc/PID. */
HOOK(ptrace_access_check, osbpf_ptrace)
{
	return decide_reach(context, OP_PTRACE, 0);
}

/* With credentials, the signal is a device's and the current task has no part in it. */
HOOK(task_kill, osbpf_signal)
{
	return ARGUMENT(context, 3) ? 0 : decide_reach(context, OP_SIGNAL, context[2]);
}

HOOK(task_setnice, osbpf_nice)
{
	return decide_reach(context, OP_ADJUST, 0);
}

HOOK(task_setioprio, osbpf_ioprio)
{
	return decide_reach(context, OP_ADJUST, 0);
}

HOOK(task_setscheduler, osbpf_schedule)
{
	return decide_reach(context, OP_ADJUST, 0);
}

/* A CPU limit kills as surely as a signal. */
HOOK(task_setrlimit, osbpf_rlimit)
{
	return decide_reach(context, OP_ADJUST, 0);
}

/* CLONE_INTO_CGROUP takes an O_PATH descriptor, so no file hook sees it. */
HOOK(task_alloc, osbpf_clone)
{
	return context[1] & CLONE_INTO_CGROUP ? forbid_sandboxes(OP_LEAVE_CGROUP, 0) : 0;
}

#define FORBIDDEN_HOOK(hook, name, operation)                                                      \
	HOOK(hook, name)                                                                           \
	{                                                                                          \
		return forbid_sandboxes(operation, 0);                                             \
	}

/* A missing capability would stop it too; this names it in the log. */
FORBIDDEN_HOOK(sb_mount, osbpf_mount, OP_MOUNT)
FORBIDDEN_HOOK(userns_create, osbpf_userns, OP_USER_NAMESPACE)
FORBIDDEN_HOOK(bpf, osbpf_bpf, OP_BPF)
FORBIDDEN_HOOK(perf_event_open, osbpf_perf, OP_PERF)
FORBIDDEN_HOOK(syslog, osbpf_syslog, OP_KERNEL_LOG)
/* Other io_uring requests pass the same hooks as their system calls. */
FORBIDDEN_HOOK(uring_cmd, osbpf_uring_cmd, OP_IO_URING)
FORBIDDEN_HOOK(uring_override_creds, osbpf_uring_id, OP_IO_URING)

/* The numbers of keyctl() for 32-bit programs. No 64-bit call that has them looks for a key. */
#define KEYCTL_OF_I386 288
#define KEYCTL_OF_ARM 311

static __always_inline bool is_in_keyctl(void)
{
	const __u32 call = current_system_call();

	return call == __NR_keyctl || call == KEYCTL_OF_I386 || call == KEYCTL_OF_ARM;
}

/*
 * Keyrings are shared with the rest of the user's processes. File systems may still search them,
 * but to keyctl() that right is enough to destroy a key or to sign with it.
 */
HOOK(key_permission, osbpf_key)
{
	const __u32 need = context[2];

	if (need == bpf_core_enum_value(enum key_need_perm___lsm, KEY_NEED_SEARCH___lsm) &&
	    !is_in_keyctl())
		return 0;
	return file_system_is_acting() ? 0 : forbid_sandboxes(OP_KEYRING, 0);
}

static __always_inline int decide_ipc(void)
{
	struct caller caller;

	return caller_find(&caller) && shares_ipc(&caller) ? forbid(&caller, OP_HOST_IPC, 0, 0) : 0;
}

#define IPC_HOOK(hook, name)                                                                       \
	HOOK(hook, name)                                                                           \
	{                                                                                          \
		return decide_ipc();                                                               \
	}

IPC_HOOK(ipc_permission, osbpf_ipc)
IPC_HOOK(shm_shmctl, osbpf_shmctl)
IPC_HOOK(sem_semctl, osbpf_semctl)
IPC_HOOK(msg_queue_msgctl, osbpf_msgctl)
/* Making a new object asks for no permission. */
IPC_HOOK(shm_alloc_security, osbpf_shmget)
IPC_HOOK(sem_alloc_security, osbpf_semget)
IPC_HOOK(msg_queue_alloc_security, osbpf_msgget)

/* mq_open() and mq_unlink() pass no hook that has a path. Attached with those on descriptors. */
#define QUEUE_HOOK(hook, name)                                                                     \
	HOOK(hook, name)                                                                           \
	{                                                                                          \
		return dentry_magic(ARGUMENT(context, 1)) == MQUEUE_MAGIC ? decide_ipc() : 0;      \
	}

QUEUE_HOOK(inode_create, osbpf_mq_create)
QUEUE_HOOK(inode_unlink, osbpf_mq_unlink)
