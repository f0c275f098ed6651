// SPDX-License-Identifier: Apache-2.0
/* Builds the filter of spawn_syscalls.h. Apart, so that the monitor does not load libseccomp. */
#include "loader/spawn_syscalls.h"

#include "bpf/abi_files.h"

#include <linux/btrfs.h>
#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define SOCKET_TYPE_MASK 0xf
#define OPTIMIZE_AS_BINARY_TREE 2

DEFINE_AUTO(scmp_filter_ctx, seccomp_release)

#define NOTIFY_IF(filter, call, comparison)                                                        \
	seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SYS_##call, 1, comparison)
#define NOTIFY(filter, call) seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SYS_##call, 0)
/* The kernel ignores the upper half of an `int` argument, so a comparison must too. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value)
#define HAS_FLAG(index, flag) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, flag, flag)

static int add_refusals(scmp_filter_ctx filter)
{
	/*
	 * A filter cannot see into these: clone3 could enter another cgroup or a user namespace,
	 * and a ring makes sockets. Programs fall back on ENOSYS, so trying is not worth a record.
	 */
	static const int hidden[] = { SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter,
				      SYS_io_uring_register };
	/* Typing into a terminal; copying or deleting a subvolume, past the mounts that cover it.
	 */
	static const uint32_t ioctls[] = { TIOCSTI,
					   TIOCLINUX,
					   BTRFS_IOC_SNAP_CREATE,
					   BTRFS_IOC_SNAP_CREATE_V2,
					   BTRFS_IOC_SNAP_DESTROY,
					   BTRFS_IOC_SNAP_DESTROY_V2,
					   OSBPF_RAW_DISK_IOCTLS };
	int err = 0;

	for (size_t i = 0; !err && i < ARRAY_SIZE(ioctls); i++)
		err = NOTIFY_IF(filter, ioctl, INT_IS(1, ioctls[i]));
	for (size_t i = 0; !err && i < ARRAY_SIZE(hidden); i++)
		err = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), hidden[i], 0);
	for (const struct refused_syscall *call = spawn_refused_syscalls; call->name; call++)
		if (!err && call->always)
			err = seccomp_rule_add(filter, SCMP_ACT_NOTIFY, call->number, 0);

	/* Every other namespace needs a capability, which only a user namespace would give. */
	err = err ?: NOTIFY_IF(filter, clone, HAS_FLAG(0, CLONE_NEWUSER));
	return err ?: NOTIFY_IF(filter, unshare, HAS_FLAG(0, CLONE_NEWUSER));
}

/* Leaves unix sockets, the families that the cgroup programs judge, and reading the routes. */
static int add_socket_families(scmp_filter_ctx filter)
{
	int err = NOTIFY_IF(filter, socket, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));

	for (scmp_datum_t family = AF_INET + 1; !err && family < AF_NETLINK; family++)
		if (family != AF_INET6)
			err = NOTIFY_IF(filter, socket, SCMP_A0(SCMP_CMP_EQ, family));
	err = err ?: NOTIFY_IF(filter, socketpair, SCMP_A0(SCMP_CMP_NE, AF_UNIX));
	return err
		       ?: seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SYS_socket, 2,
					   SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
					   SCMP_A2(SCMP_CMP_NE, NETLINK_ROUTE));
}

static int add_unix_mediation(scmp_filter_ctx filter)
{
	/* Even when paired, a datagram socket can send to any address. SOCK_RAW makes one too. */
	static const scmp_datum_t datagram_types[] = { SOCK_DGRAM, SOCK_RAW };
	int err = NOTIFY_IF(filter, socket, SCMP_A0(SCMP_CMP_EQ, AF_UNIX));

	for (size_t i = 0; !err && i < ARRAY_SIZE(datagram_types); i++)
		err = NOTIFY_IF(filter, socketpair,
				SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, datagram_types[i]));
	err = err ?: NOTIFY(filter, bind);
	return err ?: NOTIFY(filter, connect);
}

static int add_exec_mediation(scmp_filter_ctx filter)
{
	/* A memfd is on no mount that the monitor watches, so its execution would go unseen. */
	return NOTIFY(filter, memfd_create) ?: NOTIFY_IF(filter, mmap, HAS_FLAG(2, PROT_EXEC));
}

static int build_filter(unsigned int flags)
{
	AUTO(seccomp_release) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	AUTO(close) int fd = memfd_create("osbpf-seccomp", MFD_CLOEXEC);
	int err = fd < 0 ? -errno : filter ? 0 : -ENOMEM;

	/* Other architectures number their calls differently, and hide some behind one number. */
	err = err ?: seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
	err = err ?: seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, OPTIMIZE_AS_BINARY_TREE);
	err = err ?: add_refusals(filter);
	err = err ?: add_socket_families(filter);
	err = err ?: NOTIFY(filter, inotify_add_watch);
	if (!err && (flags & SPAWN_FILTER_UNIX_SOCKETS))
		err = add_unix_mediation(filter);
	if (!err && (flags & SPAWN_FILTER_EXEC_RULES))
		err = add_exec_mediation(filter);
	err = err ?: seccomp_export_bpf(filter, fd);
	return err ?: MOVE_FD(fd);
}

int spawn_filter_fd(unsigned int flags)
{
	static int fds[SPAWN_FILTER_VARIANTS];

	if (fds[flags] <= 0)
		fds[flags] = build_filter(flags);
	return fds[flags];
}
