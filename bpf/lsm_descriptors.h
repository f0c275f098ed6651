/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What may be done with an open descriptor. One that a sandbox opened was judged then; one that
 * was passed in is judged on arrival; an attached process's are judged at every use.
 */
#pragma once

#include "bpf/lsm_exec.h"
#include "bpf/lsm_sockets.h"
#include "bpf/lsm_zero_copy.h"

#include <asm/ioctls.h>
#include <linux/fcntl.h>
#include <linux/fiemap.h>
#include <linux/mman.h>

#define IOCTL_TYPE_TERMINAL 'T'
#define IOCTL_TYPE_BTRFS 0x94
#define IOCTL_FILE_SET_OWNER 0x8901
#define IOCTL_SOCKET_SET_GROUP 0x8902

/* The one row is a random number that the loader passes to prove that these programs refuse. */
PINNED_MAP(osbpf_proof, BPF_MAP_TYPE_ARRAY, 0, __u32, __u64, 1);

/*
 * The path that a file is used by. On Linux 6.12, a mapping of a file on overlayfs holds the
 * layer's file instead, on a mount that is nowhere. Overlayfs itself uses such a file only with
 * the credentials that opened it, after the request was judged.
 */
VERIFIED_ONCE address_t path_in_use(address_t file)
{
	const address_t path = file_path(file);
	address_t dentry;

	if (!bpf_core_field_exists(struct backing_file___lsm, user_path) ||
	    READ(mount___lsm, path_mount(path), mnt_ns) != MNT_NS_INTERNAL)
		return path;
	dentry = path_dentry(path);
	if (dentry_parent(dentry) == dentry || dentry_magic(dentry) == MQUEUE_MAGIC ||
	    READ(file___lsm, file, f_cred) == READ(task_struct___lsm, current_task(), cred))
		return path;
	return file + OFFSET(backing_file___lsm, user_path);
}

VERIFIED_ONCE int descriptor_is_refused(const struct caller *caller, address_t file, __u32 rights)
{
	const address_t path = path_in_use(file);
	finding_t finding;

	if (!caller || !rights)
		return !caller;
	if (dentry_magic(path_dentry(path)) == SOCKFS_MAGIC)
		return !socket_is_spared(file) &&
		       socket_is_refused(caller, READ(file___lsm, file, private_data));
	finding = judge_content(caller, path);
	if (!grants(finding, rights) && !is_spared(file, rights) &&
	    refuse(caller, content_operation(rights), path_mount(path), path_dentry(path), finding))
		return true;
	if (rights & OSBPF_RIGHT_READ && finding & FOUND_TAINT)
		note_reading(caller, path, finding);
	return false;
}

/* Under `run` every descriptor was granted once, but a mark may have closed it since. */
VERIFIED_ONCE int descriptor_is_closed(const struct caller *caller, address_t file)
{
	const address_t path = path_in_use(file);
	finding_t finding;

	if (!caller)
		return true;
	if (dentry_magic(path_dentry(path)) == SOCKFS_MAGIC)
		return socket_family(READ(file___lsm, file, private_data)) == FAMILY_UNIX &&
		       !is_stdio(caller, path_dentry(path), 0) &&
		       socket_is_refused(caller, READ(file___lsm, file, private_data));
	finding = judge(caller, path_mount(path), path_dentry(path));
	return finding & FOUND_CLOSED &&
	       refuse(caller, OP_WRITE, path_mount(path), path_dentry(path), finding);
}

static __always_inline int decide_use(const struct caller *caller, address_t file, __u32 rights)
{
	if (caller_is_attached(caller))
		return descriptor_is_refused(caller, file, rights) ? -EACCES : 0;
	if (caller->marks && rights & OSBPF_RIGHT_WRITE)
		return descriptor_is_closed(caller, file) ? -EACCES : 0;
	return 0;
}

static __always_inline __u32 file_rights(address_t file)
{
	return READ32(file___lsm, file, f_mode) & RIGHTS_READ_WRITE;
}

