/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The walk of bpf/lsm_walk.h in a third of the instructions, for the usual case: a policy of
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

/* The height that the climb reached, or NO_HEIGHT. The trail keeps the last dentries. */
#define NO_HEIGHT (~0ULL)

static __always_inline __u64 climb_quickly(struct vfsmount___lsm *mount,
					   struct dentry___lsm *dentry, volatile address_t *trail)
{
	struct fs_struct___lsm *view = current_task_typed()->fs;
	__u64 height = opaque_zero;

	do {
		const bool is_last = mount == view->root.mnt;
		struct dentry___lsm *top = is_last ? view->root.dentry : mount->mnt_root;
		struct mount___lsm *whole;

		while (dentry != top) {
			struct dentry___lsm *child = dentry;

			trail[height++ % OSBPF_QUICK_DEPTH_MAX] = (address_t)dentry;
			dentry = dentry->d_parent;
			if (unlikely(dentry == child) || !may_go_on())
				return NO_HEIGHT;
		}
		if (is_last)
			return height;
		whole = AS(mount___lsm, (char *)mount - OFFSET(mount___lsm, mnt));
		if (unlikely(whole->mnt_parent == whole))
			break;
		dentry = whole->mnt_mountpoint;
		mount = &whole->mnt_parent->mnt;
	} while (may_go_on());
	return NO_HEIGHT;
}

static __always_inline finding_t descend_quickly(const struct caller *caller,
						 const volatile address_t *trail, __u64 height)
{
	const struct osbpf_file_page *page = file_page(caller->generation, 0);
	const struct osbpf_rights *rights;
	__u64 node = opaque_zero + OSBPF_ROOT_NODE;

	if (unlikely(!page || !page->header.is_quick))
		return NO_ANSWER;
	for (rights = &page->header.root; height && node && may_go_on();) {
		const address_t dentry = trail[--height % OSBPF_QUICK_DEPTH_MAX];
		const unsigned char *name = AS(dentry___lsm, dentry)->d_name.name;
		const struct osbpf_file_edge *edge;

		for (;; name += sizeof(__u64)) {
			const __u64 word = PEEK(__u64, name), piece = name_piece(word);
			const __u64 multiplier = page->header.multiplier;
			const __u64 hash = osbpf_edge_hash(multiplier, node, piece);

			edge = &page->edges[osbpf_edge_slot(hash)];
			if (unlikely(!edge_matches(edge, node, piece))) {
				edge = &page->edges[osbpf_edge_slot(
					osbpf_edge_rehash(multiplier, hash))];
				if (!edge_matches(edge, node, piece))
					return finding_below(caller, rights_packed(rights),
							     trail[height % OSBPF_QUICK_DEPTH_MAX]);
			}
			node = edge->to;
			if (name_end(word))
				break;
			if (!may_go_on())
				return NO_ANSWER;
		}
		rights = &edge->rights;
	}
	if (!height)
		return finding_at(caller, rights_packed(rights));
	return node ? NO_ANSWER : finding_at(caller, rights_packed(rights)) & ~RIGHTS_OF_ONE_NAME;
}

static __always_inline finding_t walk_quickly(const struct caller *caller,
					      struct vfsmount___lsm *mount,
					      struct dentry___lsm *dentry)
{
	const __u32 renames = PEEK(__u32, rename_lock_address);
	volatile address_t trail[OSBPF_QUICK_DEPTH_MAX];
	finding_t finding;
	__u64 height;

	/* The loader itself renames something, so 0 means that the count is not known. */
	if (unlikely(!renames || renames & 1))
		return NO_ANSWER;
	barrier();
	height = climb_quickly(mount, dentry, trail);
	if (unlikely(height == NO_HEIGHT))
		return NO_ANSWER;
	finding = descend_quickly(caller, trail, height);
	barrier();
	return likely(renames == PEEK(__u32, rename_lock_address)) ? finding : NO_ANSWER;
}

VERIFIED_ONCE finding_t walk_quickly_at(const struct caller *caller, address_t mount,
					address_t dentry)
{
	return caller ? walk_quickly(caller, &AS(mount___lsm, mount)->mnt, AS(dentry___lsm, dentry))
		      : NO_ANSWER;
}
#else
#define walk_quickly_at(caller, mount, dentry) NO_ANSWER
#endif
