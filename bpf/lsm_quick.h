/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The walk of bpf/lsm_walk.h in far fewer instructions, for the usual case: a policy of
 * ordinary size, and no rename anywhere on the host meanwhile. NO_ANSWER leaves it to that one.
 */
#pragma once

#include "bpf/lsm_trie.h"

#if LSM_DIRECT_READS
/* Of the count that the kernel raises before and after each rename; 0 if it is not known. */
static volatile __u64 rename_lock_address;

/* The loader runs this once. */
SEC("syscall")
int osbpf_locate(void *context)
{
	char name[] = "rename_lock";
	__u64 address = 0;

	bpf_kallsyms_lookup_name(name, sizeof(name), 0, &address);
	rename_lock_address = address;
	return 0;
}

struct quick_walk {
	/* The last dentries climbed through. Offsets into it count bytes, and wrap. */
	volatile address_t trail[OSBPF_QUICK_DEPTH_MAX];
};

static __always_inline volatile address_t *quick_trail(struct quick_walk *walk, __u64 offset)
{
	return (void *)walk->trail + (offset & (sizeof(walk->trail) - sizeof(address_t)));
}

/* Climbs to `top` on one mount, moving the offset on. */
static __always_inline bool climb_to(struct dentry___lsm *top, struct dentry___lsm *dentry,
				     struct quick_walk *walk, __u64 *offset)
{
	while (dentry != top) {
		struct dentry___lsm *child = dentry;

		*quick_trail(walk, *offset) = (address_t)dentry;
		*offset += sizeof(address_t);
		dentry = dentry->d_parent;
		if (unlikely(dentry == child) || !may_go_on())
			return false;
	}
	return true;
}

static __always_inline bool climb_quickly(struct fs_struct___lsm *view,
					  struct vfsmount___lsm *mount, struct dentry___lsm *dentry,
					  struct quick_walk *walk, __u64 *offset)
{
	struct vfsmount___lsm *root = view->root.mnt;

	while (mount != root) {
		struct mount___lsm *whole, *above;

		if (!climb_to(mount->mnt_root, dentry, walk, offset))
			return false;
		whole = AS(mount___lsm, (char *)mount - OFFSET(mount___lsm, mnt));
		above = whole->mnt_parent;
		if (unlikely(above == whole) || !may_go_on())
			return false;
		dentry = whole->mnt_mountpoint;
		mount = &above->mnt;
	}
	return climb_to(view->root.dentry, dentry, walk, offset);
}

static __always_inline const struct osbpf_file_edge *quick_edge(const struct osbpf_file_page *page,
								__u64 node, __u64 piece)
{
	const __u64 hash = osbpf_edge_hash(page->header.multiplier, node, piece);
	const struct osbpf_file_edge *edge = &page->edges[osbpf_edge_slot(hash)];

	if (likely(edge_matches(edge, node, piece)))
		return edge;
	edge = &page->edges[osbpf_edge_slot(osbpf_edge_rehash(page->header.multiplier, hash))];
	return edge_matches(edge, node, piece) ? edge : NULL;
}

static __always_inline finding_t descend_quickly(const struct caller *caller,
						 struct quick_walk *walk, __u64 offset)
{
	const struct osbpf_file_page *page = file_page(caller->generation, 0);
	__u64 node = opaque_zero + OSBPF_ROOT_NODE;
	const unsigned char *name;
	__u32 rights;

	if (unlikely(!page || !page->header.is_quick || !offset))
		return NO_ANSWER;
	rights = rights_packed(&page->header.root);
	offset -= sizeof(address_t);
	name = AS(dentry___lsm, *quick_trail(walk, offset))->d_name.name;
	do {
		const __u64 word = PEEK(__u64, name);
		const struct osbpf_file_edge *edge = quick_edge(page, node, name_piece(word));

		if (!edge)
			return finding_below(caller, rights, *quick_trail(walk, offset));
		node = edge->to;
		name += sizeof(word);
		if (!name_end(word))
			continue;
		rights = rights_packed(&edge->rights);
		if (unlikely(!offset))
			return finding_at(caller, rights);
		if (!node)
			return finding_at(caller, rights) & ~RIGHTS_OF_ONE_NAME;
		offset -= sizeof(address_t);
		name = AS(dentry___lsm, *quick_trail(walk, offset))->d_name.name;
	} while (may_go_on());
	return NO_ANSWER;
}

static __always_inline finding_t walk_quickly(const struct caller *caller,
					      struct task_struct___lsm *current,
					      struct vfsmount___lsm *mount,
					      struct dentry___lsm *dentry)
{
	/* It is odd during a rename. The loader itself renames, so 0 means that it is not known. */
	const __u32 renames = PEEK(__u32, rename_lock_address) & ~1U;
	__u64 offset = opaque_zero;
	struct quick_walk walk;
	finding_t finding;

	barrier();
	if (unlikely(!renames || !climb_quickly(current->fs, mount, dentry, &walk, &offset)))
		return NO_ANSWER;
	finding = descend_quickly(caller, &walk, offset);
	barrier();
	return likely(renames == PEEK(__u32, rename_lock_address)) ? finding : NO_ANSWER;
}

VERIFIED_ONCE finding_t walk_quickly_at(const struct caller *caller, address_t mount,
					address_t dentry)
{
	return caller ? walk_quickly(caller, current_task_typed(), &AS(mount___lsm, mount)->mnt,
				     AS(dentry___lsm, dentry))
		      : NO_ANSWER;
}
#else
#define walk_quickly_at(caller, mount, dentry) NO_ANSWER
#endif