HOOK(file_receive, osbpf_receive)
{
	struct caller caller;
	address_t file;

	if (!caller_find(&caller))
		return 0;
	file = ARGUMENT(context, 0);
	if (is_stdio(&caller, path_dentry(file_path(file)), file_rights(file)))
		return 0;
	return descriptor_is_refused(&caller, file, file_rights(file)) ? -EACCES : 0;
}

/* No mark could stop writes through a mapping, so a file that one can close gets none. */
static __always_inline int decide_shared_mapping(const struct caller *caller, address_t path)
{
	const finding_t finding = walk(caller, path_mount(path), path_dentry(path));

	if (!finding_taint(caller, finding).closing_writes && !(finding & FOUND_NO_ANSWER))
		return 0;
	return refuse(caller, OP_WRITE, path_mount(path), path_dentry(path),
		      finding | FOUND_FORBIDDEN);
}

/* A shared mapping of a writable descriptor can be made writable later. */
HOOK(mmap_file, osbpf_mmap)
{
	const __u64 protection = context[2], flags = context[3];
	const address_t file = ARGUMENT(context, 0);
	struct caller caller;
	__u32 rights;

	if (!file || !caller_find_fast(&caller, current_task_typed()))
		return 0;
	if (protection & PROT_EXEC && code_is_refused(&caller, file))
		return -EACCES;
	rights = flags & MAP_SHARED ? file_rights(file) : OSBPF_RIGHT_READ;
	if (rights & OSBPF_RIGHT_WRITE && decide_shared_mapping(&caller, file_path(file)))
		return -EACCES;
	return caller_is_attached(&caller) && descriptor_is_refused(&caller, file, rights) ? -EACCES
											   : 0;
}

/* Those that change nothing. File systems have too many others to list what each does. */
static __always_inline bool ioctl_only_looks(__u32 command)
{
	switch (command) {
	case FIGETBSZ:
	case FS_IOC_FIEMAP:
	case FS_IOC_FSGETXATTR:
	case FS_IOC_GETFLAGS:
	case FS_IOC_GETVERSION:
	case FS_IOC32_GETFLAGS:
	case FS_IOC32_GETVERSION:
		return true;
	default:
		return _IOC_TYPE(command) == IOCTL_TYPE_TERMINAL;
	}
}

static __always_inline bool ioctl_reaches_disk(__u32 command)
{
	const __u32 commands[] = { OSBPF_RAW_DISK_IOCTLS };

#pragma clang loop unroll(full)
	for (__u32 i = 0; i < sizeof(commands) / sizeof(*commands); i++)
		if (command == commands[i])
			return true;
	return false;
}

/* A terminal aims SIGIO at its foreground process group, which may be outside when attached. */
static __always_inline int decide_sigio(const struct caller *caller, address_t file)
{
	return caller_is_attached(caller) && S_ISCHR(inode_mode(file_inode(file)))
		       ? forbid(caller, OP_SIGNAL, 0, 0)
		       : 0;
}

static __always_inline int decide_ioctl(__u64 *context)
{
	const __u32 command = context[1];
	address_t file, path;
	struct caller caller;
	finding_t finding;
	__u32 mode;

	if (!caller_find(&caller))
		return 0;
	if (command == TIOCSTI || command == TIOCLINUX)
		return forbid(&caller, OP_TERMINAL_INPUT, command, 0);
	if (ioctl_reaches_disk(command))
		return forbid(&caller, OP_RAW_DISK, command, 0);
	/* These aim SIGIO, and the process id is in memory that another thread can change. */
	if (command == IOCTL_FILE_SET_OWNER || command == IOCTL_SOCKET_SET_GROUP)
		return forbid(&caller, OP_SIGNAL, 0, 0);

	file = ARGUMENT(context, 0);
	if (command == FIOASYNC)
		return decide_sigio(&caller, file);
	path = file_path(file);
	mode = inode_mode(file_inode(file));
	if (S_ISSOCK(mode) || command == FIOCLEX || command == FIONCLEX)
		return 0;
	if (S_ISREG(mode) || S_ISDIR(mode) ? ioctl_only_looks(command)
					   : !caller_is_attached(&caller))
		return 0;

	finding = judge(&caller, path_mount(path), path_dentry(path));
	/* A btrfs snapshot copies a whole subvolume, past the rules below its top. */
	if (S_ISDIR(mode) && _IOC_TYPE(command) == IOCTL_TYPE_BTRFS)
		finding = withhold(finding, OSBPF_RIGHT_WRITE);
	if (S_ISREG(mode) || S_ISDIR(mode)
		    ? finding & OSBPF_RIGHT_WRITE
		    : grants(finding, file_rights(file) ?: RIGHTS_READ_WRITE) || is_spared(file, 0))
		return 0;
	return refuse(&caller, OP_IOCTL, path_mount(path), path_dentry(path), finding);
}

