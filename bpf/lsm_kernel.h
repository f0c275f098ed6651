/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * How the LSM programs read the kernel, and the fields and constants that they need.
 *
 * Kernel objects are mostly held as plain addresses, so that functions verified once can take
 * them; bpf/lsm_quick.h uses typed pointers, which cost less. Every read is guarded and gives 0
 * where it faults. LSM_DIRECT_READS picks the way: guarded loads and inline loops, which need Linux
 * 6.9, or helper calls.
 */
#pragma once

#include "bpf/loop.h"

#include <linux/errno.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "names are read a word at a time");

typedef __u64 address_t;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct cpumask___lsm {
	unsigned long bits[1];
};

struct list_head___lsm {
	address_t next;
};

struct dentry___lsm {
	struct seqcount_spinlock___lsm {
		struct seqcount___lsm {
			unsigned int sequence;
		} seqcount;
	} d_seq;
	struct dentry___lsm *d_parent;
	struct super_block___lsm *d_sb;
	void *d_inode, *d_op;
	struct qstr d_name;
};

struct dentry_operations___lsm {
	void *d_compare, *d_dname;
};

struct mount___lsm {
	struct mount___lsm *mnt_parent;
	struct dentry___lsm *mnt_mountpoint;
	void *mnt_ns;
	struct vfsmount___lsm {
		struct dentry___lsm *mnt_root;
		void *mnt_sb;
	} mnt;
	struct list_head___lsm mnt_mounts, mnt_child;
	int mnt_id;
};

struct path___lsm {
	struct vfsmount___lsm *mnt;
	struct dentry___lsm *dentry;
};

struct fs_struct___lsm {
	struct path___lsm root;
};

struct super_block___lsm {
	unsigned long s_magic;
};

struct inode___lsm {
	unsigned short i_mode;
	__u32 i_rdev;
	unsigned long i_ino;
	struct super_block___lsm *i_sb;
	void *i_private;
};

struct proc_inode___lsm {
	void *pid;
	struct inode___lsm vfs_inode;
};

struct file___lsm {
	struct path___lsm f_path;
	struct inode___lsm *f_inode;
	void *private_data, *f_cred;
	unsigned int f_mode, f_flags;
};

struct backing_file___lsm {
	struct path___lsm user_path;
};

struct pt_regs___lsm {
	unsigned long orig_ax; /* x86-64 */
	int syscallno;	       /* arm64 */
};

struct files_struct___lsm {
	unsigned int next_fd;
	void *fdt;
};

struct fdtable___lsm {
	unsigned int max_fds;
	void *fd;
};

struct iattr___lsm {
	unsigned int ia_valid;
};

struct vm_area_struct___lsm {
	unsigned long vm_flags;
	void *vm_file;
};

struct mm_struct___lsm {
	unsigned long saved_auxv[1];
};

struct linux_binprm___lsm {
	void *file, *cred;
};

struct id___lsm {
	__u32 val;
};

struct cred___lsm {
	struct id___lsm uid, euid, egid;
	struct {
	} cap_permitted;
};

struct hlist_head___lsm {
	void *first;
};

struct pid___lsm {
	struct hlist_head___lsm tasks[1];
};

struct pid_namespace___lsm {
	void *child_reaper;
};

struct task_struct___lsm {
	unsigned int flags;
	struct css_set___lsm *cgroups;
	struct fs_struct___lsm *fs;
	void *files, *mm, *cred, *real_cred, *nsproxy;
	struct hlist_node___lsm {
	} pid_links[1];
};

struct nsproxy___lsm {
	void *ipc_ns, *pid_ns_for_children;
};

struct ipc_namespace___lsm {
	void *mq_mnt;
	struct ns_common___lsm {
		unsigned int inum;
	} ns;
};

struct css_set___lsm {
	void *subsys[1];
	struct cgroup___lsm *dfl_cgrp;
};

struct cgroup_subsys_state___lsm {
	struct cgroup___lsm *cgroup;
	struct cgroup_subsys_state___lsm *parent;
};

struct cgroup___lsm {
	struct cgroup_subsys_state___lsm self;
	int level;
	struct kernfs_node___lsm *kn;
};

struct kernfs_node___lsm {
	__u64 id;
};

struct socket___lsm {
	short type;
	void *file, *sk;
};

struct sock___lsm {
	struct sock_common___lsm {
		unsigned short skc_family;
	} __sk_common;
	struct sock_cgroup_data___lsm {
		void *cgroup;
	} sk_cgrp_data;
	__u16 sk_type, sk_protocol;
	void *sk_peer_pid;
};

struct unix_sock___lsm {
	void *addr, *peer;
	struct path path;
};

struct unix_address___lsm {
	int len;
	struct sockaddr_un___lsm {
		char sun_path[1];
	} name[1];
};

#pragma clang attribute pop

enum key_need_perm___lsm {
	KEY_NEED_SEARCH___lsm,
};

#if LSM_DIRECT_READS
extern void *bpf_rdonly_cast(const void *object, __u32 type) __ksym;

#define AS(type, object)                                                                           \
	((struct type *)bpf_rdonly_cast((const void *)(object),                                    \
					bpf_core_type_id_kernel(struct type)))
/* Any structure that starts with a plain word will do. */
#define PEEK(type, address) (*(const volatile typeof(type) *)AS(cpumask___lsm, address))

