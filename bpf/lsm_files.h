/* SPDX-License-Identifier: GPL-2.0-only */
/* The hooks that open files and change names and attributes. */
#pragma once

#include "bpf/lsm_judge.h"

#include <linux/fcntl.h>
#include <linux/fs.h>

/* Defines a program. With several on one hook, the kernel stops at the first refusal. */
#define HOOK(hook, name) SEC("lsm/" #hook) int name(__u64 *context)

/*
 * Access mode 3 gives neither right, but does give ioctls. O_TRUNC cannot wait for the hook on
 * truncating: overlayfs acts on it while it opens the file, even for reading.
 */
static __always_inline __u32 rights_of_open(__u32 mode, __u32 flags)
{
	return (mode & RIGHTS_READ_WRITE ?: RIGHTS_READ_WRITE) |
	       (flags & O_TRUNC ? OSBPF_RIGHT_WRITE : 0);
}

/*
 * Settles the commonest case, an ordinary file that a rule grants, in few instructions. Of the
 * `obstacles`, the finding must have none.
 */
static __always_inline bool is_plainly_granted(const struct caller *caller,
					       struct task_struct___lsm *current,
					       struct vfsmount___lsm *mount,
					       struct dentry___lsm *dentry, __u32 rights,
					       __u32 obstacles)
{
#if LSM_DIRECT_READS
	const finding_t finding = walk_quickly(caller, current, mount, dentry);

	return (finding & (rights | obstacles | RIGHTS_CONDITIONAL | FOUND_TAINT)) == rights;
#else
	return false;
#endif
}

static __always_inline bool open_is_plainly_granted(const struct caller *caller,
						    struct task_struct___lsm *current,
						    struct file___lsm *file)
{
#if LSM_DIRECT_READS
	const __u32 mode = file->f_mode, flags = file->f_flags;

	/* This very call has made the file, and so has just passed osbpf_create. */
	if ((mode & (FMODE_CREATED | RIGHTS_READ_WRITE)) == (FMODE_CREATED | FMODE_WRITE) &&
	    (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL))
		return true;
	return is_plainly_granted(caller, current, file->f_path.mnt, file->f_path.dentry,
				  rights_of_open(mode, flags), 0) &&
	       !file->f_inode->i_rdev && !is_kernel_interface(file->f_inode->i_sb->s_magic);
#else
	return false;
#endif
}

static __always_inline bool name_is_plainly_granted(const struct caller *caller,
						    struct task_struct___lsm *current,
						    struct path___lsm *directory,
						    struct dentry___lsm *dentry)
{
#if LSM_DIRECT_READS
	return is_plainly_granted(caller, current, directory->mnt, dentry, OSBPF_RIGHT_WRITE,
				  RIGHTS_OF_ONE_NAME) &&
	       !is_kernel_interface(dentry->d_sb->s_magic);
#else
	return false;
#endif
}

/* As decide_content(), and marks the sandbox if the rights let it read what a flow rule guards. */
static __always_inline int decide_access(const struct caller *caller, enum operation operation,
					 address_t path, __u32 rights)
{
	const finding_t finding = judge_content(caller, path);

	if (decide_content(caller, operation, path, rights, finding))
		return -EACCES;
	if (rights & OSBPF_RIGHT_READ && finding & FOUND_TAINT)
		note_reading(caller, path, finding);
	return 0;
}

VERIFIED_ONCE int open_is_refused(const struct caller *caller, address_t file)
{
	const __u32 flags = READ32(file___lsm, file, f_flags);
	const __u32 rights = rights_of_open(READ32(file___lsm, file, f_mode), flags);
	const bool executes = flags & OPEN_FOR_EXEC;

	return !caller || decide_access(caller, executes ? OP_EXEC : content_operation(rights),
					file_path(file), rights);
}

HOOK(file_open, osbpf_open)
{
	struct task_struct___lsm *current = current_task_typed();
	struct caller caller;

	if (!caller_find_fast(&caller, current) ||
	    open_is_plainly_granted(&caller, current, (void *)context[0]))
		return 0;
	return open_is_refused(&caller, ARGUMENT(context, 0)) ? -EACCES : 0;
}

/* A watch tells the names in a directory, as listing it would. */
HOOK(path_notify, osbpf_watch)
{
	struct caller caller;

	return caller_find(&caller)
		       ? decide_access(&caller, OP_READ, ARGUMENT(context, 0), OSBPF_RIGHT_READ)
		       : 0;
}

static __always_inline int decide_truncate(address_t path)
{
	struct caller caller;

	if (!caller_find(&caller))
		return 0;
	return decide_content(&caller, OP_TRUNCATE, path, OSBPF_RIGHT_WRITE,
			      judge(&caller, path_mount(path), path_dentry(path)));
}

HOOK(path_truncate, osbpf_truncate)
{
	return decide_truncate(ARGUMENT(context, 0));
}

