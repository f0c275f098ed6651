/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Adds records to a chain. Programs can be preempted, so there is no per-CPU scratch: a record is
 * built in the chain's own free space, and counts only once `length` covers it. A chain has one
 * writer, the task that is executing.
 */
#pragma once

#include "bpf/loop.h"
#include "bpf/maps.h"

#define SCRIPTS_MAX 4096
#define WALK_STEPS_MAX 2048

PINNED_HASH(osbpf_scripts, struct osbpf_script_key, struct osbpf_script, SCRIPTS_MAX);

/* Too large for the stack: new rows start as a copy of this. */
static const union {
	struct osbpf_process process;
	struct osbpf_script script;
} identity_blank;

/* Has OSBPF_COMPONENT_SIZE bytes behind it. An offset out of range gives the spare component. */
static __always_inline char *chain_at(struct osbpf_chain *chain, __u64 offset)
{
	barrier_var(offset);
	if (offset > OSBPF_CHAIN_SIZE)
		offset = OSBPF_CHAIN_SIZE;
	barrier_var(offset);
	return chain->text + offset;
}

struct chain_search {
	__u32 record; /* the one being compared with the record that is staged at `length` */
	__u32 differs;
	__u32 found;
};

__noinline int chain_compare_byte(struct chain_search *search, struct osbpf_chain *chain,
				  __u32 index)
{
	char byte, wanted;

	if (!search || !chain)
		return LOOP_BREAK;
	byte = *chain_at(chain, index);
	wanted = *chain_at(chain, chain->length + index - search->record);

	/* A real record matches all that an invoked one with the same path would. */
	if (index == search->record)
		search->differs = byte != wanted && byte != OSBPF_CHAIN_REAL;
	else if (byte != wanted)
		search->differs = true;
	if (byte)
		return LOOP_CONTINUE;
	if (!search->differs) {
		search->found = true;
		return LOOP_BREAK;
	}
	search->record = index + 1;
	return LOOP_CONTINUE;
}

struct chain_loop {
	void *state;
	struct osbpf_chain *chain;
};

static long chain_compare_next(__u32 index, struct chain_loop *loop)
{
	return loop_result(chain_compare_byte(loop->state, loop->chain, index));
}

/* Keeps the `size` bytes staged at the chain's end, unless it has that record already. */
__noinline int chain_commit(struct osbpf_chain *chain, __u32 size)
{
	struct chain_search search = {};
	struct chain_loop loop = { &search, chain };

	if (!chain)
		return 0;
	if (chain->length + size > OSBPF_CHAIN_SIZE) {
		chain->incomplete = true;
		return 0;
	}
	bpf_loop(chain->length, chain_compare_next, &loop, 0);
	chain->current = search.record;
	if (!*(volatile __u32 *)&search.found)
		chain->length += size;
	return 0;
}

/* `record` may lie further on in the same chain. */
static __always_inline void chain_add_record(struct osbpf_chain *chain, const char *record,
					     __u32 size)
{
	for (__u32 done = 0; done < size && done < OSBPF_CHAIN_SIZE; done += OSBPF_COMPONENT_SIZE)
		bpf_probe_read_kernel(chain_at(chain, chain->length + done), OSBPF_COMPONENT_SIZE,
				      record + done);
	chain_commit(chain, size);
}

enum walk_end {
	WALK_UNFINISHED,
	WALK_AT_ROOT,
	WALK_ELSEWHERE,
};

/* Writes a path backwards from the end of the chain's text. Kernel pointers are held as numbers. */
struct path_walk {
	__u64 dentry, mount;
	__u64 root_dentry, root_mount;
	__u32 start;
	enum walk_end end;
};

static __always_inline __u64 mount_of(const struct vfsmount *mnt)
{
	return (__u64)mnt - bpf_core_field_offset(struct mount, mnt);
}

/* Leaves room before the name for a slash, a question mark and the tag. */
static __always_inline int path_prepend_name(struct path_walk *walk, struct osbpf_chain *chain,
					     const struct dentry *dentry)
{
	__u64 length = BPF_CORE_READ(dentry, d_name.len);

	barrier_var(length);
	if (length >= OSBPF_COMPONENT_SIZE || walk->start < chain->length + length + sizeof("/?"))
		return LOOP_BREAK;
	walk->start -= length + 1;
	bpf_probe_read_kernel(chain_at(chain, walk->start + 1), length,
			      BPF_CORE_READ(dentry, d_name.name));
	*chain_at(chain, walk->start) = '/';
	return LOOP_CONTINUE;
}

