/* SPDX-License-Identifier: GPL-2.0-only */
/* What a file's rights are once its kind is taken into account, as well as its path. */
#pragma once

#include "bpf/lsm_path.h"

#include <linux/major.h>
#include <linux/stat.h>

#define SPARED_MAX 16384
#define STDIO_COUNT 3

#define RIGHTS_READ_WRITE (OSBPF_RIGHT_READ | OSBPF_RIGHT_WRITE)
#define RIGHTS_CONDITIONAL (OSBPF_RIGHT_IF_PUBLIC | OSBPF_RIGHT_IF_OWN_CGROUP)

_Static_assert(OSBPF_RIGHT_READ == FMODE_READ && OSBPF_RIGHT_WRITE == FMODE_WRITE,
	       "a file's mode is used as rights");

PINNED_HASH(osbpf_spared, struct osbpf_spared_key, __u32, SPARED_MAX);

static __always_inline bool grants(finding_t finding, __u32 rights)
{
	return (finding & rights) == rights;
}

static __always_inline finding_t withhold(finding_t finding, __u32 rights)
{
	return finding & rights ? (finding & ~rights) | FOUND_FORBIDDEN : finding;
}

/* Through these, root changes the kernel or leaves its cgroup without any capability. */
static __always_inline bool is_kernel_interface(__u64 magic)
{
	switch (magic) {
	case BINFMTFS_MAGIC:
	case BPF_FS_MAGIC:
	case CGROUP2_SUPER_MAGIC:
	case CGROUP_SUPER_MAGIC:
	case CONFIGFS_MAGIC:
	case DEBUGFS_MAGIC:
	case EFIVARFS_MAGIC:
	case MQUEUE_MAGIC:
	case PROC_SUPER_MAGIC:
	case PSTOREFS_MAGIC:
	case SECURITYFS_MAGIC:
	case SELINUX_MAGIC:
	case SYSFS_MAGIC:
	case TRACEFS_MAGIC:
		return true;
	default:
		return false;
	}
}

static __always_inline bool is_raw_disk(address_t inode)
{
	const __u32 mode = inode_mode(inode);

	return S_ISBLK(mode) ||
	       (S_ISCHR(mode) &&
		READ32(inode___lsm, inode, i_rdev) >> MINOR_BITS == SCSI_GENERIC_MAJOR);
}

static __always_inline address_t current_ipc(void)
{
	return READ(nsproxy___lsm, READ(task_struct___lsm, current_task(), nsproxy), ipc_ns);
}

/* `run` makes an IPC namespace. An attached one is its own only as part of a whole container. */
static __always_inline bool shares_ipc(const struct caller *caller)
{
	const address_t spaces = READ(task_struct___lsm, current_task(), nsproxy);
	const address_t pids = READ(nsproxy___lsm, spaces, pid_ns_for_children);

	return caller_is_attached(caller) &&
	       (READ32(ipc_namespace___lsm, current_ipc(), ns.inum) == PROC_IPC_INIT_INO ||
		!caller_owns_task(caller, READ(pid_namespace___lsm, pids, child_reaper)));
}

/* The queues of the sandbox's own IPC namespace are its to use, by mq_open() too; no others are. */
static __always_inline finding_t refine_queue(const struct caller *caller, address_t dentry,
					      finding_t finding)
{
	const address_t own = READ(ipc_namespace___lsm, current_ipc(), mq_mnt);

	if (shares_ipc(caller) ||
	    READ(dentry___lsm, dentry, d_sb) != READ(vfsmount___lsm, own, mnt_sb))
		return withhold(finding, RIGHTS_READ_WRITE);
	return finding & FOUND_ELSEWHERE ? FINDING_WITHOUT_RULE(RIGHTS_READ_WRITE) : finding;
}

/* The sandbox's own processes are its to change, and no other is even its to see. */
static __always_inline finding_t refine_proc(const struct caller *caller, address_t inode,
					     finding_t finding)
{
	address_t pid =
		inode ? READ(proc_inode___lsm, inode - OFFSET(proc_inode___lsm, vfs_inode), pid)
		      : 0;
	address_t task = pid ? pid_task(pid) : 0;

	if (!task)
		return withhold(finding, OSBPF_RIGHT_WRITE);
	if (!caller_owns_task(caller, task))
		return withhold(finding, RIGHTS_READ_WRITE);
	return finding & OSBPF_RIGHT_READ ? finding | OSBPF_RIGHT_WRITE : finding;
}

struct public_search {
	address_t dentry;
	address_t mount_root;
};

static long public_step(__u32 round, struct public_search *search)
{
	if (search->dentry == search->mount_root)
		return true;
	search->dentry = dentry_parent(search->dentry);
	if (inode_mode(dentry_inode(search->dentry)) & S_IXOTH)
		return false;
	search->dentry = 0;
	return true;
}

/* Whether the mode bits let anyone reach and read it. */
static __always_inline bool is_public(address_t mount, address_t dentry)
{
	struct public_search search = { dentry, READ(mount___lsm, mount, mnt.mnt_root) };

	if (!(inode_mode(dentry_inode(dentry)) & S_IROTH))
		return false;
	bpf_loop(CLIMB_STEPS_MAX, public_step, &search, 0);
	return search.dentry == search.mount_root;
}

static long own_cgroup_step(__u32 controller, address_t *node)
{
	address_t set = READ(task_struct___lsm, current_task(), cgroups);
	address_t state = PEEK(address_t, set + OFFSET(css_set___lsm, subsys) +
						  controller * sizeof(address_t));

	if (*node != READ(cgroup___lsm, READ(cgroup_subsys_state___lsm, state, cgroup), kn))
		return false;
	*node = 0;
	return true;
}