/* Since Linux 6.2, ftruncate() and O_TRUNC come here instead. */
HOOK(file_truncate, osbpf_ftruncate)
{
	return decide_truncate(file_path(ARGUMENT(context, 0)));
}

/* Whether a name may be made or removed; `obstacles` are the RIGHTS_OF_ONE_NAME that forbid it. */
static __always_inline bool name_may_change(finding_t finding, __u32 obstacles)
{
	return (finding & (OSBPF_RIGHT_WRITE | obstacles)) == OSBPF_RIGHT_WRITE;
}

VERIFIED_ONCE int name_is_refused(const struct caller *caller, address_t directory,
				  address_t dentry, enum operation operation, __u32 obstacles)
{
	const address_t mount = path_mount(directory);
	finding_t finding;

	if (!caller)
		return true;
	/* No name can be made or removed there, but `> /dev/stderr` asks before it looks. */
	if (dentry_magic(dentry) == PROC_SUPER_MAGIC)
		return false;
	finding = judge(caller, mount, dentry);
	return !name_may_change(finding, obstacles) &&
	       refuse(caller, operation, mount, dentry, finding);
}

/* For the hooks that take a directory's path and a dentry in it. */
static __always_inline int decide_name(__u64 *context, enum operation operation, __u32 obstacles)
{
	struct caller caller;

	return caller_find(&caller) && name_is_refused(&caller, ARGUMENT(context, 0),
						       ARGUMENT(context, 1), operation, obstacles)
		       ? -EACCES
		       : 0;
}

HOOK(path_mknod, osbpf_create)
{
	struct task_struct___lsm *current = current_task_typed();
	struct caller caller;

	if (!caller_find_fast(&caller, current) ||
	    name_is_plainly_granted(&caller, current, (void *)context[0], (void *)context[1]))
		return 0;
	return name_is_refused(&caller, ARGUMENT(context, 0), ARGUMENT(context, 1), OP_CREATE, 0)
		       ? -EACCES
		       : 0;
}

HOOK(path_mkdir, osbpf_mkdir)
{
	return decide_name(context, OP_CREATE, 0);
}

/* A symlink on the way to a rule's path would lead the host somewhere that the rule does not. */
HOOK(path_symlink, osbpf_symlink)
{
	return decide_name(context, OP_CREATE, RIGHTS_OF_ONE_NAME);
}

HOOK(path_unlink, osbpf_unlink)
{
	return decide_name(context, OP_DELETE, OSBPF_RIGHT_FIXED);
}

HOOK(path_rmdir, osbpf_rmdir)
{
	return decide_name(context, OP_DELETE, OSBPF_RIGHT_FIXED);
}

static __always_inline bool same_taint(struct osbpf_taint a, struct osbpf_taint b)
{
	return a.set_by_reading == b.set_by_reading && a.closing_writes == b.closing_writes;
}

/* A file gets a new name only where it, and all below it, gains and loses nothing. */
static __always_inline int decide_new_name(const struct caller *caller, enum operation operation,
					   address_t mount, address_t old, address_t new)
{
	const finding_t from = judge(caller, mount, old);
	finding_t to;

	if (!name_may_change(from, RIGHTS_OF_ONE_NAME))
		return refuse(caller, operation, mount, old, from);
	to = judge(caller, mount, new);
	if (!name_may_change(to, RIGHTS_OF_ONE_NAME))
		return refuse(caller, operation, mount, new, to);
	if (!same_taint(finding_taint(caller, from), finding_taint(caller, to)))
		return refuse(caller, operation, mount, new, to | FOUND_FORBIDDEN);
	/* Either may be, or hold, another's socket: a rename can be an exchange. */
	if ((from ^ to) & OSBPF_RIGHT_CONNECT &&
	    (!S_ISREG(inode_mode(dentry_inode(old))) ||
	     (dentry_inode(new) && !S_ISREG(inode_mode(dentry_inode(new))))))
		return refuse(caller, operation, mount, new, to | FOUND_FORBIDDEN);
	return 0;
}

/* The kernel has already refused to link or rename between mounts. */
HOOK(path_link, osbpf_link)
{
	struct caller caller;

	if (!caller_find(&caller))
		return 0;
	return decide_new_name(&caller, OP_LINK, path_mount(ARGUMENT(context, 1)),
			       ARGUMENT(context, 0), ARGUMENT(context, 2));
}

HOOK(path_rename, osbpf_rename)
{
	struct caller caller;

	if (!caller_find(&caller))
		return 0;
	return decide_new_name(&caller, OP_RENAME, path_mount(ARGUMENT(context, 0)),
			       ARGUMENT(context, 1), ARGUMENT(context, 3));
}

/* Writing to /dev/null is no licence to take it from everyone else. */
static __always_inline finding_t protect_device(address_t dentry, finding_t finding)
{
	return S_ISCHR(inode_mode(dentry_inode(dentry))) &&
			       dentry_magic(dentry) != DEVPTS_SUPER_MAGIC
		       ? withhold(finding, OSBPF_RIGHT_WRITE)
		       : finding;
}

