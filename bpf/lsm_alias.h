/* SPDX-License-Identifier: GPL-2.0-only */
/* Some hooks get a dentry and no mount, so each mount that shows the dentry is tried. */
#pragma once

#include "bpf/lsm_walk.h"

#define MOUNT_STEPS_MAX (1 << 18)

/* Tries each dentry on the way up against each mount on the mount that it is reached by. */
struct cover_search {
	struct position at;
	address_t came_from; /* the mount that was just left */
	address_t link;	     /* in the list of mounts; 0 before the first */
	__u64 is_clear;
};

VERIFIED_ONCE int cover_step(struct cover_search *search)
{
	address_t head, child, dentry;

	if (!search)
		return LOOP_BREAK;
	if (position_is_root(&search->at)) {
		search->is_clear = true;
		return LOOP_BREAK;
	}
	dentry = search->at.dentry;
	head = search->at.mount + OFFSET(mount___lsm, mnt_mounts);
	search->link = PEEK(address_t, search->link ?: head);
	if (search->link != head) {
		child = search->link - OFFSET(mount___lsm, mnt_child);
		return !search->link || (child != search->came_from &&
					 READ(mount___lsm, child, mnt_mountpoint) == dentry);
	}
	search->link = 0;
	if (dentry == search->at.top) {
		search->came_from = search->at.mount;
		return position_leave_top(&search->at);
	}
	search->at.dentry = dentry_parent(dentry);
	return search->at.dentry == dentry;
}

LOOP_CALLBACK(cover_next, cover_step)

/* Whether the name leads to another file, as a host's path does below a private directory. */
VERIFIED_ONCE int name_is_covered(address_t mount, address_t dentry)
{
	struct cover_search search = {};

	position_start(&search.at, mount, dentry);
	bpf_loop(CLIMB_STEPS_MAX, cover_next, &(void *){ &search }, 0);
	return !*(volatile __u64 *)&search.is_clear;
}

struct alias_search {
	struct caller caller;
	finding_t finding;
	address_t dentry;
	address_t mount; /* the next to try */
	address_t chosen;
	__u16 wanted;
	__u16 returning; /* from the mounts on `mount`, which has been tried */
};

/* Depth first through the mounts below the task's root. False after the last. */
static __always_inline bool alias_advance(struct alias_search *search)
{
	const address_t mount = search->mount;
	address_t next = READ(mount___lsm, mount, mnt_mounts), parent = mount;

	if (search->returning || next == mount + OFFSET(mount___lsm, mnt_mounts)) {
		if (mount == path_mount(current_root()))
			return false;
		parent = READ(mount___lsm, mount, mnt_parent);
		next = READ(mount___lsm, mount, mnt_child);
	}
	search->returning = next == parent + OFFSET(mount___lsm, mnt_mounts);
	search->mount = search->returning ? parent : next - OFFSET(mount___lsm, mnt_child);
	return true;
}

static long alias_step(__u32 round, struct alias_search *search)
{
	if (!search->returning && READ(mount___lsm, search->mount, mnt.mnt_sb) ==
					  READ(dentry___lsm, search->dentry, d_sb)) {
		finding_t finding = walk(&search->caller, search->mount, search->dentry);
		bool vetoes = finding & FOUND_NO_ANSWER || (search->wanted == OSBPF_RIGHT_WRITE &&
							    finding & OSBPF_RIGHT_GUARDED);

		if (vetoes ||
		    (!(finding & FOUND_ELSEWHERE) && !(search->finding & search->wanted) &&
		     !(finding & search->wanted &&
		       name_is_covered(search->mount, search->dentry)))) {
			search->finding = finding;
			search->chosen = search->mount;
		}
		if (vetoes)
			return true;
	}
	return !alias_advance(search);
}

/*
 * Some name that leads to the dentry must grant the wanted right, and none may be guarded against
 * it. The caller is set beforehand. Leaves the result in `finding`, and the mount that it came from
 * in `chosen`.
 */
static __always_inline void alias_search_run(struct alias_search *search, address_t dentry,
					     __u32 wanted)
{
	const __u32 zero = (__u32)opaque_zero;

	search->finding = FINDING_WITHOUT_RULE(FOUND_ELSEWHERE) | zero;
	search->dentry = dentry;
	search->chosen = search->mount = path_mount(current_root());
	search->wanted = wanted;
	search->returning = zero;
	if (bpf_loop(MOUNT_STEPS_MAX, alias_step, search, 0) == MOUNT_STEPS_MAX)
		search->finding = FINDING_WITHOUT_RULE(FOUND_NO_ANSWER);
}