/* Lets a loop go without a bound: the kernel ends it after some millions of rounds. */
static __always_inline bool may_go_on(void)
{
	asm volatile goto("may_goto %l[exhausted]" :: ::exhausted);
	return true;
exhausted:
	return false;
}
#else
#define PEEK(type, address)                                                                        \
	({                                                                                         \
		type peeked_;                                                                      \
		bpf_probe_read_kernel(&peeked_, sizeof(peeked_), (const void *)(address));         \
		peeked_;                                                                           \
	})
#endif

#define likely(condition) __builtin_expect(!!(condition), true)
#define unlikely(condition) __builtin_expect(!!(condition), false)

#define OFFSET(type, member) ((__u64)bpf_core_field_offset(struct type, member))
#define READ_AS(result, type, address, member) PEEK(result, (address) + OFFSET(type, member))
/* A pointer or a long. */
#define READ(type, address, member) READ_AS(__u64, type, address, member)
#define READ32(type, address, member) READ_AS(__u32, type, address, member)
#define READ16(type, address, member) READ_AS(__u16, type, address, member)

/*
 * A hook's argument that points to an object. Only numbers are read from the context directly: the
 * verifier takes a pointer there for never NULL, and removes the test of one that is.
 */
#define ARGUMENT(context, index) PEEK(address_t, (context) + (index))

/*
 * Starts the counters that a loop branches on. Given a known 0, Linux 6.1 checks one round and then
 * drops the branches that only later rounds take, and Linux 6.12 follows every value in turn.
 */
static volatile __u64 opaque_zero;

/* Constants that the kernel's BTF does not carry. */
#define MAY_WRITE 0x2
#define MAY_READ 0x4
#define FMODE_READ 0x1
#define FMODE_WRITE 0x2
#define FMODE_CREATED 0x100000
#define OPEN_FOR_EXEC 0x20 /* __FMODE_EXEC, in f_flags */
#define ATTR_SIZE 0x8
#define ATTR_TIMES 0x30
#define VM_SHARED 0x8
#define MNT_NS_INTERNAL ((address_t) - EINVAL)
#define PF_IO_WORKER 0x10
#define CAP_OPT_NOAUDIT 0x2
#define PROC_IPC_INIT_INO 0xefffffffU
#define SYSCALL_X32_BIT 0x40000000U
#define MINOR_BITS 20
#define SOCKET_STREAM 1
#define SOCKET_DATAGRAM 2
#define MQUEUE_MAGIC 0x19800202
#define CONFIGFS_MAGIC 0x62656570

static __always_inline address_t current_task(void)
{
	return bpf_get_current_task();
}

static __always_inline struct task_struct___lsm *current_task_typed(void)
{
	return (void *)bpf_get_current_task_btf();
}

static __always_inline __u32 current_system_call(void)
{
	const struct pt_regs___lsm *registers =
		(void *)bpf_task_pt_regs(bpf_get_current_task_btf());

	return bpf_core_field_exists(registers->orig_ax) ? registers->orig_ax & ~SYSCALL_X32_BIT
							 : registers->syscallno;
}

static __always_inline address_t task_cgroup(address_t task)
{
	return READ(css_set___lsm, READ(task_struct___lsm, task, cgroups), dfl_cgrp);
}

/* 0 once the process is gone. */
static __always_inline address_t pid_task(address_t pid)
{
	address_t link = READ(pid___lsm, pid, tasks[0].first);

	return link ? link - OFFSET(task_struct___lsm, pid_links) : 0;
}

static __always_inline __u64 dentry_magic(address_t dentry)
{
	return READ(super_block___lsm, READ(dentry___lsm, dentry, d_sb), s_magic);
}

static __always_inline __u32 inode_mode(address_t inode)
{
	return READ16(inode___lsm, inode, i_mode);
}

static __always_inline address_t dentry_inode(address_t dentry)
{
	return READ(dentry___lsm, dentry, d_inode);
}

static __always_inline address_t dentry_parent(address_t dentry)
{
	return READ(dentry___lsm, dentry, d_parent);
}

/* The `struct mount`, not the `struct vfsmount` inside it. */
static __always_inline address_t path_mount(address_t path)
{
	return READ(path, path, mnt) - OFFSET(mount___lsm, mnt);
}

static __always_inline address_t path_dentry(address_t path)
{
	return READ(path, path, dentry);
}

static __always_inline address_t file_path(address_t file)
{
	return file + OFFSET(file___lsm, f_path);
}

static __always_inline address_t file_inode(address_t file)
{
	return READ(file___lsm, file, f_inode);
}

static __always_inline address_t current_files(void)
{
	return READ(task_struct___lsm, current_task(), files);
}

/* 0 if it is not open. */
static __always_inline address_t file_of_descriptor(address_t files, __u32 fd)
{
	const address_t table = READ(files_struct___lsm, files, fdt);

	if (fd >= READ32(fdtable___lsm, table, max_fds))
		return 0;
	return PEEK(address_t, READ(fdtable___lsm, table, fd) + fd * sizeof(address_t));
}

/* No sandbox can change its root: chroot, mounts and new namespaces are refused. */
static __always_inline address_t current_root(void)
{
	return READ(task_struct___lsm, current_task(), fs) + OFFSET(fs_struct, root);
}

/*
 * Whether a file system such as overlayfs is acting for the task, with its mounter's credentials,
 * on a request that was judged already. An io_uring worker also swaps credentials, but its work
 * has not been judged.
 */
static __always_inline bool file_system_is_acting(void)
{
	address_t task = current_task();

	return READ(task_struct___lsm, task, cred) != READ(task_struct___lsm, task, real_cred) &&
	       !(READ32(task_struct___lsm, task, flags) & PF_IO_WORKER);
}