static __always_inline int decide_ownership(__u64 *context, enum operation operation)
{
	address_t path, mount, dentry;
	struct caller caller;
	finding_t finding;

	if (!caller_find(&caller))
		return 0;
	path = ARGUMENT(context, 0);
	mount = path_mount(path);
	dentry = path_dentry(path);
	finding = protect_device(dentry, judge(&caller, mount, dentry));
	return finding & OSBPF_RIGHT_WRITE ? 0 : refuse(&caller, operation, mount, dentry, finding);
}

HOOK(path_chmod, osbpf_chmod)
{
	return decide_ownership(context, OP_CHMOD);
}

HOOK(path_chown, osbpf_chown)
{
	return decide_ownership(context, OP_CHOWN);
}

/* A pipe, a socket or a memfd: only these spell out their own names. */
static __always_inline bool is_nameless(address_t dentry)
{
	const address_t table = READ(dentry___lsm, dentry, d_op);

	return table && READ(dentry_operations___lsm, table, d_dname);
}

static __always_inline address_t file_just_opened(void)
{
	const address_t files = current_files();

	return file_of_descriptor(files, READ32(files_struct___lsm, files, next_fd) - 1);
}

/*
 * The mount of the task's latest descriptor, if that is of this dentry; else 0. It is read twice,
 * since another thread may close it meanwhile.
 */
VERIFIED_ONCE address_t mount_just_opened(address_t dentry)
{
	const address_t path = file_path(file_just_opened());
	const address_t mount = path_mount(path);

	return path_dentry(path) == dentry && path_mount(path) == mount ? mount : 0;
}

/* Likewise, whether that descriptor is of this dentry and open for writing. */
static __always_inline bool is_being_written(address_t dentry)
{
	const address_t file = file_just_opened();

	return READ32(file___lsm, file, f_mode) & FMODE_WRITE &&
	       path_dentry(file_path(file)) == dentry &&
	       READ32(file___lsm, file, f_mode) & FMODE_WRITE;
}

/* For the hooks that get no mount. Whoever holds a file by a writable name may change it. */
static __always_inline int decide_attribute(address_t dentry, enum operation operation)
{
	struct alias_search search;
	finding_t finding;

	if (!caller_find(&search.caller))
		return 0;
	/* Under `run`, a descriptor was judged when it was opened, and only a mark closes it. */
	if (operation == OP_SET_TIMES && !caller_is_attached(&search.caller) &&
	    !search.caller.marks && is_being_written(dentry))
		return 0;
	search.chosen = mount_just_opened(dentry);
	search.finding = search.chosen ? walk(&search.caller, search.chosen, dentry) : NO_ANSWER;
	if (!(search.finding & OSBPF_RIGHT_WRITE)) {
		if (file_system_is_acting() || is_nameless(dentry))
			return 0;
		alias_search_run(&search, dentry, OSBPF_RIGHT_WRITE);
	}
	finding = refine(&search.caller, search.chosen, dentry, search.finding);
	if (operation != OP_SET_TIMES)
		finding = protect_device(dentry, finding);
	return finding & OSBPF_RIGHT_WRITE
		       ? 0
		       : refuse(&search.caller, operation, search.chosen, dentry, finding);
}

/* Modes, owners and sizes have been through a hook that knows the path. */
static __always_inline int decide_setattr(__u64 *arguments)
{
	const __u32 changes = READ32(iattr___lsm, ARGUMENT(arguments, 1), ia_valid);

	if (!(changes & ATTR_TIMES) || changes & ATTR_SIZE)
		return 0;
	return decide_attribute(ARGUMENT(arguments, 0), OP_SET_TIMES);
}

/* The loader takes the one that has as many arguments as the kernel's hook. */
HOOK(inode_setattr, osbpf_setattr2)
{
	return decide_setattr(context);
}

HOOK(inode_setattr, osbpf_setattr3)
{
	return decide_setattr(context + 1);
}

#define ATTRIBUTE_HOOK(hook, name, dentry_index)                                                   \
	HOOK(hook, name)                                                                           \
	{                                                                                          \
		return decide_attribute(ARGUMENT(context, dentry_index), OP_SET_ATTRIBUTE);        \
	}

ATTRIBUTE_HOOK(inode_setxattr, osbpf_setxattr, 1)
ATTRIBUTE_HOOK(inode_removexattr, osbpf_rmxattr, 1)
/* Since Linux 6.2. */
ATTRIBUTE_HOOK(inode_set_acl, osbpf_set_acl, 1)
ATTRIBUTE_HOOK(inode_remove_acl, osbpf_rm_acl, 1)
/* Since Linux 6.17. */
ATTRIBUTE_HOOK(inode_file_setattr, osbpf_set_flags, 0)