__noinline int path_climb(struct path_walk *walk, struct osbpf_chain *chain)
{
	const struct dentry *dentry;
	const struct mount *mount;

	if (!walk || !chain)
		return LOOP_BREAK;
	if (walk->dentry == walk->root_dentry && walk->mount == walk->root_mount) {
		walk->end = WALK_AT_ROOT;
		return LOOP_BREAK;
	}

	dentry = (const struct dentry *)walk->dentry;
	mount = (const struct mount *)walk->mount;
	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		walk->dentry = (__u64)BPF_CORE_READ(mount, mnt_mountpoint);
		walk->mount = (__u64)BPF_CORE_READ(mount, mnt_parent);
		if (walk->mount != (__u64)mount)
			return LOOP_CONTINUE;
	} else {
		if (path_prepend_name(walk, chain, dentry))
			return LOOP_BREAK;
		walk->dentry = (__u64)BPF_CORE_READ(dentry, d_parent);
		if (walk->dentry != (__u64)dentry)
			return LOOP_CONTINUE;
	}
	walk->end = WALK_ELSEWHERE;
	return LOOP_BREAK;
}

static long path_climb_next(__u32 step __attribute__((unused)), struct chain_loop *loop)
{
	return loop_result(path_climb(loop->state, loop->chain));
}

/* Adds the real path of a `struct file`, as seen from the current task's root. */
__noinline int chain_add_file(struct osbpf_chain *chain, __u64 file_address)
{
	const struct file *file = (const struct file *)file_address;
	const struct task_struct *task = task_current();
	const struct fs_struct *fs = BPF_CORE_READ(task, fs);
	struct path_walk walk = {
		.dentry = (__u64)BPF_CORE_READ(file, f_path.dentry),
		.mount = mount_of(BPF_CORE_READ(file, f_path.mnt)),
		.root_dentry = (__u64)BPF_CORE_READ(fs, root.dentry),
		.root_mount = mount_of(BPF_CORE_READ(fs, root.mnt)),
		.start = OSBPF_CHAIN_SIZE - 1,
	};
	struct chain_loop loop = { &walk, chain };

	if (!chain)
		return 0;
	bpf_loop(WALK_STEPS_MAX, path_climb_next, &loop, 0);
	if (walk.end == WALK_UNFINISHED || walk.start < chain->length + sizeof("?")) {
		chain->incomplete = true;
		return 0;
	}

	chain->text[OSBPF_CHAIN_SIZE - 1] = '\0';
	/* A memfd's name, or a path on a detached mount, is the workload's choice. */
	if (walk.end == WALK_ELSEWHERE)
		*chain_at(chain, --walk.start) = '?';
	*chain_at(chain, --walk.start) = OSBPF_CHAIN_REAL;
	chain_add_record(chain, chain_at(chain, walk.start), OSBPF_CHAIN_SIZE - walk.start);
	return 0;
}

/*
 * For bprm_check_security, which sees a script before its interpreter takes its place. Every exec
 * starts by replacing or dropping the thread's entry, so none is left over from one that failed.
 * False if there is no room for it.
 */
static __always_inline bool identity_note_script(const struct linux_binprm *bprm)
{
	struct osbpf_script_key key = { .pid = (__u32)bpf_get_current_pid_tgid() };
	struct osbpf_script *script;

	if (BPF_CORE_READ(bprm, interp) != BPF_CORE_READ(bprm, filename))
		return true;
	bpf_map_delete_elem(&osbpf_scripts, &key);
	if (BPF_CORE_READ(bprm, buf[0]) != '#' || BPF_CORE_READ(bprm, buf[1]) != '!')
		return true;
	bpf_map_update_elem(&osbpf_scripts, &key, &identity_blank.script, BPF_NOEXIST);
	script = bpf_map_lookup_elem(&osbpf_scripts, &key);
	if (script)
		chain_add_file(&script->chain, (__u64)BPF_CORE_READ(bprm, file));
	return script;
}