/* Whether it is the directory of one of the task's cgroups, of either version, or a file there. */
static __always_inline bool is_own_cgroup(address_t dentry)
{
	address_t node;

	if (!S_ISDIR(inode_mode(dentry_inode(dentry))))
		dentry = dentry_parent(dentry);
	node = READ(inode___lsm, dentry_inode(dentry), i_private);
	if (!node)
		return false;
	if (node == READ(cgroup___lsm, task_cgroup(current_task()), kn))
		return true;
	bpf_loop(bpf_core_field_size(struct css_set___lsm, subsys) / sizeof(address_t),
		 own_cgroup_step, &node, 0);
	return !node;
}

VERIFIED_ONCE finding_t refine(const struct caller *caller, address_t mount, address_t dentry,
			       finding_t finding)
{
	const address_t inode = dentry_inode(dentry);
	const __u64 magic = dentry_magic(dentry);

	if (!caller)
		return 0;
	if (finding & OSBPF_RIGHT_WRITE &&
	    finding_taint(caller, finding).closing_writes & caller->marks)
		finding = (finding & ~OSBPF_RIGHT_WRITE) | FOUND_CLOSED;
	if (magic == MQUEUE_MAGIC)
		return refine_queue(caller, dentry, finding);
	if (magic == BPF_FS_MAGIC || is_raw_disk(inode))
		return withhold(finding, RIGHTS_READ_WRITE);
	if (magic == PROC_SUPER_MAGIC)
		return refine_proc(caller, inode, finding);
	if (is_kernel_interface(magic))
		finding = withhold(finding, OSBPF_RIGHT_WRITE);
	if ((finding & OSBPF_RIGHT_IF_PUBLIC && !is_public(mount, dentry)) ||
	    (finding & OSBPF_RIGHT_IF_OWN_CGROUP && !is_own_cgroup(dentry)))
		return FINDING_WITHOUT_RULE(0);
	return finding;
}

static __always_inline finding_t judge(const struct caller *caller, address_t mount,
				       address_t dentry)
{
	return refine(caller, mount, dentry, walk(caller, mount, dentry));
}

/* splice() and vmsplice() fill a FIFO past every hook, so one that a mark can close gets no writer.
 */
VERIFIED_ONCE finding_t protect_fifo(const struct caller *caller, address_t dentry,
				     finding_t finding)
{
	return caller && finding_taint(caller, finding).closing_writes &&
			       S_ISFIFO(inode_mode(dentry_inode(dentry)))
		       ? withhold(finding, OSBPF_RIGHT_WRITE)
		       : finding;
}

/* As judge(), for what a descriptor may do. */
static __always_inline finding_t judge_content(const struct caller *caller, address_t path)
{
	const address_t dentry = path_dentry(path);

	return protect_fifo(caller, dentry, judge(caller, path_mount(path), dentry));
}

/* Marks the sandbox, if a flow rule guards the file, before any of it can be read. */
VERIFIED_ONCE int note_reading(const struct caller *caller, address_t path, finding_t finding)
{
	struct osbpf_sandbox *sandbox;
	struct scratch *scratch;
	__u32 marks, length;

	if (!caller)
		return 0;
	marks = finding_taint(caller, finding).set_by_reading;
	sandbox = marks & ~caller->marks ? sandbox_by_id(caller->sandbox) : NULL;
	if (!sandbox)
		return 0;
	length = PATH_LENGTH(path_spell(path_mount(path), path_dentry(path)));
	scratch = scratch_get();
	mark_set(sandbox, marks, scratch ? scratch_text(scratch, length) : NULL, length,
		 OSBPF_EVENT_TARGET_MAX);
	return 0;
}

/*
 * Whether the file was stdio, with these rights, when its process was attached. On Linux 6.1,
 * overlayfs repeats each use on a file with the same path and a layer's inode.
 */
VERIFIED_ONCE int is_spared(address_t file, __u32 rights)
{
	const struct osbpf_spared_key key = {
		.cgroup = current_bound_cgroup(),
		.mount = READ32(mount___lsm, path_mount(file_path(file)), mnt_id),
		.inode = READ(inode___lsm, dentry_inode(path_dentry(file_path(file))), i_ino),
	};
	const __u32 *spared = bpf_map_lookup_elem(&osbpf_spared, &key);

	return spared && grants(*spared, rights);
}

/* Whether the task was handed this file as stdio, with these rights: `> /dev/stderr` works. */
VERIFIED_ONCE int is_stdio(const struct caller *caller, address_t dentry, __u32 rights)
{
	if (!caller)
		return false;
#pragma clang loop unroll(disable)
	for (int fd = 0; fd < STDIO_COUNT; fd++) {
		address_t file = file_of_descriptor(current_files(), fd);

		if (file && path_dentry(file_path(file)) == dentry &&
		    grants(READ32(file___lsm, file, f_mode), rights) &&
		    (!caller_is_attached(caller) || is_spared(file, rights)))
			return true;
	}
	return false;
}

/* A hook's result for reading or writing the content at a path, given what judge() found. */
static __always_inline int decide_content(const struct caller *caller, enum operation operation,
					  address_t path, __u32 rights, finding_t finding)
{
	if (grants(finding, rights) || is_stdio(caller, path_dentry(path), rights))
		return 0;
	return refuse(caller, operation, path_mount(path), path_dentry(path), finding);
}

static __always_inline enum operation content_operation(__u32 rights)
{
	return rights & OSBPF_RIGHT_WRITE ? OP_WRITE : OP_READ;
}