HOOK(file_ioctl, osbpf_ioctl)
{
	return decide_ioctl(context);
}

/* Since Linux 6.8, and in stable kernels before it. */
HOOK(file_ioctl_compat, osbpf_ioctl32)
{
	return decide_ioctl(context);
}

static __always_inline __u32 own_process_id(void)
{
	const struct pid *pid = BPF_CORE_READ(task_current(), group_leader, thread_pid);

	return pid_number(pid, BPF_CORE_READ(pid, level));
}

HOOK(file_fcntl, osbpf_fcntl)
{
	const __u32 command = context[1], only = 0;
	const __u64 argument = context[2];
	struct caller caller;

	if (command == F_GETFD) {
		const __u64 *proof = bpf_map_lookup_elem(&osbpf_proof, &only);

		return proof && *proof && *proof == argument ? -EACCES : 0;
	}
	/* A descriptor's owner gets signals that pass no task_kill hook. */
	if (command == F_SETOWN_EX ||
	    (command == F_SETOWN && (__u32)argument && (__u32)argument != own_process_id()))
		return caller_find(&caller) ? forbid(&caller, OP_SIGNAL, 0, 0) : 0;
	if (command == F_SETFL && argument & FASYNC && caller_find(&caller))
		return decide_sigio(&caller, ARGUMENT(context, 0));
	return 0;
}

/* The loader attaches the rest only while some cgroup is attached, or a flow rule is loaded. */

HOOK(file_permission, osbpf_use)
{
	const __u32 mask = context[1];
	struct caller caller;

	if (!caller_find_fast(&caller, current_task_typed()))
		return 0;
	if (mask & MAY_WRITE && splice_is_refused(&caller, ARGUMENT(context, 0)))
		return -EINVAL;
	return decide_use(&caller, ARGUMENT(context, 0),
			  (mask & MAY_READ ? OSBPF_RIGHT_READ : 0) |
				  (mask & MAY_WRITE ? OSBPF_RIGHT_WRITE : 0));
}

HOOK(file_mprotect, osbpf_mprotect)
{
	const __u64 protection = context[2];
	address_t area, file;
	struct caller caller;

	if (!(protection & PROT_WRITE) || !caller_find(&caller))
		return 0;
	area = ARGUMENT(context, 0);
	file = READ(vm_area_struct___lsm, area, vm_file);
	if (!file || !(READ(vm_area_struct___lsm, area, vm_flags) & VM_SHARED))
		return 0;
	return decide_shared_mapping(&caller, path_in_use(file))
		       ?: decide_use(&caller, file, OSBPF_RIGHT_WRITE);
}

static __always_inline int decide_transfer(__u64 *context, __u32 rights)
{
	struct caller caller;
	address_t file;

	if (!caller_find_fast(&caller, current_task_typed()))
		return 0;
	/* A network file system's own socket has no file. */
	file = READ(socket___lsm, ARGUMENT(context, 0), file);
	if (file && rights & OSBPF_RIGHT_WRITE &&
	    zero_copy_is_refused(&caller, ARGUMENT(context, 1)))
		return -EINVAL;
	return file ? decide_use(&caller, file, rights) : 0;
}

HOOK(socket_sendmsg, osbpf_send)
{
	return decide_transfer(context, OSBPF_RIGHT_WRITE);
}

HOOK(socket_recvmsg, osbpf_recv)
{
	return decide_transfer(context, OSBPF_RIGHT_READ);
}
